"""Circular and hyperbolic functions, their inverses, and polar coordinates. Integers give float32."""

from anyfloat.core.tensor import Tensor
from anyfloat.ir import Value
from anyfloat.numerics import elementary
from anyfloat.numerics.complex import trigonometry as complex_trigonometry
from anyfloat.numerics.number import Complex, Number
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.comparisons import where, zero_like
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.elementwise.define import binary, by_kind, unary
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.elementwise.masking import chained


def _cathetus(x: Tensor) -> Tensor:
    """sqrt(1 - x^2), which neither cancels nor overflows."""
    # Unlike 1 - x and 1 + x, these keep the sign of a zero imaginary part, which picks the side of a cut.
    return sqrt(-(x - 1)) * sqrt(-(-x - 1)) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x))


def _hypotenuse(x: Tensor) -> Tensor:
    """sqrt(1 + x^2)."""
    return _cathetus(x * 1j) if x.dtype.kind == "c" else hypot(x, 1)


def _sin_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    return (g * conj(cos(x)),)


@unary(rules.inexact, _sin_gradient, cost=30)
def sin(x: Number) -> Number:
    """The sine of an angle in radians, however large.

    >>> import anyfloat as af
    >>> af.sin(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 0.83984375]
    """
    return by_kind(x, real=elementary.sin, complex=complex_trigonometry.sin)(x)


@unary(rules.inexact, lambda g, y, x: (-g * conj(sin(x)),), cost=30)
def cos(x: Number) -> Number:
    """The cosine of an angle in radians, however large.

    >>> import anyfloat as af
    >>> af.cos(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [1.0, 0.5390625]
    """
    return by_kind(x, real=elementary.cos, complex=complex_trigonometry.cos)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(1 + y * y),), cost=35)
def tan(x: Number) -> Number:
    """The tangent of an angle in radians.

    >>> import anyfloat as af
    >>> af.tan(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 1.5546875]
    """
    return by_kind(x, real=elementary.tan, complex=complex_trigonometry.tan)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(_cathetus(x)),), cost=25)
def asin(x: Number) -> Number:
    """The inverse sine, from -pi/2 to pi/2. A real number beyond 1 in size gives NaN.

    >>> import anyfloat as af
    >>> af.asin(af.asarray([1.0, 2.0], dtype="bf16")).tolist()
    [1.5703125, nan]
    """
    return by_kind(x, real=elementary.asin, complex=complex_trigonometry.asin)(x)


@unary(rules.inexact, lambda g, y, x: (-g / conj(_cathetus(x)),), cost=25)
def acos(x: Number) -> Number:
    """The inverse cosine, from 0 to pi. A real number beyond 1 in size gives NaN.

    >>> import anyfloat as af
    >>> af.acos(af.asarray([1.0, -1.0], dtype="bf16")).tolist()
    [0.0, 3.140625]
    """
    return by_kind(x, real=elementary.acos, complex=complex_trigonometry.acos)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(1 + x * x),), cost=25)
def atan(x: Number) -> Number:
    """The inverse tangent, from -pi/2 to pi/2.

    >>> import anyfloat as af
    >>> af.atan(af.asarray([1.0, af.inf], dtype="bf16")).tolist()
    [0.78515625, 1.5703125]
    """
    return by_kind(x, real=elementary.atan, complex=complex_trigonometry.atan)(x)


def _sinh_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    return (g * conj(cosh(x)),)


@unary(rules.inexact, _sinh_gradient, cost=40, overflows=True)
def sinh(x: Number) -> Number:
    """The hyperbolic sine.

    >>> import anyfloat as af
    >>> af.sinh(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 1.171875]
    """
    return by_kind(x, real=elementary.sinh, complex=complex_trigonometry.sinh)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(sinh(x)),), cost=35, overflows=True)
def cosh(x: Number) -> Number:
    """The hyperbolic cosine.

    >>> import anyfloat as af
    >>> af.cosh(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [1.0, 1.546875]
    """
    return by_kind(x, real=elementary.cosh, complex=complex_trigonometry.cosh)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(_hypotenuse(x)),), cost=50)
def asinh(x: Number) -> Number:
    """The inverse hyperbolic sine.

    >>> import anyfloat as af
    >>> af.asinh(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 0.8828125]
    """
    return by_kind(x, real=elementary.asinh, complex=complex_trigonometry.asinh)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj(sqrt(x - 1) * sqrt(-(-x - 1))),), cost=45)
def acosh(x: Number) -> Number:
    """The inverse hyperbolic cosine. A real number below 1 gives NaN.

    >>> import anyfloat as af
    >>> af.acosh(af.asarray([1.0, 0.0], dtype="bf16")).tolist()
    [0.0, nan]
    """
    return by_kind(x, real=elementary.acosh, complex=complex_trigonometry.acosh)(x)


@unary(rules.inexact, lambda g, y, x: (g / conj((1 - x) * (1 + x)),), cost=45)
def atanh(x: Number) -> Number:
    """The inverse hyperbolic tangent. A real number beyond 1 in size gives NaN.

    >>> import anyfloat as af
    >>> af.atanh(af.asarray([0.5, 1.0], dtype="bf16")).tolist()
    [0.55078125, inf]
    """
    return by_kind(x, real=elementary.atanh, complex=complex_trigonometry.atanh)(x)


def _over_length(x: Tensor, length: Tensor) -> Tensor:
    """`x / length`, and 0 at the origin, where no gradient has a direction."""
    return where(length == 0, 0, x / where(length == 0, 1, length))


@binary(
    rules.real_inexact,
    lambda g, y, a, b: (chained(g, _over_length(a, y)), chained(g, _over_length(b, y))),
    cost=25,
)
def hypot(x1: Value, x2: Value) -> Number:
    """`sqrt(x1**2 + x2**2)`, with no overflow or underflow on the way.

    >>> import anyfloat as af
    >>> af.hypot(af.asarray([30000.0], dtype="f16"), 40000).tolist()
    [49984.0]
    """
    return elementary.hypot(x1, x2)


def _atan2_gradients(g: Tensor, y: Tensor, rise: Tensor, run: Tensor) -> tuple[Tensor, Tensor]:
    length = hypot(rise, run)
    cosine = _over_length(run, length)
    sine = _over_length(rise, length)
    return g * _over_length(cosine, length), -g * _over_length(sine, length)


@binary(rules.real_inexact, _atan2_gradients, cost=30)
def atan2(x1: Value, x2: Value) -> Number:
    """The angle, from -pi to pi, of the point with height `x1` and horizontal position `x2`.

    >>> import anyfloat as af
    >>> af.atan2(af.asarray([0.0, -1.0], dtype="bf16"), -1).tolist()
    [3.140625, -2.359375]
    """
    return elementary.atan2(x1, x2)


def _angle_gradient(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor]:
    if x.dtype.kind != "c":
        return (zero_like(g),)
    imag_gradient, real_gradient = _atan2_gradients(g, y, x.imag, x.real)
    return (real_gradient + imag_gradient * 1j,)


@unary(rules.inexact_real_result, _angle_gradient, cost=8)
def angle(x: Number) -> Number:
    """The angle of a complex number in radians, from -pi to pi. That of a negative real number is pi.

    >>> import anyfloat as af
    >>> af.angle(af.asarray([1j, -1], dtype="complex32")).tolist()
    [1.5703125, 3.140625]
    """
    return elementary.atan2(x.imag, x.real) if isinstance(x, Complex) else elementary.atan2(x.like(0), x)
