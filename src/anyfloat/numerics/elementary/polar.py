"""The length and the angle of a point in the plane."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import unify
from anyfloat.numerics.elementary.coefficients import ATAN
from anyfloat.numerics.elementary.steps import flip_sign, odd_polynomial, sign_word
from anyfloat.numerics.floats import is_infinite, power_of_two, sign_bit


def atan2(y: Value, x: Value) -> Value:
    y, x = unify("atan2", y, x)
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = ir.select(steep, run, rise) / ir.select(steep, rise, run)
    slope = ir.select(rise == run, ir.select(run == 0, run, 1), slope)  # two zeros, or two infinities
    angle = odd_polynomial(slope, ATAN[x.type.bits])
    angle = ir.select(steep, math.pi / 2 - angle, angle)
    return flip_sign(ir.select(sign_bit(x), math.pi - angle, angle), sign_word(y))


def hypot(x: Value, y: Value) -> Value:
    """sqrt(x^2 + y^2), with no overflow or underflow on the way. An infinity outweighs a NaN."""
    exponent = common_exponent(x, y)
    shrink = power_of_two(-exponent, x.type)
    length = plain_hypot(x * shrink, y * shrink) * power_of_two(exponent, x.type)
    return ir.select(is_infinite(x) | is_infinite(y), math.inf, length)


def plain_hypot(x: Value, y: Value) -> Value:
    """`hypot` of numbers whose squares are in range."""
    return ir.sqrt(ir.multiply_add(x, x, y * y))


def common_exponent(x: Value, y: Value) -> Value:
    """The exponent e of the larger of two numbers, limited so that 2^e and 2^-e are both normal."""
    type = x.type
    larger = ir.maximum(abs(x), abs(y))
    bounded = ir.minimum(ir.maximum(larger, 2.0 ** (1 - type.bias)), 2.0 ** (type.bias - 1))
    return (bounded.bitcast(type.unsigned) >> type.mantissa_bits).bitcast(type.signed) - type.bias
