"""Exponentials and logarithms beyond `exp` and `log`, and reciprocals. Integers give float32."""

import math

from anyfloat.core.tensor import Tensor
from anyfloat.ir import Value
from anyfloat.numerics import complex_math, elementary, residuals
from anyfloat.numerics.number import Complex, Number
from anyfloat.ops import rules
from anyfloat.ops.comparisons import isinf, where
from anyfloat.ops.define import binary, by_kind, unary
from anyfloat.ops.functions import exp
from anyfloat.ops.masking import chained
from anyfloat.ops.parts import conj


@unary(rules.inexact, lambda g, y, x: (g * conj(exp(x)),), cost=22)
def expm1(x: Number) -> Number:
    """`exp(x) - 1`, which keeps its precision near 0.

    >>> import anyfloat as af
    >>> af.expm1(af.asarray([2.0**-20], dtype="bf16")).tolist()
    [9.5367431640625e-07]
    """
    return by_kind(x, real=elementary.expm1, complex=complex_math.expm1)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y) * math.log(2),), cost=17)
def exp2(x: Number) -> Number:
    """2 to the power `x`.

    >>> import anyfloat as af
    >>> af.exp2(af.asarray([-1.0, 10.0], dtype="bf16")).tolist()
    [0.5, 1024.0]
    """
    return by_kind(x, real=elementary.exp2, complex=complex_math.exp2)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y) * math.log(10),), cost=35)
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


@unary(rules.inexact, _sigmoid_gradient, cost=25)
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
    residual=lambda x, y: residuals.of_quotient(x.like(1), x, y),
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
