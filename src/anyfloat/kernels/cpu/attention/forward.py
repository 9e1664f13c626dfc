"""The forward pass for many queries.

Weights are kept times 2^LIFT, so that none that counts is subnormal. A row's sum of values is kept times a
power of two that brings its sum of weights under 1, so that it overflows only if the result does.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.attention import Outputs, at_row
from anyfloat.kernels.cpu.attention.tiles import KEYS, Broadcast, Tiling, multiply, transpose_matrix
from anyfloat.kernels.cpu.gemm.microkernel import Panel
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide, piece
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics import floats
from anyfloat.numerics.elementary.exponential import exp, lifted_exp
from anyfloat.numerics.machine import format_of

LIFT = 56
#: A tile's lifted weights add up to less than 2 to this power.
HEADROOM = LIFT + KEYS.bit_length()


class Block(NamedTuple):
    """A block's place in each of a task's arrays, all of which have a row in each lane."""

    queries: Panel
    sums: Panel
    #: For each row: how many keys it sees, its largest score, its sum of weights, and its sums' factor.
    limits: Panel
    largest: Panel
    sum_exp: Panel
    unit: Panel


class Tile(NamedTuple):
    """Some decoded keys and values, and the largest magnitudes in each."""

    keys: Panel
    key_magnitudes: Value
    values: Panel
    value_magnitudes: Value


class Products:
    """The two products of a task, by fused multiply-adds."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.scores = tiling.scratch(KEYS * tiling.rows)

    def context(self) -> AbstractContextManager[None]:
        return nullcontext()

    def take_queries(self, number: Value, queries: Panel) -> None:
        """Prepare a block's transposed queries."""

    def take_tile(self, tile: Tile, count: Value) -> None:
        """Prepare a tile. Values that lifted weights would take out of range are set apart, and lowered."""
        tiling = self.tiling
        features = tiling.operands.value_dim
        limit = 2.0 ** (tiling.operands.type.bias - HEADROOM)
        self.tile = tile
        self._huge = tiling.scratch(KEYS * features.pitch)
        self._has_huge = tiling.reaches(tile.value_magnitudes, limit)
        with (
            ir.when(self._has_huge, rarely=True),
            ir.loop(0, count) as key,
            ir.loop(0, features.padded, tiling.lanes) as index,
        ):
            place = key * features.pitch + index
            values = tile.values.load(place, tiling.lanes)
            tile.values.array.store(place, ir.select(abs(values) < limit, values, 0.0))
            self._huge.array.store(place, ir.select(abs(values) < limit, 0.0, values * 2.0**-HEADROOM))

    def find_scores(self, number: Value, queries: Panel, count: Value) -> None:
        operands = self.tiling.operands
        self.tiling.products(self.tile.keys, operands.head_dim, queries, count, self.scores, operands.scale)

    def add_values(self, sums: Panel, count: Value, kept: list[Value], factors: list[Value]) -> None:
        """Set the sums to themselves times `kept`, plus the weighted values times `factors`."""
        self.add_usual(sums, count, kept, factors)
        with ir.when(self._has_huge, rarely=True):
            self.add_rest(self._huge, sums, count, [each * 2.0**HEADROOM for each in factors])

    def add_usual(self, sums: Panel, count: Value, kept: list[Value], factors: list[Value]) -> None:
        self._add(self.tile.values, sums, count, kept, factors, skips_zeros=False)

    def add_rest(self, values: Panel, sums: Panel, count: Value, factors: list[Value]) -> None:
        """Add values that were set apart. A weight of 0 hides them, even if they are not finite."""
        self._add(values, sums, count, [each.like(1) for each in factors], factors, skips_zeros=True)

    def _add(
        self,
        values: Panel,
        sums: Panel,
        count: Value,
        kept: list[Value],
        factors: list[Value],
        *,
        skips_zeros: bool,
    ) -> None:
        tiling = self.tiling
        features = tiling.operands.value_dim

        def finish(feature: Value, offset: int, new: Value) -> None:
            self.update(
                sums.moved(feature * tiling.rows + offset),
                kept[offset // tiling.lanes],
                new * factors[offset // tiling.lanes],
            )

        shape = (features.size, tiling.vectors, count)
        multiply(
            Broadcast(values, 1, features.pitch),
            self.scores,
            tiling.rows,
            shape,
            finish,
            skips_zeros=skips_zeros,
        )

    def update(self, sums: Panel, kept: Value, new: Value) -> None:
        sums.array.store(sums.at, ir.multiply_add(sums.load(0, new.lanes), kept, new))


@dataclass(frozen=True)
class ForwardKernel:
    tiling: Tiling
    outputs: Outputs
    products: type[Products]
    name = "attention"

    def body(self) -> None:
        tiling = self.tiling
        operands = tiling.operands
        products = self.products(tiling)
        lengths = (operands.head_dim.padded, operands.value_dim.padded, 1, 1, 1)
        queries, sums, *statistics = (tiling.scratch(tiling.blocks * tiling.rows * each) for each in lengths)
        limits = Panel(ir.shared_array(ir.i32, tiling.blocks * tiling.rows), queries.at)
        by_row = tiling.scratch(tiling.rows * max(operands.head_dim.pitch, operands.value_dim.pitch))

        def block(number: Value) -> Block:
            first = number * tiling.rows
            rest = (each.moved(first) for each in (limits, *statistics))
            return Block(queries.moved(first * lengths[0]), sums.moved(first * lengths[1]), *rest)

        with products.context(), each_task(ir.i64) as task:
            head, part = divide(task, ir.parameter("parts"))
            offset = operands.offset(head)
            # The last queries see the most keys, so they are begun first.
            start, stop = piece(ir.parameter("parts") - 1 - part, "task_rows", "rows")
            blocks = (stop - start + (tiling.rows - 1)) // tiling.rows
            query, key, value, *masks = operands.located(
                (operands.query, operands.key, operands.value, *operands.masks), head
            )
            with ir.loop(0, blocks) as number:
                self._begin(block(number), query, start + number * tiling.rows, offset, by_row)
                products.take_queries(number, block(number).queries)
            keys = block(blocks - 1).limits.load(tiling.rows - 1).convert(ir.i64)
            with ir.loop(0, keys, KEYS) as first:
                count = ir.minimum(keys - first, KEYS)
                tile = Tile(
                    *tiling.staged_keys(key, operands.head_dim, first, count),
                    *tiling.staged_keys(value, operands.value_dim, first, count),
                )
                products.take_tile(tile, count)
                with ir.loop(0, blocks) as number:
                    self._attend(products, block(number), number, masks, start + number * tiling.rows, first)
            outputs = operands.located(self.outputs.accesses, head)
            with ir.loop(0, blocks) as number:
                self._finish(block(number), outputs, start + number * tiling.rows, by_row)

    def _begin(self, block: Block, query: Cursor, first: Value, offset: Value, by_row: Panel) -> None:
        tiling = self.tiling
        operands = tiling.operands
        features = operands.head_dim
        with ir.loop(0, tiling.rows) as row:
            line = at_row(query, ir.minimum(first + row, ir.parameter("rows") - 1))
            operands.stage(line, features, by_row.array, row * features.pitch)
        transpose_matrix(by_row, block.queries, (features.pitch, tiling.rows), tiling.rows, features.padded)
        tiling.store_limits(*block.limits, first, offset)
        zero = ir.constant(0, operands.type.vector(tiling.lanes))
        with ir.loop(0, tiling.rows * operands.value_dim.padded, tiling.lanes) as place:
            block.sums.array.store(block.sums.at + place, zero)
        # A finite largest score gives a row that is all masked weights of 0.
        for each, number in (
            (block.largest, format_of(operands.type).min),
            (block.sum_exp, 0),
            (block.unit, 1),
        ):
            each.array.store(each.at, ir.constant(number, operands.type.vector(tiling.rows)))

    def _attend(
        self,
        products: Products,
        block: Block,
        number: Value,
        masks: list[Cursor],
        first_row: Value,
        first: Value,
    ) -> None:
        tiling = self.tiling
        count = ir.minimum(block.limits.load(tiling.rows - 1).convert(ir.i64) - first, KEYS)
        with ir.when(count > 0):
            bias, is_seen = tiling.bias(masks, first_row, first, count) if masks else (None, None)
            with nullcontext() if is_seen is None else ir.when(is_seen):
                products.find_scores(number, block.queries, count)
                tiling.hide(products.scores, bias, block.limits, first, count)
                products.add_values(block.sums, count, *self._softmax(block, products.scores, count))

    def _softmax(self, block: Block, scores: Panel, count: Value) -> tuple[list[Value], list[Value]]:
        """Turn scores into lifted weights, and give the factors for the old sums and for the new terms."""
        tiling = self.tiling
        lanes = tiling.lanes
        offsets = range(0, tiling.rows, lanes)
        olds = [block.largest.load(each, lanes) for each in offsets]
        running = [ir.Variable(each) for each in olds]
        with ir.loop(0, count * tiling.rows, tiling.rows) as place:
            for offset, each in zip(offsets, running, strict=True):
                each.value = ir.maximum(scores.load(place + offset, lanes), each.value)
        news = [each.value for each in running]
        tile_sums = [ir.Variable(each.like(0)) for each in olds]
        with ir.loop(0, count * tiling.rows, tiling.rows) as place:
            for offset, largest, each in zip(offsets, news, tile_sums, strict=True):
                weights = lifted_exp(scores.load(place + offset, lanes) - largest, LIFT)
                scores.array.store(place + offset, weights)
                each.value = each.value + weights
        largest = ir.join(news)
        decay = exp(ir.join(olds) - largest)
        sum_exp = ir.multiply_add(
            block.sum_exp.load(0, tiling.rows), decay, ir.join([each.value for each in tile_sums])
        )
        unit = floats.inverse_power_above(ir.maximum(sum_exp, 2.0**LIFT))
        kept = decay * (unit / block.unit.load(0, tiling.rows))
        for panel, value in ((block.largest, largest), (block.sum_exp, sum_exp), (block.unit, unit)):
            panel.array.store(panel.at, value)
        return ir.split(kept, lanes), ir.split(unit, lanes)

    def _finish(self, block: Block, outputs: list[Cursor], first: Value, by_row: Panel) -> None:
        tiling = self.tiling
        features = tiling.operands.value_dim
        sum_exp = block.sum_exp.load(0, tiling.rows) * block.unit.load(0, tiling.rows)
        divisor = ir.select(sum_exp == 0, 1.0, sum_exp)
        with ir.loop(0, features.size) as feature:
            line = block.sums.moved(feature * tiling.rows)
            line.array.store(line.at, line.load(0, tiling.rows) / divisor)
        transpose_matrix(block.sums, by_row, (tiling.rows, features.pitch), features.padded, tiling.rows)
        with ir.loop(0, ir.minimum(ir.parameter("rows") - first, tiling.rows)) as row:
            statistics = (block.largest.load(row), block.sum_exp.load(row) * 2.0**-LIFT)
            self.outputs.store(
                outputs, first + row, features, by_row.array, row * features.pitch, *statistics
            )
