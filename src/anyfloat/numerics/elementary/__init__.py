"""Elementary functions of float32 and float64 values, written in the kernel language.

`exp`, `log`, `sin_cos` and `tanh` are within 2 ulp and the others within 4, with or without fma, subnormals
included. A lane's result depends on that lane alone, and float32 needs no 64-bit type.
"""

from anyfloat.numerics.elementary.division import floor_divide, remainder
from anyfloat.numerics.elementary.exponential import exp, exp2, exp10, expm1, sigmoid, tanh
from anyfloat.numerics.elementary.gamma import lgamma, polygamma
from anyfloat.numerics.elementary.gaussian import erf, erfc
from anyfloat.numerics.elementary.hyperbolic import acosh, asinh, atanh, cosh, sinh
from anyfloat.numerics.elementary.logarithm import log, log1p, log2, log10, logaddexp
from anyfloat.numerics.elementary.polar import acos, asin, atan, atan2, hypot
from anyfloat.numerics.elementary.powers import power, rsqrt
from anyfloat.numerics.elementary.trigonometric import cos, sin, sin_cos, sin_cos_pi, tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "exp10",
    "expm1",
    "floor_divide",
    "hypot",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "polygamma",
    "power",
    "remainder",
    "rsqrt",
    "sigmoid",
    "sin",
    "sin_cos",
    "sin_cos_pi",
    "sinh",
    "tan",
    "tanh",
]
