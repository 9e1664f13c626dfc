"""The forward pass for a few rows, which reads the keys and values once, where they lie.

A head's keys are split among some tasks, by a length that is known only when they run. A second kernel merges
their results.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.attention import Operands, Outputs, at_row, keys_seen, masked, prefetch
from anyfloat.kernels.cpu.transposes import horizontal_sums
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide, first_lanes, piece
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics import floats
from anyfloat.numerics.elementary.exponential import exp
from anyfloat.numerics.machine import format_of

#: The keys of one step of the online softmax, and the fewest of a task.
_KEYS = 64
LEAST_SEGMENT = 128
#: In the workspace, a row's sums are followed by its largest score, its sum of weights and its sums' factor.
STATISTICS = 16


def _segment(rows: int, offset: Value) -> tuple[Value, Value]:
    """How many keys there are for all tasks, and for each."""
    keys = keys_seen(offset.like(rows - 1), offset)
    splits = ir.parameter("splits")
    return keys, ((keys + splits - 1) // splits + (LEAST_SEGMENT - 1)) & -LEAST_SEGMENT


@dataclass(frozen=True)
class DecodeKernel:
    operands: Operands
    rows: int
    #: Whether a weight of 0 must hide its value.
    hides_values: bool
    name = "attention_decode"

    @property
    def _pitch(self) -> int:
        return self.operands.value_dim.padded + STATISTICS

    def body(self) -> None:
        operands = self.operands
        type = operands.type
        features = operands.head_dim
        queries = ir.shared_array(type, self.rows * features.padded)
        weights = ir.shared_array(type, self.rows * _KEYS)
        partials = ir.buffer("partials", type)
        with each_task(ir.i64) as task:
            head, split = divide(task, ir.parameter("splits"))
            offset = operands.offset(head)
            keys, segment = _segment(self.rows, offset)
            stop = ir.minimum(split * segment + segment, keys)
            with ir.when(split * segment < stop):
                query, key, value, *masks = operands.located(
                    (operands.query, operands.key, operands.value, *operands.masks), head
                )
                origin = task * (self.rows * self._pitch)
                with ir.loop(0, self.rows) as row:
                    operands.stage(at_row(query, row), features, queries, row * features.padded)
                    with ir.loop(0, operands.value_dim.padded, STATISTICS) as index:
                        partials.store(
                            origin + row * self._pitch + index, ir.constant(0, type.vector(STATISTICS))
                        )
                    partials.store(
                        origin + (row + 1) * self._pitch - STATISTICS,
                        ir.vector_constant((format_of(type).min, 0, 1, 0), type),
                    )
                with ir.loop(split * segment, stop, _KEYS) as first:
                    count = ir.minimum(stop - first, _KEYS)
                    dots = self._dots(key, value, queries, first, count)
                    kept = ir.private_array(type, self.rows)
                    with ir.loop(0, self.rows) as row:
                        seen = ir.minimum(keys_seen(row, offset) - first, count)
                        self._scores(dots, weights, masks, row, first, count, seen)
                        kept.store(
                            row, self._softmax(weights, row, origin + (row + 1) * self._pitch - STATISTICS)
                        )
                    self._add_values(key, value, weights, kept, origin, (first, keys), count)

    def _dots(self, key: Cursor, value: Cursor, queries: Array, first: Value, count: Value) -> Array:
        """For each row and key, a vector whose lanes add up to their product. It prefetches the values."""
        operands = self.operands
        features = operands.head_dim
        lanes = ir.target().lanes(operands.type)
        width = features.width()
        dots = ir.shared_array(operands.type, self.rows * _KEYS * lanes)
        with ir.loop(0, count) as number:
            prefetch(value.moved("token", first + number), operands.value_dim)
            line = key.moved("token", first + number)
            sums = [ir.Variable(ir.constant(0, operands.type.vector(lanes))) for _ in range(self.rows)]
            with ir.loop(0, features.padded, width) as index:
                for n, part in enumerate(ir.split(operands.load(line, features, index, width), lanes)):
                    for row, each in enumerate(sums):
                        own = queries.load(index + (row * features.padded + n * lanes), lanes)
                        each.value = ir.multiply_add(own, part, each.value)
            for row, each in enumerate(sums):
                dots.store(number * lanes + row * _KEYS * lanes, each.value)
        return dots

    def _scores(
        self,
        dots: Array,
        weights: Array,
        masks: list[Cursor],
        row: Value,
        first: Value,
        count: Value,
        seen: Value,
    ) -> None:
        operands = self.operands
        lanes = ir.target().lanes(operands.type)
        weights.store(row * _KEYS, ir.constant(-math.inf, operands.type.vector(_KEYS)))
        with ir.loop(0, seen, lanes) as key:
            place = (row * _KEYS + key) * lanes
            scores = (
                horizontal_sums([dots.load(place + n * lanes, lanes) for n in range(lanes)]) * operands.scale
            )
            if masks:
                scores = masked(
                    scores, operands.bias(masks, row, first + key, lanes, ir.minimum(count - key, lanes))
                )
            weights.store(row * _KEYS + key, ir.select(first_lanes(seen - key, scores), scores, -math.inf))

    def _softmax(self, weights: Array, row: Value, at: Value) -> Value:
        """Turn a row's scores into weights whose sum stays under 1, and give the factor for its old sums."""
        partials = ir.buffer("partials", self.operands.type)
        old, old_sum, old_unit = (partials.load(at + n) for n in range(3))
        scores = weights.load(row * _KEYS, _KEYS)
        largest = ir.fold_lanes(ir.maximum(scores, old), ir.maximum)
        powers = exp(scores - largest)
        decay = exp(old - largest)
        sum_exp = ir.multiply_add(old_sum, decay, ir.fold_lanes(powers, operator.add))
        unit = floats.inverse_power_above(ir.maximum(sum_exp, 1.0))
        weights.store(row * _KEYS, powers * unit)
        for n, each in enumerate((largest, sum_exp, unit)):
            partials.store(at + n, each)
        return decay * (unit / old_unit)

    def _add_values(
        self,
        key: Cursor,
        value: Cursor,
        weights: Array,
        kept: Array,
        origin: Value,
        span: tuple[Value, Value],
        count: Value,
    ) -> None:
        """Add a tile's weighted values, and prefetch the next keys. `span` goes on to the last key."""
        first, end = span
        operands = self.operands
        features = operands.value_dim
        target = ir.target()
        partials = ir.buffer("partials", operands.type)
        vectors = max(target.vector_registers * 3 // 4 // self.rows, 1)
        width = features.width(min(target.lanes(operands.type) << vectors.bit_length() - 1, 64))
        with ir.loop(0, features.size, width) as index:
            sums = [ir.Variable(ir.constant(0, operands.type.vector(width))) for _ in range(self.rows)]
            with ir.loop(0, count) as number:
                prefetch(key.moved("token", ir.minimum(first + number + _KEYS, end - 1)), operands.head_dim)
                values = operands.load(value.moved("token", first + number), features, index, width)
                for row, each in enumerate(sums):
                    weight = weights.load(number + row * _KEYS)
                    new = ir.multiply_add(weight, values, each.value)
                    each.value = ir.select(weight == 0, each.value, new) if self.hides_values else new
            for row, each in enumerate(sums):
                place = origin + index + row * self._pitch
                partials.store(
                    place, ir.multiply_add(partials.load(place, width), kept.load(row), each.value)
                )


@dataclass(frozen=True)
class MergeKernel:
    operands: Operands
    outputs: Outputs
    rows: int
    name = "attention_merge"

    def body(self) -> None:
        operands = self.operands
        type = operands.type
        features = operands.value_dim
        pitch = features.padded + STATISTICS
        partials = ir.buffer("partials", type)
        merged = ir.shared_array(type, features.padded)
        apart = self.rows * pitch
        with ir.loop(*piece(ir.group_index(), "group_heads", "heads")) as head, ir.loop(0, self.rows) as row:
            keys, segment = _segment(self.rows, operands.offset(head))
            start = head * ir.parameter("splits") * apart + row * pitch
            stop = start + (keys + segment - 1) // segment * apart
            largest = ir.Variable(ir.constant(format_of(type).min, type))
            with ir.loop(start + features.padded, stop, apart) as at:
                largest.value = ir.maximum(partials.load(at), largest.value)
            sum_exp = ir.Variable(ir.constant(0, type))
            with ir.loop(start + features.padded, stop, apart) as at:
                decay = exp(partials.load(at) - largest.value)
                sum_exp.value = ir.multiply_add(partials.load(at + 1), decay, sum_exp.value)
                partials.store(at, decay / partials.load(at + 2))
            divisor = ir.select(sum_exp.value == 0, 1.0, sum_exp.value)
            unit = floats.inverse_power_above(divisor)
            with ir.loop(0, features.padded, STATISTICS) as index:
                sums = ir.Variable(ir.constant(0, type.vector(STATISTICS)))
                with ir.loop(start, stop, apart) as at:
                    factor = partials.load(at + features.padded) * unit
                    sums.value = ir.multiply_add(partials.load(at + index, STATISTICS), factor, sums.value)
                merged.store(index, sums.value / (divisor * unit))
            outputs = operands.located(self.outputs.accesses, head)
            self.outputs.store(outputs, row, features, merged, row.like(0), largest.value, sum_exp.value)
