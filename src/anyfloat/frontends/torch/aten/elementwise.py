"""Arithmetic, comparisons and elementary functions."""

from collections.abc import Callable
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format
from anyfloat.frontends.torch.aten.operands import Fused, Scalar, cast, widened
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.linalg.common import conjugate

Operand = Any  # a tensor or a Python number
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def _beside(x: Operand, other: Operand) -> Operand:
    """`x` as ATen reads it beside `other`, whose format a number or 0-d tensor of its kind never widens."""
    if not isinstance(other, Tensor):
        return x
    format = other.dtype
    if isinstance(x, Tensor):
        if x.ndim or not other.ndim or _KINDS[x.dtype.kind] != _KINDS[format.kind] or x.dtype is format:
            return x
        return cast(x, arithmetic_format(format) if format.kind in "fc" else format)
    if type(x) is int and format.is_integer:
        return (x - format.min) % (1 << format.bits) + format.min
    return x


def aligned(first: Operand, second: Operand) -> tuple[Operand, Operand]:
    return _beside(first, second), _beside(second, first)


def is_bool(x: Operand) -> bool:
    return x.dtype.kind == "b" if isinstance(x, Tensor) else isinstance(x, bool)


def is_exact(x: Operand) -> bool:
    """Whether an operand holds integers or bools."""
    return x.dtype.kind in "biu" if isinstance(x, Tensor) else isinstance(x, int)


def _counted(x: Operand) -> Operand:
    """`x`, with bools as 0 and 1."""
    if not is_bool(x):
        return x
    return af.astype(x, af.int64) if isinstance(x, Tensor) else int(x)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: function(self)


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: self if is_exact(self) else function(self)


def _binary(function: Callable[..., Tensor]) -> Callable[[Operand, Operand], Tensor]:
    return lambda self, other: function(*aligned(self, other))


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("abs", "erf", "exp", "expm1", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"),
    *("isinf", "isnan", "logical_not", "sigmoid"),
):
    op(_name)(_unary(getattr(af, _name)))
for _name in ("erfc", "exp2", "isfinite", "lgamma", "signbit"):
    preserved(_name)(_unary(getattr(af, _name)))
for _name in ("ceil", "floor", "round", "trunc"):
    op(_name)(_rounding(getattr(af, _name)))
preserved("frac")(_unary(af.fuse(lambda x: x - af.trunc(x))))
# ATen gives -0 the angle 0, and adding 0 drops that sign.
op("angle")(_unary(af.fuse(lambda x: af.angle(x if x.dtype.kind == "c" else x + 0.0))))
op("neg")(_unary(af.negative))
op("bitwise_not")(_unary(af.bitwise_invert))
op("_conj", "_conj_physical", "conj_physical")(_unary(conjugate))

for _name, _function in {
    "eq": af.equal,
    "ne": af.not_equal,
    "lt": af.less,
    "le": af.less_equal,
    "gt": af.greater,
    "ge": af.greater_equal,
    "bitwise_and": af.bitwise_and,
    "bitwise_or": af.bitwise_or,
    "bitwise_xor": af.bitwise_xor,
    "remainder": af.remainder,
}.items():
    op(f"{_name}.Tensor", f"{_name}.Scalar")(_binary(_function))
for _name in ("atan2", "logical_and", "logical_or", "logical_xor", "maximum", "minimum"):
    op(_name)(_binary(getattr(af, _name)))
for _name in ("hypot", "logaddexp", "nextafter"):
    preserved(_name)(_binary(getattr(af, _name)))
op("remainder.Scalar_Tensor")(_binary(af.remainder))
preserved("copysign.Tensor", "copysign.Scalar")(_binary(af.copysign))
preserved("floor_divide", "floor_divide.Scalar")(_binary(af.floor_divide))
for _name, _short in (("bitwise_left_shift", "__lshift__"), ("bitwise_right_shift", "__rshift__")):
    op(f"{_name}.Tensor", f"{_name}.Tensor_Scalar", f"{_name}.Scalar_Tensor")(_binary(getattr(af, _name)))
    op(f"{_short}.Tensor", f"{_short}.Scalar")(_binary(getattr(af, _name)))


@op("atan2.out")
def atan2_out(self: Tensor, other: Tensor, *, out: Tensor) -> Tensor:
    """The value that `out` is to have."""
    return cast(af.atan2(self, other), out.dtype)


_add_scaled: Fused = af.fuse(lambda x, y, alpha: x + y * alpha)


@op("add.Tensor", "add.Scalar")
def add(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    if is_bool(self) and is_bool(other):
        return af.logical_or(self, other if alpha else False)
    if alpha == 1:
        return af.add(*aligned(self, other))
    if not isinstance(other, Tensor):
        return add(self, other * alpha)
    return _add_scaled(*aligned(self, other), _beside(alpha, self))


@op("sub.Tensor", "sub.Scalar")
def sub(self: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
    return af.subtract(*aligned(self, other)) if alpha == 1 else add(self, other, -alpha)


@preserved("rsub.Tensor", "rsub.Scalar")
def rsub(self: Tensor, other: Operand, alpha: Scalar = 1) -> Tensor:
    return sub(other, self, alpha)


@op("mul.Tensor", "mul.Scalar")
def mul(self: Operand, other: Operand) -> Tensor:
    if is_bool(self) and is_bool(other):
        return af.logical_and(self, other)
    return af.multiply(*aligned(self, other))


@af.fuse
def _truncated_remainder(x: Operand, y: Operand) -> Tensor:
    """The remainder with the sign of the dividend."""
    if is_exact(x) and is_exact(y):
        floored = af.remainder(x, y)
        return af.where((floored != 0) & ((x < 0) != (y < 0)), floored - y, floored)
    magnitude = af.remainder(abs(x), abs(y))
    return af.where(af.signbit(x), -magnitude, af.where(x == 0, x, magnitude))


op("fmod.Tensor", "fmod.Scalar")(_binary(_truncated_remainder))


@af.fuse
def _truncated_quotient(x: Operand, y: Operand) -> Tensor:
    if is_exact(x) and is_exact(y):
        return af.floor_divide(x - _truncated_remainder(x, y), y)
    return af.trunc(x / y)


@op("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def div(self: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        both_exact = is_exact(self) and is_exact(other)
        return af.divide(self, other) if both_exact else af.divide(*aligned(self, other))
    quotient: Callable[..., Tensor] = af.floor_divide if rounding_mode == "floor" else _truncated_quotient
    return quotient(*aligned(self, other))


_ROOTS: dict[Any, Callable[[Tensor], Tensor]] = {0.5: af.sqrt, -0.5: af.rsqrt, -1: af.reciprocal}
_cube: Fused = af.fuse(lambda x: x * x * x)


@op("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(self: Operand, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor) and not is_exact(self):
        if exponent == 3:
            return _cube(self)
        if exponent in _ROOTS:
            return _ROOTS[exponent](self)
    return af.pow(_counted(self), _counted(exponent))


@op("sign")
def sign(self: Tensor) -> Tensor:
    """ATen gives 0 for NaN."""
    return self if is_bool(self) else _sign(self)


_sign: Fused = af.fuse(lambda x: af.where(af.isnan(x), 0, af.sign(x)))


@preserved("sgn")
def sgn(self: Tensor) -> Tensor:
    return af.sign(self) if self.dtype.kind == "c" else sign(self)


@preserved("round.decimals")
def round_decimals(self: Tensor, *, decimals: int) -> Tensor:
    return af.round(self, decimals)


@op("clamp", "clamp.Tensor")
def clamp(self: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
    return af.clip(self, min, max)


@preserved("clamp_min", "clamp_min.Tensor")
def clamp_min(self: Tensor, min: Operand) -> Tensor:
    return af.clip(self, min, None)


@preserved("clamp_max", "clamp_max.Tensor")
def clamp_max(self: Tensor, max: Operand) -> Tensor:
    return af.clip(self, None, max)


@op("where.self")
def where(condition: Tensor, self: Operand, other: Operand) -> Tensor:
    return af.where(condition, *aligned(self, other))


@preserved("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if is_exact(self) and isinstance(value, Tensor):
        value = cast(value, self.dtype)
    elif is_exact(self):
        value = bool(value) if is_bool(self) else int(value)
    return where(mask, value, self)


@preserved("nan_to_num")
def nan_to_num(
    self: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return self if is_exact(self) else af.nan_to_num(self, nan=nan or 0.0, posinf=posinf, neginf=neginf)


op("fmax")(_binary(af.fuse(lambda x, y: af.where(af.isnan(y) | (x >= y), x, y))))
op("fmin")(_binary(af.fuse(lambda x, y: af.where(af.isnan(y) | (x <= y), x, y))))


@op("polar")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return from_parts(abs * af.cos(angle), abs * af.sin(angle))


@op("complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """Parts are assigned, since multiplying an infinite one by `1j` would give NaN."""
    real, imag = af.broadcast_arrays(widened(real), widened(imag))
    if real.requires_grad or imag.requires_grad:
        return real + imag * 1j
    pairs = af.stack([real, imag], axis=-1)
    return pairs.view(af.complex128 if pairs.dtype is af.float64 else af.complex64)[..., 0]
