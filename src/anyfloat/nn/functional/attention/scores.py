"""Attention's scores a block at a time: how blocks are cut, and the kernels that turn one into weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.expressions import Signature
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor, positions
from anyfloat.formats import Format
from anyfloat.formats.catalogue import int32, uint32, uint64
from anyfloat.layout import Shape
from anyfloat.numerics.random.bits import threefry
from anyfloat.numerics.reducers import Extreme, Sum
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.define import inner_op
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.multipass import Fold, RowAxes

OP = "scaled_dot_product_attention"
#: The most scores in a block.
BLOCK = 1 << 20
#: Rows are cut before a block has fewer queries than this, since each key is read once for each block.
_FEWEST_QUERIES = 32
#: Short blocks leave out more of what causality hides.
_MOST_CAUSAL_QUERIES = 256

#: A slice for each axis of the scores: the batch's, then the queries' and the keys'.
Block = tuple[slice, ...]
#: The online softmax's state for rows that are cut: each row's largest score, and the sum of its exponentials
#: counted from that.
SoftmaxStats = tuple[Tensor, Tensor]

_random_word = inner_op(
    "dropout",
    lambda key, count: threefry(key, count)[0],
    lambda name, operands: Signature((uint64, uint64), uint32, uint32),
    cost=80,
)


def whole(shape: Shape) -> Block:
    return tuple(slice(0, size) for size in shape)


@lru_cache(maxsize=64)
def blocks_of(shape: Shape, offset: int | None, most: int) -> Sequence[Sequence[Block]]:
    """For each group of rows, its blocks. With an `offset`, query i sees no key beyond i + offset."""
    if math.prod(shape) <= most:
        return [[whole(shape)]]
    *batch, queries, keys = shape
    width = min(keys, max(most // min(queries, _FEWEST_QUERIES), 1))
    steps = [min(queries, most // width, queries if offset is None else _MOST_CAUSAL_QUERIES)]
    for size in reversed(batch):
        steps.insert(0, min(size, most // width // math.prod(steps)))
    return [
        [(*rows, each) for each in _cut(keys if offset is None else min(keys, rows[-1].stop + offset), width)]
        for rows in product(*map(_cut, shape, steps))
    ]


def _cut(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def is_seen(mask: Tensor) -> Tensor:
    """Where a mask lets a key be seen. A float mask hides a key with minus infinity."""
    return mask if mask.dtype.kind == "b" else mask != -math.inf


class Scoring(NamedTuple):
    """How a block of products becomes weights. The row kernels' further operands come from `operands`."""

    wide: Format
    scale: float
    #: Row i sees no column beyond i + diagonal. None if it sees them all.
    diagonal: int | None

    def operands(self, products: Tensor, masks: Sequence[Tensor]) -> list[Tensor]:
        if self.diagonal is None:
            return [products, *masks]
        rows, columns = products.shape[-2:]
        return [products, *masks, *(positions(each, products.device) for each in ((rows, 1), (columns,)))]

    def scores(self, products: Tensor, *masks: Tensor) -> Tensor:
        if self.diagonal is not None:
            row, column = masks[-2:]
            masks = (*masks[:-2], astype(column, int32) <= astype(row, int32) + self.diagonal)
        scores = products * self.scale
        for mask in masks:
            if mask.dtype.kind != "b":
                scores = scores + astype(mask, self.wide)
        for mask in masks:
            scores = where(is_seen(mask), scores, -math.inf)
        return scores

    def largest(self, fold: Fold, scores: Tensor) -> Tensor:
        """Each row's largest score.

        It is finite for a row that is all masked, whose exponentials are then 0.
        """
        return maximum(fold(Extreme(self.wide, largest=True), scores), float(finfo(self.wide).min))

    def weights(self, products: Tensor, masks: Sequence[Tensor], stats: SoftmaxStats | None = None) -> Tensor:
        """The softmax of the scores. Gradients flow through it if the rows are whole."""

        def share(scores: Tensor, largest: Tensor, sum_exp: Tensor) -> Tensor:
            return where(scores == -math.inf, 0, exp(scores - largest) * (1 / sum_exp))

        def softmax(fold: Fold, *operands: Tensor) -> Tensor:
            scores = self.scores(*operands)
            largest = self.largest(fold, scores)
            return share(scores, largest, fold(Sum(self.wide), exp(scores - largest)))

        def derivative(gradient: Tensor, products: Tensor, *masks: Tensor) -> list[Tensor]:
            weights = self.weights(products, masks)
            grad_scores = score_gradient(weights, weights, gradient)
            return [grad_scores * self.scale, *[grad_scores] * len(masks)]

        def rule(wanted: Wanted, products: Tensor, *masks: Tensor) -> tuple[Tensor, Vjp]:
            result = _rows(products).evaluate(softmax, *self.operands(products, masks), key=self)
            return result, Vjp(derivative, (products, *masks))

        if stats:
            return evaluate(
                lambda row_max, sum_exp, *rest: share(self.scores(*rest), row_max, sum_exp),
                *stats,
                *self.operands(products, masks),
            )
        return apply(Composite(OP, rule), (products, *masks))

    def stats(self, products: Tensor, masks: Sequence[Tensor], earlier: SoftmaxStats | None) -> SoftmaxStats:
        """One step of the online softmax: the statistics over this block and the earlier ones of its rows."""

        def sum_exp_of(fold: Fold, largest: Tensor, *operands: Tensor) -> Tensor:
            return fold(Sum(self.wide), exp(self.scores(*operands) - largest))

        over = _rows(products)
        operands = self.operands(products, masks)
        largest = over.evaluate(
            lambda fold, *each: self.largest(fold, self.scores(*each)), *operands, key=self
        )
        largest = maximum(largest, earlier[0]) if earlier else largest
        sum_exp = over.evaluate(sum_exp_of, largest, *operands, key=self)
        if earlier:
            sum_exp = evaluate(
                lambda new, sum_exp, old, rest: sum_exp + rest * exp(old - new), largest, sum_exp, *earlier
            )
        return largest, sum_exp


def _rows(x: Tensor) -> RowAxes:
    return RowAxes(OP, (x.ndim - 1,))


def score_gradient(
    weights: Tensor, kept: Tensor, gradient: Tensor, mean: Tensor | None = None, is_used: Tensor | None = None
) -> Tensor:
    """The softmax's VJP: the scores' gradient, from the `gradient` of `kept`, the weights after dropout.

    `mean` sums their product over whole rows. Rows where `is_used` is false get zeros.
    """
    operands = {"gradient": gradient, "weights": weights}
    if kept is not weights:
        operands["kept"] = kept
    if is_used is not None:
        operands["is_used"] = is_used
    names = tuple(operands)

    def share(mean_of: Callable[[Tensor], Tensor], *values: Tensor) -> Tensor:
        named = dict(zip(names, values, strict=True))
        term = chained(named["gradient"], named.get("kept", named["weights"]))
        result = term - chained(mean_of(term), named["weights"])
        return where(named["is_used"], result, 0) if "is_used" in named else result

    def of_row(fold: Fold, *values: Tensor) -> Tensor:
        return share(partial(fold, Sum(weights.dtype)), *values)

    if mean is None and (tape.record_of(OP, weights) or tape.record_of(OP, gradient)):
        mean = reductions.sum(chained(gradient, kept), -1, keepdims=True)
    if mean is not None:
        return evaluate(lambda mean, *values: share(lambda _: mean, *values), mean, *operands.values())
    return _rows(weights).evaluate(of_row, *operands.values(), key=names)


def dropped(weights: Tensor, dropout_p: float, key: Tensor, shape: Shape, block: Block) -> Tensor:
    """Apply dropout to a block.

    Each weight's random bits follow from its index among all the scores, however they are cut.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first = sum(each.start * stride for each, stride in zip(block, strides, strict=True))
    indices = positions(shape, weights.device)[whole(tuple(each.stop - each.start for each in block))]
    least = min(round(dropout_p * 2**32), 2**32 - 1)
    factor = 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
    return evaluate(
        lambda weights, key, index: where(_random_word(key, index + first) >= least, weights * factor, 0),
        weights,
        key,
        indices,
    )
