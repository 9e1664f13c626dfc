"""Variances and standard deviations. Neither overflows nor cancels where its result is representable."""

import math
from functools import partial
from numbers import Real

from anyfloat.core.apply import as_tensor
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import (
    Format,
    arithmetic_format,
    is_inexact,
    real_part,
)
from anyfloat.numerics import elementary
from anyfloat.numerics.reducers import Deviations
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.define import inner_op
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.basic import Axes
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.norms import real_format
from anyfloat.ops.reduction.scaling import integer_gap, scaled_down, scaled_up, unit_of

_one = inner_op("one", lambda x: x.like(1), cost=0)
_zero = inner_op("zero", lambda x: x.like(0), cost=0)
_hypot = inner_op("hypot", elementary.hypot)


def _real_var_or_std(
    fold: Fold, x: Tensor, first: Tensor, dof: float, wide: Format, *, is_root: bool
) -> Tensor:
    unit = unit_of(fold, x)
    # Counted from one of the elements, the running mean is no larger than the spread allows.
    if is_inexact(x.dtype):
        gap = scaled_down(x, unit) - scaled_down(first, unit)
    else:
        gap = scaled_down(integer_gap(x, first), unit)
    variance = fold(Deviations(wide), _one(gap), gap, _zero(gap)) / dof
    return scaled_up(sqrt(variance) if is_root else scaled_up(variance, unit), unit)


def _var_or_std(x: Tensor, over: RowAxes, dof: float, format: Format, keepdims: bool = True) -> Tensor:
    """A variance or a standard deviation, with `dof` degrees of freedom."""

    def statistic(fold: Fold, x: Tensor, first: Tensor) -> Tensor:
        of_part = partial(
            _real_var_or_std,
            fold,
            dof=dof,
            wide=real_part(arithmetic_format(format)),
            is_root=over.op == "std",
        )
        if x.dtype.kind != "c":
            return astype(of_part(x, first), format)
        real = of_part(x.real, first.real)
        imag = of_part(x.imag, first.imag)
        return astype(_hypot(real, imag) if over.op == "std" else real + imag, format)

    first = tuple(slice(1 if n in over.axes else None) for n in range(x.ndim))
    return over.differentiable(
        lambda x: over.evaluate(statistic, x, x[first], key=(dof, format)),
        x,
        partial(_var_or_std_vjp, over, dof),
        keepdims,
    )


def _var_or_std_vjp(over: RowAxes, dof: float, gradient: Tensor, x: Tensor) -> Tensor:
    def std_vjp(gradient: Tensor, gap: Tensor, error: Tensor, deviation: Tensor) -> Tensor:
        is_flat = deviation == 0
        return where(is_flat, 0, gradient * ((gap - error) / where(is_flat, 1, deviation) / dof))

    # Halves cannot overflow. Their own mean is what rounding took from the first one.
    mean = reductions.mean(x.detach(), over.axes, arithmetic_format(x.dtype), keepdims=True)
    half = evaluate(lambda x, mean: x * 0.5 - mean * 0.5, x, mean)
    error = reductions.mean(half, over.axes, keepdims=True)
    if over.op == "std":
        return evaluate(std_vjp, gradient * 2, half, error, _var_or_std(x, over, dof, gradient.dtype))
    return evaluate(
        lambda gradient, gap, error: gradient * ((gap - error) * (4 / dof)), gradient, half, error
    )


def _checked_var_or_std(
    op: str, x: Tensor, axis: Axes, correction: float, ddof: float | None, keepdims: bool
) -> Tensor:
    x = as_tensor(op, x)
    over = RowAxes.of(op, x, axis)
    lost_dof = correction if ddof is None else ddof
    if ddof is not None and correction != 0:
        raise ArgumentError(f"{op}: ddof is another name for correction, and both were given; leave one out")
    if not isinstance(lost_dof, Real):
        raise OperandError(f"{op}: correction must be a real number, got {lost_dof!r}")
    dof = math.prod(x.shape[each] for each in over.axes) - float(lost_dof)
    return _var_or_std(x, over, dof if dof > 0 else math.nan, real_format(x), keepdims)


@operation
def var(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The squared distances from the mean along some axes, over their number less `correction` (or `ddof`).

    It is NaN if that leaves nothing to divide by. Integers give float32, and complex numbers a real result.

    >>> import anyfloat as af
    >>> af.var(af.asarray([1.0, 2.0, 3.0]) + 1e7, correction=1).item()
    1.0
    """
    return _checked_var_or_std("var", x, axis, correction, ddof, keepdims)


@operation
def std(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`, which is right even where that would overflow or underflow.

    >>> import anyfloat as af
    >>> af.std(af.asarray([-1000, 1000], dtype=af.float16)).item()
    1000.0
    """
    return _checked_var_or_std("std", x, axis, correction, ddof, keepdims)
