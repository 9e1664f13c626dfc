"""The codec of posits. The regime is a run of equal bits, so one arithmetic shift writes it."""

import math

from anyfloat import ir
from anyfloat.formats import PositFormat, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.rounding import Rounding

#: The mantissa bits in the high word of a float64.
_HIGH_MANTISSA_BITS = 20


def _is_normal_in_float32(format: PositFormat) -> bool:
    return format.min_positive >= float32.smallest_normal


def decode(format: PositFormat, codes: Value, type: Type) -> Value:
    narrow = ir.f32 if _is_normal_in_float32(format) and format.precision <= float32.precision else ir.f64
    high = (codes.convert(ir.u32) << (32 - format.bits)).bitcast(ir.i32)
    string = abs(high) << 1
    ones = string >> 31
    run = _leading_zeros(format, string ^ ones)
    regime = ir.select(string < 0, run - 1, -run)
    rest = ((string << 1) << run).bitcast(ir.u32).convert(narrow.unsigned)
    shift = narrow.mantissa_bits + format.es - 32
    binades = ((regime << format.es) + narrow.bias).convert(narrow.signed) << narrow.mantissa_bits
    magnitude = (rest << shift if shift > 0 else rest >> -shift) + binades.bitcast(narrow.unsigned)
    sign = high.convert(narrow.signed).bitcast(narrow.unsigned) & (1 << (narrow.bits - 1))
    value = (magnitude | sign).bitcast(narrow)
    return ir.select(string == 0, ir.select(high == 0, value.like(0), math.nan), value).convert(type)


def _leading_zeros(format: PositFormat, x: Value) -> Value:
    """From 1 to 31, for a number that is not negative. Not all vector units count them, but all convert."""
    if format.bits > float32.precision:
        return ir.leading_zeros(x | 1)
    exponent = ((x >> 8) | 1).convert(ir.f32).bitcast(ir.i32) >> ir.f32.mantissa_bits
    return (ir.f32.bias + 23) - exponent


def encode(format: PositFormat, x: Value, rounding: Rounding) -> Value:
    if not _is_normal_in_float32(format):
        x = x.convert(ir.f64)
    raw = x.bitcast(x.type.unsigned)
    mantissa_bits = x.type.mantissa_bits
    sticky = None if rounding.tail is None else ir.minimum(rounding.tail, 1)
    if x.type.bits == 64 and format.precision < _HIGH_MANTISSA_BITS and format.bits < 30:
        # Rounded to odd, the high word alone decides, and twice as many fit a register.
        low = ir.minimum(raw.convert(ir.u32), 1)
        sticky = None if sticky is None else sticky.convert(ir.u32)
        raw = (raw >> 32).convert(ir.u32) | (low if sticky is None else low | sticky)
        mantissa_bits = _HIGH_MANTISSA_BITS
        sticky = None
    is_negative = raw.bitcast(raw.type.signed) < 0
    magnitude = (raw & ((1 << (raw.type.bits - 1)) - 1)).bitcast(raw.type.signed)
    one = x.type.bias << mantissa_bits
    reach = format.max_exponent << mantissa_bits
    code, fraction = _bit_string(format, ir.clamp(magnitude - one, -reach, reach), mantissa_bits)
    fraction = fraction if sticky is None else fraction | sticky
    largest = format.nan_code - 1
    is_tiny = magnitude < one - reach
    if rounding.mode == "stochastic":
        # Where exponent bits are cut off, the string is no measure of distance.
        code = ir.select(is_tiny, 0, code)
        below, above = (decode(format, ir.minimum(code + step, largest), ir.f64) for step in (0, 1))
        code = code + rounding.goes_up(abs(x).convert(ir.f64), below, above).convert(code.type)
    else:
        code = code + rounding.steps_away(fraction, (code & 1) != 0, is_negative).convert(code.type)
        leaves_zero = rounding.steps_away(fraction.like(-1), is_negative.like(False), is_negative)
        code = ir.select(is_tiny, ((magnitude != 0) & leaves_zero).convert(code.type), code)
    code = ir.minimum(code, largest)
    code = ir.select(is_negative, -code, code) & (2 * format.nan_code - 1)
    infinity = (2 * x.type.bias + 1) << mantissa_bits
    is_invalid = magnitude > infinity - (not rounding.saturate)
    if rounding.saturate is False:
        is_invalid = is_invalid | ((magnitude > one + reach) & rounding.overflows(is_negative))
    return ir.select(is_invalid, format.nan_code, code)


def _bit_string(format: PositFormat, logarithm: Value, mantissa_bits: int) -> tuple[Value, Value]:
    """A magnitude's code, cut off, and the rest as a fixed-point fraction.

    `logarithm` holds the magnitude's exponent, unbiased, above its mantissa.
    """
    bits = logarithm.type.unsigned
    top = bits.bits - 1
    length = mantissa_bits + format.es
    regime = logarithm >> length
    is_below_one = logarithm >> top
    opening = (is_below_one & (3 << (top - 1))) ^ (1 << top)  # 01 below one, and else 10
    string = opening | ((logarithm & ((1 << length) - 1)) << (top - 1 - length))
    shift = regime ^ is_below_one
    shifted = (string >> shift).bitcast(bits)
    lost = ((string << 1) << (top - shift)).bitcast(bits)
    return shifted >> (top + 2 - format.bits), (shifted << (format.bits - 1)) | ir.minimum(lost, 1)


def within_range(result: Value, operands: list[Value]) -> Value:
    """The result of a function such as `exp`, kept from overflow and underflow, which a posit does not have.

    An infinity or a zero is true only if an operand is one too.
    """
    is_ordinary = result.like(1) > 0
    for each in operands:
        is_ordinary = is_ordinary & floats.is_finite(each) & (each != 0)
    limit = 2.0 ** (result.type.bias - 1)
    return ir.select(is_ordinary, ir.copy_sign(ir.clamp(abs(result), 1 / limit, limit), result), result)
