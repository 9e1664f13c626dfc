"""Circular and hyperbolic functions of complex numbers and their inverses. `functions.py` has the others.

Each circular function is a hyperbolic one a quarter turn away, which is also how C99 defines their special
values. The sign of a zero chooses the side of a branch cut.
"""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics import elementary
from anyfloat.numerics.complex import functions as complex_math
from anyfloat.numerics.elementary.hyperbolic import dominant, split_sinh_cosh
from anyfloat.numerics.elementary.steps import flip_sign, sign_word
from anyfloat.numerics.floats import is_finite, is_infinite, scale
from anyfloat.numerics.number import Complex


def sinh(z: Complex) -> Complex:
    odd, even, exponent = split_sinh_cosh(abs(z.real))
    sine, cosine = elementary.sin_cos(z.imag)
    real = ir.select(_has_no_angle(z), abs(z.real), _product(odd, cosine, exponent))
    imag = ir.select(z.imag == 0, z.imag, _product(even, sine, exponent))
    return Complex(flip_sign(real, sign_word(z.real)), imag)


def cosh(z: Complex) -> Complex:
    odd, even, exponent = split_sinh_cosh(abs(z.real))
    sine, cosine = elementary.sin_cos(z.imag)
    real = ir.select(is_infinite(z.real) & ~is_finite(z.imag), math.inf, _product(even, cosine, exponent))
    is_on_axis = (z.real == 0) | (z.imag == 0)
    imag = ir.select(is_on_axis, ir.copy_sign(sine.like(0), sine), _product(odd, sine, exponent))
    return Complex(real, flip_sign(imag, sign_word(z.real)))


def _has_no_angle(z: Complex) -> Value:
    """Whether sinh is 0 or infinite, and there is no cosine to give it a sign."""
    return ((z.real == 0) | is_infinite(z.real)) & ~is_finite(z.imag)


def _product(mantissa: Value, wave: Value, exponent: Value) -> Value:
    """mantissa * wave * 2^exponent. Half of the power comes first, since `wave` may be subnormal."""
    half = exponent >> 1
    return scale(scale(wave, half) * mantissa, exponent - half)


def sin(z: Complex) -> Complex:
    return _turned_back(sinh(_turned(z)))


def cos(z: Complex) -> Complex:
    return cosh(_turned(z))


def tan(z: Complex) -> Complex:
    return _turned_back(complex_math.tanh(_turned(z)))


def asin(z: Complex) -> Complex:
    run, depth = _inverse_sine(z)
    return Complex(elementary.atan2(z.real, run), ir.copy_sign(depth, z.imag))


def acos(z: Complex) -> Complex:
    run, depth = _inverse_sine(z)
    return Complex(elementary.atan2(run, z.real), ir.copy_sign(depth, -z.imag))


def asinh(z: Complex) -> Complex:
    return _turned_back(asin(_turned(z)))


def acosh(z: Complex) -> Complex:
    run, depth = _inverse_sine(z)
    return Complex(depth, ir.copy_sign(elementary.atan2(run, z.real), z.imag))


def _inverse_sine(z: Complex) -> tuple[Value, Value]:
    """For asin(z) = u + i v: the number whose ratio to z.real is cot(u), and |v|.

    cosh(v) is the mean distance a from z to 1 and -1. Both a - 1 and a - |x| are written as sums of positive
    terms (Hull, Fairgrieve and Tang), with y^2 taken out of the root where it could underflow.
    """
    x = abs(z.real)
    y = abs(z.imag)
    to_far = elementary.hypot(x + 1, y)
    to_near = elementary.hypot(x - 1, y)
    mean = (to_far + to_near) * 0.5
    far = to_far + (x + 1)
    near = to_near + abs(x - 1)

    def root(end: Value, is_slight: Value) -> Value:
        """sqrt(a^2 - end^2)."""
        weight = (mean + end) * 0.5
        slight = y * ir.sqrt(weight / far + weight / near)
        ample = ir.sqrt((y * y / far + near) * weight)
        return ir.select(is_slight, slight, ample)

    is_large = (x > dominant(x.type)) | (y > dominant(x.type))
    run = ir.select(x == 0, 1, ir.select(is_large, y, root(x, x > 1)))
    depth = ir.Variable(elementary.asinh(root(x.like(1), x < 1)))
    with ir.when(ir.any_lane(is_large), rarely=True):
        depth.value = ir.select(is_large, complex_math.log(z).real + math.log(2), depth.value)
    return run, depth.value


def atanh(z: Complex) -> Complex:
    x = abs(z.real)
    y = abs(z.imag)
    large = dominant(z.real.type)
    gap = 1 - x
    # Beside the pole y^2 would underflow, and the quotient is (2 / y)^2.
    is_at_pole = (gap == 0) & (y < 1 / large)
    real = elementary.log1p(x * 4 / ir.multiply_add(gap, gap, y * y)) * 0.25
    real = ir.select(is_at_pole, (math.log(2) - elementary.log(y)) * 0.5, real)
    imag = elementary.atan2(y + y, ir.multiply_add(gap, 1 + x, -y * y)) * 0.5
    length = elementary.hypot(x, y)
    real = ir.select(length > large, x / length / length, real)
    real = ir.select((x == 0) | (length == math.inf), 0, real)
    imag = ir.select((length > large) & ~ir.is_nan(y), math.pi / 2, imag)
    return Complex(ir.copy_sign(real, z.real), ir.copy_sign(imag, z.imag))


def atan(z: Complex) -> Complex:
    return _turned_back(atanh(_turned(z)))


def _turned(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _turned_back(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)
