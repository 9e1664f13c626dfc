"""Decoding binary floats: by the target's own conversion where one fits, and else field by field."""

import math

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs import hardware
from anyfloat.numerics.machine import format_of, is_truncated


def decode_float(format: FloatFormat, codes: Value, type: Type) -> Value:
    if format.flush_subnormals:
        return flushed(format, decode_float(format.unflushed, codes, type).convert(type))
    if (value := hardware.decoded(format, codes)) is not None:
        return value
    if decodes_as_half(format):
        return decode_high(format, codes.convert(ir.u16) << (16 - format.bits), clean=True)
    # Formats computed in float64 that float32 holds are cheaper to decode there.
    narrow = ir.f32 if float32.holds(format) and format.bits <= 32 else ir.f64
    if is_truncated(format, narrow):
        return (codes.convert(narrow.unsigned) << (narrow.bits - format.bits)).bitcast(narrow).convert(type)
    return _decode_fields(format, codes.convert(narrow.unsigned), narrow).convert(type)


def flushed(format: FloatFormat, x: Value) -> Value:
    zero = ir.copy_sign(x.like(0), x) if format.has_negative_zero else x.like(0)
    return ir.select(abs(x) < format.min_positive, zero, x)


def _decode_fields(format: FloatFormat, codes: Value, type: Type) -> Value:
    """Decode any float format from its sign, exponent and mantissa fields. This is the general codec."""
    width = format.mantissa_bits
    bits = type.signed
    magnitude = (codes & format.magnitude_mask).bitcast(bits)
    lowest = format.min_exponent - (0 if ir.target().is_exact or not format.subnormals else width)
    if lowest >= format_of(type).min_exponent:
        rebias = (type.bias - format.bias) << type.mantissa_bits
        value = ((magnitude << (type.mantissa_bits - width)) + rebias).bitcast(type)
        if format.subnormals:
            tiny = magnitude.convert(type) * format.min_positive
            value = ir.select(magnitude < 1 << width, tiny, value)
    elif (
        not width
        and not format.subnormals
        and format.bias == type.bias
        and format.bits <= type.bits - type.mantissa_bits - 1
    ):
        # Powers of two, of which only the least is a subnormal of the machine's.
        value = ir.maximum(magnitude << type.mantissa_bits, 1 << type.mantissa_bits - 1).bitcast(type)
    else:  # some of its normal numbers are the machine's subnormals
        field = ir.maximum(magnitude >> width, int(format.subnormals))
        significand = magnitude - ((field - 1) << width)
        exponent = field - (format.bias + width)
        value = floats.scale(significand.convert(type), exponent)
        if not ir.target().is_exact:
            value = _unflushed(value, significand, exponent)
    if format.has_zero and not format.subnormals:
        value = ir.select(magnitude == 0, 0.0, value)
    if format.max_code + format.has_infinity < format.magnitude_mask:
        value = ir.select(magnitude > format.max_code, math.nan, value)
    if format.has_infinity:
        value = ir.select(magnitude == format.max_code + 1, math.inf, value)
    if not format.signed:
        return value
    high = codes << (type.bits - format.bits)
    sign = 1 << (type.bits - 1)
    value = (value.bitcast(type.unsigned) | (high & sign)).bitcast(type)
    return ir.select(high == sign, math.nan, value) if format.nan_code == format.magnitude_mask + 1 else value


def _unflushed(value: Value, significand: Value, exponent: Value) -> Value:
    """significand * 2^exponent, where the machine may have made a subnormal `value` zero."""
    type = value.type
    shift = ir.clamp(exponent + (type.bias + type.mantissa_bits - 1), 0, type.mantissa_bits)
    is_subnormal = value.bitcast(type.signed) < 1 << type.mantissa_bits
    return ir.select(is_subnormal, (significand << shift).bitcast(type), value)


def decodes_as_half(format: Format) -> bool:
    """Whether the target's binary16 conversion can decode a format, after a shift and before a scaling."""
    return (
        isinstance(format, FloatFormat)
        and ir.target().has("half")
        and format.signed
        and format.subnormals
        and not format.flush_subnormals
        and 1 <= format.mantissa_bits <= 10
        and (format.exponent_bits < 5 or (format.exponent_bits == 5 and format.specials == "ieee"))
        and abs(format.bias) < 64
    )


def decode_high(format: Format, high: Value, *, clean: bool) -> Value:
    """Decode from the top of 16-bit lanes. Unless they are `clean`, the bits below may be anything."""
    assert isinstance(format, FloatFormat)
    spare = 5 - format.exponent_bits
    unit = 1 << (10 - format.mantissa_bits)  # of the last mantissa bit, in binary16's place
    fields = format.magnitude_mask * unit
    # The arithmetic shift keeps the sign on top; the mask clears its copies.
    shifted = (high.bitcast(ir.i16) >> spare).bitcast(ir.u16)
    half = shifted if clean and not spare else shifted & (0x8000 | fields)
    if format.specials == "fn" and spare == 1 and clean:
        # Only the NaN's magnitude carries into the free exponent bit, which completes binary16's NaN.
        half = shifted ^ ((shifted + unit) & 0x4000)
    elif spare and format.specials != "finite":
        magnitude = (shifted & fields).bitcast(ir.i16)
        if format.specials == "ieee":
            half = ir.select(magnitude > format.max_code * unit, half | 0x7C00, half)
        elif format.specials == "p3109":
            half = ir.select(magnitude == fields, (half & 0x8000) | 0x7C00, half)
        if format.specials != "ieee":
            half = ir.select(magnitude == fields if format.specials == "fn" else half == 0x8000, 0xFFFF, half)
    value = hardware.to_float("half", half)
    return value if format.bias == 15 else value * 2.0 ** (15 - format.bias)
