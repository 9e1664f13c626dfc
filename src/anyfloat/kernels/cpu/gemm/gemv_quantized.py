"""Quantized GEMV: dot products with lines of 4- or 8-bit codes, a 32-bit word to each SIMD lane.

A word's codes are never put in order. The few rows are staged in the order that suits the words instead, and
a block's scale is applied once to the sum of a word's products. Where the rows are blocks of 8-bit integers
and the codes stand for small integers too, the products are those of integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import BlockFormat, FloatFormat, Format, IntegerFormat, float32
from anyfloat.formats.catalogue import bfloat16, int8
from anyfloat.ir import Array, Target, Value
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.cpu.sizes import SEGMENT
from anyfloat.kernels.cursors import Access, Cursor, divide, first_lanes, vector_loop
from anyfloat.kernels.factors import Reader
from anyfloat.kernels.matrices import COLUMN, Matrices
from anyfloat.numerics.codecs.decoding import block_value, decode
from anyfloat.numerics.codecs.tables import code_values, decode_words_by_table
from anyfloat.numerics.number import parts_of

#: The prefetch distance in the matrix, in codes.
_AHEAD = 1024


def _element(format: Format) -> Format:
    return format.element if isinstance(format, BlockFormat) else format


def _has_table(target: Target, format: Format) -> bool:
    return target.has("lookup") and (not isinstance(format, FloatFormat) or bfloat16.holds(format))


class _Integers(NamedTuple):
    """Each code's value is `(entry - bias) * unit`."""

    entries: tuple[int, ...]
    bias: int
    unit: float


@cache
def _as_integers(format: Format) -> _Integers | None:
    """A 4-bit format's values as small integers, or None if they are not such."""
    values = code_values(format, 16)
    if not all(map(math.isfinite, values)):
        return None
    unit = min(abs(each) for each in values if each)
    bias = max(-min(values) / unit, 0)
    entries = [each / unit + bias for each in values]
    is_small = max(entries) <= 128 and not any(each % 1 for each in entries)
    return _Integers(tuple(map(int, entries)), int(bias), unit) if is_small else None


def _lies_in_words(reader: Reader, codes: int) -> bool:
    """Whether an operand enters the product as it is, and so many codes in a row share a scale."""
    access = reader.access
    prologue = reader.prologue
    has_scales_in_order = access.scale_stride == "zero" or (
        access.block >= codes and access.scale_stride == "unit"
    )
    return (
        access.stride == "unit"
        and access.alignment > 0
        and has_scales_in_order
        and prologue.exact_format is access.format
        and prologue.input_types[0].element is ir.f32
    )


@dataclass(frozen=True)
class QuantizedDots:
    """The inner loop that multiplies a vector of the matrix's words by the staged rows."""

    left: Reader
    right: Reader
    in_integers: bool
    #: Whether each line of the matrix begins where the last one ends, and the same of its scales.
    is_dense: bool
    has_dense_scales: bool

    @staticmethod
    def of(target: Target, left: Reader, right: Reader, product: Matrices) -> QuantizedDots | None:
        """The inner loop for these operands, or None if they do not suit or nothing would be gained."""
        element = _element(right.access.format)
        rows = left.access.format
        width = element.storage_bits
        k = product.k
        line = product.right.operand.layout[COLUMN]
        is_real = product.accumulator.format is float32 and isinstance(element, FloatFormat | IntegerFormat)
        if not is_real or width not in (4, 8) or k % 8 or k < 64 or not _lies_in_words(right, 32 // width):
            return None
        has_integers = element is int8 or (width == 4 and _as_integers(element))
        has_bytes = (
            isinstance(rows, BlockFormat) and rows.element is int8 and _lies_in_words(left, 32 // width)
        )
        in_integers = bool(has_integers and has_bytes and target.has("maddubs"))
        is_quicker = width == 4 and (
            target.has("word_lookup") or _has_table(target, element) or element.kind != "f"
        )
        if not in_integers and (not is_quicker or left.access.is_gathered):
            return None
        is_dense = line.stride == k <= SEGMENT
        has_own_scales = right.access.scale_stride == "unit" and not line.block
        has_dense_scales = is_dense and has_own_scales and line.scale_stride * right.access.block == k
        return QuantizedDots(left, right, in_integers, is_dense, has_dense_scales)

    @property
    def _format(self) -> Format:
        return _element(self.right.access.format)

    @property
    def _has_exponents(self) -> bool:
        """Whether both operands have scales that are powers of two."""
        formats = (self.left.access.format, self.right.access.format)
        return all(isinstance(each, BlockFormat) and not each.scale.mantissa_bits for each in formats)

    @property
    def _codes(self) -> int:
        return 32 // self._format.storage_bits

    @property
    def step(self) -> int:
        """The elements of one vector."""
        return ir.target().lanes(ir.f32) * self._codes

    def stage(self, row: Cursor, index: Value, count: Value, staged: Array, place: Value) -> None:
        """Stage one step of a row, with zeros beyond `count`."""
        lanes = ir.target().lanes(ir.f32)
        for number, vector in enumerate(
            (self._integer_row if self.in_integers else self._row)(row, index, count)
        ):
            staged.store(place + number * lanes, vector.bitcast(ir.f32))

    def _row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        (values,) = parts_of(self.left.load(row, index, self.step, count))
        vectors = ir.split(ir.select(first_lanes(count, values), values, 0), self.step // 8)
        for _ in range(3):
            vectors = [
                _every_other(n, *pair)
                for n in (0, 1)
                for pair in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors

    def _integer_row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        """The bytes that meet each part of a word, the sum that undoes the codes' bias, and the scales."""
        codes = _bytes(row, index, 0, self.step, count)
        small = _as_integers(self._format) if self._codes == 8 else None
        parts = [_every_other(n, *ir.split(codes, self.step // 2)) for n in (0, 1)] if small else [codes]
        accumulator = ir.constant(0, ir.i32.vector(self.step // self._codes))
        for part in parts:
            accumulator = _maddubs(accumulator, part.like(small.bias if small else 128), part)
        blocks = self._blocks_in_step(row.access)
        present = _block(row.access, count - 1) + 1
        scales = self._for_each_word(self._scales(row, _block(row.access, index), blocks, present), count)
        return [*parts, -accumulator, scales * small.unit if small else scales]

    def _scales(self, cursor: Cursor, first: Value, lanes: int, count: Value | None) -> Value:
        """The scales of some blocks of a line, ready to multiply by."""
        format = cursor.access.format
        assert isinstance(format, BlockFormat)
        array = ByteArray(f"{cursor.access.name}_scales", format.scale)
        if lanes == 1:
            scales = array.gather([cursor.scale_offset + first])
        else:
            scales = array.load(cursor.scale_offset, first, lanes, count, alignment=0)
        return block_value(format, scales.like(1), scales, cursor.tensor_scale(), ir.f32)

    def _blocks_in_step(self, access: Access) -> int:
        return 1 if access.scale_stride == "zero" else max(self.step // access.block, 1)

    def _for_each_word(self, scales: Value, count: Value | None) -> Value:
        """Repeat each scale for the words of its block.

        Lanes beyond the end are zeros, since a scale there might be NaN, or a subnormal that is slow to
        multiply.
        """
        lanes = ir.target().lanes(ir.f32)
        scales = ir.shuffle(scales, (lane * scales.lanes // lanes for lane in range(lanes)))
        return scales if count is None else ir.select(first_lanes(count // self._codes, scales), scales, 0)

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
        lines = [matrix.moved("column", ir.minimum(column + n, end - 1)) for n in range(streams)]
        zero = ir.constant(0, ir.f32.vector(ir.target().lanes(ir.f32)))
        accumulators = [[ir.Variable(zero) for _ in places] for _ in lines]
        scales = self._stage_scales(matrix, column, ir.minimum(end - column, streams), streams, depths)

        def step(number: Value, count: Value | None) -> None:
            if self.is_dense:  # The next lines are prefetched in memory order, which is quickest.
                _prefetch(lines[0], stop * streams, number * streams, streams)
            for n, line in enumerate(lines):
                if not self.is_dense:
                    _prefetch(line, start, number, 1)
                codes = _bytes(line, start, number, self.step, count)
                factor = self._for_each_word(scales(n, number), count) if scales else None
                self._add_products(
                    codes, factor, rows, [each + number * self.step for each in places], accumulators[n]
                )

        whole, rest = divide(stop - start, start.like(self.step))
        with ir.loop(0, whole) as number:
            step(number, None)
        with ir.when(rest > 0):
            step(whole, rest)
        return [[each.value for each in own] for own in zip(*accumulators, strict=True)]

    def _stage_scales(
        self, matrix: Cursor, column: Value, lines: Value, most: int, depths: tuple[Value, Value]
    ) -> Callable[[int, Value], Value] | None:
        """Decode the scales of a few lines by whole vectors.

        The returned function gives the scales of one step of a line.
        """
        access = matrix.access
        start, stop = depths
        if not isinstance(access.format, BlockFormat):
            return None
        first = _block(access, start)
        lanes = 1 if access.scale_stride == "zero" else ir.target().lanes(ir.f32)
        blocks = _block(access, stop - 1) - first + 1
        in_step = self._blocks_in_step(access)
        staged = ir.shared_array(ir.f32, most * SEGMENT // self._codes + lanes + in_step)
        runs, length = (1, lines * blocks) if self.has_dense_scales else (lines, blocks)
        with ir.loop(0, runs) as run:
            line = matrix.moved("column", column + run)

            def decode_some(index: Value, count: Value | None) -> None:
                staged.store(run * blocks + index, self._scales(line, first + index, lanes, count))

            vector_loop(first.like(0), length, lanes, decode_some)

        def of_step(line: int, number: Value) -> Value:
            block = number * in_step if in_step > 1 else _block(access, start + number * self.step) - first
            return staged.load(line * blocks + block, in_step)

        return of_step

    def _add_products(
        self,
        codes: Value,
        scales: Value | None,
        staged: Array,
        places: Sequence[Value],
        accumulators: Sequence[ir.Variable],
    ) -> None:
        """Accumulate one step of a line times each row, which is staged from its place on."""
        lanes = ir.target().lanes(ir.f32)
        parts = self._unsigned(codes) if self.in_integers else self._decoded(codes.bitcast(ir.u32))
        for place, accumulator in zip(places, accumulators, strict=True):
            row = [staged.load(place + n * lanes, lanes) for n in range(len(parts) + 2 * self.in_integers)]
            factor = scales
            if self.in_integers:
                value = self._integer_dots(parts, row).convert(ir.f32)
                if scales is None:
                    factor = row[-1]
                elif self._has_exponents:  # The product of the scales alone might underflow or overflow.
                    value = value * ir.minimum(scales, row[-1])
                    factor = ir.maximum(row[-1], scales)
                else:
                    factor = scales * row[-1]
            else:
                value = parts[0] * row[0]
                for part, own in zip(parts[1:], row[1:], strict=True):
                    value = ir.multiply_add(part, own, value)
            accumulator.value = (
                accumulator.value + value
                if factor is None
                else ir.multiply_add(value, factor, accumulator.value)
            )

    def _decoded(self, words: Value) -> list[Value]:
        shifted = (words >> 4 * n for n in range(8))
        if ir.target().has("word_lookup"):
            table = ir.vector_constant(code_values(self._format, 16), ir.f32)
            return [ir.instruction("word_lookup", "word_lookup", table.type, table, each) for each in shifted]
        if _has_table(ir.target(), self._format):
            return decode_words_by_table(self._format, words)
        return [decode(self._format, each & 15).convert(ir.f32) for each in shifted]

    def _unsigned(self, codes: Value) -> list[Value]:
        """The codes as unsigned bytes, with the bias that the instruction needs."""
        if self._codes == 4:
            return [codes ^ 128 if ir.target().has("vnni") else codes]
        small = _as_integers(self._format)
        assert small
        is_flipped = all(entry == code ^ small.entries[0] for code, entry in enumerate(small.entries))
        words = codes.bitcast(ir.u32) ^ (small.entries[0] * 0x11111111 if is_flipped else 0)
        parts = [((words >> shift) & 0x0F0F0F0F).bitcast(ir.u8) for shift in (0, 4)]
        if is_flipped:
            return parts
        return [
            ir.instruction("lookup", "lookup", each.type, each, attribute=small.entries) for each in parts
        ]

    def _integer_dots(self, parts: Sequence[Value], row: Sequence[Value]) -> Value:
        accumulator = row[-2].bitcast(ir.i32)
        if self._codes == 4 and not ir.target().has("vnni"):
            low, sign = (_maddubs(accumulator.like(0), parts[0] & mask, row[0]) for mask in (127, 128))
            return low - sign
        for part, own in zip(parts, row, strict=False):
            accumulator = _maddubs(accumulator, part, own)
        return accumulator


def _maddubs(accumulator: Value, unsigned: Value, signed: Value) -> Value:
    return ir.instruction(
        "maddubs", "maddubs", accumulator.type, accumulator, unsigned, signed.bitcast(ir.u8)
    )


def _every_other(start: int, first: Value, second: Value) -> Value:
    return ir.shuffle(first, range(start, 2 * first.lanes, 2), second)


def _block(access: Access, index: Value) -> Value:
    return index.like(0) if access.scale_stride == "zero" else index >> access.block.bit_length() - 1


def _shift(cursor: Cursor) -> int:
    return int(_element(cursor.access.format).storage_bits == 4)


def _byte(cursor: Cursor, index: Value) -> Value:
    return (cursor.offset + index) >> _shift(cursor)


def _bytes(cursor: Cursor, start: Value, number: ir.Operand, elements: int, count: Value | None) -> Value:
    """The bytes of the numbered run after `start` along K.

    It takes a number because LLVM would not see that a shifted index grows evenly.
    """
    size = elements >> _shift(cursor)
    return ir.buffer(cursor.access.name, ir.u8).load(
        _byte(cursor, start) + number * size, size, None if count is None else count >> _shift(cursor)
    )


def _prefetch(cursor: Cursor, start: Value, number: Value, vectors: int) -> None:
    """Prefetch so many vectors of codes, some way after the numbered run from `start` along K."""
    size = ir.target().lanes(ir.u8)
    for ahead in range(0, vectors * size, 64):
        ir.buffer(cursor.access.name, ir.u8).prefetch(_byte(cursor, start + _AHEAD) + number * size + ahead)
