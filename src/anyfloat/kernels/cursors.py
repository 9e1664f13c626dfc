"""A `Cursor` is a place in an operand, from which a kernel loads decoded values and stores codes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.formats import Format, Level, Plane, real_part
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, buffer_name
from anyfloat.kernels.codes import CodeArray, lane_indices
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.gpu.codes import WordArray
from anyfloat.kernels.loops import divide
from anyfloat.kernels.problems import POSITION
from anyfloat.numerics.codecs.block_values import block_value
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Complex, Number, NumberType, as_type, each_part, from_parts, parts_of

_PREFETCH_BYTES = 512
#: From so many on, the scales of a run are decoded as a vector.
_VECTOR_OF_PIECES = 8


def _code_array(name: str, format: Format) -> CodeArray:
    return (ByteArray if ir.target().family == "cpu" else WordArray)(name, format)


@dataclass(frozen=True, eq=False)
class Cursor:
    access: Access
    offset: Value
    #: The offset in blocks and in superblocks, as far as the format has them. Each plane adds its own.
    block_offsets: tuple[Value, ...] = ()

    @staticmethod
    def at_start(access: Access) -> Cursor:
        offset, *others = (
            ir.parameter(f"{access.name}_origin{level}") for level in range(access.format.levels)
        )
        if access.format is not POSITION:
            offset = ir.parameter(f"{access.name}_offset") + offset
        return Cursor(access, offset, tuple(others))

    def _parameter(self, label: str, key: str) -> Value:
        return ir.parameter(f"{self.access.name}_{label}_{key}")

    def moved(self, label: str, index: Value) -> Cursor:
        """The cursor at an index of an axis that has not been moved along yet."""
        cursor, index = self._unfolded(label, index)
        return cursor._moved(label, index)

    def _unfolded(self, label: str, index: Value) -> tuple[Cursor, Value]:
        """The cursor moved along the outer axes of a label, and the index along its last."""
        if label not in self.access.folds:
            return self, index
        cursor = self
        index, last = divide(index, self._parameter(label, "size"))
        for number in reversed(range(self.access.folds.count(label))):
            index, own = (
                divide(index, self._parameter(f"{label}_fold{number}", "size")) if number else (index, index)
            )
            cursor = cursor._moved(f"{label}_fold{number}", own)
        return cursor, last

    def _moved(self, label: str, index: Value) -> Cursor:
        offset = self.offset + index * self._parameter(label, "stride")
        moved = (
            old + self._block_step(level, label, index) for level, old in enumerate(self.block_offsets, 1)
        )
        return Cursor(self.access, offset, tuple(moved))

    def _block_step(self, level: int, label: str, index: Value) -> Value:
        if label in self.access.levels[level - 1].blocked:
            start = self._parameter(label, f"start{level}")
            position = start + index * self._parameter(label, f"step{level}")
            index = position // self._parameter(label, f"block{level}")
        return index * self._parameter(label, f"stride{level}")

    def load(self, index: Value, lanes: int, count: Value | None, type: NumberType) -> Number:
        """Load decoded values along the inner axis. Lanes past `count` hold anything."""
        grain = self.access.grain or lanes
        if lanes <= grain:
            cursor, index = self._unfolded(self.access.inner, index)
            return cursor._load(index, lanes, count, type)
        firsts = (
            first if count is None else ir.minimum((count - 1) & -grain, first)
            for first in range(0, lanes, grain)
        )
        return join_numbers([self.load(index + first, grain, None, type) for first in firsts])

    def _load(self, index: Value, lanes: int, count: Value | None, type: NumberType) -> Number:
        access = self.access
        format = self.access.format
        if format is POSITION:
            stride = self._parameter(access.inner, "stride")
            first, step = (each.convert(type.element) for each in (self.offset + index * stride, stride))
            return first + ir.lane_numbers(lanes, type.element) * step
        if not format.is_block:
            return each_part(
                lambda part: part.spread(lanes), as_type(self._elements(format, index, lanes, count), type)
            )
        codes = self.elements(index, lanes, count)
        shared = {
            name: spread_pieces(self.shared(name, index, lanes, count), lanes) for name in [*format.parts][1:]
        }
        return block_value(format.as_block, {"codes": codes, **shared}, type.element).spread(lanes)

    def elements(self, index: Value, lanes: int, count: Value | None) -> Value:
        """A run of a block operand's elements, decoded and not scaled."""
        return parts_of(self._elements(self.access.format.code_format, index, lanes, count))[0]

    def shared(self, name: str, index: Value, lanes: int, count: Value | None) -> list[Value]:
        """A run's scales, or another part that elements share: a scalar for each piece, or one vector."""
        format, _, numbers = self.access.format.parts[name]
        planes = [self._entries(self.access.format.planes[n], index, lanes, count) for n in numbers]
        if not format.is_block:
            return planes[0]
        if any(each[0].lanes > 1 for each in planes):
            planes = [[spread_pieces(each, lanes)] for each in planes]
        codes, scales = planes
        type = arithmetic_type(self.access.format).element
        return [
            block_value(
                format.as_block, {"codes": code, "scales": scales[n * len(scales) // len(codes)]}, type
            )
            for n, code in enumerate(codes)
        ]

    def along_blocks(self, name: str) -> Cursor:
        """A cursor on the scales or another part, whose index counts the blocks along the inner axis.

        Those must lie side by side, and begin at index 0 as any superblocks do. Or there is only one.
        """
        format, level, planes = self.access.format.parts[name]
        own = buffer_name(self.access.name, self.access.format.planes[planes.start])
        blocks, *outer = self.access.levels
        levels = [
            replace(each, block=each.block // max(blocks.block, 1)) for each in outer if format.is_block
        ]
        access = Access(own, format, self.access.inner, blocks.stride, blocks.alignment, tuple(levels))
        start = ir.parameter(f"{own}_offset") + self.block_offsets[level - 1]
        return Cursor(access, start, self.block_offsets[1 : format.levels])

    def _elements(self, format: Format, index: Value, lanes: int, count: Value | None) -> Number:
        access = self.access
        parts = 2 if format.kind == "c" else 1
        codes = _code_array(access.name, real_part(format))
        if access.stride == "unit" and lanes > 1:
            present = None if count is None else count * parts
            run = codes.load(
                self.offset * parts, index * parts, lanes * parts, present, alignment=access.alignment
            )
            return deinterleave(run) if parts == 2 else run
        if access.skips and lanes > 1:  # The loads overlap, so that neither passes the last element.
            first = self.offset + index * 2
            last = None if count is None else 2 * count - 1
            low, high = (
                codes.load(
                    first,
                    index.like(start),
                    lanes,
                    None if last is None else ir.clamp(last - start, 0, lanes),
                    alignment=0,
                )
                for start in (0, lanes - 1)
            )
            return ir.shuffle(low, (*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)), high)
        places = [self.offset]
        if access.stride != "zero":
            stride = 1 if access.stride == "unit" else self._parameter(access.inner, "stride")
            places = [self.offset + index * stride + lane * stride for lane in lane_indices(lanes, count)]
        return from_parts([codes.gather([place * parts + part for place in places]) for part in range(parts)])

    def _entries(self, plane: Plane, index: Value, lanes: int, count: Value | None) -> list[Value]:
        """The decoded entries of a plane for a run."""
        inner = self.access.inner
        name = buffer_name(self.access.name, plane)
        array = _code_array(name, plane.format)
        start = ir.parameter(f"{name}_offset")
        if plane.level == Level.TENSOR:
            return [array.gather([start])]
        start = start + self.block_offsets[plane.level - 1]
        access = self.access.levels[plane.level - 1]
        if access.stride == "zero":
            return [array.gather([start])]
        if access.block:  # one entry serves a whole vector, or each piece of it
            first = index >> (access.block.bit_length() - 1)
            stride = 1 if access.stride == "unit" else self._parameter(inner, f"stride{plane.level:d}")
            pieces = -(-lanes // access.block)
            present = None if count is None else (count - 1) // access.block + 1
            if pieces >= _VECTOR_OF_PIECES and access.stride == "unit" and ir.target().family == "cpu":
                entries = array.load(start, first, pieces, present, alignment=access.alignment)
                return [ir.shuffle(entries, (lane // access.block for lane in range(lanes)))]
            is_in_two_words = pieces > 1 and 32 % array.width and pieces * array.width <= 32
            if is_in_two_words and access.stride == "unit" and ir.target().family == "gpu":
                return ir.split(array.load(start, first, pieces, present, alignment=0), 1)
            return [
                array.gather([start + (first + piece) * stride]) for piece in lane_indices(pieces, present)
            ]
        if inner not in access.blocked and access.stride == "unit":
            return [array.load(start, index, lanes, count, alignment=0)]
        steps = [
            self._block_step(int(plane.level), inner, index + lane) for lane in lane_indices(lanes, count)
        ]
        return [array.gather([start + step for step in steps])]

    def prefetch(self, index: Value) -> None:
        """Prefetch what follows a run of narrow codes. The hardware keeps ahead of wider ones by itself."""
        codes = self.access.format.code_format
        if self.access.stride == "unit" and codes.bits <= 8 and codes.kind != "c":
            ByteArray(self.access.name, codes).prefetch(self.offset, index, _PREFETCH_BYTES)

    def request(self, offset: Value, count: int = 1) -> None:
        """Prefetch some elements from an offset, which may be out of range, into the second-level cache."""
        format = self.access.format
        array = ByteArray(self.access.name, real_part(format.code_format))
        for ahead in range(0, max(count * format.storage_bits // 8, 1), 64):
            array.prefetch(offset * (2 if format.kind == "c" else 1), offset.like(0), ahead, level=2)

    def store(self, index: Value, codes: Codes, count: Value | None, *, stream: bool = False) -> None:
        lanes = codes[0].lanes
        grain = self.access.grain or lanes
        if lanes <= grain:
            cursor, index = self._unfolded(self.access.inner, index)
            cursor._store(index, codes, count, stream=stream)
            return
        for number, own in enumerate(zip(*(ir.split(each, grain) for each in codes), strict=True)):
            with nullcontext() if count is None else ir.when(count > number * grain):
                self.store(index + number * grain, own, None)

    def _store(self, index: Value, codes: Codes, count: Value | None, *, stream: bool) -> None:
        access = self.access
        parts = len(codes)
        array = _code_array(access.name, real_part(access.format))
        if access.stride == "any":
            stride = self._parameter(access.inner, "stride")
            for part, values in enumerate(codes):
                array.scatter((self.offset + index * stride) * parts + part, stride * parts, values, count)
        else:
            present = None if count is None else count * parts
            run = interleave(from_parts(codes))
            array.store(
                self.offset * parts, index * parts, run, present, alignment=access.alignment, stream=stream
            )


def spread_pieces(pieces: list[Value], lanes: int) -> Value:
    """One value from those of the equal pieces of a run. A single scalar stays one."""
    return pieces[0] if len(pieces) == 1 else ir.join([each.spread(lanes // len(pieces)) for each in pieces])


def join_numbers(pieces: Sequence[Number]) -> Number:
    """Join real or complex vectors end to end."""
    return from_parts([ir.join(parts) for parts in zip(*map(parts_of, pieces), strict=True)])


def interleave(x: Number) -> Value:
    """A vector of numbers as they lie in memory."""
    if not isinstance(x, Complex):
        return x
    lanes = x.real.lanes
    return ir.shuffle(x.real, (lane + part * lanes for lane in range(lanes) for part in (0, 1)), x.imag)


def deinterleave(run: Value) -> Complex:
    return Complex(ir.shuffle(run, range(0, run.lanes, 2)), ir.shuffle(run, range(1, run.lanes, 2)))


def locate(cursors: Sequence[Cursor], labels: Sequence[str], flat: Value) -> list[Cursor]:
    """Move cursors to a row-major position among some axes, whose labels name their size parameters."""
    moved = list(cursors)
    for number, label in reversed(list(enumerate(labels))):
        flat, index = divide(flat, ir.parameter(label)) if number else (flat, flat)
        moved = [cursor.moved(label, index) for cursor in moved]
    return moved
