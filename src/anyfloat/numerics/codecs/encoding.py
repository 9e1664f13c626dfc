"""From numbers to codes, correctly rounded from every machine type."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from anyfloat import ir
from anyfloat.formats import FixedFormat, FloatFormat, Format, IntegerFormat, real_part
from anyfloat.ir import Value
from anyfloat.numerics.codecs import codebooks, posits
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.float_encoding import encode_float, working_type
from anyfloat.numerics.codecs.rounding import NEAREST, SATURATING, Rounding
from anyfloat.numerics.expansions import sign_of_sum
from anyfloat.numerics.machine import arithmetic_type, code_type, format_of
from anyfloat.numerics.number import Number, NumberType, as_type, from_parts, parts_of

#: The codes of a number: one value, or two for a complex format.
Codes = tuple[Value, ...]


def default_rounding(format: Format) -> Rounding:
    return Rounding("toward_zero") if format.is_integer else NEAREST


def encode(format: Format, x: Number, rounding: Rounding | None = None) -> Codes:
    """The codes for `x`, each in the narrowest unsigned lanes that hold it."""
    return tuple(code.convert(code_type(format)) for code in _wide_codes(format, x, rounding))


def round_to(format: Format, x: Number, rounding: Rounding | None = None) -> Number:
    """What storing `x` and loading it again would give."""
    return from_parts([decode(real_part(format), code) for code in _wide_codes(format, x, rounding)])


def round_real(format: Format, x: Value, rounding: Rounding | None = None) -> Value:
    """`round_to` for a real number and a real format."""
    return parts_of(round_to(format, x, rounding))[0]


def _wide_codes(format: Format, x: Number, rounding: Rounding | None) -> Codes:
    rounding = rounding or default_rounding(format)
    parts = parts_of(x)
    part = real_part(format)
    if part.is_float:
        codes = [_encode_real(part, parts[0], rounding)]
        if format.kind == "c":
            if len(parts) == 2:
                codes.append(_encode_real(part, parts[1], rounding.for_imaginary()))
            else:
                codes.append(codes[0].like(part.zero_code))
        return tuple(codes)
    if isinstance(part, IntegerFormat):
        return (_encode_integer(part, parts[0], rounding),)
    return (parts_of(as_type(x, NumberType(ir.boolean)))[0].convert(ir.u32),)


def _encode_integer(format: IntegerFormat, x: Value, rounding: Rounding) -> Value:
    type = arithmetic_type(format).element
    if x.type.is_float:
        whole = x if rounding.mode == "toward_zero" else rounding.to_whole(x)
        spare = max(format.max.bit_length() - x.type.mantissa_bits - 1, 0)
        top = format.max >> spare << spare  # the largest float that converts
        x = ir.select(ir.is_nan(whole), 0.0, ir.clamp(whole, float(format.min), float(top))).convert(type)
        x = ir.select(whole > float(top), format.max, x) if spare else x
    elif rounding.saturate and x.type.is_integer:
        source = IntegerFormat(x.type.bits, signed=x.type.kind == "int")
        x = ir.clamp(x, max(format.min, source.min), min(format.max, source.max))
    codes = x.convert(type).convert(type.unsigned)
    return codes & ((1 << format.bits) - 1) if format.bits < type.bits else codes


def _encode_real(format: Format, x: Value, rounding: Rounding) -> Value:
    if not x.type.is_float:
        type = working_type(format) if isinstance(format, FloatFormat) else ir.f64
        if x.type.kind == "bool" or (format is format_of(type) and rounding.mode == "nearest_even"):
            x = x.convert(type)
        else:
            x, rounding = _integer_as_float(x, rounding, ir.f64 if x.type.bits == 64 else type)
    return _ENCODERS[format.codec](format, x, rounding)


def _integer_as_float(x: Value, rounding: Rounding, type: ir.Type) -> tuple[Value, Rounding]:
    """The integer truncated to a float, with what that drops as the rounding's tail."""
    spare = x.type.bits - type.mantissa_bits - 1
    if spare <= 0 or (x.op == "convert" and x.arguments[0].type.bits <= 16):
        return x.convert(type), rounding
    magnitude = abs(x).convert(x.type.unsigned)
    dropped = spare - ir.minimum(ir.leading_zeros(magnitude), spare)
    kept = (magnitude >> dropped) << dropped

    def signed(size: Value) -> Value:
        return ir.select(x < 0, -size.convert(type), size.convert(type))

    def beyond(*near: Value) -> Value:
        return sign_of_sum([(signed(kept),), (signed(magnitude - kept),), *((-each,) for each in near)])

    tail = (magnitude << 1) << (x.type.bits - 1 - dropped)
    return signed(kept), replace(rounding, tail=tail, beyond=beyond)


def _encode_fixed(format: FixedFormat, x: Value, rounding: Rounding) -> Value:
    integers = format.integers
    if rounding.mode == "nearest_even" and rounding.tail is None:
        x = x if abs(format.fraction_bits) < 100 else x.convert(ir.f64)
        with ir.exactly(False):
            code = _encode_integer(integers, x * (1 / format.eps), rounding)
        return ir.select(ir.is_nan(x), integers.max, code)
    # The subnormals and the first binade of a float are evenly spaced too.
    even = FloatFormat(1, format.bits - 1, bias=format.fraction_bits + 2 - format.bits, specials="finite")
    code = encode_float(even, x, rounding)
    magnitude = (code & even.magnitude_mask).bitcast(code.type.signed)
    steps = ir.select(code > even.magnitude_mask, -magnitude, magnitude)
    return _encode_integer(integers, steps, SATURATING)


_ENCODERS: dict[str, Callable[[Any, Value, Rounding], Value]] = {
    "float": encode_float,
    "posit": posits.encode,
    "fixed": _encode_fixed,
    "table": codebooks.encode,
}
