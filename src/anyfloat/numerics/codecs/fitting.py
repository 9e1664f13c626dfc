"""Fitting a block's scale and shift to its values: by their range, and the steps that a search shares.

A fit takes two stages. The first proposes real numbers, with a value taken as element * scale + shift.
Blocked scales get their own scale, the `unit`, from those. The second stage chooses the stored codes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import BlockFormat, Format
from anyfloat.ir import Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs import keys, scaling
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.encoding import encode, round_real
from anyfloat.numerics.codecs.rounding import SATURATING, Rounding


class Fit(NamedTuple):
    scale: Value
    shift: Value


def shift_format(format: BlockFormat) -> Format | None:
    return format.offset or format.zero_point


def element_range(format: BlockFormat) -> tuple[float, float]:
    """The elements that a block's range is laid on, times the element scale."""
    element = format.element
    lowest = element.min if element.full_scale == element.max else max(element.min, -element.full_scale)
    return lowest * format.element_scale, format.element_max


def has_one_sign(part: Format | None) -> bool:
    """Whether a part is blocked with unsigned codes, so that a superblock's entries share their sign."""
    return part is not None and part.is_block and part.code_format.min >= 0


def covered(format: BlockFormat, low: Value, high: Value) -> tuple[Value, Value]:
    """The range that an asymmetric block must cover. A zero point puts 0 inside it."""
    if format.zero_point:
        return ir.minimum(low, 0.0), ir.maximum(high, 0.0)
    return (ir.minimum(low, 0.0) if has_one_sign(format.offset) else low), high


def bounds(format: BlockFormat) -> tuple[float, float]:
    """The largest scale and shift with which every value is finite."""
    top = scaling.largest_value(format) * (0.499 if format.offset else 0.999)
    largest = max(format.element.max, -format.element.min)
    if format.zero_point:
        largest = max(format.element.max - format.zero_point.min, format.zero_point.max - format.element.min)
    return top / max(largest * format.element_scale, 1), top


def _growth(part: Format | None) -> float:
    """The most that a scale or an offset is multiplied by when it is rounded to its format."""
    if part is None:
        return 1
    return 2.5 if part.is_block else 1 + 2.0 ** (1 - min(part.resolution, 20))


def finished(format: BlockFormat, fit: Fit, ends: Sequence[Value], tensor_scale: Value | None) -> Fit:
    """A proposal relative to any tensor scale, with room to be rounded. NaN marks a non-finite block."""
    is_finite = floats.is_finite(ends[0]) & floats.is_finite(ends[1])
    results = []
    shrinking = fit.scale.like(1)  # A grid that is too wide shrinks about 0, so that values keep their signs.
    for value, bound, part in zip(fit, bounds(format), (format.scale, format.offset), strict=True):
        bound /= _growth(part)
        value = value * shrinking
        shrinking = ir.select(abs(value) > bound, bound / abs(value), 1.0)
        value = ir.clamp(value, -bound, bound)
        results.append(value if tensor_scale is None else ir.clamp(value / tensor_scale, -bound, bound))
    return Fit(ir.select(is_finite, results[0], math.nan), ir.select(is_finite, results[1], 0.0))


def within_reach(format: BlockFormat, scale: Value, low: Value, high: Value) -> Value:
    """A scale, raised until the zero points that there are can take the elements to a block's ends."""
    if not format.zero_point:
        return scale
    lowest, highest = element_range(format)
    if (reach := highest - format.zero_point.min * format.element_scale) > 0:
        scale = ir.maximum(scale, high / reach)
    if (reach := lowest - format.zero_point.max * format.element_scale) < 0:
        scale = ir.maximum(scale, low / reach)
    return scale


def _power_above(x: Value) -> Value:
    """The least power of two that is no less than a positive number. Others stay as they are."""
    significand, exponent = floats.split_exponent(x)
    power = floats.scale(x.like(1), exponent + (significand > 1).convert(exponent.type))
    return ir.select((x > 0) & floats.is_finite(x), power, x)


def _aligned(format: BlockFormat, scale: Value, start: Value, stop: Value) -> Fit:
    """The least power of two whose multiples cover a range, for a shift too coarse to lie anywhere."""
    lowest, highest = element_range(format)
    step = _power_above(scale) * format.element_scale
    is_short = (-ir.floor(-stop / step) - ir.floor(start / step)) * format.element_scale > highest - lowest
    step = ir.select(is_short, step * 2, step)
    start = ir.select(step > 0, ir.floor(start / step) * step, start)
    return Fit(step / format.element_scale, start - step * (lowest / format.element_scale))


def by_range(
    format: BlockFormat, rule: str, low: Value, high: Value, tensor_scale: Value | None = None
) -> Fit:
    """The proposal that takes a block's ends to those of the elements."""
    lowest, highest = element_range(format)
    if not format.is_asymmetric:
        scale = ir.maximum(abs(low), abs(high)) / highest
        scale = _power_above(scale) if rule == "rceil" and tensor_scale is None else scale
        return finished(format, Fit(scale, scale.like(0)), (low, high), tensor_scale)
    start, stop = covered(format, low, high)
    if format.offset and not (lowest or format.tensor_scale or format.offset.is_block):
        start = ir.clamp(start, format.offset.min, format.offset.max)
    scale = ir.maximum((stop * 0.5 - start * 0.5) / ((highest - lowest) / 2), 0.0)
    scale = within_reach(format, scale, start, stop)
    if rule == "rceil" and (format.zero_point or format.supertile) and tensor_scale is None:
        return finished(format, _aligned(format, scale, start, stop), (low, high), None)
    if rule == "minmax":  # as llama.cpp rounds it
        scale = ir.select(scale < 2.0**100, ir.maximum(stop - start, 0.0) / highest, scale)
        scale = ir.minimum(scale, format.scale.max)
    return finished(format, Fit(scale, start - scale * lowest), (low, high), tensor_scale)


def extreme_key(x: Value) -> Value:
    """An integer that is largest for the largest magnitude, and still has its sign."""
    bits = x.bitcast(x.type.unsigned)
    return (bits << 1) | (bits >> (x.type.bits - 1))


def unit_of(part: BlockFormat, rule: str, key: Value) -> Value:
    """The scale of a superblock's scales or offsets, which takes the extreme one to the largest code.

    One so coarse that the nearest would clip is rounded away from zero.
    """
    extreme = ((key >> 1) | (key << (key.type.bits - 1))).bitcast(ir.f32 if key.type.bits == 32 else ir.f64)
    lowest, highest = element_range(part)
    unit = extreme / (lowest if -lowest > highest else highest)
    if rule == "rceil":
        unit = ir.copy_sign(_power_above(abs(extreme) / highest), extreme)
    nearest, above = (
        round_real(part.scale, abs(unit), Rounding(mode, saturate=True)).convert(unit.type)
        for mode in ("nearest_even", "up")
    )
    size = ir.select(nearest < abs(unit) * (1 - 2.0**-8), above, nearest)
    return ir.select(unit < 0, -size, size)


def coded(part: Format, wanted: Value, unit: Value | None, steps: Value | None) -> tuple[Value, Value]:
    """The code of a scale or a shift that lies some steps from the nearest, and what it stands for."""
    format = part.code_format
    if unit is not None:
        wanted = ir.select(unit == 0, 0.0, wanted / unit)
    (code,) = encode(format, wanted, SATURATING)
    if steps is not None:
        code = code.convert(ir.u32 if format.bits < 32 else ir.u64)
        key = keys.key_of(format, code).bitcast(code.type.signed)
        moved = key + steps.convert(key.type)
        stays = (
            (steps == 0) | (moved < 0) | (moved > min(keys.last_key(format), 2**63 - 1)) | ir.is_nan(wanted)
        )
        code = ir.select(stays, code, keys.code_of(format, moved.bitcast(code.type)))
    value = decode(format, code).convert(wanted.type)
    return code, value if unit is None else value * unit


def chosen(
    format: BlockFormat,
    rule: str,
    proposal: Fit,
    units: Sequence[Value | None],
    steps: Sequence[Value | None] = (None, None),
) -> tuple[list[Value], Fit]:
    """The codes of a block's scale and of any offset or zero point, and the fit that they stand for."""
    if rule == "rceil" and format.supertile:
        return _covering(format, proposal, units)
    wanted = proposal.scale
    if rule not in ("search", "minmax") and not format.scale.is_block:
        wanted = (
            scaling.block_scale(format, rule, wanted * format.element_max) if rule != "nearest" else wanted
        )
        wanted = ir.maximum(format.scale.min_positive, wanted)
    code, scale = coded(format.scale, wanted, units[0], steps[0])
    if not (part := shift_format(format)):
        return [code], Fit(scale, scale.like(0))
    # The shift makes up for the scale's rounding: at the lowest element, or in a search at the middle one.
    lowest, highest = element_range(format)
    anchor = (lowest + highest) / 2 if rule == "search" else lowest
    shift = proposal.shift
    if anchor:
        shift = shift + ir.select(floats.is_finite(scale), (proposal.scale - scale) * anchor, 0.0)
    if format.offset:
        other, shift = coded(part, shift, units[1], steps[1])
        return [code, other], Fit(scale, shift)
    step = scale * format.element_scale
    other, zero_point = coded(part, ir.select(abs(step) > 0, 0.0 - shift / step, 0.0), None, steps[1])
    return [code, other], Fit(scale, -zero_point * step)


def _covering(format: BlockFormat, proposal: Fit, units: Sequence[Value | None]) -> tuple[list[Value], Fit]:
    """As `chosen`, with blocked parts rounded to clip nothing: the offset down, and the scale up."""

    def rounded(part: Format, wanted: Value, unit: Value | None, direction: int) -> tuple[Value, Value]:
        is_short = (wanted - coded(part, wanted, unit, None)[1]) * direction > 0
        step = (
            wanted.like(direction)
            if unit is None
            else ir.select(unit < 0, wanted.like(-direction), direction)
        )
        return coded(part, wanted, unit, ir.select(is_short, step, 0.0).convert(ir.i32))

    wanted, shift = proposal
    others = []
    if format.offset:
        other, shift = rounded(format.offset, proposal.shift, units[1], -1)
        wanted = wanted + ir.maximum(proposal.shift - shift, 0.0) / format.element_max
        others.append(other)
    code, scale = rounded(format.scale, _power_above(wanted), units[0], 1)
    if format.zero_point:
        zero_point = ir.select(scale > 0, 0.0 - shift / (scale * format.element_scale), 0.0)
        others.append(coded(format.zero_point, zero_point, None, None)[0])
    return [code, *others], Fit(scale, shift)


def unpacked(format: BlockFormat, known: Sequence[Value]) -> tuple[Fit, list[Value | None], list[Value]]:
    """Split a flat list into a proposal, the units of the scale and of the offset, and all that follows."""
    rest = iter(known)
    scale = next(rest)
    proposal = Fit(scale, next(rest) if format.is_asymmetric else scale.like(0))
    units = [next(rest) if part and part.is_block else None for part in (format.scale, format.offset)]
    return proposal, units, list(rest)


def element(format: BlockFormat, x: Value, scale: Value, *others: Value) -> Value:
    """An element before it is rounded. The others are any offset or zero point, and any tensor scale."""
    x = x / others[-1] if format.tensor_scale else x
    x = x - others[0] if format.offset else x
    quotient = ir.select(scale == 0, 0.0, x / scale) * (1 / format.element_scale)
    if format.zero_point and not adds_zero_point_last(format):
        quotient = quotient + others[0]
    return ir.maximum(0.0, quotient) if format.element.min >= 0 and not format.zero_point else quotient


def adds_zero_point_last(format: BlockFormat) -> bool:
    """Whether the zero point is added after rounding, as in PyTorch, so that the mode sees the quotient."""
    return format.zero_point is not None and format.zero_point.is_integer and format.element.is_integer
