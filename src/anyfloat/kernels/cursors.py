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
from anyfloat.formats import BlockFormat, FloatFormat, Format, IntegerFormat, real_part
from anyfloat.ir import Value
from anyfloat.kernels.codes import CodeArray, lane_indices
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.gpu.codes import WordArray
from anyfloat.kernels.problems import POSITION, Operand
from anyfloat.kernels.schedule import Arguments, Field
from anyfloat.layout import Axis
from anyfloat.numerics.codecs.decoding import block_value
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.number import Complex, Number, NumberType, as_type, each_part, from_parts, parts_of

Stride = Literal["zero", "unit", "any"]
_PREFETCH_BYTES = 512


@dataclass(frozen=True)
class Access:
    name: str
    format: Format
    inner: str
    stride: Stride
    #: A number of bits that divides the offset of every line along the inner axis, or 0.
    alignment: int
    scale_stride: Stride
    #: The labels of the blocked axes, and the inner axis's block if its blocks begin at index 0.
    blocked: frozenset[str]
    block: int
    #: The label of each axis that is folded into a later one, and a power of two that divides the inner one's
    #: size.
    folds: tuple[str, ...] = ()
    grain: int = 0
    #: Whether the operand is every other element of a plain run, which a CPU loads whole and thins out.
    skips: bool = False

    @property
    def is_gathered(self) -> bool:
        """Whether its vectors are put together lane by lane."""
        return (self.stride == "any" and not self.skips) or (
            not self.block if self.inner in self.blocked else self.scale_stride == "any"
        )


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
    for number, part in enumerate(("", "_offset", "_scales", "_scales_offset", "_tensor", "_tensor_offset")):
        arguments[name + part] = Field(operand.field + number)
    arguments[f"{name}_origin"] = operand.origin
    arguments[f"{name}_scales_origin"] = operand.scale_origin
    for label, axis in axes.items():
        arguments.update({f"{name}_{label}_{key}": value for key, value in axis._asdict().items()})
    along = axes[inner]
    width = operand.format.storage_bits
    steps = [
        operand.origin,
        *(axis.stride for label, axis in axes.items() if label != inner and axis.size > 1),
    ]
    common = math.gcd(
        max(operand.placement.alignment, math.gcd(width, 128)), *(step * width for step in steps)
    )
    is_regular = along.starts_blocks and along.block & (along.block - 1) == 0
    return Access(
        name,
        operand.format,
        inner,
        _stride_kind(along.stride, along.size),
        max((each for each in alignments if common % each == 0), default=0),
        _stride_kind(along.scale_stride, along.size),
        frozenset(label for label, axis in axes.items() if axis.block),
        along.block if is_regular else 0,
        tuple(folds),
        math.gcd(along.size, 32) if inner in folds else 0,
        8 in alignments
        and along.stride == 2
        and width in (32, 64)
        and isinstance(operand.format, FloatFormat | IntegerFormat),
    )


@dataclass(frozen=True, eq=False)
class Cursor:
    access: Access
    offset: Value
    scale_offset: Value

    @staticmethod
    def at_start(access: Access) -> Cursor:
        def start(plane: str) -> Value:
            origin = ir.parameter(f"{plane}_origin")
            return origin if access.format is POSITION else ir.parameter(f"{plane}_offset") + origin

        offset = start(access.name)
        return Cursor(
            access,
            offset,
            start(f"{access.name}_scales") if isinstance(access.format, BlockFormat) else offset,
        )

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
        if not isinstance(self.access.format, BlockFormat):
            return replace(self, offset=offset)
        return Cursor(self.access, offset, self.scale_offset + self._scale_step(label, index))

    def _scale_step(self, label: str, index: Value) -> Value:
        if label in self.access.blocked:
            position = self._parameter(label, "start") + index * self._parameter(label, "step")
            index = position // self._parameter(label, "block")
        return index * self._parameter(label, "scale_stride")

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
        if not isinstance(format, BlockFormat):
            return each_part(
                lambda part: part.spread(lanes), as_type(self._elements(format, index, lanes, count), type)
            )
        tensor_scale = self.tensor_scale()
        (element,) = parts_of(self._elements(format.element, index, lanes, count))
        scale = self._scales(_code_array(f"{access.name}_scales", format.scale), index, lanes, count)
        return block_value(format, element, scale, tensor_scale, type.element).spread(lanes)

    def tensor_scale(self) -> Value | None:
        name = self.access.name
        format = self.access.format
        if not isinstance(format, BlockFormat) or not format.tensor_scale:
            return None
        return _code_array(f"{name}_tensor", format.tensor_scale).gather(
            [ir.parameter(f"{name}_tensor_offset")]
        )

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

    def _scales(self, scales: CodeArray, index: Value, lanes: int, count: Value | None) -> Value:
        access = self.access
        if access.scale_stride == "zero":
            return scales.gather([self.scale_offset])
        if access.block:  # one scale serves a whole vector, or each piece of it
            first = index >> (access.block.bit_length() - 1)
            stride = self._parameter(access.inner, "scale_stride")
            pieces = lane_indices(
                -(-lanes // access.block), None if count is None else (count - 1) // access.block + 1
            )
            values = [scales.gather([self.scale_offset + (first + piece) * stride]) for piece in pieces]
            return (
                values[0] if len(values) == 1 else ir.join([value.spread(access.block) for value in values])
            )
        if access.inner not in access.blocked and access.scale_stride == "unit":
            return scales.load(self.scale_offset, index, lanes, count, alignment=0)
        steps = [self._scale_step(access.inner, index + lane) for lane in lane_indices(lanes, count)]
        return scales.gather([self.scale_offset + step for step in steps])

    def prefetch(self, index: Value) -> None:
        """Prefetch what follows a run of narrow codes. The hardware keeps ahead of wider ones by itself."""
        format = self.access.format
        codes = format.element if isinstance(format, BlockFormat) else format
        if self.access.stride == "unit" and codes.bits <= 8 and codes.kind != "c":
            ByteArray(self.access.name, codes).prefetch(self.offset, index, _PREFETCH_BYTES)

    def request(self, offset: Value) -> None:
        """Prefetch the element at an offset, which may be out of range, into the second-level cache."""
        format = self.access.format
        codes = format.element if isinstance(format, BlockFormat) else real_part(format)
        ByteArray(self.access.name, codes).prefetch(
            offset * (2 if format.kind == "c" else 1), offset.like(0), 0, level=2
        )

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
