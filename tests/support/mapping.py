"""`vmap` beside the loop that it stands for."""

import numpy as np

import anyfloat as af
from anyfloat.transforms.pytree import leaves
from tests.support.values import values_of


def assert_maps(function, *operands, in_axes=0, tolerance=0, wrap=lambda function: function):
    """With a tolerance, which is relative to each result's largest, terms may be added in another order."""
    axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(operands)
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def example(number):
        pairs = zip(operands, axes, strict=True)
        return [x if axis is None else af.moveaxis(x, axis, 0)[number, ...] for x, axis in pairs]

    looped = [[*map(af.asarray, leaves(function(*example(number))))] for number in range(size)]
    mapped = wrap(af.vmap(function, in_axes))
    mapped(*operands)  # so that `jit` replays
    for got, parts in zip(leaves(mapped(*operands)), zip(*looped, strict=True), strict=True):
        expected = np.stack([*map(values_of, parts)])
        assert af.result_type(got) is af.result_type(parts[0])
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0) if tolerance else 0
        np.testing.assert_allclose(values_of(got), expected, rtol=0, atol=tolerance * largest, strict=True)
