"""GEMV: a few rows times a large matrix, which is read once, in place, and decoded in registers.

Where the matrix runs along K, each result is a dot product. Where it runs along the columns, its rows are
scaled and added up (AXPY). A long K is cut into segments (split-K), whose partial sums a reduction adds.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, describe_outputs
from anyfloat.kernels.contraction.factors import Reader, pieces_of, split_k_outputs
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, Matrices
from anyfloat.kernels.cpu.gemm.gemv_quantized import QuantizedDots
from anyfloat.kernels.cpu.reduce import schedule_reduction
from anyfloat.kernels.cpu.sizes import GRAIN, GROUP_WORK, SEGMENT
from anyfloat.kernels.cpu.transposes import horizontal_sums
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import Bounds, divide, first_lanes, piece, vector_loop
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece, round_up
from anyfloat.kernels.tasks import deal_tasks, each_task
from anyfloat.numerics import number
from anyfloat.numerics.number import Number, NumberVariable, each_part, parts_of
from anyfloat.numerics.reducers import Sum

#: The most rows that share one pass over the matrix.
MOST_ROWS = 4
#: The most columns of one task. Both the rows and their accumulators wait in scratch space.
_STRIP = 4096
#: The most bytes of a strip that is read several times.
_CACHED_BYTES = 384 << 10
#: Room after each line in scratch space: for a last whole vector, and to spread lines over cache sets.
_SLACK = 80
#: The room for a row in scratch space. A quantized GEMV may stage it in a quarter more vectors.
_ROW_PITCH = SEGMENT * 5 // 4 + _SLACK
#: Lines of the matrix that are read side by side. They lie apart, so that each runs on into the next line.
_STREAMS = 4


@dataclass(frozen=True)
class GemvKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    accumulator: Sum
    merger: Merger
    batch: tuple[str, ...]
    rows: int
    streams: int
    lanes: int
    quantized: QuantizedDots | None

    @property
    def name(self) -> str:
        if self.quantized:
            return self.quantized.step.name
        return "gemv_dots" if self.right.access.inner == "depth" else "gemv_axpy"

    def body(self) -> None:
        cursors = [Cursor.at_start(each) for each in (self.left.access, self.right.access, *self.outputs)]
        factors = Numbers.shared(self.left.type, self.rows * _ROW_PITCH)
        accumulators = Numbers.shared(self.accumulator.type, self.rows * (_STRIP + _SLACK))
        with each_task(ir.i64) as task:
            rest, row_tile = divide(task, ir.parameter("row_tiles"))
            rest, strip = divide(rest, ir.parameter("strips"))
            batch, split = divide(rest, ir.parameter("splits"))
            left, right, *outputs = locate(cursors, self.batch, batch)
            first = row_tile * self.rows
            end = ir.parameter("row")
            columns = piece(strip, "strip", "column")
            depths = piece(split, "segment", "depth")
            with ir.loop(0, self.rows) as row:
                self._decode_row(left.moved("row", ir.minimum(first + row, end - 1)), factors, row, *depths)
            if self.quantized:
                self._quantized_dots(right, factors, accumulators, columns, depths)
            elif self.right.access.inner == "depth":
                self._dots(right, factors, accumulators, columns, depths)
            else:
                self._axpy(right, factors, accumulators, columns, depths)
            with ir.loop(first, ir.minimum(first + self.rows, end)) as row:
                targets = [cursor.moved("row", row).moved("depth", split) for cursor in outputs]
                self._store_row(targets, accumulators, row - first, *columns)

    def _decode_row(self, cursor: Cursor, factors: Numbers, row: Value, start: Value, stop: Value) -> None:
        if self.quantized:
            lanes = self.quantized.step.length
        else:
            lanes = 8 if self.left.access.is_gathered else self.lanes

        def step(index: Value, count: Value | None) -> None:
            if self.quantized and count is not None:
                self.quantized.stage(
                    cursor, index, count, factors.array, _factor_place(row, start.like(0)), start
                )
            else:
                factors.store(_factor_place(row, index - start), self.left.load(cursor, index, lanes, count))

        vector_loop(start, stop, lanes, step, once=True)

    def _dots(
        self, right: Cursor, factors: Numbers, accumulators: Numbers, columns: Bounds, depths: Bounds
    ) -> None:
        first, end = columns
        start, stop = depths
        lanes = self.lanes
        width = min(ir.target().lanes(self.accumulator.type.element), lanes)
        whole = start + ((stop - start) & -lanes)
        apart = (end - first + (self.streams - 1)) // self.streams
        with ir.loop(first, first + apart) as column:
            lines = [
                right.moved("column", ir.minimum(column + n * apart, end - 1)) for n in range(self.streams)
            ]
            sums = [
                [NumberVariable(self.accumulator.type.constant(0, width)) for _ in range(self.rows)]
                for _ in lines
            ]
            with ir.loop(start, whole, lanes) as index:
                for line, own in zip(lines, sums, strict=True):
                    line.prefetch(index)
                    for n, part in enumerate(pieces_of(self.right.load(line, index, lanes, None), width)):
                        for row, accumulator in enumerate(own):
                            factor = factors.load(_factor_place(row, index - start + n * width), width)
                            accumulator.value = number.multiply_add(factor, part, accumulator.value)
            for n, own in enumerate(sums):
                for row, accumulator in enumerate(own):
                    accumulators.store(
                        _accumulator_place(row, column - first + n * apart),
                        _horizontal_sum(accumulator.value),
                    )
        with ir.when(whole < stop), ir.loop(first, end) as column:
            last = self.right.load(right.moved("column", column), whole, lanes, stop - whole)
            with ir.loop(0, self.rows) as each:
                factor = factors.load(_factor_place(each, whole - start), lanes)
                products = number.multiply_add(factor, last, self.accumulator.type.constant(0, lanes))
                kept = each_part(lambda part: ir.select(first_lanes(stop - whole, part), part, 0), products)
                place = _accumulator_place(each, column - first)
                accumulators.store(place, number.add(accumulators.load(place), _horizontal_sum(kept)))

    def _quantized_dots(
        self, right: Cursor, factors: Numbers, accumulators: Numbers, columns: Bounds, depths: Bounds
    ) -> None:
        """Neighbouring lines are read together, and their accumulators share one horizontal sum."""
        first, end = columns
        quantized = self.quantized
        assert quantized
        places = [_factor_place(row, first.like(0)) for row in range(self.rows)]

        def multiply(inner: QuantizedDots) -> None:
            with ir.loop(first, end, self.streams) as column:
                sums = inner.dots(right, (column, end), self.streams, depths, factors.array, places)
                for row, own in enumerate(sums):
                    accumulators.store(_accumulator_place(row, column - first), horizontal_sums(own))

        if careful := quantized.careful():
            with ir.when(~quantized.are_finite(factors.array, places, depths[1] - depths[0]), rarely=True):
                multiply(careful)
            with ir.otherwise():
                multiply(quantized)
        else:
            multiply(quantized)

    def _axpy(
        self, right: Cursor, factors: Numbers, accumulators: Numbers, columns: Bounds, depths: Bounds
    ) -> None:
        first, end = columns
        start, stop = depths
        lanes = self.lanes
        apart = (stop - start) // self.streams
        with ir.loop(0, self.rows) as row, ir.loop(0, end - first, lanes) as place:
            accumulators.store(_accumulator_place(row, place), self.accumulator.type.constant(0, lanes))

        def add_lines(step: Value, count: int, low: Value, high: Value, *, is_whole: bool) -> None:
            lines = [right.moved("depth", step + n * apart) for n in range(count)]
            scales = [
                [factors.load(_factor_place(row, step - start + n * apart)) for row in range(self.rows)]
                for n in range(count)
            ]
            with ir.loop(low, high, lanes) as index:
                places = [_accumulator_place(row, index - first) for row in range(self.rows)]
                sums = [accumulators.load(place, lanes) for place in places]
                for line, own in zip(lines, scales, strict=True):
                    line.prefetch(index)
                    vector = self.right.load(
                        line, index, lanes, None if is_whole else ir.minimum(high - index, lanes)
                    )
                    sums = [
                        number.multiply_add(scale, vector, old) for scale, old in zip(own, sums, strict=True)
                    ]
                for place, accumulator in zip(places, sums, strict=True):
                    accumulators.store(place, accumulator)

        whole = first + ((end - first) & -lanes)
        deep = start + apart * self.streams
        with ir.loop(start, start + apart) as step:
            add_lines(step, self.streams, first, whole, is_whole=True)
        # What is left: the last columns of those lines, and then the last lines.
        with ir.loop(ir.select(whole < end, start, deep), stop) as step:
            add_lines(step, 1, ir.select(step < deep, whole, first), end, is_whole=False)

    def _store_row(
        self, targets: list[Cursor], accumulators: Numbers, row: Value, start: Value, stop: Value
    ) -> None:
        def step(index: Value, count: Value | None) -> None:
            accumulator = accumulators.load(_accumulator_place(row, index - start), 8)
            self.merger.store(targets, index, parts_of(accumulator), count)

        vector_loop(start, stop, 8, step, once=True)


def _factor_place(row: ir.Operand, index: Value) -> Value:
    return index + row * _ROW_PITCH


def _accumulator_place(row: ir.Operand, index: Value) -> Value:
    return index + row * (_STRIP + _SLACK)


def _horizontal_sum(x: Number) -> Number:
    return each_part(lambda part: ir.fold_lanes(part, Value.__add__), x)


def schedule_gemv(schedule: Schedule, product: Matrices) -> None:
    columns = product.n
    k = product.k
    accumulator = product.accumulator
    is_dots = columns < 8 or (k >= 16 and not product.right.runs_along(COLUMN, DEPTH))
    arguments = product.sizes()
    left = Reader.of(arguments, "left", product, product.left, "depth")
    right = Reader.of(arguments, "right", product, product.right, "depth" if is_dots else "column")
    rows = even_piece(product.m, MOST_ROWS // accumulator.type.parts)
    lanes = right.lanes(schedule.target)
    lanes = min(lanes, max(1 << (k if is_dots else columns).bit_length() - 1, 8))
    streams = _STREAMS if rows * accumulator.type.parts <= 2 and not right.access.is_gathered else 2
    quantized = QuantizedDots.of(schedule.target, left, right, product) if is_dots else None
    # A task reads enough of the matrix to make decoding the rows, and storing its sums, a small part of it.
    if is_dots:
        segment = even_piece(k, SEGMENT, quantized.grain if quantized else GRAIN)
        least = min(max(columns // 16, 32), 128)
        strip = even_piece(columns, min(max(GROUP_WORK // 8 // min(segment, k), least), _STRIP), 8)
        if product.m > rows:  # The tiles of rows that follow find the strip in the cache.
            line_bytes = min(segment, k) * right.access.format.storage_bits // 8
            strip = even_piece(columns, min(strip, _CACHED_BYTES // max(line_bytes, 1)), 8)
        streams = 1 if columns == 1 else streams
    else:
        strip = even_piece(columns, _STRIP // rows * 4 // max(accumulator.type.bytes, 4), GRAIN)
        segment = even_piece(k, 256, GRAIN)
    splits = ceiling(k, segment)
    strips = ceiling(columns, strip)
    row_tiles = ceiling(product.m, rows)
    tasks = product.batches * splits * strips * row_tiles
    group_tasks = max(GROUP_WORK // 8 // (min(segment, k) * rows * (min(strip, columns) + 1)), 1)
    if row_tiles == 2:
        group_tasks = round_up(group_tasks, row_tiles)
    arguments |= {
        "segment": segment,
        "splits": splits,
        "strip": strip,
        "strips": strips,
        "row_tiles": row_tiles,
    }
    arguments["count"] = k

    merger, written, remainder = split_k_outputs(schedule, product, splits)
    outputs = describe_outputs(arguments, written, product.labels, "column")
    kernel = GemvKernel(
        left, right, outputs, accumulator, merger, product.batch_labels, rows, streams, lanes, quantized
    )
    schedule.launch(kernel, deal_tasks(arguments, tasks, group_tasks), arguments)
    if remainder:
        schedule_reduction(schedule, remainder, k)
