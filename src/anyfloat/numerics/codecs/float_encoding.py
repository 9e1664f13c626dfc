"""Encoding binary floats: by the target's own conversion or adder where they serve, else in integers."""

import math
from dataclasses import replace

from anyfloat import ir
from anyfloat.formats import FloatFormat, float32
from anyfloat.ir import Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs import hardware
from anyfloat.numerics.codecs.float_decoding import flushed
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.machine import arithmetic_type, format_of, is_truncated


def working_type(format: FloatFormat) -> ir.Type:
    """The narrowest machine float whose bits can be rounded to a format's."""
    return ir.f32 if float32.holds(format.unflushed) and format.magnitude_mask < 1 << 31 else ir.f64


def encode_float(format: FloatFormat, x: Value, rounding: Rounding) -> Value:
    type = working_type(format)
    if x.type.bits < type.bits:
        x = x.convert(type)
    if format.flush_subnormals:
        if rounding.tail is not None:
            rounding = replace(rounding, tail=ir.select(abs(x) < format.min_positive, 0, rounding.tail))
        return encode_float(format.unflushed, flushed(format, x), rounding)
    is_plain = rounding.mode == "nearest_even" and rounding.tail is None
    if is_plain and x.type.bits == 32:
        codes = hardware.encoded(format, x, saturates=_saturates(format, rounding))
        if codes is not None:
            return codes
    if rounding.tail is None and (is_plain or format is format_of(x.type)):
        codes = _encode_natively(format, ir.clamp(x, -format.max, format.max) if rounding.saturate else x)
        if codes is not None:
            return codes
    if is_plain and _has_room_to_add(format, x.type):
        with ir.exactly(False):
            return _finish(
                format, x, _nearest_by_adding(format, abs(x), _saturates(format, rounding)), rounding
            )
    with ir.exactly():
        return _finish(format, x, _round_magnitude(format, x, rounding), rounding)


def _encode_natively(format: FloatFormat, x: Value) -> Value | None:
    """Encode to nearest even, for the machine's own formats and those that share their layout."""
    if format is float32 or format is format_of(x.type):
        type = arithmetic_type(format).element
        return x.convert(type).bitcast(type.unsigned)
    if is_truncated(format, x.type) and format.nan_code is not None:
        bits = x.bitcast(x.type.unsigned)
        dropped = x.type.bits - format.bits
        rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped
        return ir.select(ir.is_nan(x), format.nan_code, rounded)
    return None


def _saturates(format: FloatFormat, rounding: Rounding) -> bool:
    if rounding.saturate is None:
        return not format.has_infinity
    return rounding.saturate or not (format.has_infinity or format.has_nan)


def _has_room_to_add(format: FloatFormat, type: ir.Type) -> bool:
    dropped = type.mantissa_bits - format.mantissa_bits
    minds_flushing = type.bits == 64 or format.min_positive < 2.0 ** (2 - type.bias)
    return (
        format.subnormals
        and (ir.target().is_exact or not minds_flushing)
        and format.bits + 1 < type.mantissa_bits
        and format.min_exponent > -type.bias
        and max(format.max_exponent, format.min_exponent) + 1 + dropped <= type.bias
    )


def _nearest_by_adding(format: FloatFormat, magnitude: Value, saturates: bool) -> Value:
    """Let the machine's adder round: add a number whose last place is the format's step.

    That number's low bits count the codes of all lower binades, so the sum's low bits are the code.
    The code after the largest finite one is infinity, or NaN where there is none.
    """
    type = magnitude.type
    dropped = magnitude.type.mantissa_bits - format.mantissa_bits
    step = math.ldexp(1, max(format.max_exponent, format.min_exponent) - format.mantissa_bits)
    limited = ir.minimum(magnitude, format.max if saturates else format.max + step)
    lowest = (format.min_exponent + type.bias) << type.mantissa_bits
    binade = ir.maximum(limited.bitcast(type.signed) & -(1 << type.mantissa_bits), lowest)
    offset = binade + (binade >> dropped) + ((dropped << type.mantissa_bits) - (lowest >> dropped))
    return (limited + offset.bitcast(type)).bitcast(type.unsigned) & (2 * format.magnitude_mask + 1)


def _round_magnitude(format: FloatFormat, x: Value, rounding: Rounding) -> Value:
    """Round a magnitude to any format in any mode, in integer arithmetic. This is the general codec."""
    type = x.type
    bits = x.type.unsigned
    width = format.mantissa_bits
    top = type.bits - 1
    infinity = (2 * type.bias + 1) << type.mantissa_bits
    raw = x.bitcast(type.signed) & ((1 << top) - 1)
    beyond = abs(x).like(2.0 * math.ldexp(1, format.max_exponent)).bitcast(type.signed)
    magnitude = ir.minimum(raw, beyond)
    exponent = ir.maximum(magnitude >> type.mantissa_bits, 1)
    significand = magnitude - ((exponent - 1) << type.mantissa_bits)
    if format.min_exponent <= -type.bias:  # the machine's subnormals may be normal there
        lift = ir.leading_zeros(significand) - (top - type.mantissa_bits)
        exponent = ir.select(raw == 0, -2 * type.bias, exponent - lift)
        significand = significand << lift
    binades = exponent - (format.min_exponent + type.bias)
    dropped = (type.mantissa_bits - width + ir.maximum(-binades, 0)).bitcast(bits)
    digits = significand.bitcast(bits)
    within = ir.minimum(dropped, top)
    code = (digits >> within) + ((ir.maximum(binades, 0) - (not format.subnormals)) << width).bitcast(bits)
    fraction = (digits << 1) << (top - within)
    if rounding.tail is not None:
        fraction = fraction | ir.maximum(rounding.tail >> within, ir.minimum(rounding.tail, 1))
    # Far below the smallest step the fraction shrinks, but never to nothing.
    fraction = ir.maximum(fraction >> ir.minimum(dropped - within, top), ir.minimum(fraction, 1))
    is_negative = floats.sign_bit(x)
    if not format.subnormals:
        is_small = raw < x.like(format.min_positive).bitcast(type.signed)
        code = ir.select(is_small, 0, code)
        fraction = ir.select(
            is_small, _across_gap(format, abs(x), rounding) if format.has_zero else 0, fraction
        )
    code = code + rounding.steps_away(fraction, (code & 1) != 0, is_negative).convert(bits)
    if _saturates(format, rounding):
        return ir.select(raw == infinity, format.max_code, ir.minimum(code, format.max_code))
    limit = format.max_code + rounding.overflows(is_negative).convert(bits)
    return ir.select(raw == infinity, format.max_code + 1, ir.minimum(code, limit))


def _across_gap(format: FloatFormat, magnitude: Value, rounding: Rounding) -> Value:
    """How far a magnitude is from zero to the smallest value, as a fraction that is half only at a tie."""
    bits = magnitude.type.unsigned
    half = 1 << (bits.bits - 1)
    twice = magnitude + magnitude
    share = (ir.minimum(magnitude / format.min_positive, 1.0) * 2.0**30).convert(ir.i32).convert(bits)
    fraction = (ir.minimum(share, (1 << 30) - 1) << (bits.bits - 30)) | (magnitude != 0).convert(bits)
    tie = half if rounding.tail is None else half | ir.minimum(rounding.tail, 1)
    fraction = ir.select(twice < format.min_positive, ir.minimum(fraction, half - 1), fraction)
    return ir.select(twice == format.min_positive, tie, fraction)


def _finish(format: FloatFormat, x: Value, code: Value, rounding: Rounding) -> Value:
    """Add the sign to a magnitude's code, and deal with NaN."""
    invalid = format.max_code if format.nan_code is None else format.nan_code
    if format.signed:
        signed = code | (
            (x.bitcast(code.type) >> (code.type.bits - format.bits)) & (format.magnitude_mask + 1)
        )
        code = ir.select(code == 0, 0, signed) if format.has_zero and not format.has_negative_zero else signed
    else:
        clamps = format.nan_code is None or (rounding.saturate and format.has_zero)
        code = ir.select(x < 0, code.like(0 if clamps else invalid), code)
    return ir.select(ir.is_nan(x), invalid, code)
