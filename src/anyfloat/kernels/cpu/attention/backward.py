"""The backward pass, which finds each tile's weights again from the rows' statistics.

A head's rows are dealt to a few tasks, each of which adds up gradients of its own for the keys and values.
"""

from __future__ import annotations

import math
import operator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.attention import Features, at_row
from anyfloat.kernels.cpu.attention.tiles import (
    KEYS,
    Broadcast,
    Tiling,
    multiply,
    transpose_matrix,
    whole_lines,
)
from anyfloat.kernels.cpu.gemm.microkernel import Panel
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics.elementary.exponential import exp
from anyfloat.numerics.number import NumberType, parts_of


class _Block(NamedTuple):
    """A block's place in each of a task's arrays."""

    queries: Panel
    gradients: Panel
    #: The queries and gradients again, transposed. These and all that follow have a row in each lane.
    lanes_of_queries: Panel
    lanes_of_gradients: Panel
    query_gradients: Panel
    #: For each row: its largest score, the factor that normalizes its weights, and their gradients' mean.
    largest: Panel
    inverse: Panel
    mean: Panel
    limits: Panel


@dataclass(frozen=True)
class BackwardKernel:
    tiling: Tiling
    #: The result's gradient, the unrounded result, the statistics, and the gradients of query, key and value.
    accesses: tuple[Access, ...]
    name = "attention_backward"

    def body(self) -> None:
        tiling = self.tiling
        operands = tiling.operands
        head_dim = operands.head_dim
        value_dim = operands.value_dim
        lengths = (
            head_dim.pitch,
            value_dim.pitch,
            head_dim.padded,
            value_dim.padded,
            head_dim.padded,
            1,
            1,
            1,
        )
        arrays = [tiling.scratch(tiling.blocks * tiling.rows * each) for each in lengths]
        arrays.append(Panel(ir.shared_array(ir.i32, tiling.blocks * tiling.rows), arrays[0].at))

        def block(number: Value) -> _Block:
            return _Block(
                *(each.moved(number * tiling.rows * n) for each, n in zip(arrays, (*lengths, 1), strict=True))
            )

        with each_task(ir.i64) as task:
            head, part = divide(task, ir.parameter("parts"))
            offset = operands.offset(head)
            accesses = (operands.query, operands.key, operands.value, *self.accesses, *operands.masks)
            query, key, value, *others = operands.located(accesses, head)
            gradient, result, statistics, of_query, of_key, of_value, *masks = others
            targets = [
                self._cleared(each.moved("head", part), own)
                for each, own in ((of_key, head_dim), (of_value, value_dim))
            ]
            task_rows = ir.parameter("task_rows")
            with ir.loop(part * task_rows, ir.parameter("rows"), ir.parameter("parts") * task_rows) as start:
                blocks = (
                    ir.minimum(ir.parameter("rows") - start, task_rows) + (tiling.rows - 1)
                ) // tiling.rows
                magnitudes = tiling.magnitudes()
                with ir.loop(0, blocks) as number:
                    sources = [query, gradient, result, statistics]
                    self._begin(block(number), sources, start + number * tiling.rows, magnitudes)
                    tiling.store_limits(*block(number).limits, start + number * tiling.rows, offset)
                keys = block(blocks - 1).limits.load(tiling.rows - 1).convert(ir.i64)
                with ir.loop(0, keys, KEYS) as first:
                    count = ir.minimum(keys - first, KEYS)
                    staged_keys, key_magnitudes = tiling.staged_keys(key, head_dim, first, count)
                    staged_values, _ = tiling.staged_keys(value, value_dim, first, count)
                    is_unusual = tiling.reaches(ir.maximum(key_magnitudes, magnitudes.value), math.inf)
                    with ir.loop(0, blocks) as number:
                        rows = start + number * tiling.rows
                        self._tile(
                            block(number),
                            (staged_keys, staged_values),
                            targets,
                            masks,
                            (rows, first),
                            is_unusual,
                        )
                with ir.loop(0, blocks) as number:
                    self._finish(block(number), of_query, start + number * tiling.rows)

    def _cleared(self, cursor: Cursor, features: Features) -> Panel:
        """A task's gradients of the keys or the values, which are dense and padded."""
        tiling = self.tiling
        target = Panel(ir.buffer(cursor.access.name, tiling.operands.type), cursor.offset)
        with ir.loop(0, whole_lines(ir.parameter("keys")) * features.padded, tiling.lanes) as place:
            target.array.store(target.at + place, ir.constant(0, tiling.operands.type.vector(tiling.lanes)))
        return target

    def _begin(self, block: _Block, cursors: list[Cursor], first: Value, magnitudes: ir.Variable) -> None:
        tiling = self.tiling
        operands = tiling.operands
        head_dim = operands.head_dim
        value_dim = operands.value_dim
        lanes = tiling.lanes
        with ir.loop(0, tiling.rows) as row:
            last = ir.parameter("rows") - 1
            query, gradient, result, statistics = (
                at_row(each, ir.minimum(first + row, last)) for each in cursors
            )
            operands.stage(query, head_dim, *block.queries.moved(row * head_dim.pitch), magnitudes)
            gradients = block.gradients.moved(row * value_dim.pitch)
            operands.stage(gradient, value_dim, *gradients, magnitudes)
            sums = ir.Variable(ir.constant(0, operands.type.vector(lanes)))
            is_used = ir.Variable(sums.value != 0)
            with ir.loop(0, value_dim.padded, lanes) as index:
                own = gradients.load(index, lanes)
                sums.value = ir.multiply_add(own, operands.load(result, value_dim, index, lanes), sums.value)
                is_used.value = is_used.value | (own != 0)
            largest, sum_exp = (
                parts_of(statistics.load(row.like(n), 1, None, NumberType(operands.type)))[0] for n in (0, 1)
            )
            # A row whose gradient is 0 passes none on, so it gets weights of 0.
            counts = ir.any_lane(is_used.value) & (first + row <= last) & (sum_exp != 0)
            inverse = ir.select(counts, 1 / sum_exp, 0.0)
            magnitudes.value = ir.maximum(magnitudes.value, abs(inverse).bitcast(operands.type.signed))
            mean = ir.fold_lanes(sums.value, operator.add)
            for panel, value in ((block.largest, largest), (block.inverse, inverse), (block.mean, mean)):
                panel.array.store(panel.at + row, value)
        for source, target, features in (
            (block.queries, block.lanes_of_queries, head_dim),
            (block.gradients, block.lanes_of_gradients, value_dim),
        ):
            transpose_matrix(source, target, (features.pitch, tiling.rows), tiling.rows, features.padded)
        with ir.loop(0, tiling.rows * head_dim.padded, lanes) as place:
            block.query_gradients.array.store(
                block.query_gradients.at + place, ir.constant(0, operands.type.vector(lanes))
            )

    def _tile(
        self,
        block: _Block,
        staged: tuple[Panel, Panel],
        targets: list[Panel],
        masks: list[Cursor],
        corner: tuple[Value, Value],
        is_unusual: Value,
    ) -> None:
        tiling = self.tiling
        operands = tiling.operands
        first_row, first = corner
        keys, values = staged
        weights = tiling.scratch(KEYS * tiling.rows)
        of_scores = tiling.scratch(KEYS * tiling.rows)
        count = ir.minimum(block.limits.load(tiling.rows - 1).convert(ir.i64) - first, KEYS)

        def add_gradients(*, skips_zeros: bool) -> None:
            def finish(feature: Value, offset: int, new: Value) -> None:
                _add_to(block.query_gradients.moved(feature * tiling.rows + offset), new)

            self._add_by_key(
                weights, block.gradients, operands.value_dim, targets[1], first, count, skips_zeros
            )
            self._add_by_key(
                of_scores, block.queries, operands.head_dim, targets[0], first, count, skips_zeros
            )
            shape = (operands.head_dim.size, tiling.vectors, count)
            multiply(
                Broadcast(keys, 1, operands.head_dim.pitch),
                of_scores,
                tiling.rows,
                shape,
                finish,
                skips_zeros=skips_zeros,
            )

        with ir.when(count > 0):
            bias, is_seen = tiling.bias(masks, first_row, first, count) if masks else (None, None)
            with nullcontext() if is_seen is None else ir.when(is_seen):
                tiling.products(
                    keys, operands.head_dim, block.lanes_of_queries, count, weights, operands.scale
                )
                tiling.hide(weights, bias, block.limits, first, count)
                tiling.products(values, operands.value_dim, block.lanes_of_gradients, count, of_scores, None)
                self._softmax_gradient(block, weights, of_scores, count)
                with ir.when(is_unusual, rarely=True):
                    add_gradients(skips_zeros=True)
                with ir.otherwise():
                    add_gradients(skips_zeros=False)

    def _softmax_gradient(self, block: _Block, scores: Panel, gradients: Panel, count: Value) -> None:
        """Turn the scores into weights, and the weights' gradients into those of the products."""
        tiling = self.tiling
        lanes = tiling.lanes
        with ir.loop(0, tiling.rows, lanes) as offset:
            largest, inverse, mean = (
                each.load(offset, lanes) for each in (block.largest, block.inverse, block.mean)
            )
            with ir.loop(offset, whole_lines(count) * tiling.rows, tiling.rows) as place:
                # The forward pass may have added a score's terms in another order.
                powers = exp(ir.minimum(0.0, scores.load(place, lanes) - largest))
                is_hidden = (powers == 0) | (inverse == 0)
                weights = powers * inverse
                products = weights * (gradients.load(place, lanes) - mean) * tiling.operands.scale
                scores.array.store(place, ir.select(is_hidden, 0.0, weights))
                gradients.array.store(place, ir.select(is_hidden, 0.0, products))

    def _add_by_key(
        self,
        tile: Panel,
        rows: Panel,
        features: Features,
        target: Panel,
        first: Value,
        count: Value,
        skips_zeros: bool,
    ) -> None:
        """Add a tile times a block's rows to the gradients of the keys or the values."""
        tiling = self.tiling
        most = ir.target().vector_registers // 8
        vectors = max(n for n in range(1, most + 1) if features.padded // tiling.lanes % n == 0)
        with ir.loop(0, features.padded, vectors * tiling.lanes) as index:

            def finish(key: Value, offset: int, new: Value) -> None:
                _add_to(target.moved((first + key) * features.padded + index + offset), new)

            shape = (count, vectors, tiling.rows)
            multiply(
                Broadcast(tile, tiling.rows, 1),
                rows.moved(index),
                features.pitch,
                shape,
                finish,
                skips_zeros=skips_zeros,
            )

    def _finish(self, block: _Block, target: Cursor, first: Value) -> None:
        tiling = self.tiling
        features = tiling.operands.head_dim
        transpose_matrix(
            block.query_gradients, block.queries, (tiling.rows, features.pitch), features.padded, tiling.rows
        )
        with ir.loop(0, ir.minimum(ir.parameter("rows") - first, tiling.rows)) as row:
            line = at_row(target, first + row)
            with ir.loop(0, features.size, tiling.lanes) as index:
                values = block.queries.load(row * features.pitch + index, tiling.lanes)
                count = ir.minimum(features.size - index, tiling.lanes) if features.is_padded else None
                line.store(index, (values.bitcast(values.type.unsigned),), count)


def _add_to(place: Panel, new: Value) -> None:
    place.array.store(place.at, place.load(0, new.lanes) + new)
