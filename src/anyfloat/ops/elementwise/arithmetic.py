"""Arithmetic. On tensors of one real format, `+ - * /` are correctly rounded."""

from anyfloat import ir
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.ir import Value
from anyfloat.numerics import elementary, exact, integers, number, ordering
from anyfloat.numerics.complex import functions as complex_math
from anyfloat.numerics.number import Complex, Number, each_part
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.comparisons import isnan, where, zero_like
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.elementwise.define import binary, by_kind, unary
from anyfloat.ops.elementwise.masking import chained


@binary(rules.arithmetic, lambda g, y, a, b: (g, g), exact=exact.add)
def add(x1: Number, x2: Number) -> Number:
    """`x1 + x2`.

    >>> import anyfloat as af
    >>> af.add(af.asarray([1.0, 4.0], dtype="e2m1"), 0.5).tolist()
    [1.5, 4.0]
    """
    return number.add(x1, x2)


@binary(rules.arithmetic, lambda g, y, a, b: (g, -g), exact=exact.subtract)
def subtract(x1: Number, x2: Number) -> Number:
    """`x1 - x2`.

    >>> import anyfloat as af
    >>> af.subtract(af.arange(2), 1).tolist()
    [-1, 0]
    """
    return each_part(Value.__sub__, x1, x2)


@binary(
    rules.arithmetic,
    lambda g, y, a, b: (g * conj(b), g * conj(a)),
    exact=exact.multiply,
    overflows=True,
)
def multiply(x1: Number, x2: Number) -> Number:
    """`x1 * x2`. A Python number is not rounded to the tensor's format first.

    >>> import anyfloat as af
    >>> af.multiply(af.asarray([2.0**-10], dtype=af.float16), 131072.0).tolist()
    [128.0]
    """
    return number.multiply(x1, x2)


@binary(
    rules.inexact,
    lambda g, y, a, b: (g / conj(b), -g * conj(y / b)),
    exact=exact.divide,
    cost=5,
    overflows=True,
)
def divide(x1: Number, x2: Number) -> Number:
    """`x1 / x2`. Integers give float32.

    >>> import anyfloat as af
    >>> af.divide(af.arange(3), 2).tolist()
    [0.0, 0.5, 1.0]
    """
    return by_kind(x1, real=Value.__truediv__, complex=complex_math.divide)(x1, x2)


@binary(rules.real_arithmetic, lambda g, y, a, b: (zero_like(g), zero_like(g)), cost=60)
def floor_divide(x1: Value, x2: Value) -> Number:
    """`x1 // x2`: the quotient rounded down. An integer divided by 0 gives 0.

    With an infinite operand it is `x1 / x2`, as the Array API standard has it.

    >>> import anyfloat as af
    >>> af.floor_divide(af.asarray([7, -7, 1]), af.asarray([2, 2, 0])).tolist()
    [3, -4, 0]
    """
    return elementary.floor_divide(x1, x2) if x1.type.is_float else integers.floor_divide(x1, x2)


@binary(rules.real_arithmetic, lambda g, y, a, b: (g, -g * floor_divide(a, b)), cost=60)
def remainder(x1: Value, x2: Value) -> Number:
    """`x1 % x2`, with the sign of `x2`. An integer divided by 0 leaves 0.

    >>> import anyfloat as af
    >>> af.remainder(af.asarray([7.5, -7.5]), 2).tolist()
    [1.5, 0.5]
    """
    return elementary.remainder(x1, x2) if x1.type.is_float else integers.remainder(x1, x2)


@unary(rules.arithmetic, lambda g, y, x: (-g,))
def negative(x: Number) -> Number:
    """`-x`.

    >>> import anyfloat as af
    >>> af.negative(af.arange(2)).tolist()
    [0, -1]
    """
    return -x


@unary(rules.arithmetic, lambda g, y, x: (g,))
def positive(x: Number) -> Number:
    """`+x`.

    >>> import anyfloat as af
    >>> af.positive(af.arange(2)).tolist()
    [0, 1]
    """
    return x


@unary(
    rules.arithmetic,
    lambda g, y, x: (g * conj(x + x),),
    exact=lambda x: exact.multiply(x, x),
)
def square(x: Number) -> Number:
    """`x * x`.

    >>> import anyfloat as af
    >>> af.square(af.arange(3)).tolist()
    [0, 1, 4]
    """
    return number.multiply(x, x)


def _sign_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    if x.dtype.kind != "c":
        return (zero_like(g),)
    return (where(x == 0, 0, (g - y * y * conj(g)) / (2 * abs(x))),)


@unary(rules.arithmetic, _sign_gradient, cost=4)
def sign(x: Number) -> Number:
    """-1, 0 or 1, and NaN for NaN. For a complex number, `x / abs(x)`.

    >>> import anyfloat as af
    >>> af.sign(af.asarray([-3.0, 0.0, 0.1])).tolist()
    [-1.0, 0.0, 1.0]
    """
    if isinstance(x, Complex):
        return complex_math.sign(x)
    return ir.select(x > 0, 1, ir.select(x < 0, -1, x.__abs__()))


@unary(rules.real_result, lambda g, y, x: (chained(g, sign(x)),))
def abs(x: Number) -> Number:
    """The magnitude. That of a complex number is real, and overflows only if it must.

    >>> import anyfloat as af
    >>> af.abs(af.asarray([3 + 4j])).tolist()
    [5.0]
    """
    return complex_math.absolute(x) if isinstance(x, Complex) else x.__abs__()


def _extreme_gradients(g: Tensor, y: Tensor, a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    first = (y == a) | isnan(a)
    second = (y == b) | isnan(b)
    share = where(first & second, g * 0.5, g)
    return where(first, share, 0), where(second, share, 0)


@binary(rules.arithmetic, _extreme_gradients, cost=3)
def maximum(x1: Number, x2: Number) -> Number:
    """The larger, or NaN if either is. Equal operands share the gradient evenly.

    >>> import anyfloat as af
    >>> af.maximum(af.asarray([-1.0, 2.0]), 0).tolist()
    [0.0, 2.0]
    """
    return ordering.maximum(x1, x2)


@binary(rules.arithmetic, _extreme_gradients, cost=3)
def minimum(x1: Number, x2: Number) -> Number:
    """The smaller, or NaN if either is. Equal operands share the gradient evenly.

    >>> import anyfloat as af
    >>> af.minimum(af.asarray([-1.0, 2.0]), 0).tolist()
    [-1.0, 0.0]
    """
    return ordering.minimum(x1, x2)
