"""The gradients of products and running products.

They never divide, so zeros need no care. Partial products carry a separate exponent, so only a gradient that
is itself out of range overflows or underflows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Expression, ScalarOp, Signature
from anyfloat.core.formulas import evaluate
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format, int64
from anyfloat.numerics import floats
from anyfloat.numerics.elementary.polar import common_exponent
from anyfloat.numerics.number import Number, each_part, parts_of
from anyfloat.ops.creation import ones, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.padding import pad
from anyfloat.ops.manipulation.rearrange import flip
from anyfloat.ops.manipulation.views import along, reshape, resized


def _exponent_of(x: Number) -> ir.Value:
    """The binary exponent of `x`.

    That of a zero is 0, so that derivatives that pass through it stay in range.
    """
    real = parts_of(x)[0]
    imag = parts_of(x)[-1]
    return ir.select((real == 0) & (imag == 0), 0, common_exponent(real, imag))


def _scale(x: Number, exponent: ir.Value) -> Number:
    """`x * 2^exponent`, in two steps, which take any float beyond either end of its range."""
    type = parts_of(x)[0].type
    limit = 2 * type.bias - 2
    first = ir.clamp(exponent, -limit, limit)
    second = ir.clamp(exponent - first, -limit, limit)
    steps = [each.convert(type.signed) for each in (first, second)]
    return each_part(lambda part: floats.scale(floats.scale(part, steps[0]), steps[1]), x)


def _scale_rule(name: str, operands: Sequence[Expression]) -> Signature:
    wide = operands[0].wide
    return Signature((wide, int64), wide, wide)


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    return apply(_LDEXP, (x, exponent))


_LDEXP = single(ScalarOp("ldexp", _scale_rule, _scale, lambda g, _, x, n: (_ldexp(g, n), None), cost=12))
_EXPONENT = single(
    ScalarOp("exponent", lambda name, xs: Signature((xs[0].wide,), int64, int64), _exponent_of, cost=6)
)


@dataclass(frozen=True)
class _Scaled:
    """fraction * 2^exponent, with a fraction near 1 or 0. Gradients flow through the fraction."""

    fraction: Tensor
    exponent: Tensor

    @staticmethod
    def of(x: Tensor, exponent: Tensor | None = None) -> _Scaled:
        """`x`, times 2^exponent if one is given."""
        own = apply(_EXPONENT, (x.detach(),))
        fraction = evaluate(lambda x, own: _ldexp(x, -own), x, own)
        return _Scaled(fraction, own if exponent is None else own + exponent)

    def __mul__(self, other: _Scaled) -> _Scaled:
        return _Scaled.of(self.fraction * other.fraction, self.exponent + other.exponent)

    def __add__(self, other: _Scaled) -> _Scaled:
        parts = (self.fraction, self.exponent, other.fraction, other.exponent)
        exponent = evaluate(_larger_exponent, *(each.detach() for each in parts))
        aligned_sum = evaluate(
            lambda x, m, y, n, top: _ldexp(x, m - top) + _ldexp(y, n - top), *parts, exponent
        )
        return _Scaled.of(aligned_sum, exponent)

    def along(self, axis: int, part: slice) -> _Scaled:
        return _Scaled(along(self.fraction, axis, part), along(self.exponent, axis, part))

    def joined(self, other: _Scaled, axis: int) -> _Scaled:
        fraction = join("cumulative_prod", [self.fraction, other.fraction], axis)
        return _Scaled(fraction, join("cumulative_prod", [self.exponent, other.exponent], axis))

    def value(self) -> Tensor:
        return _ldexp(self.fraction, self.exponent)


def _larger_exponent(x: Tensor, m: Tensor, y: Tensor, n: Tensor) -> Tensor:
    return where((y == 0) | ((x != 0) & (m > n)), m, n)


def _factors(x: Tensor) -> Tensor:
    return astype(x, arithmetic_format(x.dtype), copy=False).conj()


def prod_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    """The gradient of a matrix's elements, from a column of those of its rows' products."""
    return (_Scaled.of(gradient) * _product_of_others(_factors(x))).value()


def _product_of_others(x: Tensor) -> _Scaled:
    """For each element, the product of the rest of its row, by way of the products of pairs."""
    rows, length = x.shape
    if length <= 1:
        return _Scaled(ones(x.shape, x.dtype, device=x.device), zeros(x.shape, int64, device=x.device))
    own = _Scaled.of(pad(x, ((0, 0), (0, 1)), constant_values=1) if length % 2 else x)
    shape = own.fraction.shape
    pairs = reshape(own.fraction, (rows, shape[1] // 2, 2))
    of_pairs = _product_of_others(pairs[..., 0] * pairs[..., 1])
    fraction = of_pairs.fraction[..., None] * flip(pairs, -1)
    of_row = of_pairs.exponent + own.exponent.sum(1, keepdims=True)
    exponent = of_row[..., None] - reshape(own.exponent, pairs.shape)
    return _Scaled(reshape(fraction, shape), reshape(exponent, shape)).along(1, slice(length))


def cumprod_vjp(gradient: Tensor, x: Tensor, axis: int) -> Tensor:
    """The VJP of `cumulative_prod`.

    It is the product before each element, times `after[i] = gradient[i] + x[i + 1] * after[i + 1]`. Both are
    found by Hillis-Steele scans, in steps that double.
    """
    x = _factors(x)
    length = x.shape[axis]
    own = _Scaled.of(x)
    one = _Scaled.of(ones(resized(x.shape, axis, 1), x.dtype, device=x.device))
    before = one.joined(own, axis).along(axis, slice(length))
    after = _Scaled.of(gradient)
    factors = own.along(axis, slice(1, None))
    distance = 1
    while distance < length:
        head = slice(-distance)
        tail = slice(distance, None)
        longer = before.along(axis, head) * before.along(axis, tail)
        before = before.along(axis, slice(distance)).joined(longer, axis)
        reached = after.along(axis, head) + factors * after.along(axis, tail)
        after = reached.joined(after.along(axis, slice(-distance, None)), axis)
        factors = factors.along(axis, head) * factors.along(axis, tail)
        distance *= 2
    return (before * after).value()
