"""Logarithms. All write x as 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import constant_attribute
from anyfloat.numerics.elementary.coefficients import (
    LOG1P,
    LOG2_E,
    LOG10_E,
    LOG_QUOTIENT,
    LOG_QUOTIENT_TAIL,
    LOG_TWO,
    TWO_THIRDS,
)
from anyfloat.numerics.elementary.exponential import exp
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.steps import polynomial
from anyfloat.numerics.floats import lifted


def log(x: Value) -> Value:
    exponent, fraction = _reduce(x)
    return _with_special_cases(x, _add_exponent(exponent, _small_log1p(fraction)))


def log2(x: Value) -> Value:
    exponent, fraction = _reduce(x)
    return _with_special_cases(x, ir.multiply_add(_small_log1p(fraction), LOG2_E[x.type.bits][0], exponent))


def log10(x: Value) -> Value:
    """The base-10 logarithm. It is computed in pairs, so that a power of ten gives a whole number."""
    return _with_special_cases(x, (log_as_pair(x) * Pair.constant(LOG10_E, x)).rounded())


def logaddexp(x: Value, y: Value) -> Value:
    distance = ir.select(x == y, 0, abs(x - y))  # equal infinities have no difference
    return ir.maximum(x, y) + log1p(exp(-distance))


def log1p(x: Value) -> Value:
    whole = x + 1
    return ir.select(x == 0, x, log_of_pair(Pair(whole, x - (whole - 1))))


def log_of_pair(x: Pair, doublings: Value | None = None) -> Value:
    """log(x * 2^doublings), for an `x` that is not subnormal. `doublings` is a float."""
    exponent, fraction = _split(x.high.bitcast(x.high.type.unsigned), 0, x.high.type)
    if doublings is not None:
        exponent += doublings
    return _with_special_cases(x.high, _add_exponent(exponent, _small_log1p(fraction) + x.low / x.high))


def log_as_pair(x: Value) -> Pair:
    """log(x) with as many extra bits as an exponent has, for a positive finite `x`."""
    width = x.type.bits
    exponent, fraction = _reduce(x)
    # log(1 + f) = 2 s + s^3 (2/3 + s^2 P(s^2)), where s = f / (2 + f).
    quotient = Pair(fraction, x.like(0)) / Pair.ordered_sum(2, fraction)
    ratio = quotient.high
    square = Pair.product(ratio, ratio)
    thirds_high, thirds_low = TWO_THIRDS[width]
    series = ir.multiply_add(square.high, polynomial(square.high, LOG_QUOTIENT_TAIL[width]), thirds_low)
    curve = square * ratio * Pair.ordered_sum(thirds_high, series)
    slope = polynomial(square.high, (2, 2, 2))  # 2 / (1 - s^2), which carries the low part of s
    small = Pair.ordered_sum(ratio + ratio, curve.high)
    high, low = LOG_TWO[width]
    leading = Pair.ordered_sum(exponent * high, small.high)
    tail = ir.multiply_add(quotient.low, slope, curve.low) + small.low + leading.low
    return Pair.ordered_sum(leading.high, ir.multiply_add(exponent, low, tail))


def _reduce(x: Value) -> tuple[Value, Value]:
    """The n and f of x = 2^n (1 + f), for a positive finite `x`."""
    type = x.type
    smallest = 2.0 ** (1 - type.bias)
    # One of these two is constant. Their bits add up to those of x with an exponent that has no lower
    # limit, plus those of `smallest * lift`. This is cheaper than choosing between a normal and a subnormal.
    lift = 2.0**type.mantissa_bits
    small = lifted(ir.minimum(x, smallest))
    normal = ir.maximum(x, smallest)
    bits = small.bitcast(type.unsigned) + normal.bitcast(type.unsigned)
    return _split(bits, constant_attribute(smallest * lift, type), type)


def _split(bits: Value, excess: int, type: ir.Type) -> tuple[Value, Value]:
    """The n and f of 2^n (1 + f), for the float whose bits are `bits - excess`."""
    width = type.mantissa_bits
    lowest = constant_attribute(math.sqrt(0.5), type)
    if type.bits == 32:
        distance = bits - (excess + lowest)
        exponent = (distance.bitcast(type.signed) >> width).convert(type)
    else:
        # Before AVX-512 there is no signed shift and no conversion of 64-bit lanes. So n is made positive
        # and placed in the mantissa of 2^52.
        distance = bits + ((2048 << width) - excess - lowest)
        placed = (distance >> width) | constant_attribute(2.0**width, type)
        exponent = placed.bitcast(type) - (2.0**width + 2048)
    return exponent, ((distance & ((1 << width) - 1)) + lowest).bitcast(type) - 1


def _small_log1p(fraction: Value) -> Value:
    width = fraction.type.bits
    if width in LOG1P:
        return ir.multiply_add(fraction * fraction, polynomial(fraction, LOG1P[width]), fraction)
    # In float64 a division saves a dozen terms. With s = f / (2 + f), 2 s is f - s f, whose f is exact.
    ratio = fraction / (fraction + 2)
    square = ratio * ratio
    return ir.multiply_add(
        ratio, ir.multiply_add(square, polynomial(square, LOG_QUOTIENT[width]), -fraction), fraction
    )


def _add_exponent(exponent: Value, small: Value) -> Value:
    if ir.target().has("fma"):
        return ir.multiply_add(exponent, math.log(2), small)
    high, low = LOG_TWO[small.type.bits]
    return exponent * high + (exponent * low + small)


def _with_special_cases(x: Value, result: Value) -> Value:
    # A NaN of all ones is the comparison's own mask, so this choice compiles to one `or`.
    bits = x.type.unsigned
    outside = ir.select(x != 0, ir.constant(-1, bits), 0) | constant_attribute(-math.inf, x.type)
    return ir.select(x > 0, ir.select(x < math.inf, result, x), outside.bitcast(x.type))
