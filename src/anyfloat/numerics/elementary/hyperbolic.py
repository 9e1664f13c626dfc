"""The hyperbolic sine and cosine, and the three inverse hyperbolic functions."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import SINH
from anyfloat.numerics.elementary.exponential import split_exp
from anyfloat.numerics.elementary.logarithm import log1p, log_of_pair
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.steps import flip_sign, odd_polynomial, sign_word
from anyfloat.numerics.floats import power_of_two, scale


def sinh(x: Value) -> Value:
    sine, _, exponent = split_sinh_cosh(abs(x))
    return flip_sign(_scaled(sine, exponent), sign_word(x))


def cosh(x: Value) -> Value:
    _, cosine, exponent = split_sinh_cosh(abs(x))
    return _scaled(cosine, exponent)


def split_sinh_cosh(size: Value) -> tuple[Value, Value, Value]:
    """(s, c, n) with sinh = s * 2^n and cosh = c * 2^n, of a number that is not negative."""
    type = size.type
    mantissa, exponent = split_exp(size)
    shrink = power_of_two(-ir.minimum(exponent, type.mantissa_bits), type)
    rising = mantissa * 0.5
    falling = shrink * shrink * 0.5 / mantissa
    near = odd_polynomial(size, SINH[type.bits]) * shrink
    return ir.select(size < 1, near, rising - falling), rising + falling, exponent


def _scaled(x: Value, exponent: Value) -> Value:
    return scale(x, ir.minimum(exponent, 2 * x.type.bias))


def asinh(x: Value) -> Value:
    size = abs(x)
    square = size * size
    result = _log1p_or_doubled(size + square / (1 + ir.sqrt(1 + square)), size)
    return ir.select(size < 1 / dominant(x.type), x, flip_sign(result, sign_word(x)))


def acosh(x: Value) -> Value:
    excess = x - 1
    result = _log1p_or_doubled(excess + ir.sqrt(ir.multiply_add(excess, excess, excess + excess)), x)
    return ir.select(x < 1, math.nan, result)


def atanh(x: Value) -> Value:
    size = abs(x)
    quotient = (size + size) / (1 - size)
    growth = ir.select(size < 0.5, ir.multiply_add(quotient, size, size + size), quotient)
    return flip_sign(ir.select(size > 1, math.nan, log1p(growth) * 0.5), sign_word(x))


def dominant(type: ir.Type) -> float:
    """A number beside which 1 is lost, and whose square is far from overflow."""
    return 2.0 ** (type.mantissa_bits + 3)


def _log1p_or_doubled(growth: Value, x: Value) -> Value:
    """log(1 + growth), or log(2 x) where `x` is so large that the two are the same."""
    is_large = x > dominant(x.type)
    whole = growth + 1
    argument = Pair(ir.select(is_large, x, whole), ir.select(is_large, 0, growth - (whole - 1)))
    return log_of_pair(argument, ir.select(is_large, x.like(1), 0))
