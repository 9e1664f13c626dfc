"""Tokens that attention's masks hide altogether, which must stay out of the steps around attention too."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import and_

from anyfloat.core.tensor import Tensor, positions
from anyfloat.formats import arithmetic_format, catalogue, promote
from anyfloat.layout import Shape
from anyfloat.nn.functional.attention.scores import OP, is_seen
from anyfloat.nn.functional.formulas import formula
from anyfloat.numerics.reducers import Extreme
from anyfloat.ops.creation import ones
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.precision import autocast
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.runtime.devices import Device

#: Room for a sum of products, below the largest number of a format.
_HEADROOM = 16


def hidden_along(
    axes: tuple[int, ...], shape: Shape, masks: Sequence[Tensor], offset: int | None, device: Device
) -> Tensor:
    """Whether all the scores along some axes are hidden. Those axes are kept, and others may have size 1.

    The masks have the rank of the scores' `shape`. With an `offset`, query i sees no key beyond i + offset.
    """
    masks = masks or [ones((1,) * len(shape), catalogue.bool, device=device)]
    count = len(masks)
    position_shapes = [] if offset is None else [(shape[-2], 1), (shape[-1],)]

    def none_seen(fold: Fold, *operands: Tensor) -> Tensor:
        seen = [*map(is_seen, operands[:count])]
        if offset is not None:
            row, column = operands[count:]
            seen.append(column <= row + offset)
        return fold(Extreme(catalogue.int32, largest=True), reduce(and_, seen)) <= 0

    operands = [*masks, *(positions(each, device) for each in position_shapes)]
    return RowAxes(OP, axes).evaluate(none_seen, *operands, key=(count, offset))


def _sanitized(x: Tensor, is_padding: Tensor, limit: float) -> Tensor:
    return where(is_padding & ~(abs(x) <= limit), 0, x)


def sanitized(x: Tensor, is_padding: Tensor) -> Tensor:
    """`x` with 0 for those numbers of the padding that are NaN, or large enough to overflow in a layer.

    Padding passes through a layer as all tokens do. Its gradient of 0 would not cancel a NaN there. Where
    `autocast` quantizes in blocks, all the padding is cleared, since it shares scales with other tokens.
    """
    limit = math.inf
    for format in (promote([x.dtype]), (chosen := autocast.chosen()) and chosen.compute):
        if format and format.is_block:
            limit = 0.0
        elif format and format.is_float:
            wide = arithmetic_format(format)
            saturates = not format.has_infinity
            limit = min(
                limit, math.sqrt(wide.max) / _HEADROOM, limit if saturates else format.max / _HEADROOM
            )
    return formula(_sanitized, (x, is_padding), limit) if x.dtype.kind == "f" else x
