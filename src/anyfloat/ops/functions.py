"""Powers, exponentials and their kin. Integers give float32, except under `pow`."""

from anyfloat import ir
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.numerics import complex_math, elementary, integers, residuals
from anyfloat.numerics.number import Number
from anyfloat.ops import rules
from anyfloat.ops.arithmetic import square
from anyfloat.ops.comparisons import where
from anyfloat.ops.define import binary, by_kind, unary
from anyfloat.ops.parts import conj


@unary(rules.inexact, lambda g, y, x: (g / conj(y + y),), residual=residuals.of_root, cost=6)
def sqrt(x: Number) -> Number:
    """The square root, correctly rounded for real numbers.

    >>> import anyfloat as af
    >>> af.sqrt(af.asarray([4.0, 2.0], dtype="e4m3")).tolist()
    [2.0, 1.375]
    """
    return by_kind(x, real=ir.sqrt, complex=complex_math.sqrt)(x)


@unary(rules.inexact, lambda g, y, x: (g * conj(y),), cost=17)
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
    zero = where(False, y, 0)
    base, exponent = base + zero, exponent + zero
    of_base = where(exponent == 0, 0, g * conj(exponent * base ** (exponent - 1)))
    return of_base, where((base == 0) & (exponent.real >= 0), 0, g * conj(y * log(base)))


@binary(rules.power, _power_gradients, cost=90)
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
