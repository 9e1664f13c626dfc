"""The length and the angle of a point in the plane, and the other inverse circular functions."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import unify
from anyfloat.numerics.elementary.coefficients import ASIN, ATAN, HALF_PI
from anyfloat.numerics.elementary.steps import flip_sign, odd_polynomial, sign_word
from anyfloat.numerics.floats import is_infinite, lifted, power_of_two, sign_bit


def atan2(y: Value, x: Value) -> Value:
    y, x = unify("atan2", y, x)
    rise = abs(y)
    run = abs(x)
    if not ir.target().is_exact:  # flushed subnormals would give 0 / 0
        smallest = 2.0 ** (1 - x.type.bias)
        is_tiny = (rise < smallest) & (run < smallest)
        rise, run = (ir.select(is_tiny, lifted(each), each) for each in (rise, run))
    steep = rise > run
    slope = ir.select(steep, run, rise) / ir.select(steep, rise, run)
    slope = ir.select(rise == run, ir.select(run == 0, run, 1), slope)  # two zeros, or two infinities
    angle = odd_polynomial(slope, ATAN[x.type.bits])
    angle = ir.select(steep, math.pi / 2 - angle, angle)
    return flip_sign(ir.select(sign_bit(x), math.pi - angle, angle), sign_word(y))


def atan(x: Value) -> Value:
    size = abs(x)
    angle = odd_polynomial(ir.select(size > 1, 1 / size, size), ATAN[x.type.bits])
    return flip_sign(ir.select(size > 1, _complement(angle), angle), sign_word(x))


def asin(x: Value) -> Value:
    is_far, angle = _small_asin(abs(x))
    return flip_sign(ir.select(is_far, _complement(angle + angle), angle), sign_word(x))


def acos(x: Value) -> Value:
    is_far, angle = _small_asin(abs(x))
    half = ir.select(x < 0, _complement(angle), angle)
    return ir.select(is_far, half + half, _complement(flip_sign(angle, sign_word(x))))


def _small_asin(size: Value) -> tuple[Value, Value]:
    """Whether `size` is above 1/2, and there acos(size) / 2, and elsewhere asin(size)."""
    is_far = size > 0.5
    return is_far, odd_polynomial(ir.select(is_far, ir.sqrt((1 - size) * 0.5), size), ASIN[size.type.bits])


def _complement(angle: Value) -> Value:
    high, low, _ = HALF_PI[angle.type.bits]
    return (high - angle) + low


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
