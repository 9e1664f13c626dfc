"""A GEMV's inner loop for codes of up to 8 bits, which it loads 16 bytes at a time and decodes in place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.formats import Format, float32
from anyfloat.ir import Array, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.contraction.matrices import Matrices
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu.codes import WordArray
from anyfloat.kernels.gpu.gemm import scales
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import NumberVariable, parts_of

#: The codes that are decoded at once.
_SLICE = 8
#: Codes of up to so many bits that are no integers are looked up in shared memory.
_TABLE_BITS = 6
_MANTISSA_BITS = 23


@dataclass(frozen=True)
class PackedRuns:
    """A thread takes `lanes` codes of a column at a time. Scales are applied once for each `span` of them."""

    lanes: int
    span: int

    @staticmethod
    def of(product: Matrices, access: Access) -> "PackedRuns | None":
        format = access.format
        code = format.code_format
        is_narrow = code.kind in "iuf" and 2 <= code.storage_bits <= 8 and arithmetic_type(code).bytes == 4
        is_plain = access.stride == "unit" and not product.folds and product.right.is_as_stored
        span = scales.span_of(product, product.right) if format.is_block else scales.LONGEST_SPAN
        is_real = product.accumulator.format is float32
        if not (is_narrow and is_plain and is_real and span and access.alignment) or access.is_gathered:
            return None
        # A long run shares the loads of a superblock's scales.
        whole_loads = max(128 // math.gcd(code.storage_bits, 128), 32 if format.levels < 3 else 64)
        lanes = whole_loads if access.alignment == 128 and product.k % whole_loads == 0 else 32
        return None if product.k % lanes else PackedRuns(lanes, min(span, lanes))

    def table(self, format: Format, thread: Value) -> Array | None:
        """Fill the table that a format needs, if any. The whole workgroup calls this."""
        code = format.code_format
        if code.is_integer or code.storage_bits > _TABLE_BITS:
            return None
        table = ir.shared_array(ir.f32, 1 << code.storage_bits)
        with ir.when(thread < 1 << code.storage_bits):
            table.store(thread, decode(code, thread.convert(ir.u32)))
        ir.barrier()
        return table

    def add(
        self,
        accumulators: Sequence[Sequence[NumberVariable]],
        left: Reader,
        rows: Sequence[Cursor],
        lines: Sequence[Cursor],
        index: Value,
        table: Array | None,
    ) -> None:
        """Add the products of one run of each row and each line."""
        access = lines[0].access
        format = access.format
        array = WordArray(access.name, format.code_format)
        runs = [
            _Words(format.code_format, array.words(each.offset + index, self.lanes, access.alignment), table)
            for each in lines
        ]
        shared = [self._shared_parts(each, index) for each in lines]
        for number, start in enumerate(range(0, self.lanes, self.span)):
            zero_points, line_scales, offsets = zip(*(each[number] for each in shared), strict=True)
            sums = [
                [ir.constant(0, ir.f32) if format.is_block else _real(each) for each in own]
                for own in accumulators
            ]
            row_sums = [ir.constant(0, ir.f32) for _ in rows]
            for first in range(start, start + self.span, _SLICE):
                factors = [
                    ir.split(parts_of(left.load(row, index + first, _SLICE, None))[0], 1) for row in rows
                ]
                row_sums = [sum(own, old) for own, old in zip(factors, row_sums, strict=True)]
                for n, (run, zero_point) in enumerate(zip(runs, zero_points, strict=True)):
                    values = run.values(first, zero_point)
                    for own, row in zip(sums, factors, strict=True):
                        for factor, value in zip(row, values, strict=True):
                            own[n] = ir.multiply_add(factor, value, own[n])
            for n, (scale, offset) in enumerate(zip(line_scales, offsets, strict=True)):
                for variables, own, row_sum in zip(accumulators, sums, row_sums, strict=True):
                    new = own[n] if scale is None else ir.multiply_add(own[n], scale, _real(variables[n]))
                    variables[n].value = new if offset is None else ir.multiply_add(row_sum, offset, new)

    def _shared_parts(self, line: Cursor, index: Value) -> list[tuple[Value | None, ...]]:
        """Give each span's zero point, scale and offset, as far as the format has them."""
        parts = line.access.format.parts
        found: list[Sequence[Value | None]] = [
            scales.part_of(line, "zero_points", index, self.lanes) if "zero_points" in parts else [None],
            scales.scales_of(line, index, self.lanes) if "scales" in parts else [None],
            scales.offsets_of(line, index, self.lanes) if "offsets" in parts else [None],
        ]
        spans = self.lanes // self.span
        return [tuple(each[number * len(each) // spans] for each in found) for number in range(spans)]


def _real(accumulator: NumberVariable) -> Value:
    return parts_of(accumulator.value)[0]


@dataclass(frozen=True)
class _Words:
    format: Format
    words: list[Value]
    table: Array | None

    def values(self, first: int, zero_point: Value | None) -> list[Value]:
        bits = [(first + n) * self.format.storage_bits for n in range(_SLICE)]
        if self.format.is_integer:
            return [self._integer(each, zero_point) for each in bits]
        if self.table and self.format.storage_bits == 4 and ir.target().has("look_up"):
            return self._nibbles(self.words[first // _SLICE], self.table)
        codes = [self._window(each) & ((1 << self.format.storage_bits) - 1) for each in bits]
        if self.table:
            return [self.table.load(each) for each in codes]
        return ir.split(decode(self.format, ir.join(codes)), 1)

    @staticmethod
    def _nibbles(word: Value, table: Array) -> list[Value]:
        """Look up a word's eight codes in a table, which must begin at a multiple of 256 bytes.

        Each nibble becomes the low byte of its entry's address, which one permutation then puts together.
        """
        even, odd = ((each & 0x3C3C3C3C) for each in (word << 2, word >> 2))
        blank = ir.constant(0, ir.f32)
        return [
            ir.effect("look_up", blank, table.address(0), each, word.like(0x7650 + byte), result=ir.f32)
            for byte in range(4)
            for each in (even, odd)
        ]

    def _window(self, bit: int) -> Value:
        """Give a word that begins at a bit, and holds at least one code."""
        number, shift = divmod(bit, 32)
        low = self.words[number] >> shift
        return (
            low | (self.words[number + 1] << (32 - shift)) if shift + self.format.storage_bits > 32 else low
        )

    def _integer(self, bit: int, zero_point: Value | None) -> Value:
        """Give the integer that begins at a bit, less any zero point, as a float.

        A code stays where it is, under the exponent that gives its last bit the weight 1. So few are shifted.
        """
        width = self.format.storage_bits
        number, place = divmod(bit, 32)
        word = self.words[number]
        if place + width > 32:
            word = self._window(bit)
            place = 0
        elif place + width > _MANTISSA_BITS:
            word = word >> 16
            place -= 16
        bias = 1 << (width - 1) if self.format.kind == "i" else 0
        exponent = _MANTISSA_BITS - place
        mask = ((1 << width) - 1) << place
        value = _masked(word, mask, (exponent + ir.f32.bias) << _MANTISSA_BITS | bias << place).bitcast(
            ir.f32
        )
        origin = float((1 << exponent) + bias)
        return value - (origin if zero_point is None else zero_point + origin)


def _masked(word: Value, mask: int, flips: int) -> Value:
    """Give `word & mask ^ flips`. NVIDIA's compiler takes two instructions, unless told of the one."""
    if ir.target().has("masked_flip"):
        return ir.instruction("masked_flip", "masked_flip", ir.u32, word, word.like(mask), word.like(flips))
    return (word & mask) ^ flips
