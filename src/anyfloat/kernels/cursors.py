"""How a kernel walks an operand: an `Access` is what it is specialised on, a `Cursor` a place in it.

Axes go by labels. Vectors run along one of them, `inner`, and begin at multiples of their own length. Several
axes under one label are folded: they are walked as one, the last fastest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from anyfloat import ir
from anyfloat.formats import Format, Level, Plane, real_part
from anyfloat.ir import Value
from anyfloat.kernels.codes import CodeArray, lane_indices
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.gpu.codes import WordArray
from anyfloat.kernels.problems import POSITION, Operand
from anyfloat.kernels.schedule import Arguments, Field
from anyfloat.layout import Axis
from anyfloat.numerics.codecs.block_values import block_value
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Complex, Number, NumberType, as_type, each_part, from_parts, parts_of

Stride = Literal["zero", "unit", "any"]
_PREFETCH_BYTES = 512
#: From so many on, the scales of a run are decoded as a vector.
_VECTOR_OF_PIECES = 8


@dataclass(frozen=True)
class BlockAccess:
    """How an operand's scales are found, or those of its superblocks."""

    stride: Stride
    #: The labels of the blocked axes, and the inner axis's block if its blocks begin at index 0.
    blocked: frozenset[str]
    block: int
    #: 8 if every line's entries begin on a byte, and else 0.
    alignment: int

    def is_gathered(self, inner: str) -> bool:
        return not self.block if inner in self.blocked else self.stride == "any"


@dataclass(frozen=True)
class Access:
    name: str
    format: Format
    inner: str
    stride: Stride
    #: A number of bits that divides the offset of every line along the inner axis, or 0.
    alignment: int
    #: One for blocks and one for superblocks, as far as the format has them.
    levels: tuple[BlockAccess, ...]
    #: The label of each axis that is folded into a later one, and a power of two that divides the inner one's
    #: size.
    folds: tuple[str, ...] = ()
    grain: int = 0
    #: Whether the operand is every other element of a plain run, which a CPU loads whole and thins out.
    skips: bool = False

    @property
    def is_gathered(self) -> bool:
        """Whether its vectors are put together lane by lane."""
        is_strided = self.stride == "any" and not self.skips
        return is_strided or any(each.is_gathered(self.inner) for each in self.levels)

    @property
    def is_constant(self) -> bool:
        """Whether it has one value all along the inner axis."""
        return self.stride == "zero" and all(each.stride == "zero" for each in self.levels)


def _code_array(name: str, format: Format) -> CodeArray:
    return (ByteArray if ir.target().family == "cpu" else WordArray)(name, format)


def _stride_kind(stride: int, size: int) -> Stride:
    return "unit" if stride == 1 else "zero" if stride == 0 else "any" if size > 1 else "unit"


def describe(
    arguments: Arguments,
    name: str,
    operand: Operand,
    labels: Sequence[str],
    inner: str,
    alignments: Sequence[int] = (8,),
) -> Access:
    """Add an operand's arguments, with a label for each of its axes, and give its access.

    `alignments` are those that the kernel can make use of. An alignment of 8 bits marks a kernel for a CPU.
    """
    axes = dict[str, Axis]()
    folds = list[str]()
    for label, axis in zip(labels, operand.layout, strict=True):
        if label in axes:
            axes[f"{label}_fold{folds.count(label)}"] = axes[label]
            folds.append(label)
        axes[label] = axis.simplified()
    for number, plane in enumerate(operand.format.planes):
        buffer = _buffer_name(name, plane)
        arguments[buffer] = Field(operand.field + 2 * number)
        arguments[f"{buffer}_offset"] = Field(operand.field + 2 * number + 1)
    levels = range(1, operand.format.levels)
    for level, origin in enumerate(operand.origins):
        arguments[f"{name}_origin{level}"] = origin
    for label, axis in axes.items():
        arguments[f"{name}_{label}_size"] = axis.size
        arguments[f"{name}_{label}_stride"] = axis.stride
        for level in levels:
            numbers = zip(("stride", "block", "start", "step"), axis.at(level)[2:6], strict=True)
            arguments.update({f"{name}_{label}_{key}{level}": value for key, value in numbers})
    along = axes[inner]
    width = operand.format.storage_bits
    steps = [
        operand.origin,
        *(axis.stride for label, axis in axes.items() if label != inner and axis.size > 1),
    ]
    common = math.gcd(
        max(operand.placement.alignment, math.gcd(width, 128)), *(step * width for step in steps)
    )
    return Access(
        name,
        operand.format,
        inner,
        _stride_kind(along.stride, along.size),
        max((each for each in alignments if common % each == 0), default=0),
        tuple(_block_access(operand, level, axes, inner) for level in levels),
        tuple(folds),
        math.gcd(along.size, 32) if inner in folds else 0,
        8 in alignments
        and along.stride == 2
        and width in (32, 64)
        and (operand.format.is_float or operand.format.is_integer),
    )


def _block_access(operand: Operand, level: int, given: dict[str, Axis], inner: str) -> BlockAccess:
    axes = {label: axis.at(level) for label, axis in given.items()}
    along = axes.pop(inner)
    common = math.gcd(operand.origins[level], *(axis.scale_stride for axis in axes.values() if axis.size > 1))
    steps = (common if plane.level == level else 0 for plane in operand.format.planes[1:])
    is_aligned = operand.placement.has_aligned_planes and operand.format.are_on_bytes(steps)
    is_regular = along.starts_blocks and along.block & (along.block - 1) == 0
    return BlockAccess(
        _stride_kind(along.scale_stride, along.size),
        frozenset(label for label, axis in given.items() if axis.at(level).block),
        along.block if is_regular else 0,
        8 * is_aligned,
    )


def _buffer_name(operand: str, plane: Plane) -> str:
    return f"{operand}_{plane.name}" if plane.level else operand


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
            position = self._parameter(label, f"start{level}") + index * self._parameter(
                label, f"step{level}"
            )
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
        pieces = [parts_of(self.load(index + first, grain, None, type)) for first in firsts]
        return from_parts([*map(ir.join, zip(*pieces, strict=True))])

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
        own = _buffer_name(self.access.name, self.access.format.planes[planes.start])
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
        name = _buffer_name(self.access.name, plane)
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
        grain = self.access.grain or codes[0].lanes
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


def divide(flat: Value, size: Value) -> tuple[Value, Value]:
    quotient = flat // size
    return quotient, flat - quotient * size


def piece(number: Value, size: str, limit: str) -> tuple[Value, Value]:
    """The bounds of a numbered piece, from the parameters for a piece's size and the whole's."""
    start = number * ir.parameter(size)
    return start, ir.minimum(start + ir.parameter(size), ir.parameter(limit))


def vector_loop(
    start: Value, stop: Value, lanes: int, body: Callable[[Value, Value | None], None], *, once: bool = False
) -> None:
    """Call `body(index, count)` for whole vectors, with `count` None, and then for the short one at the end.

    With `once`, a long body is traced a single time, and always gets a count.
    """
    if once or lanes == 1:
        with ir.loop(start, stop, lanes) as index:
            body(index, None if lanes == 1 else ir.minimum(stop - index, lanes))
        return
    whole = start + ((stop - start) & -lanes)
    with ir.loop(start, whole, lanes) as index:
        body(index, None)
    with ir.when(whole < stop):
        body(whole, stop - whole)


def first_lanes(count: Value, like: Value) -> Value:
    """A mask of the lanes below `count`, compared at the width of the value that it will select."""
    type = like.type.signed.scalar
    return ir.lane_numbers(like.lanes, type) < count.convert(type)
