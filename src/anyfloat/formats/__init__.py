"""Number formats as plain data: the classes, the catalogue, names and promotion."""

from anyfloat.formats.base import ROUNDING_MODES, BoolFormat, Format, IntegerFormat
from anyfloat.formats.catalogue import BUILT_IN, float32, float64, int64, uint8, uint64
from anyfloat.formats.compound import SCALE_RULES, UNROUNDED_RULES, BlockFormat, ComplexFormat
from anyfloat.formats.floating import FloatFormat
from anyfloat.formats.names import FormatLike, dtype, numpy_dtype
from anyfloat.formats.promotion import (
    DEFAULTS,
    arithmetic_format,
    gradient_format,
    is_inexact,
    promote,
    real_part,
    widest_arithmetic,
)

__all__ = [
    "BUILT_IN",
    "DEFAULTS",
    "ROUNDING_MODES",
    "SCALE_RULES",
    "UNROUNDED_RULES",
    "BlockFormat",
    "BoolFormat",
    "ComplexFormat",
    "FloatFormat",
    "Format",
    "FormatLike",
    "IntegerFormat",
    "arithmetic_format",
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
