"""The table of ufuncs. They go by name, so that SciPy's are found without importing it."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

_SAME_NAMES = """
    add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp exp2 expm1 floor floor_divide
    greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul maximum minimum multiply negative nextafter not_equal positive
    reciprocal remainder sign signbit sin sinh sqrt square subtract tan tanh trunc
"""
#: The ufuncs that are one op, with its name. Such an op writes into `out` itself.
OPS = {
    **{f"numpy.{name}": name for name in _SAME_NAMES.split()},
    **{f"numpy.arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "numpy.absolute": "abs",
    "numpy.conjugate": "conj",
    "numpy.invert": "bitwise_invert",
    "numpy.left_shift": "bitwise_left_shift",
    "numpy.right_shift": "bitwise_right_shift",
    "numpy.power": "pow",
    **{f"scipy.special.{name}": name for name in ("erf", "erfc", "exp2", "exp10", "expm1", "log1p")},
    "scipy.special.expit": "sigmoid",
    "scipy.special.gammaln": "lgamma",
}
#: The ufuncs that are made of several ops.
COMPOSITIONS: dict[str, Callable[..., Any]] = {}


@cache
def full_name(ufunc: np.ufunc) -> str | None:
    """A ufunc's name with its module. Another library's of the same name has none."""
    for module in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return f"{module}.{ufunc.__name__}"
    return None
