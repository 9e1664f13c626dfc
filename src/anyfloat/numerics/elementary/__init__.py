"""Elementary functions of float32 and float64 values, written in the kernel language.

`exp`, `log`, `sin_cos` and `tanh` are within 2 ulp and the others within 4, with or without fma, subnormals
included. A lane's result depends on that lane alone, and float32 needs no 64-bit type.
"""

from anyfloat.numerics.elementary.division import floor_divide, remainder
from anyfloat.numerics.elementary.exponential import exp, expm1, tanh
from anyfloat.numerics.elementary.logarithm import log, log1p
from anyfloat.numerics.elementary.polar import atan2, hypot
from anyfloat.numerics.elementary.powers import power
from anyfloat.numerics.elementary.trigonometric import sin_cos, sin_cos_pi

__all__ = [
    "atan2",
    "exp",
    "expm1",
    "floor_divide",
    "hypot",
    "log",
    "log1p",
    "power",
    "remainder",
    "sin_cos",
    "sin_cos_pi",
    "tanh",
]
