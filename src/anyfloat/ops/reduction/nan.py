"""Reductions and scans that take NaN for a missing value, and pass over it."""

import math
from collections.abc import Callable
from functools import partial, reduce
from numbers import Real

from anyfloat.core import faults
from anyfloat.core.apply import as_tensor
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement, operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import (
    Format,
    FormatLike,
    arithmetic_format,
    int64,
    is_inexact,
    promote,
    real_part,
    widest_arithmetic,
)
from anyfloat.formats import dtype as resolve_format
from anyfloat.numerics.reducers import Deviations, Extreme, Sum
from anyfloat.ops.elementwise.arithmetic import add, maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, isnan, where, zero_like
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction import scans
from anyfloat.ops.reduction.basic import SHRINK, Axes
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.norms import real_format
from anyfloat.ops.reduction.products import prod
from anyfloat.ops.reduction.scaling import scaled_down, scaled_up
from anyfloat.ops.reduction.variance import std, var


def _result_format(op: str, dtype: FormatLike | None, default: Format) -> Format:
    format = default if dtype is None else resolve_format(dtype)
    if format.kind not in (default.kind, "c"):
        raise OperandError(
            f"{op}: the result is {default}, which dtype={format} cannot hold; use astype after"
        )
    return format


def _count_present(fold: Fold, x: Tensor, wide: Format) -> Tensor:
    return astype(fold(Sum(int64), ~isnan(x)), real_part(wide))


def _sum_or_mean(x: Tensor, over: RowAxes, wide: Format, *, is_mean: bool = False) -> Tensor:
    def reduce_part(part: str, fold: Fold, x: Tensor) -> Tensor:
        kept = where(isnan(x), 0, getattr(astype(x, wide), part))
        reducer = Sum(real_part(wide))
        wide_sum = fold(reducer, kept)
        if not is_mean:
            return wide_sum
        count = _count_present(fold, x, wide)
        small = fold(reducer, kept * SHRINK)
        return where(isfinite(wide_sum), wide_sum / count, small / count / SHRINK)

    result = astype(over.evaluate(partial(reduce_part, "real"), x), wide, copy=False)
    if x.dtype.kind == "c":
        result.imag[...] = over.evaluate(partial(reduce_part, "imag"), x)
    return result


def _zero_at_nans(gradient: Tensor, x: Tensor) -> Tensor:
    return evaluate(lambda gradient, x: where(isnan(x), 0, gradient), gradient, x.detach())


@operation
def nansum(
    x: Tensor, /, axis: Axes = None, dtype: FormatLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`sum`, with 0 in place of NaN.

    >>> import anyfloat as af
    >>> af.nansum(af.asarray([1, af.nan, 2], dtype="e4m3")).item()
    3.0
    """
    x = as_tensor("nansum", x)
    over = RowAxes.of("nansum", x, axis)
    if not is_inexact(x.dtype):
        return reductions.sum(x, over.axes, dtype, keepdims=keepdims)
    format = _result_format(over.op, dtype, promote([x.dtype]))
    wide = widest_arithmetic([x.dtype, format])
    return astype(
        over.differentiable(lambda x: _sum_or_mean(x, over, wide), x, _zero_at_nans, keepdims),
        format,
        copy=False,
    )


def _mean(x: Tensor, over: RowAxes, wide: Format, keepdims: bool = True) -> Tensor:
    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        count = over.evaluate(partial(_count_present, wide=wide), x)
        return _zero_at_nans(gradient / where(count == 0, 1, count), x)

    return over.differentiable(lambda x: _sum_or_mean(x, over, wide, is_mean=True), x, derivative, keepdims)


@operation
def nanmean(
    x: Tensor, /, axis: Axes = None, dtype: FormatLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The `mean` of the elements that are not NaN, or NaN if there are none.

    >>> import anyfloat as af
    >>> af.nanmean(af.asarray([1, af.nan, 2], dtype="e4m3")).item()
    1.5
    """
    x = as_tensor("nanmean", x)
    over = RowAxes.of("nanmean", x, axis)
    if not is_inexact(x.dtype):
        return reductions.mean(x, over.axes, dtype, keepdims=keepdims)
    format = _result_format(over.op, dtype, promote([x.dtype]))
    return astype(_mean(x, over, widest_arithmetic([x.dtype, format]), keepdims), format, copy=False)


def _largest(fold: Fold, x: Tensor, key: Tensor) -> Tensor:
    """The largest key of the elements that are not NaN, or -inf."""
    return fold(Extreme(key.dtype, largest=True), where(isnan(x), -math.inf, key))


def _var_or_std(x: Tensor, over: RowAxes, correction: float, wide: Format, keepdims: bool = True) -> Tensor:
    """The variance or the standard deviation of the elements that are not NaN.

    As in `var`, they are shifted by one of them, and scaled so that their squares are in range.
    """

    def dof_of(fold: Fold, x: Tensor) -> Tensor:
        count = _count_present(fold, x, wide)
        return where((count > 0) & (count > correction), count - correction, math.nan)

    def statistic(fold: Fold, x: Tensor) -> Tensor:
        def squares_of(part: Tensor) -> Tensor:
            gap = where(isnan(x), 0, scaled_down(part, unit) - scaled_down(_largest(fold, x, part), unit))
            return fold(Deviations(wide), ~isnan(x), gap, zero_like(gap))

        parts = [astype(part, wide) for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
        unit = _largest(fold, x, reduce(maximum, map(abs, parts)))
        variance = reduce(add, map(squares_of, parts)) / dof_of(fold, x)
        return scaled_up(sqrt(variance) if over.op == "nanstd" else scaled_up(variance, unit), unit)

    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        center = _mean(x, over, widest_arithmetic([x.dtype, wide]))
        dof = over.evaluate(dof_of, x)
        half = evaluate(lambda x, center: where(isnan(x), 0, x * 0.5 - center * 0.5), x, center)
        if over.op == "nanvar":
            return _zero_at_nans(gradient * (half * (4 / dof)), x)
        deviation = _var_or_std(x, over, correction, wide)
        share = half / where(deviation == 0, 1, deviation) * (2 / dof)
        return _zero_at_nans(where(deviation == 0, 0, gradient * share), x)

    return over.differentiable(lambda x: over.evaluate(statistic, x), x, derivative, keepdims)


def _checked_var_or_std(
    op: str, x: Tensor, axis: Axes, dtype: FormatLike | None, ddof: float, keepdims: bool
) -> Tensor:
    x = as_tensor(op, x)
    over = RowAxes.of(op, x, axis)
    format = _result_format(op, dtype, real_format(x))
    if not isinstance(ddof, Real):
        raise OperandError(f"{op}: ddof must be a real number, got {ddof!r}")
    wide = real_part(widest_arithmetic([x.dtype, format]))
    if is_inexact(x.dtype) or wide is not real_format(x):
        result = _var_or_std(x, over, float(ddof), wide, keepdims)
    else:
        plain = std if op == "nanstd" else var
        result = plain(x, over.axes, ddof=ddof, keepdims=keepdims)
    return astype(result, format, copy=False)


@operation
def nanvar(
    x: Tensor,
    /,
    axis: Axes = None,
    dtype: FormatLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The `var` of the elements that are not NaN.

    >>> import anyfloat as af
    >>> af.nanvar(af.asarray([1, af.nan, 2, 3]) + 1e7, ddof=1).item()
    1.0
    """
    return _checked_var_or_std("nanvar", x, axis, dtype, ddof, keepdims)


@operation
def nanstd(
    x: Tensor,
    /,
    axis: Axes = None,
    dtype: FormatLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The `std` of the elements that are not NaN.

    >>> import anyfloat as af
    >>> af.nanstd(af.asarray([-1000, af.nan, 1000], dtype=af.float16)).item()
    1000.0
    """
    return _checked_var_or_std("nanstd", x, axis, dtype, ddof, keepdims)


def _nonempty_axes(op: str, x: Tensor, axis: Axes) -> tuple[Tensor, RowAxes]:
    x = as_tensor(op, x)
    over = RowAxes.of(op, x, axis)
    if any(x.shape[each] == 0 for each in over.axes):
        raise reductions.no_extreme(op, over.axes)
    return x, over


def _wide_extreme(x: Tensor, over: RowAxes) -> Tensor:
    wide = arithmetic_format(x.dtype)
    sign = 1 if over.op.endswith("max") else -1
    if x.dtype.kind == "c":
        least = complex(-sign * math.inf, -sign * math.inf)
        plain = reductions.max if sign > 0 else reductions.min
        filled = evaluate(lambda x: where(isnan(x), least, astype(x, wide)), x.detach())
        return where(
            reductions.all(isnan(x), over.axes, keepdims=True),
            math.nan,
            plain(filled, over.axes, keepdims=True),
        )

    def extreme(fold: Fold, x: Tensor) -> Tensor:
        return where(
            _count_present(fold, x, wide) > 0, _largest(fold, x, astype(x, wide) * sign) * sign, math.nan
        )

    return over.evaluate(extreme, x)


def _extreme_gradient(over: RowAxes, gradient: Tensor, x: Tensor) -> Tensor:
    ties = x == _wide_extreme(x, over)
    count = reductions.sum(ties, over.axes, keepdims=True)
    return where(ties, gradient / where(count == 0, 1, count), 0)


def _extreme(op: str, plain: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    x, over = _nonempty_axes(op, x, axis)
    if not is_inexact(x.dtype):
        return plain(x, over.axes, keepdims=keepdims)
    result = over.differentiable(
        lambda x: _wide_extreme(x, over), x, partial(_extreme_gradient, over), keepdims
    )
    return astype(result, promote([x.dtype]), copy=False)


@movement
def nanmax(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The `max` of the elements that are not NaN, or NaN if there are none.

    >>> import anyfloat as af
    >>> af.nanmax(af.asarray([1, af.nan, 2])).item()
    2.0
    """
    return _extreme("nanmax", reductions.max, x, axis, keepdims)


@movement
def nanmin(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The `min` of the elements that are not NaN, or NaN if there are none.

    >>> import anyfloat as af
    >>> af.nanmin(af.asarray([1, af.nan, 2])).item()
    1.0
    """
    return _extreme("nanmin", reductions.min, x, axis, keepdims)


def _arg_extreme(
    op: str, plain: Callable[..., Tensor], x: Tensor, axis: int | None, keepdims: bool
) -> Tensor:
    reductions.check_one_axis(op, axis)
    x, over = _nonempty_axes(op, x, axis)
    if not is_inexact(x.dtype):
        return plain(x, axis, keepdims=keepdims)
    extreme = _wide_extreme(x, over)
    problem = f"{op}: all elements of a slice along axes {over.axes} are NaN; fill or drop it"
    faults.raise_if(reductions.any(isnan(extreme)), ArgumentError, problem)
    faults.settle()
    return reductions.argmax(x == extreme, axis, keepdims=keepdims)


def nanargmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where `nanmax` first is. It waits for the device, to raise an error if there is nothing but NaN.

    >>> import anyfloat as af
    >>> af.nanargmax(af.asarray([1, af.nan, 2])).item()
    2
    """
    return _arg_extreme("nanargmax", reductions.argmax, x, axis, keepdims)


def nanargmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where `nanmin` first is. It waits for the device, to raise an error if there is nothing but NaN.

    >>> import anyfloat as af
    >>> af.nanargmin(af.asarray([af.nan, af.inf])).item()
    1
    """
    return _arg_extreme("nanargmin", reductions.argmin, x, axis, keepdims)


def _filled(
    op: str, x: Tensor, axis: Axes, dtype: FormatLike | None, value: int
) -> tuple[Tensor, FormatLike | None]:
    """A copy with a value in place of NaN, in a format that holds that value, and the result's format."""
    x = as_tensor(op, x)
    RowAxes.of(op, x, axis)
    if not is_inexact(x.dtype):
        return x, dtype
    format = promote([x.dtype])
    part = real_part(format)
    holder = format if value <= part.max and part.nearest(value) == value else arithmetic_format(format)
    filled = evaluate(lambda x: astype(where(isnan(x), value, x), holder), x)
    return filled, format if dtype is None else dtype


@operation
def nanprod(
    x: Tensor, /, axis: Axes = None, dtype: FormatLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """`prod`, with 1 in place of NaN.

    >>> import anyfloat as af
    >>> af.nanprod(af.asarray([3, af.nan, 2])).item()
    6.0
    """
    x, dtype = _filled("nanprod", x, axis, dtype, 1)
    return prod(x, axis, dtype, keepdims=keepdims)


@operation
def nancumsum(x: Tensor, /, axis: int | None = None, dtype: FormatLike | None = None) -> Tensor:
    """`cumsum`, with 0 in place of NaN.

    >>> import anyfloat as af
    >>> af.nancumsum(af.asarray([3, af.nan, 2])).tolist()
    [3.0, 3.0, 5.0]
    """
    x, dtype = _filled("nancumsum", x, axis, dtype, 0)
    return scans.cumsum(x, axis, dtype)


@operation
def nancumprod(x: Tensor, /, axis: int | None = None, dtype: FormatLike | None = None) -> Tensor:
    """`cumprod`, with 1 in place of NaN.

    >>> import anyfloat as af
    >>> af.nancumprod(af.asarray([3, af.nan, 2])).tolist()
    [3.0, 3.0, 6.0]
    """
    x, dtype = _filled("nancumprod", x, axis, dtype, 1)
    return scans.cumprod(x, axis, dtype)
