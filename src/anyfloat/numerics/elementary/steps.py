"""Steps that the functions share: polynomials, rounding to an integer, and sign bits."""

from collections.abc import Sequence

from anyfloat import ir
from anyfloat.ir import Value


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The coefficients have the constant term first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = ir.multiply_add(result, x, coefficient)
    return result


def odd_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """x + x^3 P(x^2). The leading term is added last, so the rounding of the others hardly shows."""
    square = x * x
    return ir.multiply_add(polynomial(square, coefficients) * square, x, x)


def nearest_integer(x: Value, factor: float | None = None, offset: int = 0) -> tuple[Value, Value]:
    """The integer n nearest `x * factor`, as a float, and a word whose low bits are those of n + offset.

    Adding a number so large that the sum has no fraction gives both at once, and unlike a conversion is
    defined for NaN. |n| must be below 2^(mantissa bits - 1).
    """
    large = 1.5 * 2.0**x.type.mantissa_bits + offset
    shifted = x + large if factor is None else ir.multiply_add(x, factor, large)
    return shifted - large, shifted.bitcast(x.type.unsigned)


def sign_word(x: Value) -> Value:
    """The sign bit of `x`, in its place."""
    return x.bitcast(x.type.unsigned) & (1 << (x.type.bits - 1))


def flip_sign(x: Value, word: Value) -> Value:
    """`x`, negated where `word` holds a sign bit."""
    return (x.bitcast(x.type.unsigned) ^ word).bitcast(x.type)
