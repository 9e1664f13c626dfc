"""The limits of a format, as the Array API's `finfo` and `iinfo` report them."""

from dataclasses import dataclass

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format, IntegerFormat
from anyfloat.formats.blocks import BlockFormat
from anyfloat.formats.promotion import real_part
from anyfloat.formats.real import RealFormat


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
    if format.is_block:
        return _block_info(format.as_block)
    if not isinstance(format, RealFormat):
        raise FormatError(f"finfo: {format} is not a float format; use iinfo for integers")
    return FloatInfo(
        bits=format.bits,
        eps=format.eps,
        max=format.max,
        min=format.min,
        smallest_normal=format.smallest_normal,
        smallest_subnormal=format.min_positive,
        nmant=format.resolution - 1,
        nexp=getattr(format, "exponent_bits", getattr(format, "es", 0)),
        dtype=format,
    )


def _block_info(format: BlockFormat) -> FloatInfo:
    """The element's precision, and its range times the block scale's. A tensor scale counts as 1."""
    if format.element.is_integer:
        digits = format.element.precision - 1
        element = FloatInfo(
            format.bits, 2.0**-digits, format.element.max, format.element.min, 1, 1, digits, 0, format
        )
    else:
        element = float_info(format.element)
    largest, smallest = (
        format.element_scale * each for each in (format.scale.max, format.scale.min_positive)
    )
    lowest = -element.max if format.is_asymmetric else element.min
    return FloatInfo(
        bits=format.bits,
        eps=element.eps if format.element.codec in ("float", "posit") else 2.0**-element.nmant,
        max=element.max * largest,
        min=lowest * (largest if lowest < 0 else smallest),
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
