"""Tiled GEMM on matrix units (the MMA instruction), for elements that are exact in 16 bits or are bytes.

While one pair of tiles is multiplied, the next is on its way into shared memory. A unit adds up only one
span of terms, since it cuts its sums toward zero. Those join float32 accumulators, times any block's scale.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product as every
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import float32
from anyfloat.formats.catalogue import int32
from anyfloat.ir import Array, Target, Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.contraction.matrices import Factor, Matrices, fits
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu import staging
from anyfloat.kernels.gpu.gemm import scales
from anyfloat.kernels.gpu.gemm.tiles import Tile
from anyfloat.kernels.gpu.matrix_units import SIDE, MatrixUnit
from anyfloat.kernels.gpu.staging import Source, Staging
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.loops import divide
from anyfloat.kernels.merging import Merger
from anyfloat.numerics import floats
from anyfloat.numerics.number import parts_of

COLUMNS = 128
#: The steps of a tile in shared memory.
_STEPS = 2
#: Sums leave through shared memory in rows of this pitch, so that a thread stores so many side by side.
_OUT_PITCH = COLUMNS + 8
_OUT_RUN = 8
#: As an integer, 1.5 * 2^23. A small integer that is added to it can be read as a float.
_MAGIC = 0x4B400000
#: A second scale beyond this could bring up what the first has made subnormal.
_LARGEST_SECOND_SCALE = 2.0**10


class MmaChoice(NamedTuple):
    unit: MatrixUnit
    #: For each operand, whether its scales are applied to the sums.
    is_scaled: tuple[bool, bool]
    #: The steps of a span.
    span: int


def choose(target: Target, product: Matrices) -> MmaChoice | None:
    factors = (product.left, product.right)
    if product.accumulator.format not in (float32, int32):
        return None
    spans = [scales.span_of(product, each) for each in factors]
    if all(span and each.operand.format.as_block.offset for span, each in zip(spans, factors, strict=True)):
        return None
    for kind in ("byte",) if product.accumulator.format is int32 else ("byte", "bfloat", "half"):
        unit = MatrixUnit.of(target, kind)
        if unit and all(map(partial(_takes, unit), factors, spans)):
            steps = min(span or scales.LONGEST_SPAN for span in spans) // unit.depth
            return MmaChoice(unit, (bool(spans[0]), bool(spans[1])), min(steps, _STEPS))
    return None


def _takes(unit: MatrixUnit, factor: Factor, span: int) -> bool:
    format = factor.format
    if format is None or format.kind == "c" or (span and span < unit.depth):
        return False
    ends = scales.integer_range(format) if span or not format.is_block else None
    if unit.kind == "byte":
        return ends is not None and -128 <= ends[0] <= ends[1] <= 127
    half = staging.FORMATS[unit.kind]
    if ends is not None and max(map(abs, ends)) <= 1 << half.precision:
        return True
    return not format.as_block.zero_point and half.holds(format.code_format) if span else fits(format, half)


class _Side:
    """One operand of a workgroup: its two stages in shared memory, with their scales and offsets."""

    def __init__(self, kernel: "MmaKernel", tile: Tile, number: int) -> None:
        self._tile = tile
        self._unit, is_scaled, span = kernel.choice
        self._reader = (kernel.left, kernel.right)[number]
        self._cursor = (tile.left, tile.right)[number]
        self._across = ("row", "column")[number]
        self._lines = (kernel.rows, COLUMNS)[number]
        self._terms = span * self._unit.depth
        self._is_second = all(is_scaled) and number == 1
        access = self._reader.access
        self.staging = Staging(self._unit, self._lines, _STEPS * self._unit.depth, access.inner == "depth")
        self.is_scaled = is_scaled[number]
        exact = self._reader.prologue.exact_format
        #: Whether it is decoded whole, so that a scale can take its bits below bfloat16's last.
        self.underflows = not self.is_scaled and exact is not None and exact.is_block
        self._count = self._lines * _STEPS // span
        self.scales = ir.shared_array(ir.f32, 2 * self._count) if self.is_scaled else None
        has_offsets = self.is_scaled and "offsets" in access.format.parts
        self.offsets = ir.shared_array(ir.f32, 2 * self._count) if has_offsets else None

    def begin(self, array: Array, origin: Value, stage: Value, first: Value) -> Callable[[], None]:
        """Start to fill a stage with the terms from one on, and give what finishes that."""
        tile = self._tile
        reader = self._reader
        is_whole = reader.prologue.exact_format is reader.access.format and reader.prologue.is_one_cast
        is_copied = is_whole and staging.can_copy(self._unit, reader.access)

        def place(line: Value, step: Value, lanes: int) -> tuple[Cursor, Value, Value]:
            return tile.run(reader.access, self._cursor, self._across, line, first + step, lanes)

        source = Source(
            lambda line, step, lanes: self._values(line, first + step, lanes), place if is_copied else None
        )
        finish_codes = self.staging.begin(self.staging.tile(array, origin), source, tile.thread)
        stores = list(self._shared_parts(stage, first))

        def finish() -> None:
            finish_codes()
            for target, index, value in stores:
                target.store(index, value)

        return finish

    def _values(self, line: Value, step: Value, lanes: int) -> Value:
        type = ir.i32 if self._unit.kind == "byte" else ir.f32
        reader = scales.Unscaled(self._reader.access, type) if self.is_scaled else self._reader
        (values,) = parts_of(self._tile.load(reader, self._cursor, self._across, line, step, lanes))
        # A value that bfloat16 cannot hold becomes NaN, so that `_repair` computes its results again.
        return (
            ir.select((values.bitcast(ir.u32) & 0xFFFF) != 0, math.nan, values) if self.underflows else values
        )

    def _shared_parts(self, stage: Value, first: Value) -> Iterator[tuple[Array, Value, Value]]:
        for task in staging.tasks_of(self._tile.thread, self._count) if self.scales else ():
            span, line = divide(task, task.like(self._lines))
            step = first + span * self._terms
            cursor, index, _ = self._tile.run(self._reader.access, self._cursor, self._across, line, step, 1)
            (scale,) = scales.scales_of(cursor, index, 1)
            scale = (
                ir.select(abs(scale) > _LARGEST_SECOND_SCALE, math.nan, scale) if self._is_second else scale
            )
            assert self.scales
            yield self.scales, stage * self._count + task, scale
            if self.offsets:
                yield self.offsets, stage * self._count + task, scales.offsets_of(cursor, index, 1)[0]

    def of_sums(self, array: Array | None, stage: Value, span: int, lane: Value, line: Value) -> Value | None:
        """Give the scale or the offset of each of a thread's sums, in the tile that begins at a line."""
        if array is None:
            return None
        unit = self._unit
        place = stage * self._count + span * self._lines + line
        if self._across == "row":
            return unit.by_row([array.load(place + row) for row in unit.rows(lane)])
        return unit.by_column(
            [array.load(place + each, unit.run, manner="aligned") for each in unit.columns(lane)]
        )


@dataclass(frozen=True)
class MmaKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    merger: Merger
    batch: tuple[str, ...]
    choice: MmaChoice
    #: A tile's rows, 32 or 128. Its waves stand in two rows.
    rows: int
    index: Type
    name = "gemm_mma"

    def body(self) -> None:
        accesses = (self.left.access, self.right.access, *self.outputs)
        tile = Tile(self.index, accesses, self.batch, (self.rows, COLUMNS))
        unit = self.choice.unit
        sides = (_Side(self, tile, 0), _Side(self, tile, 1))
        stage_words = sum(each.staging.words for each in sides)
        array = ir.shared_array(ir.u32, 2 * stage_words)
        wave, lane = divide(tile.thread, tile.thread.like(unit.wave))
        across = WORKGROUP_SIZE // unit.wave // 2
        down, along = divide(wave, wave.like(across))
        rows = [down * (self.rows // 2) + n for n in range(0, self.rows // 2, SIDE)]
        columns = [along * (COLUMNS // across) + n for n in range(0, COLUMNS // across, SIDE)]
        type = self.left.type.element.vector(unit.sum_type.lanes)
        accumulators = [[ir.Variable(ir.constant(0, type)) for _ in columns] for _ in rows]

        def origins(stage: Value) -> list[Value]:
            return [stage * stage_words, stage * stage_words + sides[0].staging.words]

        def begin(stage: Value, first: Value) -> list[Callable[[], None]]:
            return [
                side.begin(array, each, stage, first)
                for side, each in zip(sides, origins(stage), strict=True)
            ]

        current = ir.Variable(tile.start.like(0))
        for finish in begin(current.value, tile.start):
            finish()
        with ir.loop(tile.start, tile.stop, _STEPS * unit.depth) as first:
            staging.arrive()
            stage = current.value
            finishes = begin(1 - stage, first + _STEPS * unit.depth)
            tiles = [side.staging.tile(array, each) for side, each in zip(sides, origins(stage), strict=True)]
            for span in range(_STEPS // self.choice.span):
                steps = range(span * self.choice.span, (span + 1) * self.choice.span)
                lefts, rights = (
                    [
                        _Lines(
                            [unit.fragment(shared, lane, line, step) for step in steps],
                            side.of_sums(side.scales, stage, span, lane, line),
                            side.of_sums(side.offsets, stage, span, lane, line),
                        )
                        for line in lines
                    ]
                    for side, shared, lines in zip(sides, tiles, (rows, columns), strict=True)
                )
                self._add_span(accumulators, lefts, rights)
            for finish in finishes:
                finish()
            current.value = 1 - stage
        may_fail = any(each.is_scaled or each.underflows for each in sides)
        with ir.loop(0, len(rows)) as part:
            staging.arrive()
            for number, own in enumerate(accumulators):
                with ir.when(part == number):
                    self._stage_sums(array, [each.value for each in own], down * SIDE, columns, lane)
            ir.barrier()
            with ir.loop(tile.thread, 2 * SIDE * COLUMNS // _OUT_RUN, WORKGROUP_SIZE) as task:
                line, run = divide(task, task.like(COLUMNS // _OUT_RUN))
                row = (line >> 4) * (self.rows // 2) + part * SIDE + (line & 15)
                place = line * _OUT_PITCH + run * _OUT_RUN
                if may_fail:
                    self._repair(tile, array, place, row, run * _OUT_RUN)
                sums = array.load(place, _OUT_RUN, manner="aligned").bitcast(type.scalar)
                tile.store(self.merger, row, run * _OUT_RUN, (sums,))

    def _sums(self, lefts: list[Value], rights: list[Value]) -> Value:
        """Give the float sums of one span."""
        unit = self.choice.unit
        sums = ir.constant(_MAGIC if unit.kind == "byte" else 0, unit.sum_type)
        for left, right in zip(lefts, rights, strict=True):
            sums = unit.add_product(sums, left, right)
        return sums.bitcast(ir.f32) - 1.5 * 2**23 if unit.kind == "byte" else sums

    def _add_span(
        self, accumulators: list[list[ir.Variable]], lefts: list["_Lines"], rights: list["_Lines"]
    ) -> None:
        unit = self.choice.unit
        ones = [unit.ones()] * self.choice.span
        # One side's offsets multiply the sums of the other's lines.
        if rights[0].offset is not None:
            lefts = [each._replace(line_sums=each.scaled(self._sums(each.fragments, ones))) for each in lefts]
        if lefts[0].offset is not None:
            rights = [
                each._replace(line_sums=each.scaled(self._sums(ones, each.fragments))) for each in rights
            ]
        for (m, left), (n, right) in every(enumerate(lefts), enumerate(rights)):
            accumulator = accumulators[m][n].value
            if accumulator.type.is_integer:
                for pair in zip(left.fragments, right.fragments, strict=True):
                    accumulator = unit.add_product(accumulator, *pair)
            else:
                sums = self._sums(left.fragments, right.fragments)
                last = left.scale if right.scale is None else right.scale
                sums = sums if right.scale is None else left.scaled(sums)
                accumulator = accumulator + sums if last is None else ir.multiply_add(sums, last, accumulator)
            for own, other in ((left, right), (right, left)):
                if own.offset is not None and other.line_sums is not None:
                    accumulator = ir.multiply_add(own.offset, other.line_sums, accumulator)
            accumulators[m][n].value = accumulator

    def _stage_sums(
        self, array: Array, sums: list[Value], first_row: Value, columns: list[Value], lane: Value
    ) -> None:
        unit = self.choice.unit
        for own, first in zip(sums, columns, strict=True):
            for row, runs in zip(unit.rows(lane), unit.runs(own), strict=True):
                for column, run in zip(unit.columns(lane), runs, strict=True):
                    place = (first_row + row) * _OUT_PITCH + first + column
                    array.store(place, run.bitcast(ir.u32), manner="aligned")

    def _repair(self, tile: Tile, array: Array, place: Value, row: Value, column: Value) -> None:
        """Compute the sums that are not finite again, from the operands' values.

        One may have left float32's range only for want of its scale.
        """
        are_lost = ~floats.is_finite(array.load(place, _OUT_RUN, manner="aligned").bitcast(ir.f32))
        with ir.when(ir.any_lane(are_lost), rarely=True), ir.loop(0, _OUT_RUN) as number:
            accumulator = ir.Variable(ir.constant(0, ir.f32))
            with ir.loop(tile.start, tile.stop) as step:
                (left,) = parts_of(tile.load(self.left, tile.left, "row", row, step, 1))
                (right,) = parts_of(tile.load(self.right, tile.right, "column", column + number, step, 1))
                accumulator.value = ir.multiply_add(left, right, accumulator.value)
            with ir.when(~floats.is_finite(array.load(place + number).bitcast(ir.f32))):
                array.store(place + number, accumulator.value.bitcast(ir.u32))


class _Lines(NamedTuple):
    """A thread's part of one span of 16 lines. The last three have a number for each of its sums."""

    fragments: list[Value]
    scale: Value | None
    offset: Value | None
    #: The lines' own sums, if the other side has offsets.
    line_sums: Value | None = None

    def scaled(self, sums: Value) -> Value:
        return sums if self.scale is None else sums * self.scale
