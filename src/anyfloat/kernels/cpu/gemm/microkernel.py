"""The GEMM microkernel: an MR x NR output tile from two panels, with its accumulators in registers.

It multiplies real numbers only. A complex left operand counts as two rows and a complex right one as two
columns, and the parts are put together once, at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Array, Target, Type, Value
from anyfloat.kernels.cpu.gemm.pack import RUN
from anyfloat.kernels.cursors import interleave
from anyfloat.kernels.schedule import round_up
from anyfloat.numerics.number import Complex, NumberType

_CACHE_LINE = 64
#: Each row of a tile, as the vectors that it has in memory.
Tile = list[list[Value]]


@dataclass(frozen=True)
class Microkernel:
    """A tile of `lines` real rows by `vectors` SIMD registers.

    With a `fold` of 2, panels hold pairs of bfloat16.
    """

    element: Type
    left_parts: int
    right_parts: int
    lines: int
    vectors: int
    lanes: int
    fold: int

    @staticmethod
    def shaped(target: Target, left: NumberType, right: NumberType, fold: int) -> Microkernel:
        """Choose MR and NR for a target.

        Accumulators take three quarters of the registers, or half if a product needs one of its own.
        """
        accumulators = target.vector_registers * (3 if target.has("fma") else 2) // 4
        vectors = 4 if accumulators >= 24 and target.vector_bits <= 128 else 2
        return Microkernel(
            left.element,
            left.parts,
            right.parts,
            accumulators // vectors,
            vectors,
            target.lanes(left.element),
            fold,
        )

    def suited_to(self, target: Target, columns: int) -> Microkernel:
        """Halve MR and double NR where that pays: it needs fewer loads, which helps Intel's AVX-512."""
        wide = replace(self, lines=self.lines // 2, vectors=2 * self.vectors)
        fills = round_up(columns, wide.nr) <= 1.06 * round_up(columns, self.nr)
        return wide if target.vector_bits == 512 and not target.has("bf16_dot") and fills else self

    @property
    def mr(self) -> int:
        return self.lines // self.left_parts

    @property
    def nr(self) -> int:
        return self.vectors * self.lanes // self.right_parts

    @property
    def parts(self) -> int:
        return max(self.left_parts, self.right_parts)

    @property
    def step_cycles(self) -> float:
        """About how many cycles one step of K takes.

        Few accumulators wait for each other, or for their loads.
        """
        return max(
            self.lines * self.vectors * max(self.lanes * self.element.bits / 512, 0.5),
            (self.lines + self.vectors) / 2,
            4,
        )

    def _accumulators(self) -> list[list[ir.Variable]]:
        zero = ir.constant(0, self.element.vector(self.lanes))
        return [[ir.Variable(zero) for _ in range(self.vectors)] for _ in range(self.lines)]

    def _step(
        self,
        accumulators: list[list[ir.Variable]],
        left: Array,
        left_at: Value,
        apart: int,
        right: Array,
        right_at: Value,
    ) -> None:
        """Add one rank-1 update. The left operand's rows lie `apart` numbers apart."""
        vectors = [right.load(right_at + n * self.lanes, self.lanes) for n in range(self.vectors)]
        for line, own in enumerate(accumulators):
            row, part = divmod(line, self.left_parts)
            factor = left.load(left_at + (row * apart * self.left_parts + part)).spread(self.lanes)
            for accumulator, vector in zip(own, vectors, strict=True):
                accumulator.value = self._add_product(accumulator.value, factor, vector)

    def multiply(self, left: Array, left_at: Value, right: Array, right_at: Value, depth: Value) -> Tile:
        """Multiply two packed panels. Offsets count real numbers."""
        accumulators = self._accumulators()
        width = self.vectors * self.lanes
        whole = depth & -RUN
        with ir.loop(0, whole, RUN) as first:
            for n in range(RUN):
                self._step(
                    accumulators,
                    left,
                    left_at + first * self.lines + n * self.left_parts,
                    RUN,
                    right,
                    right_at + first * width + n * width,
                )
        with ir.loop(whole, depth) as index:
            self._step(
                accumulators,
                left,
                left_at + whole * self.lines + (index - whole) * self.left_parts,
                RUN,
                right,
                right_at + index * width,
            )
        return self._tile(accumulators)

    def multiply_matrices(
        self, array: Array, left: tuple[Value, Value], right: tuple[Value, Value], depth: Value
    ) -> Tile:
        """Multiply two matrices of [K][line], each given by its offset and its pitch."""
        accumulators = self._accumulators()
        places = [ir.Variable(left[0]), ir.Variable(right[0])]
        with ir.loop(0, depth):
            left_at, right_at = (each.value for each in places)
            self._step(accumulators, array, left_at, 1, array, right_at)
            next_left = left_at + left[1]
            next_right = right_at + right[1]
            places[0].value = next_left
            places[1].value = next_right
        return self._tile(accumulators)

    def _tile(self, accumulators: list[list[ir.Variable]]) -> Tile:
        sums = [[accumulator.value for accumulator in own] for own in accumulators]
        if self.left_parts == 1:
            return sums
        return [
            [vector for pair in zip(by_real, by_imaginary, strict=True) for vector in self._combined(*pair)]
            for by_real, by_imaginary in zip(sums[::2], sums[1::2], strict=True)
        ]

    def _add_product(self, accumulator: Value, first: Value, second: Value) -> Value:
        if self.fold == 1:
            return ir.multiply_add(first, second, accumulator)
        return ir.instruction("bf16_dot", "add_pair_products", accumulator.type, accumulator, first, second)

    def _combined(self, by_real: Value, by_imaginary: Value) -> list[Value]:
        if self.right_parts == 1:
            return ir.split(interleave(Complex(by_real, by_imaginary)), self.lanes)
        swapped = ir.shuffle(by_imaginary, (lane ^ 1 for lane in range(self.lanes)))
        return [
            ir.multiply_add(swapped, ir.vector_constant((-1, 1) * (self.lanes // 2), self.element), by_real)
        ]

    def prefetch(self, output: Array, at: Value, stride: Value) -> None:
        length = self.nr * self.parts
        for row in range(self.mr):
            for offset in (*range(0, length, 8 * _CACHE_LINE // self.element.bits), length - 1):
                output.prefetch(at + row * stride + offset)

    def _places(self, tile: Tile) -> list[tuple[int, int, Value]]:
        return [(row, n * self.lanes, vector) for row, own in enumerate(tile) for n, vector in enumerate(own)]

    def store_whole(self, tile: Tile, output: Array, at: Value, stride: Value, adds: Value) -> None:
        with ir.when(adds):
            for row, offset, vector in self._places(tile):
                place = at + row * stride + offset
                output.store(place, output.load(place, self.lanes) + vector)
        with ir.otherwise():
            for row, offset, vector in self._places(tile):
                output.store(at + row * stride + offset, vector)

    def store(
        self,
        tile: Tile,
        output: Array,
        at: Value,
        stride: Value,
        size: tuple[Value, Value],
        adds: Value,
    ) -> None:
        """Write the part of a tile that is within `size` rows and columns, or add it to what is there."""
        rows = ir.minimum(size[0], self.mr)
        length = ir.minimum(size[1], self.nr) * self.parts
        full = self.nr * self.parts
        with ir.when((rows == self.mr) & (length == full)):
            self.store_whole(tile, output, at, stride, adds)
        with ir.otherwise():
            staged = ir.private_array(self.element, self.mr * full)
            for row, offset, vector in self._places(tile):
                staged.store(row * full + offset, vector)
            with ir.loop(0, rows) as line, ir.loop(0, length, self.lanes) as index:
                place = at + line * stride + index
                count = ir.minimum(length - index, self.lanes)
                accumulator = ir.Variable(staged.load(line * full + index, self.lanes))
                with ir.when(adds):
                    accumulator.value += output.load(place, self.lanes, count)
                output.store(place, accumulator.value, count)
