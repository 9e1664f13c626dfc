"""Resizing the spatial axes."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import promote
from anyfloat.nn.functional import resampling
from anyfloat.nn.functional.conv.windows import Sizes, per_axis
from anyfloat.nn.functional.pooling.functions import adaptive_average_pool
from anyfloat.ops.manipulation.rearrange import plain_copy
from anyfloat.ops.manipulation.views import broadcast_to, reshape

_OP = "interpolate"
#: The linear modes, and how many spatial axes each is for.
_LINEAR = {"linear": 1, "bilinear": 2, "trilinear": 3}


@operation
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the axes after (batch, channels) to `size`, or by `scale_factor`.

    `mode` is `"nearest"`, `"nearest-exact"`, `"area"`, or by the number of those axes `"linear"`,
    `"bilinear"` or `"trilinear"`. With `align_corners`, the first and last elements stay where they are.

    >>> import anyfloat as af
    >>> af.nn.functional.interpolate(af.asarray([[[0.0, 4.0]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    x = as_tensor(_OP, input)
    lengths = x.shape[2:]
    rank = x.ndim - 2
    check_choice(_OP, "mode", mode, ("nearest", "nearest-exact", "area", *_LINEAR))
    if not 1 <= rank <= 3 or _LINEAR.get(mode, rank) != rank or 0 in lengths:
        raise ShapeError(
            f"{_OP}: mode {mode!r} needs a batch axis, channels, and {_LINEAR.get(mode, '1 to 3')} spatial "
            f"axes that are not empty; got shape {x.shape}"
        )
    if align_corners is not None and mode not in _LINEAR:
        raise ArgumentError(f"{_OP}: align_corners is for the linear modes, got {mode!r}; leave it out")
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"{_OP}: give either size or scale_factor, got {size} and {scale_factor}")
    factors = [] if scale_factor is None else _factors(scale_factor, lengths)
    if factors:
        size = [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    sizes = list(zip(lengths, per_axis(_OP, "size", size, rank), strict=True))
    if mode == "area":
        return adaptive_average_pool(_OP, rank, x, size)
    if align_corners:
        steps = [(length - 1) / max(count - 1, 1) for length, count in sizes]
    elif factors and not recompute_scale_factor:
        steps = [1 / factor for factor in factors]
    else:
        steps = [length / count for length, count in sizes]
    axes = [(length, count, step) for (length, count), step in zip(sizes, steps, strict=True)]
    if mode not in _LINEAR and all(
        count % length == 0 and step == 1 / (count // length) for length, count, step in axes
    ):
        return _repeated(x, sizes)
    make = resampling.linear if mode in _LINEAR else resampling.nearest
    shift = 0 if align_corners or mode == "nearest" else 0.5
    maps = [
        None if length == count and (step == 1 or mode in _LINEAR) else make(length, count, step, shift)
        for length, count, step in axes
    ]
    return resampling.resampled(_OP, x, maps, promote([x.dtype], [float] if mode in _LINEAR else []))


def _factors(given: Any, lengths: Sequence[int]) -> list[float]:
    factors = given if isinstance(given, list | tuple) else [given] * len(lengths)
    if len(factors) != len(lengths) or not all(
        isinstance(factor, Real) and 1 <= length * float(factor) < math.inf
        for length, factor in zip(lengths, factors, strict=True)
    ):
        raise ArgumentError(
            f"{_OP}: scale_factor must be a number, or one for each axis of {tuple(lengths)}, that leaves at "
            f"least one element; got {given!r}"
        )
    return list(map(float, factors))


def _repeated(x: Tensor, sizes: Sequence[tuple[int, int]]) -> Tensor:
    """Repeat elements by one copy of a broadcast view, whose gradient is one sum."""
    shape = [part for length, count in sizes for part in (length, count // length)]
    view = broadcast_to(x[(..., *(slice(None), None) * len(sizes))], (*x.shape[:2], *shape))
    return owning(reshape(plain_copy(view), (*x.shape[:2], *[count for _, count in sizes])))
