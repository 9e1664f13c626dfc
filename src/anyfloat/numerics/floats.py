"""Exact operations on machine floats: classes, exponents, and the error of a sum or a product."""

import math

from anyfloat import ir
from anyfloat.ir import Type, Value


def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def sign_bit(x: Value) -> Value:
    """Whether the sign bit is set, as it is for -0."""
    return x.bitcast(x.type.signed) < 0


def power_of_two(exponent: Value, type: Type) -> Value:
    """2^exponent, for an exponent of a normal number, given as a signed integer of the float's width."""
    return ((exponent + type.bias) << type.mantissa_bits).bitcast(type)


def lifted(x: Value) -> Value:
    """x * 2^mantissa_bits, for an `x` no larger than the smallest normal number, which is never flushed."""
    type = x.type
    if ir.target().is_exact:
        return x * 2.0**type.mantissa_bits
    above_one = (x.bitcast(type.unsigned) + (type.bias << type.mantissa_bits)).bitcast(type)
    return (above_one - ir.copy_sign(x.like(1), x)) * 2.0 ** (1 - type.bias + type.mantissa_bits)


def inverse_power_above(x: Value) -> Value:
    """The power of two that takes a positive, normal `x` to at least a half and less than 1."""
    type = x.type
    field = x.bitcast(type.signed) & ((2 * type.bias + 1) << type.mantissa_bits)
    return (((2 * type.bias - 1) << type.mantissa_bits) - field).bitcast(type)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """A finite `x` other than 0 as (m, e) with x = m * 2^e and 1 <= |m| < 2, subnormals included."""
    type = x.type
    width = x.type.mantissa_bits
    subnormal = abs(x) < 2.0 ** (1 - type.bias)
    bits = ir.select(subnormal, lifted(x), x).bitcast(type.signed)
    field = (2 * type.bias + 1) << width
    biased = ((bits & field).bitcast(type.unsigned) >> width).bitcast(type.signed)
    exponent = biased - ir.select(subnormal, bits.like(type.bias + width), type.bias)
    return ((bits & ~field) | (type.bias << width)).bitcast(type), exponent


def scale(x: Value, exponent: Value) -> Value:
    """x * 2^exponent, for an exponent within twice the normal range. Exact unless the result is subnormal."""
    half = exponent >> 1
    return x * power_of_two(half, x.type) * power_of_two(exponent - half, x.type)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error (Knuth)."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


def two_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product and its exact error, for factors well away from overflow and underflow."""
    product = a * b
    if ir.target().has("fma"):
        return product, ir.multiply_add(a, b, -product)
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into two numbers whose products are exact."""
    spread = x * (2.0 ** (x.type.mantissa_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
