"""The microkernel that multiplies small integers exactly, and rescales their sums for each block.

A span is a stretch of K in which neither operand's scale changes. A panel's steps are followed by its sides,
each with a word for every span: the scales, then on the right any offsets, and on the left the sums that the
right operand's bias and offsets multiply.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Array, Value
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.gemm.microkernel import Destination, Microkernel, Panel, Section
from anyfloat.kernels.cpu.gemm.pack import RUN, Panels, Words
from anyfloat.kernels.cpu.gemm.small_integers import (
    SCALE_LANES,
    Integers,
    Nibbles,
    SharedPart,
    SmallIntegers,
)
from anyfloat.kernels.cpu.gemm.tile_products import add_tile_product, stage_tile_product
from anyfloat.kernels.loops import Bounds
from anyfloat.kernels.schedule import ceiling, round_up

#: The numbers of the sides.
_SCALES = 0
_OFFSETS = 1
_BIASES = 2
#: It adds one span of a row to its accumulators: it takes the row, its sums of products, and those.
_Rescaler = Callable[[ir.Operand, list[Value], list[Value]], list[Value]]


class IntegerOperand(NamedTuple):
    format: Format
    integers: SmallIntegers
    #: The length of its blocks along K, or 0 if no scale changes there.
    block: int

    @property
    def has_offsets(self) -> bool:
        return "offsets" in self.format.parts

    @property
    def has_moderate_scales(self) -> bool:
        """Whether a sum of products times a scale can neither overflow nor underflow."""
        if not self.format.is_block:
            return True
        format = self.format.as_block
        return format.largest_scale < 2.0**60 and format.min_positive > 2.0**-60 and not format.tensor_scale


@dataclass(frozen=True, kw_only=True)
class IntegerMicrokernel(Microkernel):
    """The microkernel for integers. A word holds four bytes, or with a `fold` of 2, two of 16 bits."""

    left: IntegerOperand
    right: IntegerOperand
    #: The length of a span in elements, or 0 if it is a whole chunk of K.
    span: int
    #: What is added to the right operand's integers, since x86 multiplies unsigned bytes by signed ones.
    bias: int = 0
    deals_nibbles: bool = False
    suffix = "_integers"

    @property
    def steps_in_16_bits(self) -> int:
        """How many steps' sums of two products can be added in 16 bits: a power of two, or 0."""
        right = self.right.integers
        largest = (
            2 * self.left.integers.magnitude * (right.high + self.bias if self.bias else right.magnitude)
        )
        return min(1 << (32767 // max(largest, 1)).bit_length() >> 1, self.run)

    @property
    def grain(self) -> int:
        return max(super().grain, SCALE_LANES * self.span // self.fold)

    @property
    def step_cycles(self) -> float:
        rescaling = 1.5 * self.lines * self.vectors * self.fold / self.span if self.span else 0
        return super().step_cycles + rescaling

    def _spans(self, steps: Value) -> Value:
        length = self.span // self.fold
        return (steps + (length - 1)) >> length.bit_length() - 1 if self.span else steps.like(1)

    def side_steps(self, steps: int) -> int:
        return 3 * round_up(ceiling(steps * self.fold, self.span) if self.span else 1, SCALE_LANES)

    def _side(self, number: int, width: int) -> Value:
        """Where a side begins in a panel."""
        steps = ir.parameter("steps")
        return (steps + ((self._spans(steps) + (SCALE_LANES - 1)) & -SCALE_LANES) * number) * width

    def words(self, reader: Reader, across: str) -> Words:
        own = self.left if across == "row" else self.right
        if across == "row":
            return Integers(reader, self.fold, own.integers.unit, 0, self.deals_nibbles)
        integers = Integers(reader, self.fold, own.integers.unit, self.bias)
        return Nibbles(reader, 8, integers=integers) if self.deals_nibbles else integers

    def for_readers(self, left: Reader, right: Reader) -> IntegerMicrokernel:
        are_k_major = left.access.inner == right.access.inner == "depth"
        is_plain = self.fold == 4 and "zero_points" not in self.right.format.parts
        has_nibbles = Integers(right, 4, self.right.integers.unit, self.bias).has_nibbles
        return replace(self, deals_nibbles=are_k_major and is_plain and has_nibbles)

    def pack(self, section: Section) -> None:
        super().pack(section)
        own = self.left if section.across == "row" else self.right
        width = self.width(section.across)
        first = section.depths[0] // self.span if self.span else section.depths[0].like(0)
        spans = (first, first + self._spans(self.steps(section.depths)))
        for number, name in ((_SCALES, "scales"), (_OFFSETS, "offsets")):
            if name in own.format.parts:
                part = SharedPart(
                    section.reader, 1, name, self.span, own.integers.unit if name == "scales" else 1
                )
                origin = section.origin + self._side(number, width)
                Panels(part, section.across, width).pack(
                    section.source, section.target, origin, section.lines, spans, ir.parameter("pitch")
                )
        if section.across == "row" and (self.bias or self.right.has_offsets):
            self._pack_sums(section)

    def _pack_sums(self, section: Section) -> None:
        steps = self.steps(section.depths)
        length = self.span // self.fold or steps
        rows = section.lines[1] - section.lines[0]
        is_signed = self.fold == 2 or self.left.integers.are_signed_bytes
        narrow = ir.machine_type("int" if is_signed else "uint", 32 // self.fold, 1)
        with ir.loop(0, rows, self.mr) as first, ir.loop(0, self._spans(steps)) as span:
            panel = Panel(section.target.array, section.origin + first * ir.parameter("pitch"))
            with ir.loop(0, self.mr) as row:
                sums = ir.Variable(ir.constant(0, ir.i32.vector(self.run)))
                with ir.loop(span * length, ir.minimum(span * length + length, steps), self.run) as step:
                    sums.value += _word_sums(panel.load(step * self.mr + row * self.run, self.run), narrow)
                row_sum = ir.fold_lanes(sums.value, operator.add)
                place = panel.at + self._left_entry(span, row)
                if self.bias:
                    panel.array.store(
                        place + self._side(_BIASES, self.mr), (row_sum * -self.bias).bitcast(self.element)
                    )
                if self.right.has_offsets:
                    scale = self._left_scale(panel, span, row)
                    panel.array.store(place + self._side(_OFFSETS, self.mr), row_sum.convert(ir.f32) * scale)

    def _left_entry(self, span: Value, row: ir.Operand) -> Value:
        return (span & -RUN) * self.mr + (span & (RUN - 1)) + row * RUN

    def _left_side(self, left: Panel, number: int, span: Value, row: ir.Operand) -> Value:
        return left.moved(self._side(number, self.mr) + self._left_entry(span, 0)).load(row * RUN)

    def _left_scale(self, left: Panel, span: Value, row: ir.Operand) -> Value:
        if not self.left.format.is_block:
            return ir.constant(self.left.integers.unit, ir.f32)
        return self._left_side(left, _SCALES, span, row)

    def _right_side(self, right: Panel, number: int, span: Value) -> list[Value]:
        side = right.moved(self._side(number, self.nr) + span * self.nr)
        return [side.load(n * self.lanes, self.lanes) for n in range(self.vectors)]

    def _rescaled(self, sums: Value, first: Value, second: Value, old: Value) -> Value:
        """Add sums times both scales, in an order that leaves the range only where the result does."""
        value = sums.convert(ir.f32)
        if self.left.has_moderate_scales:
            return ir.multiply_add(value * first, second, old)
        if self.right.has_moderate_scales:
            return ir.multiply_add(value * second, first, old)
        if all(each.format.as_block.scale.precision == 1 for each in (self.left, self.right)):
            return ir.multiply_add(value * ir.minimum(first, second), ir.maximum(second, first), old)
        return ir.multiply_add(value, first * second, old)

    def _rescaler(self, left: Panel, right: Panel, span: Value) -> _Rescaler:
        unit = ir.constant(self.right.integers.unit, ir.f32)
        scales = (
            self._right_side(right, _SCALES, span) if self.right.format.is_block else [unit] * self.vectors
        )
        offsets = self._right_side(right, _OFFSETS, span) if self.right.has_offsets else None

        def add(row: ir.Operand, sums: list[Value], olds: list[Value]) -> list[Value]:
            scale = self._left_scale(left, span, row)
            if offsets:
                row_sum = self._left_side(left, _OFFSETS, span, row)
                olds = [ir.multiply_add(row_sum, *each) for each in zip(offsets, olds, strict=True)]
            return [self._rescaled(own, scale, *rest) for own, *rest in zip(sums, scales, olds, strict=True)]

        return add

    def add_tile(self, left: Panel, right: Panel, steps: Value, destination: Destination) -> None:
        instruction = amx.byte_product(
            self.left.integers.are_signed_bytes, self.right.integers.are_signed_bytes
        )
        if self.element.is_integer:
            if self.uses_tiles:
                add_tile_product(self, instruction, left, right, steps, destination)
            else:
                sums = self._sums(left, right, steps.like(0), steps)
                self.store([[each.bitcast(self.element) for each in own] for own in sums], destination)
            return
        floats = ir.shared_array(ir.f32, self.mr * self.nr)
        with ir.loop(0, self.mr * self.nr, self.lanes) as place:
            floats.store(place, ir.constant(0, ir.f32.vector(self.lanes)))
        if self.uses_tiles:
            self._add_spans_by_tiles(instruction, left, right, steps, floats)
        else:
            with ir.loop(0, self._spans(steps)) as span:
                sums = self._sums(left, right, span, steps)
                add = self._rescaler(left, right, span)
                for row, own in enumerate(sums):
                    offsets = [row * self.nr + n * self.lanes for n in range(self.vectors)]
                    olds = [floats.load(each, self.lanes) for each in offsets]
                    for offset, new in zip(offsets, add(row, own, olds), strict=True):
                        floats.store(offset, new)
        self.store_staged(floats, destination)

    def _add_spans_by_tiles(
        self, instruction: str, left: Panel, right: Panel, steps: Value, floats: Array
    ) -> None:
        """Tiles multiply one pair of spans while vectors rescale the last, which is in memory by then."""
        size = self.mr * self.nr
        staged = Panel(ir.shared_array(ir.i32, 4 * size), steps.like(0))
        length = self.span // self.fold or steps
        spans = self._spans(steps)

        def multiply(span: Value) -> None:
            with ir.when(span < spans):
                first = span * length
                count = self.run if self.span == self.run * self.fold else ir.minimum(steps - first, length)
                panels = (left.moved(first * self.mr), right.moved(first * self.nr))
                stage_tile_product(self, instruction, *panels, count, staged.moved((span & 3) * size))

        def rescale(own: list[Value], rows: Bounds) -> None:
            adders = [(self._rescaler(left, right, each), staged.moved((each & 3) * size)) for each in own]
            with ir.loop(*rows, 4) as base:
                for row in range(4):
                    places = [base * self.nr + (row * self.nr + n * self.lanes) for n in range(self.vectors)]
                    values = [floats.load(place, self.lanes) for place in places]
                    for add, sums in adders:
                        values = add(base + row, [sums.load(place, self.lanes) for place in places], values)
                    for place, value in zip(places, values, strict=True):
                        floats.store(place, value)

        with ir.loop(0, 2) as span:
            multiply(span)
        with ir.loop(0, spans - 1, 2) as span, ir.loop(0, 2) as half:
            multiply(span + half + 2)
            rescale([span, span + 1], (half * (self.mr // 2), (half + 1) * (self.mr // 2)))
        with ir.when((spans & 1) != 0):
            rescale([spans - 1], (steps.like(0), steps.like(self.mr)))

    def _sums(self, left: Panel, right: Panel, span: Value, steps: Value) -> list[list[Value]]:
        """One span's sums of products."""
        zero = ir.constant(0, ir.i32.vector(self.lanes))
        sums = [
            [
                self._left_side(left, _BIASES, span, row).bitcast(ir.i32).spread(self.lanes)
                if self.bias
                else zero
            ]
            * self.vectors
            for row in range(self.mr)
        ]
        length = self.span // self.fold or steps
        first = span * length
        variables = [[ir.Variable(each) for each in own] for own in sums]
        target = ir.target()
        is_in_halves = self.fold == 4 and not (target.has("vnni") or target.has("sdot"))
        # A loop keeps LLVM from mixing these steps with the rescaling, for which it would spill.
        count = self.steps_in_16_bits if is_in_halves else 2
        stop = (
            first + length
            if self.span == self.run * self.fold
            else ir.minimum(first + length, (steps + 1) & -2)
        )
        with ir.loop(first, stop, count) as step:
            rows = left.moved((step & -self.run) * self.mr + (step & (self.run - 1)))
            columns = right.moved(step * self.nr)
            olds = [[each.value for each in own] for own in variables]
            if is_in_halves:
                halves = zero.bitcast(ir.i16)
                partial = self._add_steps(rows, columns, count, [[halves] * self.vectors] * self.mr)
                ones = ir.constant(1, halves.type)
                news = [
                    [_add_pair_products(old, new, ones) for old, new in zip(*each, strict=True)]
                    for each in zip(olds, partial, strict=True)
                ]
            else:
                news = self._add_steps(rows, columns, count, olds)
            for own, values in zip(variables, news, strict=True):
                for variable, value in zip(own, values, strict=True):
                    variable.value = value
        return [[each.value for each in own] for own in variables]

    def _add_steps(self, left: Panel, right: Panel, count: int, sums: list[list[Value]]) -> list[list[Value]]:
        for step in range(count):
            columns = [right.load(step * self.nr + n * self.lanes, self.lanes) for n in range(self.vectors)]
            rows = (left.load(row * self.run + step).spread(self.lanes) for row in range(self.mr))
            sums = [
                [self._add_product(old, row, column) for old, column in zip(own, columns, strict=True)]
                for own, row in zip(sums, rows, strict=True)
            ]
        return sums

    def _add_product(self, accumulator: Value, first: Value, second: Value) -> Value:
        if self.fold == 2:
            return _add_pair_products(accumulator, first.bitcast(ir.i16), second.bitcast(ir.i16))
        factors = [first.bitcast(ir.u8), second.bitcast(ir.u8)]
        if ir.target().has("sdot"):
            return ir.instruction("sdot", "sdot", accumulator.type, accumulator, *factors)
        if self.left.integers.are_signed_bytes:
            factors.reverse()
        if accumulator.type.bits == 16:
            return accumulator + ir.instruction("maddubs", "byte_pairs", accumulator.type, *factors)
        return ir.instruction("vnni", "maddubs", accumulator.type, accumulator, *factors)


def _add_pair_products(accumulator: Value, first: Value, second: Value) -> Value:
    return ir.instruction("maddubs", "add_half_pairs", accumulator.type, accumulator, first, second)


def _word_sums(words: Value, narrow: ir.Type) -> Value:
    """The sum of the narrow integers in each word."""
    wide = words.bitcast(ir.i32 if narrow.kind == "int" else ir.u32)
    shifts = range(0, 32, narrow.bits)
    return reduce(operator.add, ((wide << shift) >> (32 - narrow.bits) for shift in shifts)).bitcast(ir.i32)
