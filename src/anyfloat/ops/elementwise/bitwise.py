"""Logical and bitwise ops."""

from typing import Any

from anyfloat.core.apply import as_operand
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.scalars import SCALAR_FORMATS
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.formats import is_inexact
from anyfloat.ir import Value
from anyfloat.numerics import integers
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.define import binary, unary
from anyfloat.ops.results import compute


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
    """Whether `x` is false or 0.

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


#: A narrow unsigned number is computed in a wider type, of which only its own bits may flip.
_INVERT = single(ScalarOp("bitwise_invert", rules.bitwise, Value.__xor__))


def bitwise_invert(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`~x`, of integers or bools.

    >>> import anyfloat as af
    >>> af.bitwise_invert(af.asarray([1], dtype=af.uint4)).tolist()
    [14]
    """
    operand = as_operand("bitwise_invert", x)
    format = operand.dtype if isinstance(operand, Tensor) else SCALAR_FORMATS[type(operand)]
    if is_inexact(format):
        raise OperandError(f"bitwise_invert: needs integers or bools, got {format}; see view(dtype)")
    ones = (-1 if format.min else format.max) if format.is_integer else True
    return compute(_INVERT, (operand, ones), out)


def _bounded_count(name: str, x: Any, count: Any) -> tuple[Any, Any]:
    count = as_operand(name, count)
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
