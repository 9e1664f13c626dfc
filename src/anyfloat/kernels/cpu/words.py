"""Dot products with lines of 4- or 8-bit codes, taken a 32-bit word to a lane.

A word's codes are never put in order. The few rows are staged in the order that suits the words instead, and
a block's scale is applied once to the total of a word's products. Where the rows are blocks of 8-bit integers
and the codes stand for small integers too, the products are those of integers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import BlockFormat, FloatFormat, Format, IntegerFormat, float32
from anyfloat.formats.catalogue import int8
from anyfloat.ir import Array, Target, Value
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.cursors import Cursor, first_lanes
from anyfloat.kernels.factors import Reader
from anyfloat.numerics.decoding import block_value, decode
from anyfloat.numerics.number import parts_of
from anyfloat.numerics.reducers import Sum


def _element(format: Format) -> Format:
    return format.element if isinstance(format, BlockFormat) else format


def _values(format: Format) -> list[float]:
    if isinstance(format, FloatFormat):
        return [format.value_of(code % (1 << format.bits)) for code in range(16)]
    return [code - 16 * (format.kind == "i" and code >= 8) for code in range(16)]


class _Integers(NamedTuple):
    """Each code's value is `(entry - bias) * unit`."""

    entries: tuple[int, ...]
    bias: int
    unit: float


@cache
def _as_integers(format: Format) -> _Integers | None:
    """For a format of 4 bits."""
    values = _values(format)
    if not all(map(math.isfinite, values)):
        return None
    unit = min(abs(each) for each in values if each)
    bias = max(-min(values) / unit, 0)
    entries = [each / unit + bias for each in values]
    is_small = max(entries) <= 128 and not any(each % 1 for each in entries)
    return _Integers(tuple(map(int, entries)), int(bias), unit) if is_small else None


def _lies_in_words(reader: Reader, codes: int) -> bool:
    """Whether it enters the product as it is, and so many codes in a row share a scale."""
    access, prologue = reader.access, reader.prologue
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
class Words:
    """How a vector of the matrix's words meets the rows."""

    left: Reader
    right: Reader
    in_integers: bool

    @staticmethod
    def of(target: Target, left: Reader, right: Reader, total: Sum, depth: int) -> Words | None:
        """None if the operands do not suit, or if nothing would be gained."""
        element, rows = _element(right.access.format), left.access.format
        width = element.storage_bits
        is_real = total.format is float32 and isinstance(element, FloatFormat | IntegerFormat)
        if (
            not is_real
            or width not in (4, 8)
            or depth % 8
            or depth < 64
            or not _lies_in_words(right, 32 // width)
        ):
            return None
        has_integers = element is int8 or (width == 4 and _as_integers(element))
        has_bytes = (
            isinstance(rows, BlockFormat) and rows.element is int8 and _lies_in_words(left, 32 // width)
        )
        if has_integers and has_bytes and target.has("byte_dots"):
            return Words(left, right, True)
        is_quicker = width == 4 and (target.has("word_lookup") or element.kind != "f")
        return Words(left, right, False) if is_quicker and not left.access.is_gathered else None

    @property
    def _format(self) -> Format:
        return _element(self.right.access.format)

    @property
    def _codes(self) -> int:
        return 32 // self._format.storage_bits

    @property
    def step(self) -> int:
        """The elements of one vector."""
        return ir.target().lanes(ir.f32) * self._codes

    def stage(self, row: Cursor, index: Value, count: Value, staged: Array, place: Value) -> None:
        """One step of a row, with zeros beyond `count`."""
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
        """The bytes that meet each part of a word, the total that undoes the codes' bias, and the scales."""
        codes = _bytes(row, index, self.step, count)
        small = _as_integers(self._format) if self._codes == 8 else None
        parts = [_every_other(n, *ir.split(codes, self.step // 2)) for n in (0, 1)] if small else [codes]
        total = ir.constant(0, ir.i32.vector(self.step // self._codes))
        for part in parts:
            total = _byte_dots(total, part.like(small.bias if small else 128), part)
        scales = self._scales(row, index, count)
        assert scales is not None
        return [*parts, -total, scales * small.unit if small else scales]

    def _scales(self, cursor: Cursor, index: Value, count: Value | None) -> Value | None:
        """One for each word."""
        access, format, lanes = cursor.access, cursor.access.format, self.step // self._codes
        if not isinstance(format, BlockFormat):
            return None
        array, block = ByteArray(f"{access.name}_scales", format.scale), access.block
        first = index.like(0) if access.scale_stride == "zero" else index >> block.bit_length() - 1
        if access.scale_stride == "zero" or block >= self.step:
            scales = array.gather([cursor.scale_offset + first])
        else:
            present = None if count is None else (count + (block - 1)) >> block.bit_length() - 1
            scales = array.load(cursor.scale_offset, first, self.step // block, present, alignment=0)
        scales = block_value(format, scales.like(1), scales, cursor.tensor_scale(), ir.f32)
        return ir.shuffle(scales, (lane * scales.lanes // lanes for lane in range(lanes)))

    def add_products(
        self,
        line: Cursor,
        index: Value,
        count: Value | None,
        staged: Array,
        places: Sequence[Value],
        totals: Sequence[ir.Variable],
    ) -> None:
        """One step of a line, times each row from its place."""
        lanes = ir.target().lanes(ir.f32)
        codes, scales = _bytes(line, index, self.step, count), self._scales(line, index, count)
        parts = self._unsigned(codes) if self.in_integers else self._decoded(codes.bitcast(ir.u32))
        for place, total in zip(places, totals, strict=True):
            row = [staged.load(place + n * lanes, lanes) for n in range(len(parts) + 2 * self.in_integers)]
            factor = scales
            if self.in_integers:
                value = self._integer_dots(parts, row).convert(ir.f32)
                factor = row[-1] if scales is None else scales * row[-1]
            else:
                value = parts[0] * row[0]
                for part, own in zip(parts[1:], row[1:], strict=True):
                    value = ir.multiply_add(part, own, value)
            value = total.value + value if factor is None else ir.multiply_add(value, factor, total.value)
            # Words beyond the end may share a scale that is not finite.
            total.value = (
                value
                if count is None
                else ir.select(first_lanes(count // self._codes, value), value, total.value)
            )

    def _decoded(self, words: Value) -> list[Value]:
        if not ir.target().has("word_lookup"):
            return [decode(self._format, (words >> 4 * n) & 15).convert(ir.f32) for n in range(8)]
        table = ir.vector_constant(_values(self._format), ir.f32)
        return [
            ir.instruction("word_lookup", "word_lookup", table.type, table, words >> 4 * n) for n in range(8)
        ]

    def _unsigned(self, codes: Value) -> list[Value]:
        """With the bias that the instruction needs."""
        if self._codes == 4:
            return [codes ^ 128 if ir.target().has("any_byte_dots") else codes]
        small = _as_integers(self._format)
        assert small
        is_flipped = all(entry == code ^ small.entries[0] for code, entry in enumerate(small.entries))
        words = codes.bitcast(ir.u32) ^ small.entries[0] * 0x11111111 * is_flipped
        parts = [((words >> shift) & 0x0F0F0F0F).bitcast(ir.u8) for shift in (0, 4)]
        if is_flipped:
            return parts
        return [
            ir.instruction("lookup", "lookup", each.type, each, attribute=small.entries) for each in parts
        ]

    def _integer_dots(self, parts: Sequence[Value], row: Sequence[Value]) -> Value:
        total = row[-2].bitcast(ir.i32)
        if self._codes == 4 and not ir.target().has("any_byte_dots"):
            low, sign = (_byte_dots(total.like(0), parts[0] & mask, row[0]) for mask in (127, 128))
            return low - sign
        for part, own in zip(parts, row, strict=False):
            total = _byte_dots(total, part, own)
        return total


def _byte_dots(total: Value, unsigned: Value, signed: Value) -> Value:
    return ir.instruction("byte_dots", "byte_dots", total.type, total, unsigned, signed.bitcast(ir.u8))


def _every_other(start: int, first: Value, second: Value) -> Value:
    return ir.shuffle(first, range(start, 2 * first.lanes, 2), second)


def _bytes(cursor: Cursor, index: Value, elements: int, count: Value | None) -> Value:
    shift = int(_element(cursor.access.format).storage_bits == 4)
    return ir.buffer(cursor.access.name, ir.u8).load(
        (cursor.offset >> shift) + (index >> shift),
        elements >> shift,
        None if count is None else count >> shift,
    )
