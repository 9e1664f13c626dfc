"""Ops that give a tensor with some elements replaced or combined with others. Each writes into a copy."""

from collections.abc import Callable, Sequence
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.scans import doubling_scan
from anyfloat.frontends.torch.aten.elementwise import add, mul
from anyfloat.frontends.torch.aten.indexing import added_axis, key_of, within
from anyfloat.frontends.torch.aten.operands import (
    Ints,
    axis_of,
    key_along,
    positions,
    ranked,
    widened,
    writable_copy,
)
from anyfloat.frontends.torch.aten.table import op, preserved


def _assigned(x: Tensor, key: Any, values: Any) -> Tensor:
    result = writable_copy(x)
    result[key] = values
    return result


def _accumulator(x: Tensor) -> Tensor:
    """A copy of `x` to add into. Bools are counted."""
    return af.astype(x, af.int32) if x.dtype.kind == "b" else writable_copy(x)


def _added(x: Tensor, key: Any, values: Tensor) -> Tensor:
    result = _accumulator(x)
    af.add.at(result, key, values)  # type: ignore[attr-defined]
    return result


@op("slice_scatter")
def slice_scatter(
    self: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    if src.shape == self.shape:
        return src
    return _assigned(
        self, key_along(self, dim, slice(*slice(start, end, step).indices(self.shape[dim]))), src
    )


@op("select_scatter")
def select_scatter(self: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _assigned(self, key_along(self, dim, index), src)


@op("diagonal_scatter")
def diagonal_scatter(self: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    steps = positions(src.shape[-1], src)
    key = (..., steps + max(-offset, 0), steps + max(offset, 0))
    return af.moveaxis(_assigned(af.moveaxis(self, (dim1, dim2), (-2, -1)), key, src), (-2, -1), (dim1, dim2))


@preserved("slice_backward")
def slice_backward(
    grad_output: Tensor, input_sizes: Ints, dim: int, start: int, end: int, step: int
) -> Tensor:
    zeros = af.broadcast_to(af.zeros((), grad_output.dtype, device=grad_output.device), tuple(input_sizes))
    return slice_scatter(zeros, grad_output, dim, start, end, step)


@op("index_put", "_unsafe_index_put")
def index_put(
    self: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype.kind == "b" and values.size == 1:
        # One value under a mask needs no count of the mask, so the host reads nothing.
        value = add(self, values.reshape(())) if accumulate else values.reshape(())
        return af.where(mask[(..., *[None] * (self.ndim - mask.ndim))], value, self)
    axis = added_axis(indices)
    if axis is not None:
        after = self.ndim - sum(each is not None for each in indices) - axis
        values = af.expand_dims(values, values.ndim - after) if values.ndim > after else values
    return (_added if accumulate else _assigned)(self, key_of(indices), values)


@preserved("index_add")
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    x = ranked(self)
    values = source if alpha == 1 else mul(source, alpha)
    return _added(x, key_along(x, dim, ranked(index)), values).reshape(self.shape)


@preserved("index_copy")
def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    x = ranked(self)
    return _assigned(x, key_along(x, dim, ranked(index)), source).reshape(self.shape)


@op("put")
def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    write = _added if accumulate else _assigned
    return write(self.reshape(-1), index.reshape(-1), source.reshape(-1)).reshape(self.shape)


@op("masked_scatter")
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, is_chosen = af.broadcast_arrays(self, mask)
    if not x.size or not source.size:
        return x
    ranks = af.clip(af.cumsum(is_chosen.reshape(-1), 0, af.int64) - 1, 0)
    return af.where(is_chosen, af.take(source, ranks).reshape(x.shape), x)


@op("masked_scatter_backward")
def masked_scatter_backward(grad_output: Tensor, mask: Tensor, sizes: Ints) -> Tensor:
    result = af.zeros(tuple(sizes), grad_output.dtype, device=grad_output.device)
    if not result.size:
        return result
    is_chosen = af.broadcast_to(mask, grad_output.shape).reshape(-1)
    ranks = af.clip(af.cumsum(is_chosen, 0, af.int64) - 1, 0)
    return put(result, ranks, af.where(is_chosen, grad_output.reshape(-1), 0), accumulate=True)


Scatter = Callable[[Tensor, Tensor, Any, int], Tensor]


def _scattered(scatter: Scatter, x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    """Run a scatter on the parts of `x` and `source` that `index` covers."""
    if not index.size:
        return x
    whole = ranked(x)
    index = ranked(index)
    axis = axis_of(whole, dim)
    part = within(whole, index, axis)
    values = ranked(source)[within(source, index, None)] if isinstance(source, Tensor) else source
    result = scatter(whole[part], index, values, axis)
    return (result if result.shape == whole.shape else _assigned(whole, part, result)).reshape(x.shape)


def _put(x: Tensor, index: Tensor, values: Any, axis: int) -> Tensor:
    result = writable_copy(x)
    af.put_along_axis(result, index, values, axis)
    return result


def _add(x: Tensor, index: Tensor, values: Any, axis: int) -> Tensor:
    return af.scatter_add(_accumulator(x), index, values, axis)


@op("scatter.src")
def scatter(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scattered(_put, self, dim, index, src)


@op("scatter.value")
def scatter_value(self: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    return _scattered(_put, self, dim, index, value)


@op("scatter_add")
def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scattered(_add, self, dim, index, src)


def _counts(x: Tensor, index: Tensor, ones: Any, axis: int) -> Tensor:
    return af.scatter_add(af.zeros(x.shape, af.int32, device=x.device), index, ones, axis)


def _combined(
    combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, index: Tensor, values: Tensor, axis: int
) -> Tensor:
    """`x`, in which each target has the combination of its values alone.

    The values are sorted by target and scanned, so the last write to a target holds them all.
    """
    order = af.argsort(index, axis)
    targets = af.take_along_axis(index, order, axis)
    return _put(
        x, targets, doubling_scan(combine, af.take_along_axis(values, order, axis), axis, targets), axis
    )


def _sharing_ties(best: Tensor, x: Tensor, index: Tensor, values: Tensor, axis: int, has_self: Any) -> Tensor:
    """`best`, with a gradient that is shared evenly among the operands that equal it."""

    def carrier(operand: Tensor, is_tied: Tensor) -> Tensor:
        return af.where(is_tied & af.isfinite(operand), operand - operand.detach(), 0)

    is_tied = values == af.take_along_axis(best, index, axis)
    is_self_tied = (x == best) & has_self
    count = _counts(x, index, af.astype(is_tied, af.int32), axis) + af.astype(is_self_tied, af.int32)
    return best + _add(carrier(x, is_self_tied), index, carrier(values, is_tied), axis) / af.clip(count, 1)


@op("scatter_reduce.two")
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    def reduced(x: Tensor, index: Tensor, values: Tensor, axis: int) -> Tensor:
        count = _counts(x, index, 1, axis)
        has_self = (count == 0) | include_self
        if reduce in ("sum", "mean"):
            sums = _add(x if include_self else af.where(has_self, x, af.zeros_like(x)), index, values, axis)
            if reduce == "sum":
                return sums
            count = af.clip(count + int(include_self), 1)
            return sums / count if x.dtype.kind in "fc" else sums // count
        if reduce == "prod":
            factors = widened(values) if x.dtype.kind == "f" else values
            ones = af.ones(x.shape, factors.dtype, device=x.device)
            combine = af.logical_and if x.dtype.kind == "b" else af.multiply
            return combine(af.where(has_self, x, ones), _combined(combine, ones, index, factors, axis))
        if reduce not in ("amax", "amin"):
            raise af.ArgumentError(f"scatter_reduce: reduce is sum, prod, mean, amax or amin; got {reduce!r}")
        extreme = af.maximum if reduce == "amax" else af.minimum
        best = _combined(extreme, x.detach(), index, values.detach(), axis)
        best = extreme(best, x.detach()) if include_self else best
        is_tracked = x.requires_grad or values.requires_grad
        return _sharing_ties(best, x, index, values, axis, has_self) if is_tracked else best

    return _scattered(reduced, self, dim, index, src)


@op("index_reduce")
def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    values = ranked(source)
    spread = index.reshape(index.size, *[1] * (values.ndim - 1 - axis_of(self, dim)))
    spread = af.broadcast_to(spread, values.shape)
    return scatter_reduce(self, dim, spread, values, reduce, include_self=include_self)
