"""Which format a result has, and which one it is computed in."""

from collections.abc import Iterable
from functools import cache

from anyfloat.formats import catalogue
from anyfloat.formats.base import Format, IntegerFormat
from anyfloat.formats.catalogue import bfloat16, float32, float64, int64
from anyfloat.formats.compound import BlockFormat, ComplexFormat
from anyfloat.formats.floating import FloatFormat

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
    floats = [part for part in map(real_part, formats) if isinstance(part, FloatFormat)]
    has_blocks = any(isinstance(format, BlockFormat) for format in formats)
    if floats or has_blocks or scalars & {float, complex}:
        real = common_float(floats) if floats else float32
        if has_blocks and real.bits < 16:
            real = common_float([real, float32])
        if complex in scalars or any(format.kind == "c" for format in formats):
            return ComplexFormat(real if real.signed and real.has_zero else common_float([real, bfloat16]))
        return real
    if integers := [format for format in formats if isinstance(format, IntegerFormat)]:
        low = min(format.min for format in integers)
        high = max(format.max for format in integers)
        wider = (IntegerFormat(bits) for bits in (4, 8, 16, 32, 64))
        return next((each for each in (*integers, *wider) if each.min <= low and high <= each.max), float64)
    return int64 if int in scalars else catalogue.bool


def common_float(formats: list[FloatFormat]) -> FloatFormat:
    """The operand format that holds the others, else the first of bfloat16, float32 and float64 that does."""
    candidates = (*sorted(formats, key=lambda format: (format.bits, format.name)), bfloat16, float32, float64)
    return next(each for each in candidates if all(each.holds(other) for other in formats))


@cache
def arithmetic_format(format: Format) -> Format:
    """The machine's own format in which values of `format` are computed."""
    if isinstance(format, FloatFormat):
        is_narrow = format is float32 or (format.precision <= 11 and float32.holds(format))
        return float32 if is_narrow else float64
    if isinstance(format, ComplexFormat):
        return ComplexFormat(arithmetic_format(format.part))
    if isinstance(format, BlockFormat):
        parts = (format.element, format.scale, format.tensor_scale or float32)
        is_wide = any(arithmetic_format(part) is float64 for part in parts)
        return float64 if is_wide or (format.element.kind != "f" and format.element.bits > 16) else float32
    if isinstance(format, IntegerFormat) and format.bits < 32:
        return catalogue.int32
    return format


def widest_arithmetic(formats: Iterable[Format]) -> Format:
    """The arithmetic format in which values of all `formats` meet."""
    given = list(formats)
    common = promote(given)
    if not is_inexact(common):
        return arithmetic_format(common)
    return promote(arithmetic_format(format) for format in (common, *given) if is_inexact(format))


def gradient_format(format: Format) -> Format:
    """A tensor's own format from 16 bits up, else float32."""
    if isinstance(format, ComplexFormat):
        return ComplexFormat(gradient_format(format.part))
    return format if isinstance(format, FloatFormat) and format.bits >= 16 else float32
