"""A target's own conversions and 16-bit arithmetic.

Each gives the general codec's bits, or None if it cannot.
"""

import math
from collections.abc import Sequence

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format
from anyfloat.formats.catalogue import bfloat16, float8_e4m3fn, float8_e5m2, float16
from anyfloat.ir import Value

#: The formats that hardware knows, by the names of the instructions for them.
HALVES: dict[FloatFormat, str] = {float16: "half", bfloat16: "bfloat"}
_BYTES = (float8_e4m3fn, float8_e5m2)


def to_float(kind: str, codes: Value) -> Value:
    if kind == "half":
        return ir.instruction("half", "half_to_float", ir.f32.vector(codes.lanes), codes)
    return (codes.convert(ir.u32) << 16).bitcast(ir.f32)


def exact_codes(kind: str, x: Value) -> Value:
    """The 16-bit codes of float32 values that the format holds. A NaN stays one."""
    return (x.bitcast(ir.u32) >> 16).convert(ir.u16) if kind == "bfloat" else _narrowed(kind, x)


def _narrowed(kind: str, x: Value) -> Value:
    if x.op == "instruction" and x.attribute[0] == f"{kind}_to_float" and isinstance(x.arguments[0], Value):
        return x.arguments[0]
    return ir.instruction(kind, f"float_to_{kind}", ir.u16.vector(x.lanes), x)


def decoded(format: FloatFormat, codes: Value) -> Value | None:
    if format is not float8_e4m3fn or not ir.target().has("bytes"):
        return None
    return to_float(
        "half", ir.instruction("bytes", "byte4_to_half", ir.u16.vector(codes.lanes), codes.convert(ir.u8))
    )


def encoded(format: FloatFormat, x: Value, *, saturates: bool) -> Value | None:
    """The codes of a float32, rounded to nearest even by the target's own conversion."""
    target = ir.target()
    kind = HALVES.get(format)
    if kind and target.has(kind):
        limited = ir.clamp(x, -format.max, format.max) if saturates else x
        codes = _narrowed(kind, limited)
        if target.family == "cpu":  # a CPU keeps the NaN that it is given
            return codes
    elif format in _BYTES and target.has("bytes"):
        codes = ir.instruction("bytes", f"float_to_byte{format.exponent_bits}", ir.u8.vector(x.lanes), x)
        if not saturates:  # the instruction does, and the next code is infinity or else NaN
            midpoint = format.max + math.ldexp(0.5, format.max_exponent - format.mantissa_bits)
            codes += (abs(x) >= midpoint if format.max_code % 2 else abs(x) > midpoint).convert(ir.u8)
        if format.nan_code == format.magnitude_mask and saturates:
            return codes
    else:
        return None
    assert format.nan_code is not None
    return ir.select(ir.is_nan(x), format.nan_code, codes)


def computed(op: str, format: Format, operands: Sequence[Value]) -> Value | None:
    """An op on float32 values that a format holds, rounded to that format."""
    kind = HALVES.get(format) if isinstance(format, FloatFormat) else None
    if not kind or op not in ("add", "subtract", "multiply") or not ir.target().has(f"{kind}_arithmetic"):
        return None
    first, second = (exact_codes(kind, each) for each in operands)
    return to_float(kind, ir.instruction(f"{kind}_arithmetic", f"{op}_{kind}", first.type, first, second))
