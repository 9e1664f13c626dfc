"""The scales of a block format, from the largest magnitude in a block or a tensor, and its elements."""

import math

from anyfloat import ir
from anyfloat.formats import POWER_RULES, BlockFormat, Format, float32
from anyfloat.ir import Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.block_values import block_value
from anyfloat.numerics.codecs.encoding import round_real
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.machine import arithmetic_type, format_of

#: The largest float32 whose reciprocal overflows.
_NO_RECIPROCAL = 2.0**-128


def magnitude(format: BlockFormat, x: Value) -> Value:
    """What a value counts for in its block's scale, so that the elements reach it on its own side of 0."""
    if format.negative_weight == 1:
        return abs(x)
    weighted = ir.minimum(-x * format.negative_weight, format_of(x.type).max)
    return ir.select((x < 0) & floats.is_finite(x), weighted, abs(x))


def block_scale(format: BlockFormat, rule: str, largest: Value) -> Value:
    """A positive scale within its format's range, or NaN if the block is not finite.

    `largest` has been divided by any tensor scale.
    """
    scale = format.scale
    if rule == "nearest":
        value = ir.clamp(largest / format.element_max, scale.min_positive, scale.max)
    else:
        lowest = math.ceil(math.log2(scale.min_positive))
        exponent = ir.clamp(_exponent(format, rule, largest), lowest, _top_exponent(scale))
        value = floats.scale(largest.like(1), ir.select(largest == 0, lowest, exponent))
    if scale.has_zero and not format.element.has_zero:
        value = ir.select(largest == 0, 0.0, value)
    return ir.select(floats.is_finite(largest), value, math.nan)


def _top_exponent(format: Format) -> int:
    return math.frexp(format.max)[1] - 1


def _exponent(format: BlockFormat, rule: str, largest: Value) -> Value:
    """The exponent of a power-of-two scale.

    The rules differ only in the significand from which they take the next power of two.
    """
    significand, exponent = floats.split_exponent(largest)
    half_top, top_exponent = math.frexp(format.element_max)
    if rule == "even":
        goes_up = significand >= 2 - 2.0**-format.element.resolution
    else:
        goes_up = significand > {"floor": 2.0, "ceil": 1.0, "rceil": 2 * half_top}[rule]
    return exponent + goes_up.convert(exponent.type) - (top_exponent - 1)


def tensor_scale(format: BlockFormat, rule: str, largest: Value) -> Value:
    """The scale that gives the block with the largest magnitude the largest block scale.

    Scales that are powers of two have range to spare, and are kept near 1 instead. So are others, if element
    times scale would then overflow, or if they are blocked or come with an offset or a zero point.
    """
    tensor = format.tensor_scale
    assert tensor is not None
    top = 2.0 ** _top_exponent(format.scale) if rule in POWER_RULES else format.scale.max
    reach = format.element_max if format.element_max <= largest_value(format) else largest_value(format) / 4
    value = near_one = ir.clamp(largest / reach, tensor.min_positive, tensor.max)
    if format.scale.precision > 1 and not (format.is_asymmetric or format.scale.is_block):
        value = ir.clamp(largest / (format.element_max * top), tensor.min_positive, tensor.max)
        if format.element_max * top > largest_value(format):
            value = ir.select(largest / value > largest_value(format), near_one, value)
    return ir.select(largest > 0, value, 1.0)


def largest_value(format: BlockFormat) -> float:
    """Beyond this, a block's value would be infinite in its arithmetic type."""
    return format_of(arithmetic_type(format).element).max


def saturated(x: Value, limit: float) -> Value:
    """A finite number within a limit. Infinities and NaN stay as they are."""
    return ir.select(floats.is_finite(x), ir.clamp(x, -limit, limit), x)


def may_leave_no_element(format: BlockFormat) -> bool:
    """Whether a magnitude beyond the arithmetic type may get a scale under which only 0 is finite."""
    least = format.element.min_positive * format.element_scale * format.scale.max
    return bool(format.tensor_scale) or least > largest_value(format)


def element(format: BlockFormat, rule: str, x: Value, scale: Value, tensor_scale: Value | None) -> Value:
    """An element before it is rounded."""
    divisor = scale
    if tensor_scale is not None:
        assert format.tensor_scale is not None
        divisor = scale * tensor_scale
        if format.scale.min_positive * format.tensor_scale.min_positive == 0:
            divisor = ir.maximum(format_of(x.type).min_positive, divisor)
    quotient = x / divisor
    if format.element_scale != 1:
        quotient = quotient * (1 / format.element_scale)
    if format.element.min > 0:
        quotient = ir.maximum(0.0, quotient)  # A cast would make a negative number NaN.
    if not may_overflow(format):
        return quotient
    return kept_finite(
        format, quotient, scale, tensor_scale, is_exact=rule != "nearest" and not format.tensor_scale
    )


def _largest_element(format: BlockFormat) -> float:
    return max(format.element.max, -format.element.min) * format.element_scale


def may_overflow(format: BlockFormat) -> bool:
    """Whether some codes and scales stand for more than the arithmetic type holds."""
    whole = max(format.tensor_scale.max, 1) if format.tensor_scale else 1
    return _largest_element(format) * format.scale.max * whole > largest_value(format)


def kept_finite(
    format: BlockFormat, quotient: Value, scale: Value, tensor_scale: Value | None, *, is_exact: bool
) -> Value:
    """An unrounded element, clamped to the largest element that its scales leave finite.

    `is_exact` says that the scale is a power of two. Few blocks come near the limit, so the others branch
    round this work.
    """
    top = largest_value(format)
    factor = abs(scale) if tensor_scale is None else scale * ir.maximum(tensor_scale, 1.0)
    result = ir.Variable(quotient)
    threshold = min(top / _largest_element(format), format_of(quotient.type).max) / 2
    with ir.when(ir.any_lane(factor > threshold), rarely=True):
        bound = top / max(format.element_scale, 1) / factor * (1 / min(format.element_scale, 1))
        if is_exact:
            limit = _element_below(format, bound)
        else:  # The bound has been rounded, and so will the value be.
            slack = 2.0 ** (3 - format_of(arithmetic_type(format).element).precision)
            higher, lower = (_element_below(format, bound * (1 + each)) for each in (slack, -slack))
            parts = {"codes": higher, "scales": scale}
            if tensor_scale is not None:
                parts["tensor_scale"] = tensor_scale
            value = block_value(format, parts, arithmetic_type(format).element)
            limit = ir.select(floats.is_finite(value), higher, lower)
        result.value = ir.clamp(quotient, -limit, limit)
    return result.value


def _element_below(format: BlockFormat, bound: Value) -> Value:
    """The largest element up to a positive number. An integer may pass its format, whose least is larger."""
    if format.element.is_integer:
        return ir.floor(bound)
    return round_real(format.element, bound, Rounding("down", saturate=True)).convert(bound.type)


def signed_key(x: Value, position: Value) -> Value:
    """An integer that is largest for the first float32 of the largest magnitude, and still has its sign."""
    bits = x.bitcast(ir.u32).convert(ir.i64)
    return ((bits & 0x7FFFFFFF) << 32) | ((~position & 0x7FFFFFFF) << 1) | (bits >> 31)


def of_signed_key(key: Value) -> Value:
    return ((key >> 32) | ((key & 1) << 31)).convert(ir.u32).bitcast(ir.f32)


def unrounded_scale(format: BlockFormat, rule: str, extreme: Value) -> Value:
    """A block's scale in float32, as llama.cpp finds it, but never so large that its format overflows."""
    scale = format.scale
    value = extreme / (format.element.min * format.element_scale if rule == "signed" else format.element_max)
    overflow = min(scale.max + 2.0 ** (_top_exponent(scale) - scale.precision), float32.max)
    top = min(scale.max, float32.max)
    value = ir.select(abs(value) < overflow, value, ir.clamp(value, -top, top))
    return ir.select(floats.is_finite(extreme), value, math.nan)


def by_reciprocal(format: BlockFormat, x: Value, scale: Value, *, from_least: bool) -> Value:
    """An element, found with the scale's reciprocal. It is rounded already if counted `from_least`."""
    least = format.element.min
    has_reciprocal = abs(scale) > _NO_RECIPROCAL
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
