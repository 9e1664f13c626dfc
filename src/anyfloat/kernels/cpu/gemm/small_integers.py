"""Operands whose elements are small integers, or a power of two times those, and how they are packed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Target, Value
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.cpu.gemm.pack import Words
from anyfloat.kernels.cursors import Cursor, spread_pieces
from anyfloat.kernels.loops import first_lanes
from anyfloat.numerics.codecs.block_values import block_value
from anyfloat.numerics.codecs.decoding import code_values
from anyfloat.numerics.number import Number, NumberType, parts_of

#: Products of integers up to this can be added over a whole chunk of K in 32 bits.
_LARGEST = 512
#: How many scales are packed at once.
SCALE_LANES = 16


class SmallIntegers(NamedTuple):
    """Less any zero point, each element is `unit` times an integer from `low` to `high`."""

    low: int
    high: int
    unit: float

    @property
    def are_signed_bytes(self) -> bool:
        return self.low >= -128 and self.high < 128

    @property
    def are_unsigned_bytes(self) -> bool:
        return self.low >= 0 and self.high < 256

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


@cache
def small_integers(format: Format) -> SmallIntegers | None:
    element = format.code_format
    if element.kind not in "fiu" or element.bits > 8 or (format.is_block and format.as_block.needs_float64):
        return None
    if not np.isfinite(code_values(element)).all():
        return None
    unit = 1.0 if element.is_integer else 2.0**element.extent.lowest
    low = element.min / unit
    high = element.max / unit
    if format.is_block and (zero_point := format.as_block.zero_point):
        if not (zero_point.is_integer and element.is_integer):
            return None
        low -= zero_point.max
        high -= zero_point.min
    return SmallIntegers(int(low), int(high), unit) if max(-low, high) <= _LARGEST else None


def with_fixed_factors(cursor: Cursor, name: str, entries: Value) -> Value:
    """Some scales or offsets in float32, times the factors that are the same throughout a tensor."""
    format = cursor.access.format.as_block
    first = cursor.offset.like(0)
    whole = {"tensor_scale": cursor.shared("tensor_scale", first, 1, None)[0]} if format.tensor_scale else {}
    if name == "scales":
        return block_value(format, {"codes": entries.like(1), "scales": entries, **whole}, ir.f32)
    return entries * whole["tensor_scale"].convert(ir.f32) if whole and name == "offsets" else entries


def shared_entries(cursor: Cursor, name: str, first: Value, lanes: int, count: Value | None) -> Value:
    """A part of some blocks along a line."""
    (entries,) = parts_of(cursor.along_blocks(name).load(first, lanes, count, NumberType(ir.f32)))
    return with_fixed_factors(cursor, name, entries)


@dataclass(frozen=True)
class Integers(Words):
    """An operand's integers plus a `bias`, as bytes or in 16 bits."""

    unit: float = 1
    bias: int = 0
    #: Whether each eight elements are packed as `Nibbles` leaves them: the even ones, and then the odd ones.
    is_dealt: bool = False

    @property
    def has_nibbles(self) -> bool:
        """Whether its elements are 4-bit codes that lie in runs of whole bytes, and stand for bytes."""
        access = self.reader.access
        is_run = access.stride == "unit" and access.alignment and not access.folds
        is_raw = self.reader.prologue.is_one_cast and access.format.storage_bits == 4
        return bool(is_run and is_raw and self._entries is not None)

    def along_k(self, elements: Value, count: Value | None) -> Value:
        elements = super().along_k(elements, count)
        order = (n & -8 | n % 4 * 2 | n // 4 % 2 for n in range(elements.lanes))
        return ir.shuffle(elements, order) if self.is_dealt else elements

    def read(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        access = cursor.access
        type = ir.u8 if self.fold == 4 else ir.u16
        if not self.reader.prologue.is_one_cast:
            return self._converted(parts_of(self.reader.load(cursor, index, lanes, count))[0], type)
        if self.has_nibbles:
            pairs = _pairs(cursor, index, lanes, count).convert(ir.u16)
            integers = self.looked_up(((pairs | (pairs << 4)) & 0x0F0F).bitcast(ir.u8)).convert(type)
        elif access.format.is_block:
            integers = self._converted(cursor.elements(index, lanes, count).spread(lanes), type)
        else:
            integers = self._converted(parts_of(self.reader.load(cursor, index, lanes, count))[0], type)
        if "zero_points" not in access.format.parts:
            return integers
        zero_points = [each.convert(type) for each in cursor.shared("zero_points", index, lanes, count)]
        return integers - spread_pieces(zero_points, lanes)

    def _converted(self, values: Value, type: ir.Type) -> Value:
        if values.type.is_float:
            values = (values if self.unit == 1 else values * (1 / self.unit)).convert(ir.i32)
        return values.convert(type) + self.bias

    @property
    def _entries(self) -> tuple[int, ...] | None:
        """Each 4-bit code's byte, if bytes hold them. They are signed where they will be widened."""
        entries = np.resize(code_values(self.reader.access.format.code_format), 16) / self.unit + self.bias
        if self.fold == 2 and not -128 <= entries.min() <= entries.max() < 128:
            return None
        return tuple(int(each) % 256 for each in entries)

    def looked_up(self, codes: Value) -> Value:
        lanes = codes.lanes
        if self._entries != tuple(range(16)):
            size = ir.target().lanes(ir.u8)
            registers = ir.split(ir.join([codes] * max(size // lanes, 1)), size)
            looked_up = [
                ir.instruction("lookup", "lookup", each.type, each, attribute=self._entries)
                for each in registers
            ]
            codes = ir.shuffle(ir.join(looked_up), range(lanes))
        return codes.bitcast(ir.i8)


def _pairs(cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
    """The bytes that hold some 4-bit codes."""
    array = ByteArray(cursor.access.name, cursor.access.format.code_format)
    return array.bytes(
        (cursor.offset >> 1) + (index >> 1), lanes // 2, None if count is None else (count + 1) >> 1
    )


@dataclass(frozen=True, kw_only=True)
class Nibbles(Words):
    """A right operand's 4-bit codes along K, which are transposed while eight still share a word."""

    integers: Integers

    def read(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        return _pairs(cursor, index, lanes, count)

    def along_k(self, elements: Value, count: Value | None) -> Value:
        return elements  # Those beyond the end meet zeros.

    def steps_of(self, words: Number) -> list[Number]:
        (both,) = parts_of(words)
        halves = ((both.bitcast(ir.u32) >> shift) & 0x0F0F0F0F for shift in (0, 4))
        return [self.integers.looked_up(each.bitcast(ir.u8)).bitcast(both.type) for each in halves]


@dataclass(frozen=True)
class SharedPart(Words):
    """An operand's scales or offsets times a `factor`. K counts spans, of which a block has one or more."""

    name: str = "scales"
    span: int = 0
    factor: float = 1

    def read(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Value:
        access = cursor.access
        if access.inner != "depth":
            entries = spread_pieces(cursor.shared(self.name, index, lanes, count), lanes).convert(ir.f32)
            entries = with_fixed_factors(cursor, self.name, entries).spread(lanes)
        elif access.levels[0].stride == "zero":
            entries = shared_entries(cursor, self.name, index.like(0), 1, None).spread(lanes)
        else:
            repeats = access.levels[0].block // self.span
            blocks = max(lanes // repeats, 1)
            present = None if count is None else (count + (repeats - 1)) // repeats
            entries = shared_entries(cursor, self.name, index // repeats, blocks, present)
            entries = ir.shuffle(entries, (lane * blocks // lanes for lane in range(lanes)))
        if count is not None:  # Beyond the end there might be a subnormal, which is slow to multiply.
            entries = ir.select(first_lanes(count, entries), entries, 0)
        return entries if self.factor == 1 else entries * self.factor

    def at_depth(self, source: Cursor, depth: Value) -> Cursor:
        return source.moved("depth", depth * self.span)

    def prefetch(self, cursor: Cursor, index: Value, lanes: int) -> None:
        access = cursor.access
        if access.inner == "depth" and access.levels[0].stride == "unit":
            own = cursor.along_blocks(self.name)
            own.request(own.offset + index // (access.levels[0].block // self.span))

    def lanes(self, target: Target) -> int:
        return SCALE_LANES
