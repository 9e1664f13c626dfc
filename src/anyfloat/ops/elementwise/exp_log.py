"""Powers, roots, exponentials and logarithms. Integers give float32, except under `pow`."""

import math

from anyfloat import ir
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.ir import Value
from anyfloat.numerics import elementary, exact, integers
from anyfloat.numerics.complex import functions as complex_math
from anyfloat.numerics.number import Complex, Number
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.arithmetic import square
from anyfloat.ops.elementwise.comparisons import isinf, where, zero_like
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.elementwise.define import binary, by_kind, unary
from anyfloat.ops.elementwise.masking import chained


@unary(rules.inexact, lambda g, y, x: (g / conj(y + y),), exact=exact.sqrt, cost=6)
def sqrt(x: Number) -> Number:
    """The square root, correctly rounded for real numbers.

    >>> import anyfloat as af
    >>> af.sqrt(af.asarray([4.0, 2.0], dtype="e4m3")).tolist()
    [2.0, 1.375]
    """
    return by_kind(x, real=ir.sqrt, complex=complex_math.sqrt)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y),), cost=17, overflows=True)
def exp(x: Number) -> Number:
    """e to the power `x`.

    >>> import anyfloat as af
    >>> af.exp(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [1.0, 2.71875]
    """
    return by_kind(x, real=elementary.exp, complex=complex_math.exp)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(x),), cost=27)
def log(x: Number) -> Number:
    """The natural logarithm.

    >>> import anyfloat as af
    >>> af.log(af.asarray([1.0, 0.0])).tolist()
    [0.0, -inf]
    """
    return by_kind(x, real=elementary.log, complex=complex_math.log)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj((1 - y) * (1 + y)),), cost=25)
def tanh(x: Number) -> Number:
    """The hyperbolic tangent.

    >>> import anyfloat as af
    >>> af.tanh(af.asarray([100.0, -100.0])).tolist()
    [1.0, -1.0]
    """
    return by_kind(x, real=elementary.tanh, complex=complex_math.tanh)(x)


def _power_gradients(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    # Adding a zero of the result's kind keeps an integer operand from wrapping or being computed narrow.
    # It is detached, or a higher derivative would go by way of the exponent, and meet the logarithm's NaN.
    zero = zero_like(y).detach()
    base = base + zero
    exponent = exponent + zero
    lowered = where(exponent == 0, 0, exponent - 1)
    base_gradient = where(exponent == 0, 0, g * conj(exponent * base**lowered))
    return base_gradient, where((base == 0) & (exponent.real >= 0), 0, g * conj(y * log(base)))


@operation
@binary(rules.power, _power_gradients, cost=90, overflows=True)
def _pow(x1: Number, x2: Number) -> Number:
    return by_kind(x1, real=elementary.power, complex=complex_math.power, integer=integers.power)(x1, x2)


def pow(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`x1 ** x2`. Integers wrap, and a negative integer exponent gives the true value truncated.

    >>> import anyfloat as af
    >>> af.pow(af.asarray([2.0, 9.0]), af.asarray([3.0, 0.5])).tolist()
    [8.0, 3.0]
    """
    if isinstance(x1, Tensor) and type(x2) in (int, float) and x2 == 2 and x1.dtype.kind in "fc":
        return square(x1, out=out)
    return _pow(x1, x2, out=out)


@unary(rules.inexact, lambda g, y, x: (g * conj(exp(x)),), cost=22, overflows=True)
def expm1(x: Number) -> Number:
    """`exp(x) - 1`, which keeps its precision near 0.

    >>> import anyfloat as af
    >>> af.expm1(af.asarray([2.0**-20], dtype="bf16")).tolist()
    [9.5367431640625e-07]
    """
    return by_kind(x, real=elementary.expm1, complex=complex_math.expm1)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y) * math.log(2),), cost=17, overflows=True)
def exp2(x: Number) -> Number:
    """2 to the power `x`.

    >>> import anyfloat as af
    >>> af.exp2(af.asarray([-1.0, 10.0], dtype="bf16")).tolist()
    [0.5, 1024.0]
    """
    return by_kind(x, real=elementary.exp2, complex=complex_math.exp2)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y) * math.log(10),), cost=35, overflows=True)
def exp10(x: Number) -> Number:
    """10 to the power `x`.

    >>> import anyfloat as af
    >>> af.exp10(af.asarray([0.0, 2.0], dtype="bf16")).tolist()
    [1.0, 100.0]
    """
    return by_kind(x, real=elementary.exp10, complex=complex_math.exp10)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(1 + x),), cost=32)
def log1p(x: Number) -> Number:
    """`log(1 + x)`, which keeps its precision near 0.

    >>> import anyfloat as af
    >>> af.log1p(af.asarray([2.0**-20, -1.0], dtype="bf16")).tolist()
    [9.5367431640625e-07, -inf]
    """
    return by_kind(x, real=elementary.log1p, complex=complex_math.log1p)(x)


@unary(rules.inexact, lambda g, y, x: (g / math.log(2) / conj(x),), cost=27)
def log2(x: Number) -> Number:
    """The logarithm to base 2.

    >>> import anyfloat as af
    >>> af.log2(af.asarray([0.5, 1024.0], dtype="bf16")).tolist()
    [-1.0, 10.0]
    """
    return by_kind(x, real=elementary.log2, complex=complex_math.log2)(x)


@unary(rules.inexact, lambda g, y, x: (g / math.log(10) / conj(x),), cost=70)
def log10(x: Number) -> Number:
    """The logarithm to base 10.

    >>> import anyfloat as af
    >>> af.log10(af.asarray([1.0, 100.0], dtype="bf16")).tolist()
    [0.0, 2.0]
    """
    return by_kind(x, real=elementary.log10, complex=complex_math.log10)(x)


def _sigmoid_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    return (g * conj(y * sigmoid(-x)),)  # 1 - y would cancel


@unary(rules.inexact, _sigmoid_gradient, cost=25, overflows=True)
def sigmoid(x: Number) -> Number:
    """The logistic function, `1 / (1 + exp(-x))`.

    >>> import anyfloat as af
    >>> af.sigmoid(af.asarray([-1000.0, 0.0, 1000.0], dtype="bf16")).tolist()
    [0.0, 0.5, 1.0]
    """
    return by_kind(x, real=elementary.sigmoid, complex=complex_math.sigmoid)(x)


def _logaddexp_gradients(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    lead = where(isinf(a) & (a == b), 0, a - b)
    return chained(g, sigmoid(lead)), chained(g, sigmoid(-lead))


@binary(rules.real_inexact, _logaddexp_gradients, cost=55)
def logaddexp(x1: Value, x2: Value) -> Number:
    """`log(exp(x1) + exp(x2))`, with no overflow on the way.

    >>> import anyfloat as af
    >>> af.logaddexp(af.asarray([1000.0, -af.inf]), 5).tolist()
    [1000.0, 5.0]
    """
    return elementary.logaddexp(x1, x2)


@unary(
    rules.inexact,
    lambda g, y, x: (-g * conj(y * y),),
    exact=lambda x: exact.divide(x.like(1), x),
    cost=5,
)
def reciprocal(x: Number) -> Number:
    """`1 / x`, correctly rounded for real numbers.

    >>> import anyfloat as af
    >>> af.reciprocal(af.asarray([4, 0])).tolist()
    [0.25, inf]
    """
    return complex_math.reciprocal(x) if isinstance(x, Complex) else 1 / x


@unary(rules.inexact, lambda g, y, x: (g * -0.5 * conj(y / x),), cost=11)
def rsqrt(x: Number) -> Number:
    """`1 / sqrt(x)`.

    >>> import anyfloat as af
    >>> af.rsqrt(af.asarray([4.0, 0.0])).tolist()
    [0.5, inf]
    """
    return by_kind(x, real=elementary.rsqrt, complex=complex_math.rsqrt)(x)
