"""One step of a quantized GEMV: a vector of a line's codes times the rows, in float32.

Codes are never put in order. The few rows are staged in the order that suits the codes instead.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Target, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import first_lanes
from anyfloat.numerics.codecs.byte_tables import decode_words_by_table
from anyfloat.numerics.codecs.decoding import code_values
from anyfloat.numerics.lookup import lookup, permuted_length
from anyfloat.numerics.number import parts_of

#: It loads, for some blocks of the step from a numbered one on, a part such as "scales" in float32.
Shared = Callable[[str, int, int], Value]


class GemvStep(Protocol):
    """A way to multiply one vector of a line's codes by the staged rows."""

    name: str

    @property
    def length(self) -> int:
        """How many elements of K it takes."""

    @property
    def vectors(self) -> int:
        """How many vectors one step of a row is staged in."""

    def staged_row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        """The vectors that stand for one step of a row, with zeros beyond `count`."""

    def add_products(
        self,
        line: Cursor,
        first_byte: Value,
        count: Value | None,
        shared: Shared,
        rows: Sequence[Callable[[int], Value]],
        accumulators: Sequence[ir.Variable],
    ) -> None:
        """Accumulate one step of a line times each row, whose staged vectors are loaded by their numbers."""


def block_length(access: Access) -> int:
    """How many codes in a row share a scale, or 0 if all do."""
    return access.levels[0].block if access.levels and access.levels[0].stride != "zero" else 0


def blocks_in(access: Access, length: int) -> int:
    return max(length // (block_length(access) or length), 1)


def stream_of(line: Cursor, first_byte: Value, length: int, count: Value | None) -> Value:
    """The bytes of so many codes, or of the first `count` with zeros after them."""
    width = line.access.format.storage_bits
    present = None if count is None else (count * width) >> 3
    return ByteArray(line.access.name, line.access.format.code_format).bytes(
        first_byte, length * width // 8, present
    )


def for_each_word(entries: Value, codes: int, count: Value | None) -> Value:
    """Repeat each block's entry for the lanes of its words, which have so many codes.

    Lanes beyond the end are zeros, since a scale there might be NaN, or a subnormal that is slow to multiply.
    """
    lanes = ir.target().lanes(ir.f32)
    entries = ir.shuffle(entries, (lane * entries.lanes // lanes for lane in range(lanes)))
    return entries if count is None else ir.select(first_lanes(count // codes, entries), entries, 0)


def every_other(start: int, first: Value, second: Value) -> Value:
    return ir.shuffle(first, range(start, 2 * first.lanes, 2), second)


def _row_values(reader: Reader, row: Cursor, index: Value, length: int, count: Value) -> Value:
    (values,) = parts_of(reader.load(row, index, length, count))
    return ir.select(first_lanes(count, values), values, 0)


def _dot(parts: Sequence[Value], row: Callable[[int], Value]) -> Value:
    value = parts[0] * row(0)
    for number, part in enumerate(parts[1:], 1):
        value = ir.multiply_add(part, row(number), value)
    return value


def codes_in_word(format: Format) -> int:
    return 8 if format.storage_bits <= 4 else 4


@dataclass(frozen=True)
class WordStep:
    """Each lane holds a word of 8 or 4 codes, whose scale is applied once to the sum of their products.

    An offset is likewise multiplied by the sum of the word's part of the row. An infinity there would cancel
    to NaN, so a step that `decodes_offsets` adds it to each value instead.
    """

    left: Reader
    right: Access
    decodes_offsets: bool = False
    name = "gemv_quantized"

    @staticmethod
    def suits(target: Target, format: Format) -> bool:
        """Whether it has a way to decode an element that beats putting the codes in order."""
        is_looked_up = 1 << format.bits <= permuted_length(target) or (
            format.bits == 4 and target.has("lookup")
        )
        return format.bits < 8 and (is_looked_up or format.is_integer)

    @property
    def _codes(self) -> int:
        return codes_in_word(self.right.format)

    @property
    def length(self) -> int:
        return ir.target().lanes(ir.f32) * self._codes

    @property
    def vectors(self) -> int:
        return self._codes + 1 if "offsets" in self.right.format.parts else self._codes

    def staged_row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        vectors = ir.split(_row_values(self.left, row, index, self.length, count), self.length // self._codes)
        for _ in range(self._codes.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [every_other(n, *pair) for n in (0, 1) for pair in pairs]
        return [*vectors, reduce(operator.add, vectors)][: self.vectors]

    def add_products(
        self,
        line: Cursor,
        first_byte: Value,
        count: Value | None,
        shared: Shared,
        rows: Sequence[Callable[[int], Value]],
        accumulators: Sequence[ir.Variable],
    ) -> None:
        format = self.right.format
        names = [name for name in ("scales", "offsets", "zero_points") if name in format.parts]
        blocks = blocks_in(self.right, self.length)
        own = {name: for_each_word(shared(name, 0, blocks), self._codes, count) for name in names}
        parts = self._decoded(self._words(stream_of(line, first_byte, self.length, count)))
        if count is not None and not np.isfinite(format.code_format.value_of(0)):
            parts = [ir.select(first_lanes(count // self._codes, each), each, 0) for each in parts]
        if format.is_block and format.as_block.zero_point:
            parts = [each - own["zero_points"] for each in parts]
        if self.decodes_offsets:
            scales = own.pop("scales")
            offsets = own.pop("offsets")
            parts = [ir.multiply_add(each, scales, offsets) for each in parts]
        for row, accumulator in zip(rows, accumulators, strict=True):
            value = _dot(parts, row)
            old = accumulator.value
            if "offsets" in own:
                old = ir.multiply_add(row(self._codes), own["offsets"], old)
            accumulator.value = ir.multiply_add(value, own["scales"], old) if "scales" in own else old + value

    def _words(self, stream: Value) -> Value:
        """Each lane's codes at its bottom. The bits above them may be anything."""
        bits = self._codes * self.right.format.storage_bits
        firsts = range(0, 8 * stream.lanes, bits)
        picks = (min(first // 8 + n, (first + bits - 1) // 8) for first in firsts for n in range(4))
        words = ir.shuffle(stream, picks).bitcast(ir.u32)
        return words >> ir.vector_constant((first % 8 for first in firsts), ir.u32) if bits % 8 else words

    def _decoded(self, words: Value) -> list[Value]:
        element = self.right.format.code_format
        shifts = range(0, self._codes * element.bits, element.bits)
        if 1 << element.bits <= permuted_length(ir.target()):
            return [lookup(code_values(element), words >> shift, ir.f32) for shift in shifts]
        if element.bits == 4 and ir.target().has("lookup"):
            return decode_words_by_table(element, words)
        return [_integers(element, words, shift) for shift in shifts]


def _integers(format: Format, words: Value, shift: int) -> Value:
    """The integers at one place of some words, as floats.

    A code stays where it is, in the mantissa of a float whose exponent gives its lowest bit the weight 1.
    """
    if shift + format.bits > ir.f32.mantissa_bits:
        return _integers(format, words >> 16, shift - 16)
    exponent = ir.f32.mantissa_bits - shift
    marks = ((ir.f32.bias + exponent) << ir.f32.mantissa_bits) | (-int(format.min) << shift)
    biased = ((words & (((1 << format.bits) - 1) << shift)) ^ marks).bitcast(ir.f32)
    return biased - (2.0**exponent - format.min)


@dataclass(frozen=True)
class ZeroPointStep:
    """The step for 4-bit codes with a zero point, where one permute reads a table of 16 floats.

    The table of a block's values is made first, and all lanes then look up codes of that block.
    """

    left: Reader
    right: Access
    name = "gemv_quantized_zero_points"
    length = 128
    vectors = 8
    #: The codes of 16 bytes, one to a lane.
    _RUN = 32

    @classmethod
    def suits(cls, target: Target, access: Access) -> bool:
        is_long = (block_length(access) or cls._RUN) >= cls._RUN
        has_zero_points = "zero_points" in access.format.parts and access.format.bits == 4
        return has_zero_points and is_long and permuted_length(target) >= 16

    def staged_row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        runs = ir.split(_row_values(self.left, row, index, self.length, count), self._RUN)
        return [every_other(half, *ir.split(run, 16)) for run in runs for half in (0, 1)]

    def add_products(
        self,
        line: Cursor,
        first_byte: Value,
        count: Value | None,
        shared: Shared,
        rows: Sequence[Callable[[int], Value]],
        accumulators: Sequence[ir.Variable],
    ) -> None:
        elements = ir.vector_constant(code_values(self.right.format.code_format).tolist(), ir.f32)
        blocks = blocks_in(self.right, self.length)
        tables = [(elements - shared("zero_points", n, 1)) * shared("scales", n, 1) for n in range(blocks)]
        parts = []
        for first in range(0, self.length, self._RUN):
            present = None if count is None else ir.clamp(count - first, 0, self._RUN)
            pairs = stream_of(line, first_byte + first // 2, self._RUN, present).convert(ir.u32)
            table = tables[first * blocks // self.length].bitcast(ir.u32)
            for codes in (pairs, pairs >> 4):
                part = ir.instruction("word_lookup", "word_lookup", codes.type, codes, table).bitcast(ir.f32)
                parts.append(part if present is None else ir.select(first_lanes(present >> 1, part), part, 0))
        for row, accumulator in zip(rows, accumulators, strict=True):
            accumulator.value = accumulator.value + _dot(parts, row)
