"""Attention on matrix units, for operands that are exact in one 16-bit format.

A wave keeps 16 rows of the queries, of a tile's scores and of the results in its registers. A weight goes in
as the sum of some 16-bit numbers, so that it keeps more bits than the result has.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.attention import Features
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu import staging
from anyfloat.kernels.gpu.attention.tasks import FLAGS, AttentionSpec, Task, least_score, normalized
from anyfloat.kernels.gpu.matrix_units import SIDE, MatrixUnit, SharedTile
from anyfloat.kernels.gpu.staging import Source, Staging
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.loops import divide
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.hardware import exact_codes, to_float

Result = TypeVar("Result")
KEYS = 32
MOST_FEATURES = 128
#: Weights are multiplied by 2 to this power, which lifts the small ones into the format's normal range.
_LIFTS = {"half": 14, "bfloat": 30}


def rows_of(unit: MatrixUnit) -> int:
    return WORKGROUP_SIZE // unit.wave * SIDE


@dataclass(frozen=True)
class MmaKernel:
    spec: AttentionSpec
    unit: MatrixUnit
    #: The 16-bit numbers that a weight is the sum of.
    parts: int
    #: Whether a weight of 0 must hide its value, whatever that is.
    hides_values: bool
    #: Whether it flags the rows that are not finite, for a kernel that takes the whole range to do again.
    flags: bool
    name = "attention_mma"

    def body(self) -> None:
        unit = self.unit
        operands = self.spec.operands
        task = Task(self.spec, rows_of(unit))
        queries = Staging(unit, rows_of(unit), operands.head_dim.padded, is_along_depth=True)
        keys = Staging(unit, KEYS, operands.head_dim.padded, is_along_depth=True)
        values = Staging(unit, operands.value_dim.padded, KEYS, is_along_depth=False)
        stage_words = keys.words + values.words
        array = ir.shared_array(ir.u32, max(queries.words, 2 * stage_words))
        wave, lane = divide(task.thread, task.thread.like(unit.wave))
        first_row = wave * SIDE
        state = _Rows(self, task, first_row, lane)
        marks = _Marks(task.thread) if self.hides_values else None

        def tiles(stage: Value) -> tuple[SharedTile, SharedTile]:
            return keys.tile(array, stage * stage_words), values.tile(array, stage * stage_words + keys.words)

        def begin(stage: Value, first: Value) -> list[Callable[[], None]]:
            of_keys = self._source(task, task.key, operands.head_dim, first)
            own = self._source(task, task.value, operands.value_dim, first)
            own = marks.guarding(own, stage, first) if marks else own
            of_values = Source(_swapped(own.values), own.place and _swapped(own.place))
            key_tile, value_tile = tiles(stage)
            return [
                keys.begin(key_tile, of_keys, task.thread),
                values.begin(value_tile, of_values, task.thread),
            ]

        with ir.when(task.start < task.stop):
            tile = queries.tile(array, wave.like(0))
            queries.begin(tile, Source(task.query, None), task.thread)()
            ir.barrier()
            fragments = [
                unit.fragment(tile, lane, first_row, step) for step in range(operands.head_dim.padded // SIDE)
            ]
            ir.barrier()
            current = ir.Variable(wave.like(0))
            for finish in begin(current.value, task.start):
                finish()
            end = ir.select(first_row < task.count, task.end_of(first_row + (SIDE - 1)), 0)
            with ir.loop(task.start, task.stop, KEYS) as first:
                staging.arrive()
                stage = current.value
                finishes = begin(1 - stage, first + KEYS)
                with ir.when(first < end):
                    state.add(
                        fragments,
                        *tiles(stage),
                        first,
                        partial(marks.applied, stage, first) if marks else None,
                    )
                for finish in finishes:
                    finish()
                current.value = 1 - stage
            staging.arrive()
        state.store()

    def _source(self, task: Task, cursor: Cursor, features: Features, first: Value) -> Source:
        """The source of a tile of keys or values. Its lines are keys, and its steps features."""

        def place(key: Value, feature: Value, lanes: int) -> tuple[Cursor, Value, Value]:
            count = ir.select(first + key < task.stop, ir.minimum(features.size - feature, lanes), 0)
            return (
                task.line(cursor, first + key),
                ir.minimum(feature, (key.like(0) + features.size - 1) & -lanes),
                count,
            )

        def values(key: Value, feature: Value, lanes: int) -> Value:
            return task.of_key(cursor, features, first + key, feature, lanes)

        return Source(values, place if staging.can_copy(self.unit, cursor.access) else None)


def _swapped(function: Callable[[Value, Value, int], Result]) -> Callable[[Value, Value, int], Result]:
    return lambda line, step, lanes: function(step, line, lanes)


def _exp(x: Value, lift: int = 0) -> Value:
    power = ir.multiply_add(x, x.like(math.log2(math.e)), x.like(lift))
    return ir.instruction("rough_exp2", "rough_exp2", x.type, power)


class _Marks:
    """Marks on the keys whose values are not finite.

    Such a value would reach every row, since a unit multiplies it by 0 too. So it is staged as 0 and its key
    is marked. The rows that see that key become NaN, and are done again.
    """

    def __init__(self, thread: Value) -> None:
        #: For each stage and key, the first key of the last tile that has marked it.
        self._array = ir.shared_array(thread.type, 2 * KEYS)
        with ir.when(thread < 2 * KEYS):
            self._array.store(thread, -1)

    def guarding(self, source: Source, stage: Value, first: Value) -> Source:
        def values(key: Value, feature: Value, lanes: int) -> Value:
            run = source.values(key, feature, lanes)
            is_finite = floats.is_finite(run)
            with ir.when(ir.any_lane(~is_finite), rarely=True):
                self._array.store(stage * KEYS + key, first)
            return ir.select(is_finite, run, 0)

        return Source(values, None)

    def applied(self, stage: Value, first: Value, products: Value, key: Value) -> Value:
        found = self._array.load(stage * KEYS + key, products.lanes, manner="aligned")
        return ir.select(found == first, math.nan, products)


#: It takes a run of products, and the number of its first key in the tile.
_Marking = Callable[[Value, Value], Value]


class _Rows:
    """A thread's part of the online softmax of its wave's rows."""

    def __init__(self, kernel: MmaKernel, task: Task, first_row: Value, lane: Value) -> None:
        self._kernel = kernel
        self._unit = unit = kernel.unit
        self._task = task
        self._lane = lane
        self._rows = [first_row + each for each in unit.rows(lane)]
        self._ends = [task.end_of(each) for each in self._rows]
        self._largest = [ir.Variable(least_score(ir.f32)) for _ in self._rows]
        self._sums_exp = [ir.Variable(ir.constant(0, ir.f32)) for _ in self._rows]
        tiles = range(kernel.spec.operands.value_dim.padded // SIDE)
        self._sums = [ir.Variable(ir.constant(0, unit.sum_type)) for _ in tiles]

    def _of_row(self, x: Value, merge: Callable[[Value, Value], Value]) -> Value:
        for distance in self._unit.distances:
            x = merge(x, ir.subgroup_exchange(x, distance))
        return x

    def _scores(
        self, queries: list[Value], keys: SharedTile, line: int, first: Value, marking: _Marking | None
    ) -> Value:
        unit = self._unit
        products = ir.constant(0, unit.sum_type)
        for step, query in enumerate(queries):
            products = unit.add_product(products, query, unit.fragment(keys, self._lane, line, step))
        columns = [line + each for each in unit.columns(self._lane)]

        def scores(run: Value, row: Value, end: Value, key: Value) -> Value:
            return self._task.scores(marking(run, key) if marking else run, row, end, first + key)

        return unit.joined(
            [
                [scores(run, row, end, key) for run, key in zip(runs, columns, strict=True)]
                for runs, row, end in zip(unit.runs(products), self._rows, self._ends, strict=True)
            ]
        )

    def add(
        self,
        queries: list[Value],
        keys: SharedTile,
        values: SharedTile,
        first: Value,
        marking: _Marking | None,
    ) -> None:
        unit = self._unit
        scores = [self._scores(queries, keys, line, first, marking) for line in range(0, KEYS, SIDE)]
        old = [each.value for each in self._largest]
        new = [
            ir.maximum(before, self._of_row(own, ir.maximum))
            for before, own in zip(old, self._by_row(scores, ir.maximum), strict=True)
        ]
        factors = [_exp(before - after) for before, after in zip(old, new, strict=True)]
        weights = [_exp(each - unit.by_row(new), _LIFTS[unit.kind]) for each in scores]
        for n, added in enumerate(self._by_row(weights, Value.__add__)):
            self._largest[n].value = new[n]
            self._sums_exp[n].value = ir.multiply_add(self._sums_exp[n].value, factors[n], added)
        parts = [self._parts(each) for each in weights]
        for number, sums in enumerate(self._sums):
            fragments = [unit.fragment(values, self._lane, number * SIDE, step) for step in range(len(parts))]
            added = ir.constant(0, unit.sum_type)
            for part in reversed(range(self._kernel.parts)):
                for own, fragment in zip(parts, fragments, strict=True):
                    added = unit.add_product(added, own[part], fragment)
            sums.value = ir.multiply_add(sums.value, unit.by_row(factors), added)

    def _by_row(self, tiles: list[Value], merge: Callable[[Value, Value], Value]) -> list[Value]:
        """Merge all that the thread has of each of its rows."""
        rows = zip(*map(self._unit.runs, tiles), strict=True)
        return [ir.fold_lanes(ir.join([run for runs in row for run in runs]), merge) for row in rows]

    def _parts(self, weights: Value) -> list[Value]:
        """Give left operands that add up to the weights, the largest first."""
        kind = self._unit.kind
        parts = []
        for _ in range(self._kernel.parts):
            codes = exact_codes(kind, weights)
            parts.append(codes.bitcast(ir.u32))
            weights = weights - to_float(kind, codes)
        return parts

    def store(self) -> None:
        unit = self._unit
        task = self._task
        columns = unit.columns(self._lane)
        member = columns[0] // unit.run
        for n, row in enumerate(self._rows):
            sum_exp = self._of_row(self._sums_exp[n].value, Value.__add__)
            lowered = sum_exp * 2.0 ** -_LIFTS[unit.kind]
            task.store_statistics(row, self._largest[n].value, lowered, is_owner=member == 0)
            inverse = normalized(sum_exp.like(1), sum_exp)
            runs = [
                (number * SIDE + column, run * inverse)
                for number, sums in enumerate(self._sums)
                for column, run in zip(columns, unit.runs(sums.value)[n], strict=True)
            ]
            for feature, run in runs:
                task.store(row, feature, run)
            if self._kernel.flags:
                is_lost = ir.any_lane(~floats.is_finite(ir.join([run for _, run in runs])))
                with ir.when(row < task.count):
                    ir.buffer("flags", ir.u32).store(
                        (task.number + row) * FLAGS + member, is_lost.convert(ir.u32)
                    )
