"""The table of ufuncs. They go by name, so that SciPy's are found without importing it."""

import math
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import float_format, is_inexact, widened

_SAME_NAMES = """
    add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp exp2 expm1 floor
    floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor matmul maximum minimum multiply negative
    nextafter not_equal positive reciprocal remainder sign signbit sin sinh sqrt square subtract tan tanh
    trunc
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


#: Where a module keeps its ufuncs. `scipy.special` itself may hold wrappers of them.
_HOMES = {"numpy": "numpy", "scipy.special": "scipy.special._ufuncs"}


@cache
def full_name(ufunc: np.ufunc) -> str | None:
    """A ufunc's name with its module. Another library's of the same name has none."""
    for module, home in _HOMES.items():
        if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
            return f"{module}.{ufunc.__name__}"
    return None


def _composition(function: Callable[..., Any]) -> Callable[..., Any]:
    COMPOSITIONS[f"numpy.{function.__name__}"] = operation(function)
    return function


def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add a composition that runs as one kernel, and so rounds once."""
    kernel = af.fuse(function)
    return _composition(wraps(function)(lambda *operands: kernel(*operands)))


def _as_floats(x: Any, beside: Any = 0) -> Tensor:
    device = (x if isinstance(x, Tensor) else beside).device
    return af.asarray(x, float_format(x, beside), device=device)


@_fused
def cbrt(x: Tensor) -> Tensor:
    """A step of Newton's method removes the error that comes from rounding the exponent 1/3."""
    root = af.copysign(abs(x) ** (1 / 3), x)
    is_regular = af.isfinite(root) & (root != 0)
    return af.where(is_regular, root - (root - x / root / root) / 3, root)


@_fused
def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@_fused
def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)


COMPOSITIONS["numpy.radians"] = COMPOSITIONS["numpy.deg2rad"]
COMPOSITIONS["numpy.degrees"] = COMPOSITIONS["numpy.rad2deg"]


@_composition
def fabs(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        raise af.OperandError(f"fabs: needs real numbers, got {x.dtype}; use abs")
    return af.abs(_as_floats(x))


@_composition
def rint(x: Tensor) -> Tensor:
    return af.round(_as_floats(x))


@_composition
def float_power(x1: Any, x2: Any) -> Tensor:
    """This ufunc is a request for float64."""
    format = af.result_type(x1, x2, af.float64)
    return af.pow(*(af.astype(x, format) if isinstance(x, Tensor) else x for x in (x1, x2)))


@_fused
def fmod(x1: Any, x2: Any) -> Tensor:
    if is_inexact(x1) or is_inexact(x2):
        return af.copysign(af.remainder(abs(x1), abs(x2)), x1)
    rest = af.remainder(x1, x2)
    return af.where((rest != 0) & ((x1 < 0) != (x2 < 0)), rest - x2, rest)


@_fused
def fmax(x1: Any, x2: Any) -> Tensor:
    return af.where(x1 != x1, x2, af.where(x2 != x2, x1, af.maximum(x1, x2)))


@_fused
def fmin(x1: Any, x2: Any) -> Tensor:
    return af.where(x1 != x1, x2, af.where(x2 != x2, x1, af.minimum(x1, x2)))


@_fused
def logaddexp2(x1: Any, x2: Any) -> Tensor:
    distance = af.where(x1 == x2, 0, abs(x1 * 1.0 - x2))
    return af.maximum(x1, x2) + af.log1p(af.exp2(-distance)) / math.log(2)


@_composition
def heaviside(x1: Any, x2: Any) -> Tensor:
    x1 = _as_floats(x1, x2)
    return af.where(x1 == 0, x2, af.maximum(af.sign(x1), 0))


@_fused
def modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = af.trunc(x * 1.0)
    return af.where(x == whole, af.copysign(0.0, whole), x - whole), whole


@_composition
def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    return af.floor_divide(x1, x2), af.remainder(x1, x2)


@_composition
def ldexp(x1: Any, x2: Any) -> Tensor:
    """The power of two is applied in three steps that are normal numbers. Only the last one can round."""
    if is_inexact(x2):
        raise af.OperandError("ldexp: the exponents must be integers; use astype")
    x1 = _as_floats(x1, x2)
    result = widened(x1)
    limit = 1022 if result.dtype is af.float64 else 126
    exponent = af.asarray(x2, result.dtype, device=x1.device)
    for steps in (2, 1, 0):
        part = af.clip(abs(exponent) - steps * limit, 0, limit)
        result = result * af.exp2(af.copysign(part, exponent))
    return af.astype(result, x1.dtype, copy=False)


@_composition
def spacing(x: Tensor) -> Tensor:
    x = _as_floats(x).detach()
    return af.where(x < 0, af.nextafter(x, -math.inf), af.nextafter(x, math.inf)) - x


@_composition
def vecdot(x1: Tensor, x2: Tensor, axis: int = -1) -> Tensor:
    return af.vecdot(x1, x2, axis=axis)


@_composition
def matvec(x1: Tensor, x2: Tensor) -> Tensor:
    return af.squeeze(af.matmul(x1, af.expand_dims(x2, -1)), -1)


@_composition
def vecmat(x1: Tensor, x2: Tensor) -> Tensor:
    return af.squeeze(af.matmul(af.expand_dims(af.conj(x1), -2), x2), -2)
