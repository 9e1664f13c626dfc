"""Attention forwards and backwards, over blocks of scores that are dropped as soon as they are used."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from operator import iadd
from string import ascii_uppercase
from typing import NamedTuple

from anyfloat.core import tape
from anyfloat.core.derivatives import record
from anyfloat.core.tensor import Tensor, allocate, owning
from anyfloat.formats import Format
from anyfloat.layout import Shape
from anyfloat.nn.functional.attention import scores
from anyfloat.nn.functional.attention.scores import OP, Block, Scoring, Totals
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.contraction.masked import masked_product
from anyfloat.ops.elementwise.masking import chained
from anyfloat.ops.manipulation.concat_split import copy_into
from anyfloat.ops.manipulation.views import permute_dims, reshape, squeeze
from anyfloat.ops.precision import autocast
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.views import dense_spec

#: The last two axes of the query, the key and the value. Those of masks and scores are "qk".
_LABELS = ("qe", "ke", "kv")


def laid_out_like(x: Tensor, shape: Shape, format: Format) -> Tensor:
    """Uninitialised, with its leading axes in the order of `x`'s. So heads merge again without a copy."""
    layout = x._spec.layout
    last = x.ndim - 1
    order = [*sorted(range(last), key=lambda axis: -abs(layout[axis].stride)), last]
    result = allocate(dense_spec(format, tuple(shape[axis] for axis in order), x.device))
    return owning(permute_dims(result, [order.index(axis) for axis in range(x.ndim)]))


@lru_cache(maxsize=256)
def _spec(
    terms: str, output: str, rank: int, summed: tuple[int, ...] = (), shared: tuple[int, ...] = ()
) -> str:
    """With labels for the batch's axes.

    The output lacks the `summed` axes, and a second term the `shared`.
    """
    batch = ascii_uppercase[: rank - 2]
    kept = "".join(label for axis, label in enumerate(batch + output) if axis not in summed)
    batches = batch, "".join(label for axis, label in enumerate(batch) if axis not in shared)
    return ",".join(map(str.__add__, batches, terms.split(","))) + "->" + kept


class Attention(NamedTuple):
    """One call. Its operands, the query, key, value and masks, all have the rank of the scores."""

    #: Of the scores.
    shape: Shape
    wide: Format
    scale: float
    #: If it is causal, query i sees no key beyond i + offset.
    offset: int | None
    dropout: float
    random_key: Tensor | None
    #: Whether a key that is hidden or dropped may hold something that its weight of 0 would not cancel.
    hides_values: bool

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
        """The zeros of the factors that `masks` numbers hide what they multiply."""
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

    def mixture(self, kept: Tensor, value: Tensor, dtype: Format, out: Tensor | None = None) -> Tensor:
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

    def totals(self, operands: Sequence[Tensor], row: Sequence[Block]) -> Totals | None:
        """Whole rows need none: the kernel that makes their weights finds them on its way."""
        totals = None
        for block in row if len(row) > 1 else ():
            scoring, products, masks = self.scored(operands, block)
            totals = scoring.totals(products, masks, totals)
        return totals

    def weights(
        self, operands: Sequence[Tensor], block: Block, totals: Totals | None
    ) -> tuple[Tensor, Tensor]:
        """Before and after dropout."""
        scoring, products, masks = self.scored(operands, block)
        weights = scoring.weights(products, masks, totals)
        if self.random_key is None:
            return weights, weights
        del products
        return weights, scores.dropped(weights, self.dropout, self.random_key, self.shape, block)

    def with_weights(self, format: Format, *operands: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and the whole matrix of weights."""
        _, kept = self.weights(operands, scores.whole(self.shape), None)
        return self.mixture(kept, operands[2], format), kept

    def forward(self, format: Format, *operands: Tensor) -> Tensor:
        plain = [each.detach() for each in operands]
        query = plain[0]
        value = plain[2]
        result = laid_out_like(query, (*self.shape[:-1], value.shape[-1]), format)
        rows = scores.blocks_of(self.shape, self.offset, scores.BLOCK)
        totals = [self.totals(plain, row) for row in rows]
        for row, known in zip(rows, totals, strict=True):
            target = self.part(result, "qv", row[0])
            dtype, out = (format, target) if len(row) == 1 else (self.wide, None)
            parts = (
                self.mixture(self.weights(plain, block, known)[1], self.part(value, "kv", block), dtype, out)
                for block in row
            )
            total = reduce(iadd, parts)
            if out is None:
                copy_into(target, total)
        wanted = [tape.record_of(OP, each) is not None for each in operands]
        return record(OP, result, operands, self.backward, (rows, totals, wanted, *operands))

    def backward(
        self,
        gradient: Tensor,
        rows: Sequence[Sequence[Block]],
        totals: Sequence[Totals | None],
        wanted: Sequence[bool],
        *operands: Tensor,
    ) -> list[Tensor | None]:
        is_tracked = any(tape.record_of(OP, each) for each in (gradient, *operands))
        if is_tracked:  # the tape would keep every block, and cannot follow writes to them
            rows = [[scores.whole(self.shape)]]
            totals = [None]
        else:
            gradient = gradient.detach()
            operands = tuple(each.detach() for each in operands)
        sums = _Sums(self, operands, wanted, is_tracked=is_tracked, is_cut=len(rows) + len(rows[0]) > 2)
        # A query whose result gets no gradient passes none on, even if it is padding that holds NaN. A
        # tracked gradient of 0 has derivatives, so there `kept_gradient` sees to that term by term.
        is_used = None if is_tracked or not self.hides_values else reductions.any(gradient, -1, keepdims=True)
        with autocast.choosing(None):
            for row, known in zip(rows, totals, strict=True):
                mean = None
                for block in row if known else ():
                    kept = self.weights(operands, block, known)[1]
                    shares = chained(self.kept_gradient(gradient, operands[2], block, sums), kept)
                    share = reductions.sum(shares, -1, keepdims=True)
                    mean = share if mean is None else mean + share
                    del kept, shares
                for block in row:
                    self.pass_back(gradient, operands, block, known, mean, is_used, sums)
        return sums.gradients

    def kept_gradient(self, gradient: Tensor, value: Tensor, block: Block, sums: _Sums) -> Tensor:
        factors = self.part(gradient, "qv", block), self.part(value, "kv", block)
        return self.product("qv,kv", "qk", *factors, masks=(0,) if sums.is_tracked else ())

    def pass_back(
        self,
        gradient: Tensor,
        operands: Sequence[Tensor],
        block: Block,
        totals: Totals | None,
        mean: Tensor | None,
        is_used: Tensor | None,
        sums: _Sums,
    ) -> None:
        query, key, value = operands[:3]
        weights, kept = self.weights(operands, block, totals)
        sums.add(2, block, "qk,qv", kept, self.part(gradient, "qv", block))
        of_kept = self.kept_gradient(gradient, value, block, sums)
        used = None if is_used is None else self.part(is_used, "qv", block)
        of_scores = scores.score_gradient(weights, kept, of_kept, mean, used)
        del weights, kept, of_kept
        sums.add(0, block, "qk,ke", of_scores, self.part(key, "ke", block), alpha=self.scale)
        sums.add(1, block, "qk,qe", of_scores, self.part(query, "qe", block), alpha=self.scale)
        for number in range(3, len(operands)):
            sums.add(number, block, "qk", of_scores)


class _Sums:
    """The operands' gradients, which each block adds to."""

    def __init__(
        self,
        call: Attention,
        operands: Sequence[Tensor],
        wanted: Sequence[bool],
        *,
        is_tracked: bool,
        is_cut: bool,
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
        for each in self.gradients if is_cut else ():
            if each is not None:
                each.fill(0)

    def add(self, number: int, block: Block, terms: str, *factors: Tensor, alpha: float = 1) -> None:
        if not self._wanted[number]:
            return
        call = self._call
        shape = self._operands[number].shape
        total = self.gradients[number]
        labels = _LABELS[number] if number < 3 else "qk"
        shared = call.shape[:-2] if number < 3 else call.shape
        summed = tuple(axis for axis, size in enumerate(shared) if size != shape[axis])
        spec = _spec(terms, labels, len(shape), summed)
        product = partial(self._product, number, spec, factors, alpha)
        if total is None:
            self.gradients[number] = reshape(product(None), shape)
            return
        out = call.part(total, labels, block)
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
