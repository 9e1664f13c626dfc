"""Quantized GEMV: dot products with lines of codes of up to 8 bits, which are read a vector at a time.

The scales of a few lines are decoded first, by whole vectors. A `GemvStep` then multiplies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from anyfloat import ir
from anyfloat.formats import Level, float32
from anyfloat.ir import Array, Target, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.contraction.matrices import COLUMN, Matrices
from anyfloat.kernels.cpu.gemm.gemv_integers import IntegerStep, block_of
from anyfloat.kernels.cpu.gemm.gemv_steps import (
    GemvStep,
    WordStep,
    ZeroPointStep,
    block_length,
    blocks_in,
    codes_in_word,
)
from anyfloat.kernels.cpu.gemm.small_integers import shared_entries
from anyfloat.kernels.cpu.sizes import GRAIN, SEGMENT
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide, vector_loop

#: The bytes that each level of cache prefetches ahead. The second can keep more requests open.
_AHEAD = {1: 512, 2: 4096}
_SCALES_AHEAD = 256
#: The most lanes of a vector of scales.
_MOST_LANES = 64


def _lies_in_words(reader: Reader, codes: int) -> bool:
    """Whether an operand enters the product as it is, and so many codes in a row share a scale."""
    access = reader.access
    prologue = reader.prologue
    has_scales_in_order = all(
        each.stride == "zero" or (each.block >= codes and each.stride == "unit") for each in access.levels
    )
    return (
        access.stride == "unit"
        and access.alignment > 0
        and has_scales_in_order
        and prologue.exact_format is access.format
        and prologue.input_types[0].element is ir.f32
    )


def _step_for(target: Target, left: Reader, right: Reader) -> GemvStep | None:
    format = right.access.format
    if IntegerStep.suits(target, left.access.format, format) and _lies_in_words(left, codes_in_word(format)):
        return IntegerStep(left.access, right.access)
    if left.access.is_gathered:
        return None
    if ZeroPointStep.suits(target, right.access):
        return ZeroPointStep(left, right.access)
    return WordStep(left, right.access) if WordStep.suits(target, format.code_format) else None


@dataclass(frozen=True)
class QuantizedDots:
    """The inner loop that multiplies some lines of the matrix by the staged rows."""

    step: GemvStep
    matrix: Access
    #: Whether each line of the matrix begins where the last one ends, and the same of its scales.
    is_dense: bool
    has_dense_scales: bool

    @staticmethod
    def of(target: Target, left: Reader, right: Reader, product: Matrices) -> QuantizedDots | None:
        """The inner loop for these operands, or None if they do not suit or nothing would be gained."""
        access = right.access
        k = product.k
        is_narrow = access.format.kind in "fiu" and 2 <= access.format.bits <= 8
        if not (is_narrow and product.accumulator.format is float32) or k % 8 or k < 64:
            return None
        if not _lies_in_words(right, codes_in_word(access.format)) or not (
            step := _step_for(target, left, right)
        ):
            return None
        line = product.right.operand.layout[COLUMN]
        is_dense = line.stride == k <= SEGMENT
        has_dense_scales = is_dense and all(
            each.stride == "unit"
            and not line.at(level).block
            and line.at(level).scale_stride * each.block == k
            for level, each in enumerate(access.levels, 1)
        )
        return QuantizedDots(step, access, is_dense, has_dense_scales)

    @property
    def grain(self) -> int:
        """What a segment of K is a multiple of: whole vectors of scales, where they are blocked."""
        whole = _MOST_LANES * block_length(self.matrix) if len(self.matrix.levels) > 1 else 0
        return min(max(whole, GRAIN), SEGMENT)

    def _scale_lanes(self, target: Target) -> int:
        """How many scales are decoded at once. Packed ones need long runs to pay for finding them."""
        if not (length := block_length(self.matrix)):
            return 1
        lanes = target.lanes(ir.u8 if len(self.matrix.levels) > 1 else ir.f32)
        return min(lanes, SEGMENT // length or 1)

    def stage(
        self, row: Cursor, index: Value, count: Value, staged: Array, origin: Value, start: Value
    ) -> None:
        """Stage a row's step from `start` along K at `origin`, with zeros beyond `count`."""
        lanes = ir.target().lanes(ir.f32)
        place = origin + (index - start) // self.step.length * (self.step.vectors * lanes)
        for number, vector in enumerate(self.step.staged_row(row, index, count)):
            staged.store(place + number * lanes, vector.bitcast(ir.f32))

    def careful(self) -> QuantizedDots | None:
        """The loop for rows that are not finite, if they need another."""
        if isinstance(self.step, WordStep) and "offsets" in self.matrix.format.parts:
            return replace(self, step=replace(self.step, decodes_offsets=True))
        return None

    def are_finite(self, rows: Array, places: Sequence[Value], depth: Value) -> Value:
        """Whether the last vector of each staged step is finite."""
        lanes = ir.target().lanes(ir.f32)
        size = self.step.vectors * lanes
        zeros = ir.Variable(ir.constant(0, ir.f32.vector(lanes)))
        with ir.loop(0, (depth + (self.step.length - 1)) // self.step.length) as number:
            for place in places:
                zeros.value = zeros.value + rows.load(place + number * size + (size - lanes), lanes) * 0.0
        return ~ir.any_lane(ir.is_nan(zeros.value))

    def dots(
        self,
        matrix: Cursor,
        columns: tuple[Value, Value],
        streams: int,
        depths: tuple[Value, Value],
        rows: Array,
        places: Sequence[Value],
    ) -> list[list[Value]]:
        """For the row staged at each place, a vector of partial sums with each of the first few lines."""
        column, end = columns
        start, stop = depths
        length = self.step.length
        lanes = ir.target().lanes(ir.f32)
        step_bytes = length * self.matrix.format.storage_bits // 8
        lines = [matrix.moved("column", ir.minimum(column + n, end - 1)) for n in range(streams)]
        accumulators = [[ir.Variable(ir.constant(0, ir.f32.vector(lanes))) for _ in places] for _ in lines]
        shared = self._stage_shared(matrix, column, ir.minimum(end - column, streams), streams, depths)

        def step(number: Value, count: Value | None) -> None:
            # LLVM would not see that a shifted index grows evenly, so the loop counts steps.
            def staged(place: Value, vector: int) -> Value:
                return rows.load(place + (number * self.step.vectors + vector) * lanes, lanes)

            if self.is_dense:  # The next lines are prefetched in memory order, which is quickest.
                _prefetch(lines[0], stop * streams, number * (streams * step_bytes), streams * step_bytes)
            for n, line in enumerate(lines):
                if not self.is_dense:
                    _prefetch(line, start, number * step_bytes, step_bytes)
                first_byte = _byte(line, start) + number * step_bytes
                loads = [partial(staged, place) for place in places]
                self.step.add_products(
                    line, first_byte, count, partial(shared, n, number), loads, accumulators[n]
                )

        whole, rest = divide(stop - start, start.like(length))
        with ir.loop(0, whole) as number:
            step(number, None)
        with ir.when(rest > 0):
            step(whole, rest)
        return [[each.value for each in own] for own in zip(*accumulators, strict=True)]

    def _stage_shared(
        self, matrix: Cursor, column: Value, lines: Value, most: int, depths: tuple[Value, Value]
    ) -> Callable[[int, Value, str, int, int], Value]:
        """Decode the scales, and any offsets or zero points, of a few lines by whole vectors.

        The returned function takes a line, a step's number, and what a `Shared` takes.
        """
        access = self.matrix
        start, stop = depths
        length = self.step.length
        first = block_of(access, start)
        lanes = self._scale_lanes(ir.target())
        blocks = block_of(access, stop - 1) - first + 1
        in_step = blocks_in(access, length)
        size = most * (SEGMENT // (block_length(access) or SEGMENT) + 2) + lanes + in_step
        names = [name for name, part in access.format.parts.items() if part.level == Level.BLOCK]
        staged = {name: ir.shared_array(ir.f32, size) for name in names}
        runs, run_length = (1, lines * blocks) if self.has_dense_scales else (lines, blocks)
        if names:
            with ir.loop(0, runs) as run:
                line = matrix.moved("column", column + run)

                def decode_some(index: Value, count: Value | None) -> None:
                    for name, array in staged.items():
                        if self.has_dense_scales:
                            own = line.along_blocks(name)
                            own.request(own.offset + index + _SCALES_AHEAD)
                        array.store(
                            run * blocks + index, shared_entries(line, name, first + index, lanes, count)
                        )

                vector_loop(first.like(0), run_length, lanes, decode_some)

        def of_step(line: int, number: Value, name: str, within: int, count: int) -> Value:
            block = number * in_step if in_step > 1 else block_of(access, start + number * length) - first
            return staged[name].load(line * blocks + block + within, count)

        return of_step


def _byte(cursor: Cursor, index: Value) -> Value:
    return ((cursor.offset + index) * cursor.access.format.storage_bits) >> 3


def _prefetch(cursor: Cursor, start: Value, offset: Value, nbytes: int) -> None:
    """Prefetch so many bytes of codes, which lie some way after an offset from `start` along K."""
    codes = ir.buffer(cursor.access.name, ir.u8)
    for ahead in range(0, nbytes, 64):
        for level, distance in _AHEAD.items():
            codes.prefetch(_byte(cursor, start) + offset + (ahead + distance), level=level)
