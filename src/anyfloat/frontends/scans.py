"""A scan for any associative op, for the running extremes of NumPy and PyTorch and their kin."""

from collections.abc import Callable

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.layout import normalize_axes


def doubling_scan(
    combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int, segments: Tensor | None = None
) -> Tensor:
    """The Hillis-Steele scan, in which each step doubles the distance that is covered.

    It starts again wherever the sorted `segments`, which have the shape of `x`, change along the axis.
    """
    (axis,) = normalize_axes("scan", (axis,), x.ndim)
    before = (slice(None),) * axis
    distance = 1
    while distance < x.shape[axis]:
        earlier = (*before, slice(-distance))
        later = (*before, slice(distance, None))
        combined = combine(x[earlier], x[later])
        if segments is not None:
            combined = af.where(segments[earlier] == segments[later], combined, x[later])
        x = af.concat([x[(*before, slice(distance))], combined], axis=axis)
        distance *= 2
    return x
