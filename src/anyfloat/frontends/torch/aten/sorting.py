"""Sorting, order statistics, searching and counting."""

from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Thunk, axis_of, key_along, ranked, widened
from anyfloat.frontends.torch.aten.table import op, preserved


@op("sort")
def sort(self: Tensor, dim: int = -1, descending: bool = False) -> tuple[Thunk, Thunk]:
    """ATen counts NaN as the largest value, and `af.sort` always puts it last. So a descent is mirrored."""
    x = ranked(self)
    if not descending:
        return lambda: af.sort(x, dim).reshape(self.shape), lambda: af.argsort(x, dim).reshape(self.shape)
    mirrored = af.flip(x, dim)
    return (
        lambda: af.flip(af.sort(mirrored, dim), dim).reshape(self.shape),
        lambda: (x.shape[dim] - 1 - af.flip(af.argsort(mirrored, dim), dim)).reshape(self.shape),
    )


@op("sort.stable")
def stable_sort(
    self: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False
) -> tuple[Thunk, Thunk]:
    return sort(self, dim, descending)


@op("topk")
def topk(
    self: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    x = ranked(self)
    keys = _ranks(x.detach()) if largest and x.dtype.kind == "f" else x.detach()
    indices = af.top_k(keys, k, dim, mode="largest" if largest else "smallest")[1]
    return _picked(self, indices, axis_of(x, dim), keepdim=True)


def _ranks(x: Tensor) -> Tensor:
    """Integers in the order of some floats. ATen ranks NaN above infinity, and `af.top_k` picks it last."""
    wide = widened(x)
    integer = af.int64 if wide.dtype is af.float64 else af.int32
    return _ranks_of_bits(wide, wide.view(integer), af.iinfo(integer).max)


@af.fuse
def _ranks_of_bits(x: Tensor, bits: Tensor, largest: int) -> Tensor:
    return af.where(af.isnan(x), largest, af.where(bits < 0, -(bits & largest), bits))


def _picked(x: Tensor, indices: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values = af.take_along_axis(ranked(x), indices, axis)
    return (values, indices) if keepdim and x.ndim else (af.squeeze(values, axis), af.squeeze(indices, axis))


@op("kthvalue")
def kthvalue(self: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    order = af.argsort(ranked(self), dim)
    return _picked(self, order[key_along(order, dim, slice(k - 1, k))], axis_of(self, dim), keepdim)


@op("median.dim")
def median_along(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two middle elements, or the first NaN."""
    x = ranked(self)
    axis = axis_of(x, dim)
    numbers = af.count_nonzero(~af.isnan(x), axis, keepdims=True)
    rank = af.where(numbers < x.shape[axis], numbers, (x.shape[axis] - 1) // 2)
    return _picked(self, af.take_along_axis(af.argsort(x, axis), rank, axis), axis, keepdim)


@op("median")
def median(self: Tensor) -> Tensor:
    return median_along(self.reshape(-1), 0)[0] if self.size else af.full((), af.nan, device=self.device)


@op("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    sorted_sequence: Tensor,
    self: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    edges = sorted_sequence if sorter is None else af.take_along_axis(sorted_sequence, sorter, -1)
    is_right = right or side == "right"
    if edges.ndim == 1:
        return af.searchsorted(edges, self, side="right" if is_right else "left")
    edges = edges[..., None, :]
    values = self[..., None]
    return af.count_nonzero(~(edges > values if is_right else edges >= values), -1)


@op("bucketize.Tensor", "bucketize.Scalar")
def bucketize(self: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, self, right=right)


@preserved("isin.Tensor_Tensor")
def isin(
    elements: Tensor, test_elements: Tensor, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    return af.isin(elements, test_elements, invert=invert)


@op("histc")
def histc(self: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Equal bounds stand for the range of the data, which is widened by 1 if it is one point."""
    x = widened(self.detach()).reshape(-1)
    low: Any = min
    high: Any = max
    if min == max and x.size:
        is_point = af.astype(af.min(x) == af.max(x), x.dtype)
        low = af.min(x) - is_point
        high = af.max(x) + is_point
    indices = af.clip(af.astype((x - low) * bins / (high - low), af.int64), 0, bins - 1)
    is_inside = af.astype((x >= low) & (x <= high), af.int64)
    return af.scatter_add(af.zeros(bins, af.int64, device=x.device), indices, is_inside)


@op("bincount")
def bincount(self: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    return af.bincount(self, weights, minlength)


@op("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    if output_size is None:
        return af.repeat(af.arange(repeats.size, device=repeats.device), repeats)
    return af.searchsorted(af.cumsum(repeats), af.arange(output_size, device=repeats.device), side="right")


@op("_unique2")
def unique(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    found = af.unique_all(self)
    nothing = af.zeros(0, af.int64, device=self.device)
    inverse = found.inverse_indices if return_inverse else nothing
    return found.values, inverse, found.counts if return_counts else nothing


@op("unique_consecutive")
def unique_consecutive(
    self: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    x = self.reshape(-1) if dim is None else af.moveaxis(self, dim, 0)
    differs = af.any(x[1:] != x[:-1], axis=tuple(range(1, x.ndim)))
    is_first = af.concat([af.ones(min(len(x), 1), af.bool, device=x.device), differs])
    starts = af.flatnonzero(is_first)
    nothing = af.zeros(0, af.int64, device=x.device)
    inverse = af.cumsum(is_first, dtype=af.int64) - 1
    counts = af.diff(af.concat([starts, af.full(1, len(x), device=x.device)]))
    return (
        x[starts] if dim is None else af.moveaxis(x[starts], 0, dim),
        (inverse.reshape(self.shape) if dim is None else inverse) if return_inverse else nothing,
        counts if return_counts else nothing,
    )
