"""Blockwise attention and its VJP, over blocks of scores that are dropped as soon as they are used."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from operator import iadd
from string import ascii_uppercase
from typing import NamedTuple

from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor, allocate, owning
from anyfloat.formats import Format
from anyfloat.layout import Shape
from anyfloat.nn.functional.attention import fused, scores
from anyfloat.nn.functional.attention.scores import OP, Block, Scoring, SoftmaxStats
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.contraction.masked import masked_product
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.manipulation.concat_split import copy_into
from anyfloat.ops.manipulation.views import permute_dims, reshape, squeeze
from anyfloat.ops.precision import autocast
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.intended import is_for_cpu
from anyfloat.runtime.views import dense_spec

#: The last two axes of the query, the key and the value. Those of masks and scores are "qk".
_LABELS = ("qe", "ke", "kv")


def laid_out_like(x: Tensor, shape: Shape, format: Format) -> Tensor:
    """An uninitialised tensor with its leading axes in the order of `x`'s, so heads merge with no copy."""
    layout = x._spec.layout
    last = x.ndim - 1
    order = [*sorted(range(last), key=lambda axis: -abs(layout[axis].stride)), last]
    result = allocate(dense_spec(format, tuple(shape[axis] for axis in order), x.device))
    return owning(permute_dims(result, [order.index(axis) for axis in range(x.ndim)]))


@lru_cache(maxsize=256)
def _spec(
    terms: str, output: str, rank: int, summed: tuple[int, ...] = (), shared: tuple[int, ...] = ()
) -> str:
    """An einsum spec of the terms and the output, with labels added for the batch's axes.

    The output lacks the `summed` axes, and a second term the `shared`.
    """
    batch = ascii_uppercase[: rank - 2]
    kept = "".join(label for axis, label in enumerate(batch + output) if axis not in summed)
    batches = batch, "".join(label for axis, label in enumerate(batch) if axis not in shared)
    return ",".join(map(str.__add__, batches, terms.split(","))) + "->" + kept


class Attention(NamedTuple):
    """One call of attention.

    Its operands, the query, key, value and masks, all have the rank of the scores.
    """

    #: The shape of the scores.
    shape: Shape
    wide: Format
    scale: float
    #: If the call is causal, query i sees no key beyond i + offset.
    offset: int | None
    dropout: float
    random_key: Tensor | None
    #: Whether a key that is hidden or dropped may hold something that its weight of 0 would not cancel.
    hides_values: bool
    #: A tensor that is added to the offset, which only the fused kernel can do.
    position: Tensor | None = None

    def part(self, x: Tensor, labels: str, block: Block) -> Tensor:
        if block == scores.whole(self.shape):
            return x
        every = slice(None)
        last = {"q": block[-2], "k": block[-1]}
        index = (*block[:-2], *(last.get(label, every) for label in labels))
        return x[tuple(every if size == 1 else each for size, each in zip(x.shape, index, strict=True))]

    def product(
        self,
        terms: str,
        output: str,
        first: Tensor,
        second: Tensor,
        *,
        masks: Sequence[int] = (),
        dtype: Format | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """A batched GEMM of two blocks.

        The zeros of the factors that `masks` numbers hide what they multiply.
        """
        # Without its broadcast axes, the second makes a plain call, which is planned once.
        pairs = zip(first.shape[:-2], second.shape, strict=False)
        shared = tuple([axis for axis, (size, own) in enumerate(pairs) if own == 1 != size])
        spec = _spec(terms, output, len(self.shape), (), shared)
        factors = first, squeeze(second, shared) if shared else second
        if not self.hides_values:
            return einsum(spec, *factors, dtype=dtype or self.wide, out=out)
        multiply = partial(masked_product, spec, dtype=dtype or self.wide, masks=masks, out=out)
        if not autocast.chosen():
            return multiply(*factors)
        axes = (-1, -2 if terms == "qk,kv" else -1, -1)
        return autocast.product(lambda _, *rounded: multiply(*rounded), factors, axes)

    def weighted_values(
        self, kept: Tensor, value: Tensor, dtype: Format, out: Tensor | None = None
    ) -> Tensor:
        """The sum of the values that a query sees, by their weights."""
        return self.product("qk,kv", "qv", kept, value, masks=(0,), dtype=dtype, out=out)

    def scored(self, operands: Sequence[Tensor], block: Block) -> tuple[Scoring, Tensor, list[Tensor]]:
        query, key, _, *masks = operands
        rows, columns = block[-2:]
        diagonal = None
        if self.offset is not None and rows.start + self.offset < columns.stop - 1:
            diagonal = rows.start + self.offset - columns.start
        return (
            Scoring(self.wide, self.scale, diagonal),
            self.product("qe,ke", "qk", self.part(query, "qe", block), self.part(key, "ke", block)),
            [self.part(each, "qk", block) for each in masks],
        )

    def stats(self, operands: Sequence[Tensor], row: Sequence[Block]) -> SoftmaxStats | None:
        """The softmax statistics of rows that span several blocks.

        Whole rows need none: the kernel that makes their weights finds them on its way.
        """
        if len(row) == 1:
            return None
        stats = None
        for block in row:
            scoring, products, masks = self.scored(operands, block)
            stats = scoring.stats(products, masks, stats)
        return stats

    def weights(
        self, operands: Sequence[Tensor], block: Block, stats: SoftmaxStats | None
    ) -> tuple[Tensor, Tensor]:
        """A block's attention weights, before and after dropout."""
        scoring, products, masks = self.scored(operands, block)
        weights = scoring.weights(products, masks, stats)
        if self.random_key is None:
            return weights, weights
        del products
        return weights, scores.dropped(weights, self.dropout, self.random_key, self.shape, block)

    def with_weights(self, format: Format, *operands: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and the whole matrix of weights."""
        _, kept = self.weights(operands, scores.whole(self.shape), None)
        return self.weighted_values(kept, operands[2], format), kept

    def forward(self, format: Format, *operands: Tensor) -> Tensor:
        return apply(Composite(OP, partial(self._rule, format)), operands)

    def _rule(self, format: Format, wanted: Wanted, *operands: Tensor) -> tuple[Tensor, Vjp]:
        query = operands[0]
        value = operands[2]
        result = laid_out_like(query, (*self.shape[:-1], value.shape[-1]), format)
        if not self.dropout and fused.takes(self.shape, operands[1], value):
            kernel = fused.FusedAttention(
                self.shape, self.wide, len(operands) - 3, self.position is not None, self.hides_values
            )
            given = operands if self.position is None else (*operands, self.position)
            saves = True in wanted and True not in wanted[3:] and is_for_cpu(query.device)
            saved = kernel.write(result, given, self.scale, self.offset, saves=saves)
            return result, Vjp(partial(self._fused_backward, kernel, saved, wanted), operands)
        rows = scores.blocks_of(self.shape, self.offset, scores.BLOCK)
        stats = [self.stats(operands, row) for row in rows]
        for row, row_stats in zip(rows, stats, strict=True):
            target = self.part(result, "qv", row[0])
            is_whole = len(row) == 1
            dtype = format if is_whole else self.wide
            out = target if is_whole else None
            parts = (
                self.weighted_values(
                    self.weights(operands, block, row_stats)[1], self.part(value, "kv", block), dtype, out
                )
                for block in row
            )
            accumulator = reduce(iadd, parts)
            if out is None:
                copy_into(target, accumulator)
        return result, Vjp(self.backward, (rows, stats, wanted, *operands))

    def _fused_backward(
        self,
        kernel: fused.FusedAttention,
        saved: Sequence[Tensor],
        wanted: Wanted,
        gradient: Tensor,
        *operands: Tensor,
    ) -> list[Tensor | None]:
        """Run the VJP's kernel, or go by blocks where it saved nothing or a gradient is itself tracked."""
        if any(tape.record_of(OP, each) for each in (gradient, *operands)):
            return self.backward(gradient, (), (), wanted, *operands)
        if not saved:
            rows = scores.blocks_of(self.shape, self.offset, scores.BLOCK)
            with autocast.suspended():
                stats = [self.stats(operands, row) for row in rows]
            return self.backward(gradient, rows, stats, wanted, *operands)
        query = operands[0]
        of_query = laid_out_like(query, (*self.shape[:-1], query.shape[-1]), self.wide)
        found = kernel.gradients(of_query, operands, (gradient, *saved), self.scale, self.offset)
        return [found[n] if is_wanted else None for n, is_wanted in enumerate(wanted)]

    def backward(
        self,
        gradient: Tensor,
        rows: Sequence[Sequence[Block]],
        stats: Sequence[SoftmaxStats | None],
        wanted: Sequence[bool],
        *operands: Tensor,
    ) -> list[Tensor | None]:
        is_tracked = any(tape.record_of(OP, each) for each in (gradient, *operands))
        if is_tracked:  # the tape would keep every block, and cannot follow writes to them
            rows = [[scores.whole(self.shape)]]
            stats = [None]
        else:
            gradient = gradient.detach()
            operands = tuple(each.detach() for each in operands)
        accumulators = _GradientAccumulators(
            self, operands, wanted, is_tracked=is_tracked, is_tiled=len(rows) + len(rows[0]) > 2
        )
        # A query whose result gets no gradient passes none on, even if it is padding that holds NaN. A
        # tracked gradient of 0 has derivatives, so there `kept_gradient` sees to that term by term.
        is_used = None if is_tracked or not self.hides_values else reductions.any(gradient, -1, keepdims=True)
        with autocast.suspended():
            for row, row_stats in zip(rows, stats, strict=True):
                mean = None
                for block in row if row_stats else ():
                    kept = self.weights(operands, block, row_stats)[1]
                    shares = chained(self.kept_gradient(gradient, operands[2], block, accumulators), kept)
                    share = reductions.sum(shares, -1, keepdims=True)
                    mean = share if mean is None else mean + share
                    del kept, shares
                for block in row:
                    self.backward_block(gradient, operands, block, row_stats, mean, is_used, accumulators)
        return accumulators.gradients

    def kept_gradient(
        self, gradient: Tensor, value: Tensor, block: Block, accumulators: _GradientAccumulators
    ) -> Tensor:
        factors = self.part(gradient, "qv", block), self.part(value, "kv", block)
        return self.product("qv,kv", "qk", *factors, masks=(0,) if accumulators.is_tracked else ())

    def backward_block(
        self,
        gradient: Tensor,
        operands: Sequence[Tensor],
        block: Block,
        stats: SoftmaxStats | None,
        mean: Tensor | None,
        is_used: Tensor | None,
        accumulators: _GradientAccumulators,
    ) -> None:
        query, key, value = operands[:3]
        weights, kept = self.weights(operands, block, stats)
        accumulators.add(2, block, "qk,qv", kept, self.part(gradient, "qv", block))
        grad_kept = self.kept_gradient(gradient, value, block, accumulators)
        used = None if is_used is None else self.part(is_used, "qv", block)
        grad_scores = scores.score_gradient(weights, kept, grad_kept, mean, used)
        del weights, kept, grad_kept
        accumulators.add(0, block, "qk,ke", grad_scores, self.part(key, "ke", block), alpha=self.scale)
        accumulators.add(1, block, "qk,qe", grad_scores, self.part(query, "qe", block), alpha=self.scale)
        for number in range(3, len(operands)):
            accumulators.add(number, block, "qk", grad_scores)


class _GradientAccumulators:
    """The operands' gradients, which each block adds to."""

    def __init__(
        self,
        call: Attention,
        operands: Sequence[Tensor],
        wanted: Sequence[bool],
        *,
        is_tracked: bool,
        is_tiled: bool,
    ) -> None:
        self._call = call
        self._operands = operands
        self._wanted = wanted
        self.is_tracked = is_tracked
        #: The parts that have been written, by their operands and first elements. Later blocks add to them.
        self._written = set[tuple[int, tuple[int, ...]]]()
        self.gradients = [
            laid_out_like(x, x.shape, call.wide) if is_wanted and not is_tracked else None
            for x, is_wanted in zip(operands, wanted, strict=True)
        ]
        for each in self.gradients:
            if is_tiled and each is not None:
                each.fill(0)

    def add(self, number: int, block: Block, terms: str, *factors: Tensor, alpha: float = 1) -> None:
        if not self._wanted[number]:
            return
        call = self._call
        shape = self._operands[number].shape
        accumulator = self.gradients[number]
        labels = _LABELS[number] if number < 3 else "qk"
        shared = call.shape[:-2] if number < 3 else call.shape
        summed = tuple(axis for axis, size in enumerate(shared) if size != shape[axis])
        spec = _spec(terms, labels, len(shape), summed)
        product = partial(self._product, number, spec, factors, alpha)
        if accumulator is None:
            self.gradients[number] = reshape(product(None), shape)
            return
        out = call.part(accumulator, labels, block)
        if summed:
            out = out[tuple(0 if axis in summed else slice(None) for axis in range(len(shape)))]
        if (number, out._fields) in self._written:
            out += product(None)
        else:
            self._written.add((number, out._fields))
            product(out)

    def _product(
        self, number: int, spec: str, factors: Sequence[Tensor], alpha: float, out: Tensor | None
    ) -> Tensor:
        wide = self._call.wide
        if number > 2 or not self._call.hides_values:
            return einsum(spec, *factors, dtype=wide, alpha=alpha, out=out)
        left, right = factors
        # Weights hide the result's gradient, and where that is 0 it hides them.
        masks = (0, 1) if number == 2 else (0,)
        return masked_product(spec, left, right, wide, masks=masks, alpha=alpha, out=out)
