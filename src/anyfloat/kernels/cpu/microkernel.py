"""The microkernel: one tile of the output, from a left and a right panel, with its totals in registers.

It multiplies real numbers only. A complex left operand counts as two rows and a complex right one as two
columns, and the parts are put together once, at the end.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Target, Type, Value
from anyfloat.kernels.cpu.panels import RUN
from anyfloat.kernels.cursors import interleave
from anyfloat.numerics.number import Complex, NumberType

_CACHE_LINE = 64


@dataclass(frozen=True)
class Microkernel:
    """`lines` real rows by `vectors` registers. With a `fold` of 2, panels hold pairs of bfloat16."""

    element: Type
    left_parts: int
    right_parts: int
    lines: int
    vectors: int
    lanes: int
    fold: int

    @staticmethod
    def shaped(target: Target, left: NumberType, right: NumberType, fold: int) -> Microkernel:
        """Totals take three quarters of the registers, or half if a product needs one of its own."""
        totals = target.vector_registers * (3 if target.has("fma") else 2) // 4
        vectors = 4 if totals >= 24 and target.vector_bits <= 128 else 2
        return Microkernel(
            left.element,
            left.parts,
            right.parts,
            totals // vectors,
            vectors,
            target.lanes(left.element),
            fold,
        )

    @property
    def rows(self) -> int:
        return self.lines // self.left_parts

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes // self.right_parts

    @property
    def parts(self) -> int:
        return max(self.left_parts, self.right_parts)

    def multiply(
        self, left: Array, left_at: Value, right: Array, right_at: Value, depth: Value
    ) -> list[list[Value]]:
        """Each row of the tile, as the vectors that it has in memory. Places count real numbers."""
        zero, width = ir.constant(0, self.element.vector(self.lanes)), self.vectors * self.lanes
        totals = [[ir.Variable(zero) for _ in range(self.vectors)] for _ in range(self.lines)]

        def step(left_place: Value, right_place: Value) -> None:
            vectors = [right.load(right_place + n * self.lanes, self.lanes) for n in range(self.vectors)]
            for line, own in enumerate(totals):
                row, part = divmod(line, self.left_parts)
                factor = left.load(left_place + (row * RUN * self.left_parts + part)).spread(self.lanes)
                for total, vector in zip(own, vectors, strict=True):
                    total.value = self._add_product(total.value, factor, vector)

        whole = depth & -RUN
        with ir.loop(0, whole, RUN) as first:
            for n in range(RUN):
                step(left_at + first * self.lines + n * self.left_parts, right_at + first * width + n * width)
        with ir.loop(whole, depth) as index:
            step(left_at + whole * self.lines + (index - whole) * self.left_parts, right_at + index * width)
        sums = [[total.value for total in own] for own in totals]
        if self.left_parts == 1:
            return sums
        return [
            [vector for pair in zip(by_real, by_imaginary, strict=True) for vector in self._combined(*pair)]
            for by_real, by_imaginary in zip(sums[::2], sums[1::2], strict=True)
        ]

    def _add_product(self, total: Value, first: Value, second: Value) -> Value:
        if self.fold == 1:
            return ir.multiply_add(first, second, total)
        return ir.instruction("pairs", "add_pair_products", total.type, total, first, second)

    def _combined(self, by_real: Value, by_imaginary: Value) -> list[Value]:
        if self.right_parts == 1:
            return ir.split(interleave(Complex(by_real, by_imaginary)), self.lanes)
        swapped = ir.shuffle(by_imaginary, (lane ^ 1 for lane in range(self.lanes)))
        return [
            ir.multiply_add(swapped, ir.vector_constant((-1, 1) * (self.lanes // 2), self.element), by_real)
        ]

    def prefetch(self, output: Array, at: Value, stride: Value) -> None:
        length = self.columns * self.parts
        for row in range(self.rows):
            for offset in (*range(0, length, 8 * _CACHE_LINE // self.element.bits), length - 1):
                output.prefetch(at + row * stride + offset)

    def store(
        self,
        tile: list[list[Value]],
        output: Array,
        at: Value,
        stride: Value,
        size: tuple[Value, Value],
        adds: Value,
    ) -> None:
        """Write the part of a tile that is within `size` rows and columns, or add it to what is there."""
        rows, length = ir.minimum(size[0], self.rows), ir.minimum(size[1], self.columns) * self.parts
        full = self.columns * self.parts
        places = [
            (row, n * self.lanes, vector) for row, own in enumerate(tile) for n, vector in enumerate(own)
        ]
        with ir.when((rows == self.rows) & (length == full)):
            with ir.when(adds):
                for row, offset, vector in places:
                    place = at + row * stride + offset
                    output.store(place, output.load(place, self.lanes) + vector)
            with ir.otherwise():
                for row, offset, vector in places:
                    output.store(at + row * stride + offset, vector)
        with ir.otherwise():
            staged = ir.private_array(self.element, self.rows * full)
            for row, offset, vector in places:
                staged.store(row * full + offset, vector)
            with ir.loop(0, rows) as line, ir.loop(0, length, self.lanes) as index:
                place, count = at + line * stride + index, ir.minimum(length - index, self.lanes)
                total = ir.Variable(staged.load(line * full + index, self.lanes))
                with ir.when(adds):
                    total.value += output.load(place, self.lanes, count)
                output.store(place, total.value, count)
