"""Rounding to whole numbers and to decimal places, and stepping to a format's next value."""

import math

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format
from anyfloat.ir import Value
from anyfloat.numerics.codecs.encoding import round_real
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.floats import is_infinite
from anyfloat.numerics.machine import format_of

#: By the width of a float, the exponent of the largest power of ten that it reaches.
_LARGEST_DECADE = {32: 38, 64: 308}


def floor(x: Value) -> Value:
    if not x.type.is_float:
        return x
    # A machine that flushes subnormals would take a tiny negative number to -0.
    return ir.floor(x) if ir.target().is_exact else Rounding("down").to_whole(x)


def ceil(x: Value) -> Value:
    return -floor(-x) if x.type.is_float else x


def trunc(x: Value) -> Value:
    return ir.copy_sign(ir.floor(abs(x)), x) if x.type.is_float else x


def fraction(x: Value) -> Value:
    """What `trunc` drops, with the sign of `x`."""
    return ir.select(abs(x) < 1, x, ir.copy_sign(ir.select(is_infinite(x), 0, x - trunc(x)), x))


def to_decimals(x: Value, decimals: int) -> Value:
    """The nearest multiple of 10^-decimals, ties to even. Floats are scaled there and back, as in NumPy."""
    if not x.type.is_float:
        return x if decimals >= 0 else _to_multiple(x, 10**-decimals)
    if decimals == 0:
        return ir.copy_sign(ir.round_even(x), x)
    count = abs(decimals)
    limit = _LARGEST_DECADE[x.type.bits]
    factors = [float(10 ** min(each, limit)) for each in (count, count - limit) if each > 0]
    scaled = x
    for factor in factors:
        scaled = scaled * factor if decimals > 0 else scaled / factor
    result = ir.round_even(scaled)
    for factor in reversed(factors):
        result = result / factor if decimals > 0 else result * factor
    # A number with no digit that far down stays as it is, though scaling it may overflow.
    return ir.select(abs(scaled) < 2.0 ** (x.type.mantissa_bits + 1), ir.copy_sign(result, x), x)


def _to_multiple(x: Value, unit: int) -> Value:
    if unit >> x.type.bits:
        return x.like(0)
    size = abs(x).bitcast(x.type.unsigned)
    count = size // unit
    is_up = size - count * unit + (count & 1) > unit // 2
    rounded = ((count + is_up.convert(count.type)) * unit).bitcast(x.type)
    return ir.select(x < 0, -rounded, rounded)


def next_after(format: Format, x: Value, goal: Value) -> Value:
    """The neighbour of `x` in `format` on the side of `goal`. The ends of the format have none beyond."""
    start = round_real(format, x).convert(x.type)
    is_upward = goal > start.convert(goal.type)
    # The machine's own neighbour, rounded onwards.
    bits = start.bitcast(x.type.signed)
    bits = ir.select(is_upward ^ (start < 0), bits + 1, bits - 1)
    least = format.min_positive if isinstance(format, FloatFormat) else format_of(x.type).min_positive
    beside = ir.select(start == 0, ir.select(is_upward, x.like(least), -least), bits.bitcast(x.type))
    if format.min >= 0 and format.codec == "float":
        beside = ir.maximum(beside, 0.0)
    above, below = (round_real(format, beside, Rounding(mode)) for mode in ("up", "down"))
    result = ir.select(is_upward, above, below).convert(x.type)
    result = ir.select(goal == start.convert(goal.type), goal.convert(x.type), result)
    return ir.select(ir.is_nan(x) | ir.is_nan(goal), math.nan, result)
