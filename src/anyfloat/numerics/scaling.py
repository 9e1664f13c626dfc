"""The scales of a block format, from the largest magnitude in a block or a tensor."""

import math

from anyfloat import ir
from anyfloat.formats import BlockFormat, FloatFormat, float32
from anyfloat.ir import Value
from anyfloat.numerics import floats

#: The largest float32 whose reciprocal overflows.
_NO_RECIPROCAL = 2.0**-128


def block_scale(format: BlockFormat, rule: str, largest: Value) -> Value:
    """A positive scale within its format's range, or NaN if the block is not finite.

    `largest` has been divided by any tensor scale.
    """
    scale = format.scale
    if rule == "nearest":
        value = ir.clamp(largest / format.element_max, scale.min_positive, scale.max)
    else:
        lowest = math.ceil(math.log2(scale.min_positive))
        exponent = ir.clamp(_exponent(format, rule, largest), lowest, scale.max_exponent)
        value = floats.scale(largest.like(1), ir.select(largest == 0, lowest, exponent))
    return ir.select(floats.is_finite(largest), value, math.nan)


def _exponent(format: BlockFormat, rule: str, largest: Value) -> Value:
    """The rules differ only in the significand from which they take the next power of two."""
    significand, exponent = floats.split_exponent(largest)
    half_top, top_exponent = math.frexp(format.element_max)
    if rule == "even":
        goes_up = significand >= 2 - 2.0 ** -element_precision(format)
    else:
        goes_up = significand > {"floor": 2.0, "ceil": 1.0, "rceil": 2 * half_top}[rule]
    return exponent + goes_up.convert(exponent.type) - (top_exponent - 1)


def element_precision(format: BlockFormat) -> int:
    """The significant bits of a block's largest elements."""
    element = format.element
    return element.precision if isinstance(element, FloatFormat) else element.max.bit_length()


def tensor_scale(format: BlockFormat, rule: str, largest: Value) -> Value:
    """The scale that gives the block with the largest magnitude the largest block scale.

    Scales that are powers of two have range to spare, and are kept near 1 instead.
    """
    assert format.tensor_scale is not None
    top = format.scale.max if rule == "nearest" else 2.0**format.scale.max_exponent
    reach = format.element_max * (top if format.scale.mantissa_bits else 1)
    value = ir.clamp(largest / reach, format.tensor_scale.min_positive, format.tensor_scale.max)
    return ir.select(largest > 0, value, 1.0)


def signed_key(x: Value, position: Value) -> Value:
    """An integer that is largest for the first float32 of the largest magnitude, and still has its sign."""
    bits = x.bitcast(ir.u32).convert(ir.i64)
    return ((bits & 0x7FFFFFFF) << 32) | ((~position & 0x7FFFFFFF) << 1) | (bits >> 31)


def of_signed_key(key: Value) -> Value:
    return ((key >> 32) | ((key & 1) << 31)).convert(ir.u32).bitcast(ir.f32)


def unrounded_scale(format: BlockFormat, rule: str, extreme: Value) -> Value:
    """In float32, as llama.cpp finds it, but never so large that the scale's format would overflow."""
    scale = format.scale
    value = extreme / (format.element.min * format.element_scale if rule == "signed" else format.element_max)
    overflow = min(scale.max + 2.0 ** (scale.max_exponent - scale.precision), float32.max)
    top = min(scale.max, float32.max)
    value = ir.select(abs(value) < overflow, value, ir.clamp(value, -top, top))
    return ir.select(floats.is_finite(extreme), value, math.nan)


def by_reciprocal(format: BlockFormat, x: Value, scale: Value, *, from_least: bool) -> Value:
    """An element, which is rounded already if it is counted `from_least`."""
    least, has_reciprocal = format.element.min, abs(scale) > _NO_RECIPROCAL
    value = x * ir.select(has_reciprocal, 1 / scale, 0.0)
    is_lost = (scale != 0) & ~has_reciprocal
    if keeps_tiny := format.scale.min_positive < 2 * _NO_RECIPROCAL:
        value = ir.select(is_lost, x / scale, value)
    value = value * (1 / format.element_scale)
    if not from_least:
        return value
    value = ir.floor(value + (0.5 - least)) + least
    # Such a scale is stored as zero, so any element would do. llama.cpp leaves the least.
    return value if keeps_tiny else ir.select(is_lost, float(least), value)
