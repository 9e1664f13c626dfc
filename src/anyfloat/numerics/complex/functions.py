"""Functions of complex numbers, within 4 ulp of the result's norm, with the special values of C99 Annex G.

Nothing overflows on the way to a result that is in range: operands are first scaled by a power of two.
"""

import math

from anyfloat import ir
from anyfloat.ir import Operand, Value
from anyfloat.ir.values import unify
from anyfloat.numerics import elementary
from anyfloat.numerics.elementary.coefficients import LOG2_E, LOG10_E, LOG_TEN, LOG_TWO
from anyfloat.numerics.elementary.exponential import split_exp, tanh_saturation
from anyfloat.numerics.elementary.logarithm import log_of_pair
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.polar import common_exponent, plain_hypot
from anyfloat.numerics.elementary.steps import flip_sign, sign_word
from anyfloat.numerics.floats import is_finite, is_infinite, power_of_two, scale
from anyfloat.numerics.number import Complex

#: Whole exponents up to here are multiplied out. A scaled base is below sqrt(8), so its power fits float32.
_LARGEST_MULTIPLIED_EXPONENT = 64


def absolute(z: Complex) -> Value:
    return elementary.hypot(z.real, z.imag)


def sign(z: Complex) -> Complex:
    """z / |z|, and 0 for 0. One infinite part gives the direction of its axis, as in NumPy."""
    scaled, _ = _normalized(z)
    length = plain_hypot(scaled.real, scaled.imag)

    def direction(part: Value, other: Value) -> Value:
        ratio = ir.select(length == 0, 0, part / length)
        return ir.select(is_infinite(part) & is_finite(other), _infinite_unit(part), ratio)

    return Complex(direction(scaled.real, scaled.imag), direction(scaled.imag, scaled.real))


def divide(z: Complex, w: Complex) -> Complex:
    z, w = _unified("divide", z, w)
    top, top_exponent = _normalized(z)
    bottom, bottom_exponent = _normalized(w)
    norm = _dot(bottom, bottom).rounded()
    real = _dot(top, bottom).rounded() / norm
    imag = _dot(Complex(top.imag, -top.real), bottom).rounded() / norm
    quotient = _scaled(Complex(real, imag), top_exponent - bottom_exponent)
    result = _ComplexVariable(quotient)
    failed = ir.is_nan(real)
    with ir.when(ir.any_lane(failed), rarely=True):
        result.assign_where(failed, _special_quotient(top, bottom))
    return result.value


def _special_quotient(z: Complex, w: Complex) -> Complex:
    """z / w where w is 0 or an operand is not finite."""
    z_infinite = _has_infinity(z)
    w_infinite = _has_infinity(w)
    top = _select(z_infinite, Complex(_infinite_unit(z.real), _infinite_unit(z.imag)), z)
    bottom = _select(w_infinite, Complex(_infinite_unit(w.real), _infinite_unit(w.imag)), w)
    size = ir.select(z_infinite ^ w_infinite, ir.select(z_infinite, z.real.like(math.inf), 0), math.nan)
    limit = _times(top * Complex(bottom.real, -bottom.imag), size)
    return _select(_is_zero(w), _times(z, ir.copy_sign(w.real.like(math.inf), w.real)), limit)


def sqrt(z: Complex) -> Complex:
    type = z.real.type
    half_exponent = common_exponent(z.real, z.imag) >> 1
    scaled = _times(z, power_of_two(half_exponent * -2, type))
    # The larger part of the root has no cancellation, and the smaller follows from 2 * real * imag.
    larger = ir.sqrt((abs(scaled.real) + plain_hypot(scaled.real, scaled.imag)) * 0.5)
    larger = ir.select(_has_infinity(z), math.inf, larger * power_of_two(half_exponent, type))
    height = abs(z.imag)
    smaller = ir.select((larger == 0) | (height == math.inf), height, height / (larger + larger))
    left = z.real < 0
    return Complex(ir.select(left, smaller, larger), ir.copy_sign(ir.select(left, larger, smaller), z.imag))


def exp(z: Complex) -> Complex:
    mantissa, exponent = split_exp(z.real)
    sine, cosine = elementary.sin_cos(z.imag)
    # The power of two comes last, since exp(real) alone may overflow where neither part does.
    half = exponent >> 1
    result = _scaled(_times(_scaled(Complex(cosine, sine), half), mantissa), exponent - half)
    no_angle = is_infinite(z.real) & ~is_finite(z.imag)
    limit = Complex(
        ir.maximum(z.real, 0), ir.select(z.real < 0, ir.copy_sign(z.real.like(0), z.imag), math.nan)
    )
    return _select(no_angle, limit, Complex(result.real, ir.select(z.imag == 0, z.imag, result.imag)))


def log(z: Complex) -> Complex:
    scaled, exponent = _normalized(z)
    # Near the unit circle the logarithm lies in the low part of the squared length.
    norm = _dot(scaled, scaled)
    doublings = (exponent + exponent).convert(ir.i32).convert(z.real.type)
    real = log_of_pair(Pair.ordered_sum(norm.high, norm.low), doublings) * 0.5
    return Complex(ir.select(_has_infinity(z), math.inf, real), elementary.atan2(z.imag, z.real))


def expm1(z: Complex) -> Complex:
    return _less_one(exp(z), z.real, *elementary.sin_cos(z.imag))


def sigmoid(z: Complex) -> Complex:
    # With w the one of z and -z on the left, this is 1 or exp(w) over 1 + exp(w), which nears 0 at the poles.
    is_left = z.real < 0
    w = _select(is_left, z, -z)
    decay = exp(w)
    sine, cosine = elementary.sin_cos(w.imag)
    numerator = _select(is_left, decay, Complex(z.real.like(1), z.real.like(0)))
    return divide(numerator, -_less_one(-decay, w.real, sine, -cosine))


def _less_one(z: Complex, log_length: Value, sine: Value, cosine: Value) -> Complex:
    """z - 1, from the polar form of z where the difference would cancel."""
    versine = ir.select(cosine > 0.5, sine * sine / (1 + cosine), 1 - cosine)
    near = ir.multiply_add(elementary.expm1(log_length), cosine, -versine)
    return Complex(ir.select(abs(log_length) < 1, near + 0, z.real - 1), z.imag)


def exp2(z: Complex) -> Complex:
    return _real_to_the(z, LOG_TWO)


def exp10(z: Complex) -> Complex:
    return _real_to_the(z, LOG_TEN)


def _real_to_the(z: Complex, log_base: dict[int, tuple[float, ...]]) -> Complex:
    """exp(z log(base)). What the products lose is put back by the slope, while that is small."""
    pieces = Pair.constant(log_base, z.real)
    factor = Pair.ordered_sum(pieces.high, pieces.low)
    real = factor * z.real
    imag = factor * z.imag
    rough = exp(Complex(real.high, imag.high))
    corrected = rough + rough * Complex(real.low, imag.low)
    is_small = abs(real.low) + abs(imag.low) < 2.0 ** -(z.real.type.mantissa_bits // 2 + 2)
    return _select(is_small & ~_has_infinity(rough), corrected, rough)


def log1p(z: Complex) -> Complex:
    # What 1 + x loses is put back by the slope of the logarithm, 1 / (1 + z).
    shifted = Pair.sum(z.real, z.real.like(1))
    rough = log(Complex(shifted.high, z.imag))
    norm = ir.multiply_add(shifted.high, shifted.high, z.imag * z.imag)
    share = shifted.low / norm
    corrected = rough + Complex(share * shifted.high, -share * z.imag)
    return _select(
        (shifted.low != 0) & is_finite(norm),
        Complex(corrected.real, ir.copy_sign(corrected.imag, z.imag)),
        rough,
    )


def log2(z: Complex) -> Complex:
    return _times(log(z), LOG2_E[z.real.type.bits][0])


def log10(z: Complex) -> Complex:
    return _times(log(z), LOG10_E[z.real.type.bits][0])


def reciprocal(z: Complex) -> Complex:
    return divide(Complex(z.real.like(1), z.real.like(0)), z)


def rsqrt(z: Complex) -> Complex:
    return reciprocal(sqrt(z))


def tanh(z: Complex) -> Complex:
    size = abs(z.real)
    bounded = ir.minimum(tanh_saturation(size.type), size)
    sine, cosine = elementary.sin_cos(z.imag)
    # (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), whose sum cannot cancel at the poles.
    # Both halves are multiplied by 4 exp(2 x), to leave only g = exp(2 x) - 1.
    growth = elementary.expm1(bounded + bounded)
    weighted_cosine = Pair.sum(growth, size.like(1)) * (cosine * 4)
    denominator = Pair.product(growth, growth) + weighted_cosine * cosine
    real = (Pair.sum(growth, size.like(2)) * growth / denominator).rounded()
    imag = (weighted_cosine * sine / denominator).rounded() * elementary.exp((bounded - size) * 2)
    real = ir.select(size == math.inf, 1, ir.select(size == 0, 0, real))
    imag = ir.select((size == math.inf) | (z.imag == 0), ir.copy_sign(size.like(0), z.imag), imag)
    return Complex(flip_sign(real, sign_word(z.real)), imag)


def power(z: Complex, w: Complex) -> Complex:
    """exp(w log z), whose error grows with |w log z|. Small whole exponents are multiplied out; z^0 is 1."""
    z, w = _unified("power", z, w)
    whole = (w.imag == 0) & (ir.round_even(w.real) == w.real) & (abs(w.real) <= _LARGEST_MULTIPLIED_EXPONENT)
    multiplied = (whole & is_finite(z.real) & is_finite(z.imag) & ~_is_zero(z)) | _is_zero(w)
    result = _ComplexVariable(z)
    with ir.when(ir.any_lane(multiplied)):
        count = ir.select(multiplied, w.real, 0).convert(ir.i32).convert(w.real.type.signed)
        result.assign_where(multiplied, _whole_power(z, count))
    with ir.when(ir.any_lane(~multiplied)):
        result.assign_where(~multiplied, exp(w * log(z)))
    return result.value


def _whole_power(z: Complex, count: Value) -> Complex:
    base, exponent = _normalized(z)
    bits = ir.Variable(abs(count))
    square = _ComplexVariable(base)
    product = _ComplexVariable(Complex(z.real.like(1), z.real.like(0)))
    with ir.forever():
        product.assign_where((bits.value & 1) != 0, product.value * square.value)
        bits.value >>= 1
        ir.exit_if(~ir.any_lane(bits.value != 0))
        square.value *= square.value
    with ir.when(ir.any_lane(count < 0)):
        product.assign_where(count < 0, reciprocal(product.value))
    reach = 2 * (z.real.type.bias - 1)
    return _scaled(product.value, ir.clamp(exponent * count, -reach, reach))


class _ComplexVariable:
    def __init__(self, initial: Complex) -> None:
        self._real = ir.Variable(initial.real)
        self._imag = ir.Variable(initial.imag)

    @property
    def value(self) -> Complex:
        return Complex(self._real.value, self._imag.value)

    @value.setter
    def value(self, new: Complex) -> None:
        self._real.value = new.real
        self._imag.value = new.imag

    def assign_where(self, condition: Value, new: Complex) -> None:
        self.value = _select(condition, new, self.value)


def _unified(op: str, z: Complex, w: Complex) -> tuple[Complex, Complex]:
    parts = unify(op, z.real, z.imag, w.real, w.imag)
    return Complex(*parts[:2]), Complex(*parts[2:])


def _normalized(z: Complex) -> tuple[Complex, Value]:
    """(m, e) with z = m * 2^e, where the square of m is far from overflow and underflow."""
    exponent = common_exponent(z.real, z.imag)
    return _times(z, power_of_two(-exponent, z.real.type)), exponent


def _dot(z: Complex, w: Complex) -> Pair:
    return Pair.product(z.real, w.real) + Pair.product(z.imag, w.imag)


def _times(z: Complex, factor: Operand) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _scaled(z: Complex, exponent: Value) -> Complex:
    return Complex(scale(z.real, exponent), scale(z.imag, exponent))


def _select(condition: Value, if_true: Complex, if_false: Complex) -> Complex:
    return Complex(
        ir.select(condition, if_true.real, if_false.real), ir.select(condition, if_true.imag, if_false.imag)
    )


def _is_zero(z: Complex) -> Value:
    return (z.real == 0) & (z.imag == 0)


def _has_infinity(z: Complex) -> Value:
    return is_infinite(z.real) | is_infinite(z.imag)


def _infinite_unit(x: Value) -> Value:
    """1 for an infinity and 0 for anything else, with the sign of `x`."""
    return ir.copy_sign(ir.select(is_infinite(x), x.like(1), 0), x)
