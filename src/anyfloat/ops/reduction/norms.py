"""Norms that neither overflow nor underflow on the way."""

import math
from functools import partial
from numbers import Real

from anyfloat.core.apply import as_tensor
from anyfloat.core.formulas import evaluate
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import (
    Format,
    arithmetic_format,
    promote,
    real_part,
)
from anyfloat.numerics.reducers import Extreme, Sum
from anyfloat.ops.elementwise import arithmetic
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, isnan, where, zero_like
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.basic import Axes
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.scaling import scaled_down, scaled_up, unit_of


def real_format(x: Tensor) -> Format:
    """The format of a norm or a variance of `x`."""
    return real_part(promote([x.dtype], [float]))


def _widened(x: Tensor) -> Tensor:
    """`x` in its arithmetic format, for use inside a kernel, where the cast costs nothing."""
    return x if x.dtype.is_block else astype(x, arithmetic_format(promote([x.dtype], [float])))


def _euclidean(fold: Fold, x: Tensor, wide: Format) -> Tensor:
    unit = unit_of(fold, x)
    x = _widened(x)
    square = scaled_down(x.real, unit) ** 2
    square = square + scaled_down(x.imag, unit) ** 2 if x.dtype.kind == "c" else square
    return scaled_up(sqrt(fold(Sum(wide), square)), unit)


def _p_norm(fold: Fold, size: Tensor, order: float, wide: Format) -> Tensor:
    """The p-norm, computed in units of the element that weighs most, whose own term is then 1."""
    unit = fold(Extreme(wide, largest=order > 0), size)
    unit = where(unit < 0, 0, unit)  # the largest of no elements
    if math.isinf(order):
        return unit
    # Under a small power, even a ratio that is out of range counts.
    power_sum = fold(Sum(wide), size**order / unit**order if abs(order) <= 0.5 else (size / unit) ** order)
    if abs(order) >= 1:
        norm = unit * power_sum ** (1 / order)
    else:  # the whole root may be out of range
        half = power_sum ** (0.5 / order)
        norm = unit * half * half
    return where(isfinite(unit) & (unit != 0), norm, unit)


def _norm(x: Tensor, over: RowAxes, order: float, format: Format, keepdims: bool = True) -> Tensor:
    def norm(fold: Fold, x: Tensor) -> Tensor:
        wide = arithmetic_format(format)
        if order in (0, 1):
            return astype(fold(Sum(wide), abs(_widened(x)) if order else x != 0), format)
        return astype(
            _euclidean(fold, x, wide) if order == 2 else _p_norm(fold, abs(_widened(x)), order, wide),
            format,
        )

    return over.differentiable(
        lambda x: over.evaluate(norm, x, key=(order, format)),
        x,
        partial(_norm_gradient, over, order),
        keepdims,
    )


def _norm_gradient(over: RowAxes, order: float, gradient: Tensor, x: Tensor) -> Tensor:
    """The VJP of a norm. As in PyTorch, it is 0 where the norm has a corner, and ties share it evenly."""

    def direction(x: Tensor) -> Tensor:
        return arithmetic.sign(astype(x, arithmetic_format(x.dtype)))

    def euclidean_vjp(gradient: Tensor, x: Tensor, norm: Tensor) -> Tensor:
        return chained(gradient, x / where(norm == 0, 1, norm))

    def p_norm_vjp(gradient: Tensor, x: Tensor, norm: Tensor) -> Tensor:
        is_flat = (x == 0) | (norm == 0)
        ratio = where(is_flat, 1, abs(_widened(x))) / where(is_flat, 1, norm)
        return where(is_flat, 0, gradient * direction(x) * ratio ** (order - 1))

    if order in (0, 1):
        return evaluate(
            lambda gradient, x: chained(gradient, direction(x) if order else zero_like(x)), gradient, x
        )
    norm = _norm(x, over, order, gradient.dtype)
    if not math.isinf(order):
        return evaluate(euclidean_vjp if order == 2 else p_norm_vjp, gradient, x, norm)
    ties = evaluate(lambda x, norm: (abs(_widened(x)) == norm) | isnan(x), x, norm)
    share = gradient / reductions.sum(ties, over.axes, keepdims=True)
    return evaluate(lambda ties, share, x: chained(where(ties, share, 0), direction(x)), ties, share, x)


def vector_norm(x: Tensor, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along some axes. Order 0 counts the elements that are not 0."""
    x = as_tensor("vector_norm", x)
    if not isinstance(ord, Real) or math.isnan(ord):
        raise OperandError(f"vector_norm: ord must be a real number, inf or -inf; got {ord!r}")
    return _norm(x, RowAxes.of("vector_norm", x, axis), float(ord), real_format(x), keepdims)
