"""Reductions, scans and statistics."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import real_part
from anyfloat.frontends.numpy.operands import (
    Array,
    DType,
    Mask,
    Operand,
    OptionalArray,
    Unsupported,
    float_format,
    widened,
)
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "argmax argmin count_nonzero cumprod cumsum cumulative_prod cumulative_sum median ptp trace")
delegate(np, af, "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd")
delegate(np, af, "nansum nanvar")


def _masked(a: Tensor, where: Tensor | None, filler: Any) -> Tensor:
    return a if where is None else af.where(af.broadcast_to(where, a.shape), a, filler)


def _like(result: Tensor, initial: Any) -> Any:
    """NumPy casts `initial` to the format of the result."""
    if isinstance(initial, Tensor):
        return af.astype(initial, result.dtype, copy=False)
    return {"b": bool, "i": int, "u": int}.get(result.dtype.kind, lambda number: number)(initial)


@implements(np.sum)
def sum(
    a: Array,
    axis: Any = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Mask = None,
) -> Tensor:
    result = af.sum(_masked(a, where, False), axis, dtype, keepdims=keepdims)
    return result if initial is None else result + _like(result, initial)


@implements(np.prod)
def prod(
    a: Array,
    axis: Any = None,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Mask = None,
) -> Tensor:
    result = af.prod(_masked(a, where, True), axis, dtype, keepdims=keepdims)
    return result if initial is None else result * _like(result, initial)


def _extreme(name: str, a: Tensor, axis: Any, keepdims: bool, initial: Any, where: Tensor | None) -> Tensor:
    if initial is None and where is not None:
        raise af.ArgumentError(f"numpy.{name}: where= needs initial=, for the case that nothing is chosen")
    reduction, pairwise = (af.max, af.maximum) if name == "max" else (af.min, af.minimum)
    if initial is None:
        return reduction(a, axis, keepdims=keepdims)
    start = _like(a, initial)
    if not a.size:
        return af.full_like(af.sum(a, axis, keepdims=keepdims), start, a.dtype)
    return pairwise(reduction(_masked(a, where, start), axis, keepdims=keepdims), start)


@implements(np.max, np.amax)
def max(
    a: Array, axis: Any = None, keepdims: bool = False, initial: Operand = None, where: Mask = None
) -> Tensor:
    return _extreme("max", a, axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: Array, axis: Any = None, keepdims: bool = False, initial: Operand = None, where: Mask = None
) -> Tensor:
    return _extreme("min", a, axis, keepdims, initial, where)


@implements(np.all)
def all(a: Array, axis: Any = None, keepdims: bool = False, where: Mask = None) -> Tensor:
    return af.all(_masked(a, where, True), axis, keepdims=keepdims)


@implements(np.any)
def any(a: Array, axis: Any = None, keepdims: bool = False, where: Mask = None) -> Tensor:
    return af.any(_masked(a, where, False), axis, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: DType = None, keepdims: bool = False, where: Mask = None
) -> Tensor:
    if where is None:
        return af.mean(a, axis, dtype, keepdims=keepdims)
    return _masked_mean(a, af.broadcast_to(where, a.shape), axis, dtype or float_format(a), keepdims)


@operation
def _masked_mean(
    a: Tensor, where: Tensor, axis: Any, format: af.Format, keepdims: bool, ddof: float = 0
) -> Tensor:
    wide = af.result_type(float_format(a), format, af.float32)
    count = af.maximum(af.sum(where, axis, real_part(wide), keepdims=keepdims) - ddof, 0)
    return af.astype(af.sum(af.where(where, a, False), axis, wide, keepdims=keepdims) / count, format)


@operation
def _masked_spread(a: Tensor, where: Tensor, axis: Any, keepdims: bool, ddof: float, is_root: bool) -> Tensor:
    wide = widened(a)
    deviations = af.where(where, wide - _masked_mean(wide, where, axis, wide.dtype, True), 0)
    squares = af.real(deviations * af.conj(deviations))
    variance = _masked_mean(squares, where, axis, squares.dtype, keepdims, ddof)
    return af.astype(af.sqrt(variance) if is_root else variance, real_part(float_format(a)))


def _register_spread(name: str) -> None:
    @implements(getattr(np, name))
    def spread(
        a: Array,
        axis: Any = None,
        dtype: DType = None,
        ddof: float = 0,
        keepdims: bool = False,
        where: Mask = None,
        correction: float | None = None,
    ) -> Tensor:
        if ddof and correction is not None:
            raise af.ArgumentError(f"numpy.{name}: give ddof or correction, and not both")
        ddof = correction or ddof
        x = a if dtype is None else af.astype(a, af.result_type(a, dtype), copy=False)
        if where is None:
            result: Tensor = getattr(af, name)(x, axis, correction=ddof, keepdims=keepdims)
        else:
            result = _masked_spread(x, af.broadcast_to(where, a.shape), axis, keepdims, ddof, name == "std")
        return result if dtype is None else af.astype(result, dtype, copy=False)


_register_spread("var")
_register_spread("std")


def _register_quantile(name: str) -> None:
    @implements(getattr(np, name))
    def quantile(
        a: Array, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        result: Tensor = getattr(af, name)(a, q, axis, method=method, keepdims=keepdims)
        return result


for _name in ("quantile", "percentile", "nanquantile", "nanpercentile"):
    _register_quantile(_name)


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: OptionalArray = None, returned: bool = False, keepdims: bool = False
) -> Any:
    return af.average(a, axis, weights, returned, keepdims=keepdims)


@implements(np.cov)
def cov(
    m: Array,
    y: OptionalArray = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: OptionalArray = None,
    aweights: OptionalArray = None,
) -> Tensor:
    return af.cov(m, y, rowvar, bias, ddof, fweights, aweights)


@implements(np.corrcoef)
def corrcoef(x: Array, y: OptionalArray = None, rowvar: bool = True) -> Tensor:
    return af.corrcoef(x, y, rowvar)


@implements(np.bincount)
def bincount(x: Array, weights: OptionalArray = None, minlength: int = 0) -> Tensor:
    return af.bincount(x, weights, minlength)


@implements(np.histogram)
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: bool = False, weights: OptionalArray = None
) -> tuple[Tensor, Tensor]:
    if isinstance(bins, str):
        raise Unsupported(f"bins={bins!r}")
    return af.histogram(a, bins, range, density, weights)


@implements(np.digitize)
def digitize(x: Array, bins: Any, right: bool = False) -> Tensor:
    return af.digitize(x, bins, right)
