"""Elementwise products in which a factor of 0 is a mask, and so hides even an infinity or a NaN."""

from anyfloat.core.apply import apply
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.ir import Value
from anyfloat.numerics import number, ordering
from anyfloat.numerics.number import Number, each_part
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.comparisons import isfinite, where
from anyfloat.ops.elementwise.complex import conj


def harmless(x: Tensor, is_hidden: Tensor) -> Tensor:
    """`x` with 0 for the infinities and NaNs that are hidden. Finite numbers keep their derivatives."""
    return where(is_hidden & ~isfinite(x), 0, x)


def _zeros(like: Number) -> Number:
    return each_part(lambda part: part.like(0), like)


def _is_zero(x: Number) -> Value:
    return ordering.equal(x, _zeros(x))


def _weighted(weight: Number, x: Number) -> Number:
    return number.choose(_is_zero(weight), _zeros(x), number.multiply(weight, x))


def _chained(x1: Number, x2: Number) -> Number:
    return number.choose(_is_zero(x1) | _is_zero(x2), _zeros(x1), number.multiply(x1, x2))


def _gradients(g: Tensor, y: Tensor, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    return chained(g, conj(harmless(x2, x1 == 0))), chained(g, conj(harmless(x1, x2 == 0)))


_WEIGHTED = single(ScalarOp("weighted", rules.arithmetic, _weighted, _gradients, cost=2))
_CHAINED = single(ScalarOp("chained", rules.arithmetic, _chained, _gradients, cost=3))


def weighted(weight: TensorLike, x: TensorLike) -> Tensor:
    """`weight * x`, and 0 where the weight is 0."""
    return apply(_WEIGHTED, (weight, x))


def chained(gradient: TensorLike, slope: TensorLike) -> Tensor:
    """`gradient * slope`, and 0 where either is 0. It is the chain rule for an op that selects."""
    return apply(_CHAINED, (gradient, slope))
