"""One step of a quantized GEMV in integers, for rows in blocks of int8 and codes of small integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.formats.catalogue import int8
from anyfloat.ir import Target, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cpu.gemm.gemv_steps import (
    Shared,
    block_length,
    blocks_in,
    codes_in_word,
    every_other,
    for_each_word,
    stream_of,
)
from anyfloat.kernels.cpu.gemm.small_integers import shared_entries
from anyfloat.kernels.cursors import Cursor
from anyfloat.numerics.codecs.decoding import code_values


class _Integers(NamedTuple):
    """Each code's value is `(entry - bias) * unit`."""

    entries: tuple[int, ...]
    bias: int
    unit: float


@cache
def _as_integers(format: Format) -> _Integers | None:
    """A 4-bit format's values as unsigned bytes, or None if they are not such."""
    unit = 2.0**format.extent.lowest
    bias = max(-format.min / unit, 0)
    if format.bits != 4 or format.max / unit + bias > 255 or bias > 255:
        return None
    values = code_values(format)
    return (
        _Integers(tuple(map(int, values / unit + bias)), int(bias), unit)
        if np.isfinite(values).all()
        else None
    )


def block_of(access: Access, index: Value) -> Value:
    length = block_length(access)
    return index >> length.bit_length() - 1 if length else index.like(0)


@dataclass(frozen=True)
class IntegerStep:
    left: Access
    right: Access
    name = "gemv_quantized_integers"

    @staticmethod
    def suits(target: Target, rows: Format, matrix: Format) -> bool:
        if not (target.has("maddubs") and rows.is_block and rows.code_format is int8):
            return False
        if any(each.is_block and each.as_block.is_asymmetric for each in (rows, matrix)):
            return False
        small = _as_integers(matrix.code_format)
        fits = small is not None and (max(*small.entries, small.bias) <= 128 or target.has("vnni"))
        return matrix.code_format is int8 or fits

    @property
    def _small(self) -> _Integers | None:
        return _as_integers(self.right.format.code_format)

    @property
    def _codes(self) -> int:
        return codes_in_word(self.right.format)

    @property
    def length(self) -> int:
        return ir.target().lanes(ir.f32) * self._codes

    @property
    def vectors(self) -> int:
        return 4 if self._small else 3

    def staged_row(self, row: Cursor, index: Value, count: Value) -> list[Value]:
        """The bytes that meet each part of a word, the sum that undoes the codes' bias, and the scales."""
        codes = stream_of(row, row.offset + index, self.length, count)
        small = self._small
        parts = [every_other(n, *ir.split(codes, self.length // 2)) for n in (0, 1)] if small else [codes]
        accumulator = ir.constant(0, ir.i32.vector(self.length // self._codes))
        for part in parts:
            accumulator = _maddubs(accumulator, part.like(small.bias if small else 128), part)
        present = block_of(self.left, count - 1) + 1
        scales = shared_entries(
            row, "scales", block_of(self.left, index), blocks_in(self.left, self.length), present
        )
        scales = for_each_word(scales, self._codes, count)
        return [*parts, -accumulator, scales * small.unit if small else scales]

    def add_products(
        self,
        line: Cursor,
        first_byte: Value,
        count: Value | None,
        shared: Shared,
        rows: Sequence[Callable[[int], Value]],
        accumulators: Sequence[ir.Variable],
    ) -> None:
        parts = self._unsigned(stream_of(line, first_byte, self.length, count))
        formats = (self.left.format, self.right.format)
        scales = None
        if self.right.format.is_block:
            scales = for_each_word(
                shared("scales", 0, blocks_in(self.right, self.length)), self._codes, count
            )
        for load, accumulator in zip(rows, accumulators, strict=True):
            row = [load(n) for n in range(len(parts) + 2)]
            value = self._dots(parts, row).convert(ir.f32)
            if scales is None:
                factor = row[-1]
            elif all(each.as_block.scale.precision == 1 for each in formats):
                # The product of two powers of two alone might underflow or overflow.
                value = value * ir.minimum(scales, row[-1])
                factor = ir.maximum(row[-1], scales)
            else:
                factor = scales * row[-1]
            accumulator.value = ir.multiply_add(value, factor, accumulator.value)

    def _unsigned(self, codes: Value) -> list[Value]:
        """The codes as unsigned bytes, with the bias that the instruction needs."""
        if not (small := self._small):
            return [codes ^ 128 if ir.target().has("vnni") else codes]
        is_flipped = small.entries == tuple(code ^ small.entries[0] % 16 for code in range(16))
        words = codes.bitcast(ir.u32) ^ (small.entries[0] * 0x11111111 if is_flipped else 0)
        parts = [((words >> shift) & 0x0F0F0F0F).bitcast(ir.u8) for shift in (0, 4)]
        if is_flipped:
            return parts
        return [
            ir.instruction("lookup", "lookup", each.type, each, attribute=small.entries) for each in parts
        ]

    def _dots(self, parts: Sequence[Value], row: Sequence[Value]) -> Value:
        accumulator = row[-2].bitcast(ir.i32)
        if not self._small and not ir.target().has("vnni"):
            low, sign = (_maddubs(accumulator.like(0), parts[0] & mask, row[0]) for mask in (127, 128))
            return low - sign
        for part, own in zip(parts, row, strict=False):
            accumulator = _maddubs(accumulator, part, own)
        return accumulator


def _maddubs(accumulator: Value, unsigned: Value, signed: Value) -> Value:
    return ir.instruction(
        "maddubs", "maddubs", accumulator.type, accumulator, unsigned, signed.bitcast(ir.u8)
    )
