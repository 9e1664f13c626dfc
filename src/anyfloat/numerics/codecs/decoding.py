"""From codes to numbers. Decoding is always exact."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from anyfloat import ir
from anyfloat.formats import FixedFormat, Format, IntegerFormat, TableFormat, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics.codecs import posits
from anyfloat.numerics.codecs.float_decoding import decode_float
from anyfloat.numerics.lookup import lookup
from anyfloat.numerics.machine import arithmetic_type


def decode(format: Format, codes: Value) -> Value:
    """Codes of a real format, in unsigned lanes of any width that fits, as its arithmetic type."""
    type = arithmetic_type(format).element
    if codes.lanes == 1 and format.is_float and format.bits <= 8 and ir.target().family == "cpu":
        return lookup(code_values(format), codes, type)
    with ir.exactly(False):  # no step of it rounds or meets a subnormal
        return _DECODERS[format.codec](format, codes, type)


@cache
def code_values(format: Format) -> np.ndarray[Any, np.dtype[np.float64]]:
    """The value of each code of a narrow format."""
    return np.array([format.value_of(code) for code in range(1 << format.bits)], np.float64)


def _decode_integer(format: IntegerFormat, codes: Value, type: Type) -> Value:
    if format.bits == codes.type.bits:
        return (codes.convert(codes.type.signed) if format.signed else codes).convert(type)
    if not format.signed:
        return _without_padding(format, codes).convert(type)
    spare = type.bits - format.bits
    return (codes.convert(type) << spare) >> spare


def _without_padding(format: Format, codes: Value) -> Value:
    return codes & ((1 << format.bits) - 1) if format.bits < format.storage_bits else codes


def _decode_fixed(format: FixedFormat, codes: Value, type: Type) -> Value:
    steps = decode(format.integers, codes)
    if format.eps < float32.smallest_normal and type is ir.f32:
        with ir.exactly():
            return steps.convert(type) * format.eps
    return steps.convert(type) * format.eps


def _decode_table(format: TableFormat, codes: Value, type: Type) -> Value:
    narrow = ir.f32 if float32.holds(format) else ir.f64
    return lookup(format.decoded, _without_padding(format, codes), narrow).convert(type)


_DECODERS: dict[str, Callable[[Any, Value, Type], Value]] = {
    "bool": lambda format, codes, type: codes.convert(type),
    "integer": _decode_integer,
    "float": decode_float,
    "posit": posits.decode,
    "fixed": _decode_fixed,
    "table": _decode_table,
}
