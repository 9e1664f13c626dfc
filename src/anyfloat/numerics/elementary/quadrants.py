"""Range reduction of an angle to n pi/2 + r, with r accurate in its last place however near 0 it falls."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.elementary.coefficients import (
    HALF_PI,
    QUARTER_PI_WORD,
    QUARTER_TURN_BITS,
    SHORT_HALF_PI,
    TWO_OVER_PI,
)
from anyfloat.numerics.elementary.pairs import Pair
from anyfloat.numerics.elementary.steps import flip_sign, nearest_integer
from anyfloat.numerics.floats import power_of_two
from anyfloat.numerics.integers import multiply_high

#: With fma, up to here n is found well enough for the polynomials, and three pieces of pi/2 are enough.
_FUSED_LIMIT = {32: 2.0**17, 64: 2.0**30}


def reduce_angle(x: Value) -> tuple[Value, Value]:
    """r, and a word with the two low bits of n, for an `x` that is not negative. Infinity gives NaN."""
    width = x.type.bits
    count, word = nearest_integer(x, 2 / math.pi)
    if ir.target().has("fma"):
        limit = _FUSED_LIMIT[width]
        near = x
        for piece in HALF_PI[width]:
            near = ir.multiply_add(count, -piece, near)
    else:
        limit = 1.5 * 2.0 ** QUARTER_TURN_BITS[width]
        first, second, third, fourth = SHORT_HALF_PI[width]
        partial = Pair.ordered_sum(x - count * first - count * second, count * -third)
        near = partial.high + (partial.low - count * fourth)

    rest = ir.Variable(near)
    quadrant = ir.Variable(word)
    is_large = x > limit
    with ir.when(ir.any_lane(is_large), rarely=True):
        far, far_word = _reduce_large(x)
        rest.value = ir.select(is_large, ir.select(x < math.inf, far, math.nan), near)
        quadrant.value = ir.select(is_large, far_word, word)
    return rest.value, quadrant.value


def _reduce_large(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's reduction, in words as wide as the float."""
    type = x.type
    width = x.type.bits
    high, low = _quarter_turns(x)
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    # Without its two whole bits this is a signed fraction, the distance to the nearest quarter turn.
    high = (high << 2) | (low >> (width - 2))
    low = low << 2
    negative = (high.bitcast(type.signed) >> (width - 1)).bitcast(type.unsigned)
    high = high ^ negative
    low = low ^ negative
    # No float is nearer than 2^-30 (float32) or 2^-62 (float64) to a quarter turn, so `high` is not 0.
    zeros = ir.leading_zeros(high | 1)
    # One zero is left in front, since a signed integer is the cheaper one to convert.
    half_radians = multiply_high(_window(high, low, zeros), high.like(QUARTER_PI_WORD[width])) >> 1
    unit = power_of_two((2 - width) - zeros.bitcast(type.signed), type)
    size = half_radians.bitcast(type.signed).convert(type) * unit
    return flip_sign(size, negative << (width - 1)), quadrant


def _quarter_turns(x: Value) -> tuple[Value, Value]:
    """x * 2/pi modulo 4, as two words with two bits before the point."""
    type = x.type
    width = x.type.bits
    stored = x.type.mantissa_bits
    bits = x.bitcast(type.unsigned)
    mantissa = (bits & ((1 << stored) - 1)) | (1 << stored)
    # Earlier bits of 2/pi give whole turns. The bound keeps the lanes with small angles inside the table.
    first_exponent = type.bias + stored + 2 - width
    start = ir.maximum(bits >> stored, first_exponent) - first_exponent
    index = start >> (width.bit_length() - 1)
    shift = start & (width - 1)
    table = ir.table(TWO_OVER_PI[width], type.unsigned.scalar)
    words = [table.load(index + n) for n in range(4)]
    first, second, third = (_window(words[n], words[n + 1], shift) for n in range(3))
    middle = mantissa * second
    low = middle + multiply_high(mantissa, third)
    carry = (low < middle).convert(type.unsigned)
    return mantissa * first + multiply_high(mantissa, second) + carry, low


def _window(high: Value, low: Value, shift: Value) -> Value:
    """The word that begins `shift` bits into two words. `low` moves in two steps, as `shift` may be 0."""
    return (high << shift) | ((low >> 1) >> (high.type.bits - 1 - shift))
