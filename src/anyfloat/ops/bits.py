"""Logical and bitwise ops."""

from typing import Any

from anyfloat.core.apply import as_operand
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.formats import IntegerFormat
from anyfloat.ir import Value
from anyfloat.numerics import integers
from anyfloat.ops import rules
from anyfloat.ops.define import binary, unary


@binary(rules.logical)
def logical_and(x1: Value, x2: Value) -> Value:
    """Whether both are true or not 0.

    >>> import anyfloat as af
    >>> af.logical_and(af.arange(2), True).tolist()
    [False, True]
    """
    return x1 & x2


@binary(rules.logical)
def logical_or(x1: Value, x2: Value) -> Value:
    """Whether either is true or not 0.

    >>> import anyfloat as af
    >>> af.logical_or(af.arange(2), False).tolist()
    [False, True]
    """
    return x1 | x2


@binary(rules.logical)
def logical_xor(x1: Value, x2: Value) -> Value:
    """Whether exactly one is true or not 0.

    >>> import anyfloat as af
    >>> af.logical_xor(af.arange(2), True).tolist()
    [True, False]
    """
    return x1 ^ x2


@unary(rules.logical)
def logical_not(x: Value) -> Value:
    """Whether it is false or 0.

    >>> import anyfloat as af
    >>> af.logical_not(af.arange(2)).tolist()
    [True, False]
    """
    return ~x


@binary(rules.bitwise)
def bitwise_and(x1: Value, x2: Value) -> Value:
    """`x1 & x2`, of integers or bools.

    >>> import anyfloat as af
    >>> af.bitwise_and(af.asarray([6]), 3).tolist()
    [2]
    """
    return x1 & x2


@binary(rules.bitwise)
def bitwise_or(x1: Value, x2: Value) -> Value:
    """`x1 | x2`, of integers or bools.

    >>> import anyfloat as af
    >>> af.bitwise_or(af.asarray([6]), 3).tolist()
    [7]
    """
    return x1 | x2


@binary(rules.bitwise)
def bitwise_xor(x1: Value, x2: Value) -> Value:
    """`x1 ^ x2`, of integers or bools.

    >>> import anyfloat as af
    >>> af.bitwise_xor(af.asarray([6]), 3).tolist()
    [5]
    """
    return x1 ^ x2


def bitwise_invert(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`~x`, of integers or bools.

    >>> import anyfloat as af
    >>> af.bitwise_invert(af.asarray([1], dtype=af.uint4)).tolist()
    [14]
    """
    operand = as_operand("bitwise_invert", x)
    format = operand.dtype if isinstance(operand, Tensor) else None
    if isinstance(format, IntegerFormat) or type(operand) is int:
        return bitwise_xor(
            operand, format.max if isinstance(format, IntegerFormat) and not format.signed else -1, out=out
        )
    if type(operand) is bool or (format and format.kind == "b"):
        return logical_not(operand, out=out)
    raise OperandError(f"bitwise_invert: needs integers or bools, got {format or type(operand).__name__}")


def _bounded_count(x: Any, count: Any) -> tuple[Any, Any]:
    count = as_operand("shift", count)
    return x, 64 if type(count) is int and not 0 <= count < 64 else count


@binary(rules.shift, prepare=_bounded_count)
def bitwise_left_shift(x1: Value, x2: Value) -> Value:
    """`x1 << x2`. An oversized or negative count gives 0.

    >>> import anyfloat as af
    >>> af.bitwise_left_shift(af.asarray([1, 1]), af.asarray([3, 70])).tolist()
    [8, 0]
    """
    return integers.shift_left(x1, x2)


@binary(rules.shift, prepare=_bounded_count)
def bitwise_right_shift(x1: Value, x2: Value) -> Value:
    """`x1 >> x2`. An oversized or negative count gives 0, or -1 for a negative number.

    >>> import anyfloat as af
    >>> af.bitwise_right_shift(af.asarray([8, -8]), af.asarray([3, 70])).tolist()
    [1, -1]
    """
    return integers.shift_right(x1, x2)
