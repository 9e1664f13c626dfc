"""Rounding to whole numbers, and keeping numbers within bounds. Integers keep their format."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from anyfloat import ir
from anyfloat.core.apply import as_operand
from anyfloat.core.arguments import as_integer
from anyfloat.core.elementwise import Single, single
from anyfloat.core.expressions import Expression, ScalarOp, Signature
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.formats import float32, is_inexact, promote, real_part
from anyfloat.ir import Value
from anyfloat.numerics import ordering, whole
from anyfloat.numerics.number import Number, each_part, parts_of
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.comparisons import isfinite, where, zero_like
from anyfloat.ops.elementwise.define import unary
from anyfloat.ops.results import compute

#: No float64 has a digit this far from the point, on either side.
_MAX_DECIMALS = 400


def _zero_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    return (zero_like(g),)


@unary(rules.real_arithmetic, _zero_gradient)
def floor(x: Value) -> Number:
    """The largest whole number that is not above `x`.

    >>> import anyfloat as af
    >>> af.floor(af.asarray([1.5, -1.5], dtype="e2m1")).tolist()
    [1.0, -2.0]
    """
    return whole.floor(x)


@unary(rules.real_arithmetic, _zero_gradient)
def ceil(x: Value) -> Number:
    """The smallest whole number that is not below `x`.

    >>> import anyfloat as af
    >>> af.ceil(af.asarray([1.5, -0.5])).tolist()
    [2.0, -0.0]
    """
    return whole.ceil(x)


@unary(rules.real_arithmetic, _zero_gradient)
def trunc(x: Value) -> Number:
    """`x` without its fraction.

    >>> import anyfloat as af
    >>> af.trunc(af.asarray([1.75, -1.75])).tolist()
    [1.0, -1.0]
    """
    return whole.trunc(x)


@unary(rules.real_inexact, lambda g, y, x: (g,), cost=5)
def frac(x: Value) -> Number:
    """The fraction of `x`, with its sign. That of an infinity is 0, as in `numpy.modf`.

    >>> import anyfloat as af
    >>> af.frac(af.asarray([1.75, -1.75])).tolist()
    [0.75, -0.75]
    """
    return whole.fraction(x)


@lru_cache(maxsize=64)
def _rounding(decimals: int) -> Single:
    def definition(x: Number) -> Number:
        return each_part(lambda part: whole.to_decimals(part, decimals), x)

    return Single(ScalarOp("round", rules.arithmetic, definition, _zero_gradient, cost=8 if decimals else 1))


@operation
def round(x: TensorLike, /, decimals: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The nearest number with so many decimal places, ties to even. Each complex part is rounded.

    >>> import anyfloat as af
    >>> af.round(af.asarray([0.5, 1.5, 2.5])).tolist(), af.round(af.asarray([1250, 1351]), -2).tolist()
    ([0.0, 2.0, 2.0], [1200, 1400])
    """
    places = as_integer("round", "decimals", decimals)
    return compute(_rounding(max(-_MAX_DECIMALS, min(places, _MAX_DECIMALS))), (x,), out)


@cache
def _clipping(has_low: bool, has_high: bool) -> Single:
    def definition(x: Number, *bounds: Number) -> Number:
        x = ordering.maximum(x, bounds[0]) if has_low else x
        return ordering.minimum(x, bounds[-1]) if has_high else x

    def gradients(g: Tensor, y: Tensor, x: Tensor, *bounds: Tensor) -> Sequence[Tensor]:
        if has_low and has_high:
            low, high = bounds
            masks = [(x >= low) & (x <= high), (x < low) & (low < high), (x > high) | (high < low)]
        elif bounds:
            masks = [x >= bounds[0], x < bounds[0]] if has_low else [x <= bounds[0], x > bounds[0]]
        else:
            return (g,)
        return [where(each, g, 0) for each in masks]

    return single(ScalarOp("clip", rules.real_arithmetic, definition, gradients, cost=6))


@operation
def clip(
    x: TensorLike,
    /,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` within the bounds, or NaN if any of the three is. Where `min` is above `max`, it gives `max`.

    An element that lies on a bound keeps its whole gradient, as in PyTorch.

    >>> import anyfloat as af
    >>> af.clip(af.asarray([-2.0, 0.5, 3.0], dtype="e4m3"), 0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    x = as_operand("clip", x)
    low, high = (None if each is None else as_operand("clip", each) for each in (min, max))
    if isinstance(x, Tensor) and x.dtype.is_integer:
        # A Python integer that bounds nothing need not fit the format.
        low = None if type(low) is int and low < x.dtype.min else low
        high = None if type(high) is int and high > x.dtype.max else high
    bounds = [each for each in (low, high) if each is not None]
    return compute(_clipping(low is not None, high is not None), (x, *bounds), out)


def _replacement_rule(name: str, operands: Sequence[Expression]) -> Signature:
    """The promotion rule of `nan_to_num`, in which the replacements take no part in promotion."""
    rules.real_inexact(name, operands[1:])
    signature = rules.arithmetic(name, operands[:1])
    part = real_part(signature.wide) if is_inexact(signature.wide) else float32
    return signature._replace(operands=(*signature.operands, part, part, part), scalars=None)


def _replaced(x: Number, nan: Value, highest: Value, lowest: Value) -> Number:
    def replace(part: Value) -> Value:
        bounded = ir.select(part == math.inf, highest, ir.select(part == -math.inf, lowest, part))
        return ir.select(ir.is_nan(part), nan, bounded)

    return each_part(replace, x) if parts_of(x)[0].type.is_float else x


def _replacement_gradients(g: Tensor, y: Tensor, x: Tensor, *replacements: Tensor) -> Sequence[Any]:
    def shares(g: Tensor, x: Tensor) -> list[Tensor]:
        return [where(each, g, 0) for each in (isfinite(x), x != x, x == math.inf, x == -math.inf)]

    if x.dtype.kind != "c":
        return shares(g, x)
    real = shares(g.real, x.real)
    imag = shares(g.imag, x.imag)
    return real[0] + imag[0] * 1j, *map(operator.add, real[1:], imag[1:])


_NAN_TO_NUM = single(ScalarOp("nan_to_num", _replacement_rule, _replaced, _replacement_gradients, cost=6))


@operation
def nan_to_num(
    x: TensorLike,
    /,
    *,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with NaN and infinities replaced, the latter by default with the ends of its format.

    >>> import anyfloat as af
    >>> af.nan_to_num(af.asarray([af.nan, 2.0, -af.inf], dtype="e5m2")).tolist()
    [0.0, 2.0, -57344.0]
    """
    x = as_operand("nan_to_num", x)
    part = real_part(promote([x.dtype])) if isinstance(x, Tensor) else float32
    limits = part if part.is_float else float32
    highest = limits.max if posinf is None else posinf
    lowest = limits.min if neginf is None else neginf
    return compute(_NAN_TO_NUM, (x, nan, highest, lowest), out)
