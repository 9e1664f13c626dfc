"""The limits of a format, as the Array API's `finfo` and `iinfo` report them."""

import math
from dataclasses import dataclass

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format, IntegerFormat
from anyfloat.formats.compound import BlockFormat
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.promotion import real_part


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float format. `eps` is the step from 1 upwards that the format's precision gives."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    nmant: int
    nexp: int
    dtype: Format

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: Format


def float_info(format: Format) -> FloatInfo:
    format = real_part(format)
    if isinstance(format, BlockFormat):
        return _block_info(format)
    if not isinstance(format, FloatFormat):
        raise FormatError(f"finfo: {format} is not a float format; use iinfo for integers")
    normal = math.ldexp(2, format.min_exponent - 1) if format.min_exponent < 1024 else math.inf
    return FloatInfo(
        bits=format.bits,
        eps=2.0**-format.mantissa_bits,
        max=format.max,
        min=format.min,
        smallest_normal=max(normal, format.min_positive),
        smallest_subnormal=format.min_positive,
        nmant=format.mantissa_bits,
        nexp=format.exponent_bits,
        dtype=format,
    )


def _block_info(format: BlockFormat) -> FloatInfo:
    """The element's precision, and its range times the block scale's. A tensor scale counts as 1."""
    if isinstance(format.element, FloatFormat):
        element = float_info(format.element)
    else:
        top = format.element.max
        digits = format.element.max.bit_length() - 1
        element = FloatInfo(format.bits, 2.0**-digits, top, format.element.min, 1, 1, digits, 0, format)
    largest, smallest = (
        format.element_scale * each for each in (format.scale.max, format.scale.min_positive)
    )
    return FloatInfo(
        bits=format.bits,
        eps=element.eps,
        max=element.max * largest,
        min=element.min * (largest if element.min < 0 else smallest),
        smallest_normal=element.smallest_normal * smallest,
        smallest_subnormal=element.smallest_subnormal * smallest,
        nmant=element.nmant,
        nexp=element.nexp,
        dtype=format,
    )


def integer_info(format: Format) -> IntegerInfo:
    if not isinstance(format, IntegerFormat):
        raise FormatError(f"iinfo: {format} is not an integer format; use finfo for floats")
    return IntegerInfo(format.bits, format.max, format.min, format)
