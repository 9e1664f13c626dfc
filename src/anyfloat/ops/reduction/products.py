"""Products along axes. Floats carry a separate exponent, so that only a result can overflow."""

import math
from collections.abc import Sequence

from anyfloat.core.expressions import Leaf, ScalarOp, Signature, step
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Derivative, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.formats import (
    FormatLike,
    int64,
    is_inexact,
)
from anyfloat.numerics.accumulators import FusedProduct, FusedSum
from anyfloat.numerics.number import from_parts
from anyfloat.numerics.reducers import Product, ScaledProduct, Sum
from anyfloat.ops.elementwise import rules
from anyfloat.ops.manipulation.views import moveaxis, reshape
from anyfloat.ops.reduction import product_gradients
from anyfloat.ops.reduction.basic import Axes, ReduceSum, ReductionParts, reduce_with

_FRACTION = ScalarOp("fraction", rules.inexact, lambda x: from_parts(ScaledProduct.split(x)[:-1]), cost=6)
_EXPONENT = ScalarOp(
    "exponent", lambda name, xs: Signature((xs[0].wide,), int64, int64), lambda x: ScaledProduct.split(x)[-1]
)


class ReduceProduct(ReduceSum):
    def parts(self, x: Leaf, position: Leaf, count: int) -> ReductionParts:
        parts = super().parts(x, position, count)
        (element,) = parts.elements
        accumulator = parts.reducer
        assert isinstance(accumulator, Sum)
        if isinstance(accumulator, FusedSum):
            return parts._replace(reducer=FusedProduct(accumulator.format, accumulator.factors))
        if not is_inexact(accumulator.format):
            return parts._replace(reducer=Product(accumulator.format))
        elements = (step(_FRACTION, element), step(_EXPONENT, element))
        is_posit = (self.precision.result or x.format).codec == "posit"
        return parts._replace(elements=elements, reducer=ScaledProduct(accumulator.format, is_posit))

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        def vjp(gradient: Tensor, x: Tensor) -> tuple[Tensor]:
            last = tuple(range(-len(self.axes), 0))
            moved = moveaxis(x, self.axes, last)
            kept = moved.shape[: x.ndim - len(last)]
            rows = reshape(moved, (math.prod(kept), math.prod(moved.shape[len(kept) :])))
            shares = product_gradients.prod_vjp(reshape(gradient, (-1, 1)), rows)
            return (moveaxis(reshape(shares, moved.shape), last, self.axes),)

        return Derivative((0,), vjp)


@operation
def prod(
    x: Tensor,
    /,
    axis: Axes = None,
    dtype: FormatLike | None = None,
    *,
    keepdims: bool = False,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product along some axes, with the options of `sum`. Floats do not overflow on the way.

    >>> import anyfloat as af
    >>> af.prod(af.asarray([2.0**100, 2.0**100, 2.0**-99, 2.0**-99])).item()
    4.0
    """
    return reduce_with(ReduceProduct, "prod", x, axis, keepdims, out, dtype, compute, accumulate)
