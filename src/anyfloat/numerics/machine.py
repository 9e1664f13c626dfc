"""How formats map to machine types."""

from functools import cache

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format, arithmetic_format, float32, float64, real_part
from anyfloat.ir.types import Kind
from anyfloat.numerics.number import NumberType

_KINDS: dict[str, Kind] = {"f": "float", "i": "int", "u": "uint"}


@cache
def arithmetic_type(format: Format) -> NumberType:
    """What a kernel holds a value of this format in."""
    if format.kind == "b":
        return NumberType(ir.boolean)
    wide = real_part(arithmetic_format(format))
    return NumberType(ir.machine_type(_KINDS[wide.kind], wide.bits, 1), format.kind == "c")


def code_type(format: Format) -> ir.Type:
    """The narrowest unsigned type that holds a code."""
    return ir.machine_type("uint", max(8, real_part(format).storage_bits), 1)


def format_of(type: ir.Type) -> FloatFormat:
    return float32 if type.bits == 32 else float64


def is_truncated(format: FloatFormat, type: ir.Type) -> bool:
    """Whether a format's codes are the top bits of a machine float's, as bfloat16's are."""
    return format.mantissa_bits > 0 and format is FloatFormat(
        format_of(type).exponent_bits, format.mantissa_bits
    )
