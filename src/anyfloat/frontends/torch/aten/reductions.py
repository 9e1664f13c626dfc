"""Reductions."""

from collections.abc import Callable
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import Ints, Thunk, axes_of, axis_of, cast
from anyfloat.frontends.torch.aten.table import op, preserved

Dims = int | Ints | None
Reduction = Callable[..., Tensor]


def summands(x: Tensor, dtype: Format | None) -> tuple[Tensor, Format | None]:
    """An operand and the result's format. ATen casts first, which shows only if that loses something."""
    if dtype is None:
        return x, af.int64 if x.dtype.kind in "biu" else None
    if dtype.kind == "b":
        return cast(x, dtype), af.int64
    is_widening = x.dtype.kind == dtype.kind and x.dtype.bits <= dtype.bits
    return x if is_widening else cast(x, dtype), dtype


def _accumulating(function: Reduction) -> Reduction:
    def reduce(
        self: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Format | None = None
    ) -> Tensor:
        x, format = summands(self, dtype)
        return function(x, axes_of(x, dim), format, keepdims=keepdim)

    return reduce


op("sum", "sum.dim_IntList")(_accumulating(af.sum))
op("mean", "mean.dim")(_accumulating(af.mean))
op("prod", "prod.dim_int")(_accumulating(af.prod))
preserved("nansum")(_accumulating(af.nansum))


def _plain(function: Reduction) -> Reduction:
    return lambda self, dim=None, keepdim=False: function(self, axes_of(self, dim), keepdims=keepdim)


op("amax", "max")(_plain(af.max))
op("amin", "min")(_plain(af.min))
preserved("logsumexp")(_plain(af.logsumexp))


def _logical(function: Reduction) -> Reduction:
    """Unlike other reductions, these take an empty list of dims to name no axis."""

    def reduce(self: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return function(self, () if dim in ([], ()) else axes_of(self, dim), keepdims=keepdim)

    return reduce


op("any", "any.dim", "any.dims")(_logical(af.any))
preserved("all", "all.dim", "all.dims")(_logical(af.all))


def _position(function: Reduction) -> Reduction:
    return lambda self, dim=None, keepdim=False: function(self, dim if self.ndim else None, keepdims=keepdim)


op("argmax")(_position(af.argmax))
op("argmin")(_position(af.argmin))


def _extreme(value: Reduction, position: Reduction) -> Callable[..., tuple[Thunk | Tensor, Thunk | Tensor]]:
    def reduce(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Thunk | Tensor, Thunk | Tensor]:
        axis = axis_of(self, dim) if self.ndim else None
        if axis is None or not self.requires_grad:
            return lambda: value(self, axis, keepdims=keepdim), lambda: position(self, axis, keepdims=keepdim)
        # The whole gradient goes to the element that the index names, even in a tie.
        indices = position(self, axis, keepdims=True)
        values = af.take_along_axis(self, indices, axis)
        return (values, indices) if keepdim else (af.squeeze(values, axis), af.squeeze(indices, axis))

    return reduce


op("max.dim")(_extreme(af.max, af.argmax))
op("min.dim")(_extreme(af.min, af.argmin))


def _spread(function: Reduction) -> Reduction:
    def reduce(self: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
        lost = 1 if correction is None else correction
        return function(self, axes_of(self, dim), correction=lost, keepdims=keepdim)

    return reduce


op("var.correction")(_spread(af.var))
preserved("std.correction")(_spread(af.std))


@op("var.dim")
def var(self: Tensor, dim: Dims, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    return af.var(self, axes_of(self, dim), correction=int(unbiased), keepdims=keepdim)


@preserved("var_mean.correction")
def var_mean(
    self: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance = _spread(af.var)(self, dim, correction=correction, keepdim=keepdim)
    return variance, af.mean(self, axes_of(self, dim), keepdims=keepdim)


@preserved("linalg_vector_norm")
def vector_norm(
    self: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Format | None = None
) -> Tensor:
    return af.linalg.vector_norm(cast(self, dtype), axis=axes_of(self, dim), keepdims=keepdim, ord=ord)
