"""Which format a result has, and which one it is computed in."""

from collections.abc import Iterable
from functools import cache

from anyfloat.formats import catalogue
from anyfloat.formats.base import Format, IntegerFormat
from anyfloat.formats.catalogue import bfloat16, float32, float64, int64
from anyfloat.formats.compound import ComplexFormat, can_be_part
from anyfloat.formats.floating import is_narrow

#: The format of a Python number that meets no tensor.
DEFAULTS: dict[type, Format] = {
    bool: catalogue.bool,
    int: int64,
    float: float32,
    complex: catalogue.complex64,
}


def is_inexact(format: Format) -> bool:
    return format.kind in "fc"


def real_part(format: Format) -> Format:
    return format.part if isinstance(format, ComplexFormat) else format


def promote(formats: Iterable[Format], scalars: Iterable[type] = ()) -> Format:
    """The result's format for tensors of `formats` and Python numbers of the types `scalars`."""
    return _promote(frozenset(formats), frozenset(scalars))


@cache
def _promote(formats: frozenset[Format], scalars: frozenset[type]) -> Format:
    floats = [part for part in map(real_part, formats) if part.is_float]
    has_blocks = any(format.is_block for format in formats)
    if floats or has_blocks or scalars & {float, complex}:
        real = common_float(floats) if floats else float32
        if has_blocks and real.bits < 16:
            real = common_float([real, float32])
        if complex in scalars or any(format.kind == "c" for format in formats):
            return ComplexFormat(real if can_be_part(real) else common_float([real, bfloat16]))
        return real
    if integers := [format for format in formats if format.is_integer]:
        low = min(format.min for format in integers)
        high = max(format.max for format in integers)
        wider = (IntegerFormat(bits) for bits in (4, 8, 16, 32, 64))
        return next((each for each in (*integers, *wider) if each.min <= low and high <= each.max), float64)
    return int64 if int in scalars else catalogue.bool


def common_float(formats: list[Format]) -> Format:
    """The operand format that holds the others, else the first of bfloat16, float32 and float64 that does."""
    candidates = (*sorted(formats, key=lambda format: (format.bits, format.name)), bfloat16, float32, float64)
    return next(each for each in candidates if all(each.holds(other) for other in formats))


@cache
def arithmetic_format(format: Format) -> Format:
    """The machine's own format in which values of `format` are computed."""
    if format.is_float:
        return float32 if format is float32 or is_narrow(format) else float64
    if isinstance(format, ComplexFormat):
        return ComplexFormat(arithmetic_format(format.part))
    if format.is_block:
        return float64 if format.as_block.needs_float64 else float32
    if format.is_integer and format.bits not in (32, 64):
        return catalogue.int32 if format.bits < 32 else int64
    return format


def widest_arithmetic(formats: Iterable[Format]) -> Format:
    """The arithmetic format in which values of all `formats` meet."""
    given = list(formats)
    common = promote(given)
    if not is_inexact(common):
        return arithmetic_format(common)
    return promote(arithmetic_format(format) for format in (common, *given) if is_inexact(format))


def gradient_format(format: Format) -> Format:
    """A tensor's own format from 16 bits up, if that has a sign and a zero, else float32."""
    if isinstance(format, ComplexFormat):
        return ComplexFormat(gradient_format(format.part))
    return format if format.is_float and format.bits >= 16 and can_be_part(format) else float32
