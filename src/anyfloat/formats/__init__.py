"""Number formats as plain data: the classes, the catalogue, names and promotion."""

from anyfloat.formats.base import ROUNDING_MODES, BoolFormat, Format, IntegerFormat
from anyfloat.formats.blocks import POWER_RULES, SCALE_RULES, UNROUNDED_RULES, BlockFormat
from anyfloat.formats.catalogue import BUILT_IN, float32, float64, int64, uint8, uint64
from anyfloat.formats.compound import ComplexFormat, can_be_part
from anyfloat.formats.extents import Extent
from anyfloat.formats.fixed import FixedFormat
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.names import FormatLike, dtype, numpy_dtype
from anyfloat.formats.planes import Level, Plane
from anyfloat.formats.posits import PositFormat
from anyfloat.formats.promotion import (
    DEFAULTS,
    arithmetic_format,
    gradient_format,
    is_inexact,
    promote,
    real_part,
    widest_arithmetic,
)
from anyfloat.formats.tables import TableFormat

__all__ = [
    "BUILT_IN",
    "DEFAULTS",
    "POWER_RULES",
    "ROUNDING_MODES",
    "SCALE_RULES",
    "UNROUNDED_RULES",
    "BlockFormat",
    "BoolFormat",
    "ComplexFormat",
    "Extent",
    "FixedFormat",
    "FloatFormat",
    "Format",
    "FormatLike",
    "IntegerFormat",
    "Level",
    "Plane",
    "PositFormat",
    "TableFormat",
    "arithmetic_format",
    "can_be_part",
    "dtype",
    "float32",
    "float64",
    "gradient_format",
    "int64",
    "is_inexact",
    "numpy_dtype",
    "promote",
    "real_part",
    "uint8",
    "uint64",
    "widest_arithmetic",
]
