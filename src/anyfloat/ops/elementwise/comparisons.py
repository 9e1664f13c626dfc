"""Comparisons, tests and `where`. Complex numbers are ordered by real part first."""

import math
from collections.abc import Callable
from typing import Any, overload

from anyfloat import ir
from anyfloat.core.apply import as_operand, as_tensor
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.interception import operation
from anyfloat.core.scalars import Double
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.formats import IntegerFormat, float32, float64
from anyfloat.ir import Value
from anyfloat.numerics import floats, ordering
from anyfloat.numerics.number import Number, choose, parts_of
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.define import binary, unary
from anyfloat.ops.results import compute


def _comparable(name: str, x1: Any, x2: Any) -> tuple[Any, Any]:
    """Prepare two operands for a comparison.

    A Python number beyond the tensor's range is neither refused nor rounded into it.
    """
    if type(x1) is Tensor and type(x2) is Tensor:
        return x1, x2
    x1 = as_operand(name, x1)
    x2 = as_operand(name, x2)
    if type(x1) is int and type(x2) is int:  # of any size
        return (x1 > x2) - (x1 < x2), 0
    return _comparable_number(x1, x2), _comparable_number(x2, x1)


def _comparable_number(number: Any, other: Any) -> Any:
    if type(number) not in (int, float):
        return number
    format = other.dtype if isinstance(other, Tensor) else float64
    if type(number) is float and format.kind in "biu" and math.isfinite(number):
        # Midway between two integers, a fraction cannot be rounded onto either.
        number = int(number) if number.is_integer() else math.floor(number) + 0.5
    if type(number) is int and format.kind in "biu":
        limits = format if format.is_integer else IntegerFormat(64)
        if limits.min <= number <= limits.max:
            return number
        return math.inf if number > 0 else -math.inf
    if float32.max < abs(number) < math.inf or not isinstance(other, Tensor):
        return Double(max(-float64.max, min(number, float64.max)) if type(number) is int else number)
    return number


def _compare(order: Callable[[Number, Number], Value], x1: Number, x2: Number) -> Value:
    if not isinstance(x1, Value) or not isinstance(x2, Value) or x1.type.scalar is x2.type.scalar:
        return order(x1, x2)
    # uint64 and a signed integer: the signs decide, unless neither is negative.
    first = x1 < 0
    second = x2 < 0
    by_sign = order(-first.convert(ir.i32), -second.convert(ir.i32))
    return ir.select(first | second, by_sign, order(x1.convert(ir.u64), x2.convert(ir.u64)))


_comparison = binary(rules.comparison, prepare=_comparable)


@_comparison
def equal(x1: Number, x2: Number) -> Number:
    """`x1 == x2`. A Python number is first rounded to a float format of 16 bits or more, as in NumPy.

    >>> import anyfloat as af
    >>> [af.equal(af.asarray(0.1, dtype=name), 0.1).item() for name in ("bf16", "e4m3")]
    [True, False]
    """
    return _compare(ordering.equal, x1, x2)


@_comparison
def not_equal(x1: Number, x2: Number) -> Number:
    """`x1 != x2`.

    >>> import anyfloat as af
    >>> af.not_equal(af.arange(2), 1).tolist()
    [True, False]
    """
    return ~_compare(ordering.equal, x1, x2)


@_comparison
def less(x1: Number, x2: Number) -> Number:
    """`x1 < x2`.

    >>> import anyfloat as af
    >>> af.less(af.arange(3), 1).tolist()
    [True, False, False]
    """
    return _compare(ordering.less, x1, x2)


@_comparison
def less_equal(x1: Number, x2: Number) -> Number:
    """`x1 <= x2`.

    >>> import anyfloat as af
    >>> af.less_equal(af.arange(3), 1).tolist()
    [True, True, False]
    """
    return _compare(ordering.less_equal, x1, x2)


@_comparison
def greater(x1: Number, x2: Number) -> Number:
    """`x1 > x2`.

    >>> import anyfloat as af
    >>> af.greater(af.arange(3), 1).tolist()
    [False, False, True]
    """
    return _compare(ordering.less, x2, x1)


@_comparison
def greater_equal(x1: Number, x2: Number) -> Number:
    """`x1 >= x2`.

    >>> import anyfloat as af
    >>> af.greater_equal(af.arange(3), 1).tolist()
    [False, True, True]
    """
    return _compare(ordering.less_equal, x2, x1)


@unary(rules.predicate)
def isnan(x: Number) -> Number:
    """Whether a number, or either part of it, is NaN.

    >>> import anyfloat as af
    >>> af.isnan(af.asarray([1.0, af.nan], dtype="e4m3")).tolist()
    [False, True]
    """
    return ordering.is_nan(x)


@unary(rules.predicate)
def isinf(x: Number) -> Number:
    """Whether a number, or either part of it, is infinite.

    >>> import anyfloat as af
    >>> af.isinf(af.asarray([1.0, 1e6], dtype="e5m2")).tolist()
    [False, True]
    """
    return floats.is_infinite(parts_of(x)[0]) | floats.is_infinite(parts_of(x)[-1])


@unary(rules.predicate)
def isfinite(x: Number) -> Number:
    """Whether no part of a number is infinite or NaN.

    >>> import anyfloat as af
    >>> af.isfinite(af.asarray([1.0, af.inf, af.nan])).tolist()
    [True, False, False]
    """
    return floats.is_finite(parts_of(x)[0]) & floats.is_finite(parts_of(x)[-1])


_WHERE = single(
    ScalarOp("where", rules.selection, choose, lambda g, y, c, a, b: (None, where(c, g, 0), where(c, 0, g)))
)


@overload
def where(
    condition: TensorLike, x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None
) -> Tensor: ...
@overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@operation
def where(
    condition: TensorLike,
    x1: Any = None,
    x2: Any = None,
    /,
    *,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`x1` where the condition is true or not 0, and `x2` elsewhere. With a condition alone, it is `nonzero`.

    >>> import anyfloat as af
    >>> x = af.asarray([-1.5, 2.0], dtype="e4m3")
    >>> af.where(x > 0, x, 0)
    Tensor([0., 2.], dtype=float8_e4m3fn)
    """
    if x1 is None and x2 is None and out is None:
        return as_tensor("where", condition).nonzero()
    if x1 is None or x2 is None:
        given = f"{type(x1).__name__} and {type(x2).__name__}"
        raise OperandError(f"where: needs both x1 and x2, or the condition alone; got {given}")
    return compute(_WHERE, (condition, x1, x2), out)


def zero_like(x: Tensor) -> Tensor:
    """Zeros in the format and shape of `x`, whatever it holds. Unlike `zeros_like`, it can be fused."""
    return where(False, x, 0)
