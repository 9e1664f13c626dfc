"""The exponential and its kin. All write x as n log(2) + r, so that exp(x) is 2^n exp(r) with a small r."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import EXP, EXPM1, LOG_TEN, LOG_TWO, TANH, TANH_SWITCH
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.steps import (
    flip_sign,
    nearest_integer,
    odd_polynomial,
    polynomial,
    sign_word,
)

_LOG_TWO = math.log(2)


def exp(x: Value) -> Value:
    rest, exponent = _reduce(_bounded(x), 2 * x.type.bias)
    return _scale(_small_exp(rest), exponent)


def lifted_exp(x: Value, lift: int) -> Value:
    """exp(x) * 2^lift for x up to 0, or 0 where exp(x) rounds to that. The lift keeps the rest normal."""
    type = x.type
    rest, exponent = _reduce(x, type.bias + lift)
    small = _small_exp(rest)
    return ir.select(
        x < -(type.bias + type.mantissa_bits) * _LOG_TWO, 0.0, small * _from_exponent(exponent, x)
    )


def exp2(x: Value) -> Value:
    limit = 2 * (x.type.bias - 2)
    bounded = ir.clamp(x, -limit, limit)
    count, exponent = nearest_integer(bounded, offset=2 * x.type.bias)
    return _scale(_small_expm1((bounded - count) * _LOG_TWO) + 1, exponent)


def exp10(x: Value) -> Value:
    return exp_of_pair(Pair.constant(LOG_TEN, x) * _bounded(x))


def sigmoid(x: Value) -> Value:
    rest, exponent = _reduce(_bounded(-abs(x)), 2 * x.type.bias)
    decay = _scale(_small_expm1(rest) + 1, exponent)
    return ir.select(x < 0, decay, 1) / (decay + 1)


def exp_of_pair(x: Pair) -> Value:
    """exp(x) to well under 1 ulp, so that a result which is a float comes out exactly."""
    type = x.high.type
    bounded = _bounded(x.high)
    count, exponent = nearest_integer(bounded, 1 / _LOG_TWO, 2 * type.bias)
    high, low = LOG_TWO[type.bits]
    tail = ir.select(bounded == x.high, x.low, 0)
    rest = Pair.sum(ir.multiply_add(count, -high, bounded), ir.multiply_add(count, -low, tail))
    linear = Pair.ordered_sum(1, rest.high)
    small = ir.multiply_add(rest.low, linear.high, linear.low)
    curve = ir.multiply_add(rest.high * rest.high, polynomial(rest.high, EXPM1[type.bits]), small)
    return _scale(linear.high + curve, exponent)


def split_exp(x: Value) -> tuple[Value, Value]:
    """(m, n) with exp(x) = m * 2^n. It saturates only where its product with any float would."""
    limit = 3 * x.type.bias * _LOG_TWO
    rest, word = _reduce(ir.clamp(x, -limit, limit), 0)
    exponent = word - nearest_integer(x.like(0))[1]
    return _small_expm1(rest) + 1, exponent.bitcast(x.type.signed)


def expm1(x: Value) -> Value:
    type = x.type
    # Beyond these bounds the result is -1 or infinity. Halves are used since n reaches bias + 1.
    bounded = ir.clamp(x, -(type.mantissa_bits + 4) * _LOG_TWO, (type.bias + 1.25) * _LOG_TWO)
    rest, exponent = _reduce(bounded, type.bias - 1)
    half_power = _from_exponent(exponent, x)
    half = ir.multiply_add(half_power, _small_expm1(rest), half_power - 0.5)
    return ir.select(abs(x) < 2.0 ** -(type.mantissa_bits + 1), x, half + half)


def tanh(x: Value) -> Value:
    type = x.type
    size = abs(x)
    # 1 - 2 / (exp(2 x) + 1) damps the error of the exponential, so one piece of log(2) is enough.
    bounded = ir.minimum(tanh_saturation(type), size)
    count, exponent = nearest_integer(bounded, 2 / _LOG_TWO, type.bias)
    half_rest = ir.multiply_add(count, -_LOG_TWO / 2, bounded)
    doubled = [coefficient * 2**degree for degree, coefficient in enumerate((1, *EXP[type.bits]))]
    far = 1 - 2 / ir.multiply_add(polynomial(half_rest, doubled), _from_exponent(exponent, x), 1)
    near = odd_polynomial(bounded, TANH[type.bits])
    return flip_sign(ir.select(bounded < TANH_SWITCH, near, far), sign_word(x))


def tanh_saturation(type: ir.Type) -> float:
    """A number from which tanh rounds to 1."""
    return math.ceil((type.mantissa_bits + 5) * _LOG_TWO / 2)


def _bounded(x: Value) -> Value:
    """`x` within the reach of `_scale`. That is far past underflow, so -infinity makes no slow subnormal."""
    limit = 2 * (x.type.bias - 2) * _LOG_TWO
    return ir.clamp(x, -limit, limit)


def _reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """Cody-Waite range reduction to x = n log(2) + r: r, and a word with the low bits of n + offset."""
    count, exponent = nearest_integer(x, 1 / _LOG_TWO, offset)
    high, low = LOG_TWO[x.type.bits]
    return ir.multiply_add(count, -low, ir.multiply_add(count, -high, x)), exponent


def _small_exp(rest: Value) -> Value:
    # The shortest polynomial leaves no room for the extra roundings of unfused steps.
    return polynomial(rest, (1, *EXP[rest.type.bits])) if ir.target().has("fma") else _small_expm1(rest) + 1


def _small_expm1(rest: Value) -> Value:
    return ir.multiply_add(rest * rest, polynomial(rest, EXPM1[rest.type.bits]), rest)


def _from_exponent(word: Value, like: Value) -> Value:
    """The power of two whose biased exponent is in the low bits of `word`."""
    return (word << like.type.mantissa_bits).bitcast(like.type)


def _scale(x: Value, word: Value) -> Value:
    """x * 2^n, from n + 2 * bias in the low bits of `word`. Two factors reach subnormals and infinity."""
    half = word >> 1
    return x * _from_exponent(half, x) * _from_exponent(word - half, x)
