"""The GEMM microkernel: an MR x NR output tile from two panels, with its accumulators in registers.

A microkernel says how its panels are packed, how many elements a step of K takes, and how a tile is found.
This one multiplies real numbers of the accumulator's type. A complex left operand counts as two rows and a
complex right one as two columns, and the parts are put together once, at the end.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from anyfloat import ir
from anyfloat.ir import Array, Target, Type, Value
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.gemm.pack import OVERRUN, RUN, Panels, Words
from anyfloat.kernels.cursors import Cursor, interleave
from anyfloat.kernels.loops import Bounds
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.schedule import even_piece, round_up
from anyfloat.numerics.number import Complex, NumberType

#: Up to so many rows, the right operand is packed a panel at a time, which stays in the first-level cache.
FEW_ROWS = 64
_CACHE_LINE = 64
#: Each row of a tile, as the vectors that it has in memory.
Tile = list[list[Value]]


class Panel(NamedTuple):
    """A place in packed memory. Offsets count real numbers."""

    array: Array
    at: Value

    def moved(self, offset: ir.Operand) -> Panel:
        return Panel(self.array, self.at + offset)

    def load(self, offset: ir.Operand, lanes: int = 1) -> Value:
        return self.array.load(self.at + offset, lanes)


class Destination(NamedTuple):
    """Where a tile goes, the rows and columns that are left from there, and whether it is added."""

    array: Array
    at: Value
    stride: Value
    rows: Value
    columns: Value
    adds: Value

    def below(self, rows: Value) -> Destination:
        return self._replace(at=self.at + rows * self.stride, rows=self.rows - rows)


class Section(NamedTuple):
    """Some lines and a chunk of K, which are to be packed from `origin` on. `across` labels the lines."""

    reader: Reader
    across: str
    source: Cursor
    lines: Bounds
    depths: Bounds
    target: Numbers
    origin: Value


@dataclass(frozen=True)
class Microkernel:
    """A tile of `lines` real rows by `vectors` SIMD registers.

    Each line of a panel has room for the parameter "pitch" of words, of which the first "steps" are of K.
    """

    element: Type
    left_parts: int
    right_parts: int
    lines: int
    vectors: int
    lanes: int
    #: How many elements of K one step takes.
    fold: int = 1
    #: How many steps of each row a left panel keeps together.
    run: int = RUN
    #: The bytes of a line's steps, which sets KC. It fixes the order of the additions, so it does not follow
    #: the caches' sizes.
    chunk_bytes: int = 2048
    uses_tiles: bool = False
    #: What it adds to its kernel's name.
    suffix = ""

    @staticmethod
    def shaped(target: Target, left: NumberType, right: NumberType) -> Microkernel:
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
        )

    def suited_to(self, target: Target, columns: int) -> Microkernel:
        """Halve MR and double NR where that pays: it needs fewer loads, which helps Intel's AVX-512."""
        wide = replace(self, lines=self.lines // 2, vectors=2 * self.vectors)
        fills = round_up(columns, wide.nr) <= 1.06 * round_up(columns, self.nr)
        return wide if target.vector_bits == 512 and not target.has("bf16_dot") and fills else self

    def fitted_to(self, rows: int) -> Self:
        """Lower MR for few rows, so that they fill their panels."""
        return replace(self, lines=min(even_piece(max(rows, 4), self.mr, 2), self.mr) * self.left_parts)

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
        if self.uses_tiles:
            return self.lines * self.vectors / 8
        return max(
            self.lines * self.vectors * max(self.lanes * self.element.bits / 512, 0.5),
            (self.lines + self.vectors) / 2,
            4,
        )

    @property
    def grain(self) -> int:
        """The steps of which each chunk of K but the last is a multiple."""
        return OVERRUN

    def side_steps(self, steps: int) -> int:
        """The room in a line for what follows so many steps."""
        return 0

    def steps(self, depths: Bounds) -> Value:
        return (depths[1] - depths[0] + (self.fold - 1)) // self.fold

    def width(self, across: str) -> int:
        return self.mr if across == "row" else self.nr

    def tile_shapes(self) -> list[tuple[int, int]]:
        """The rows and words of AMX's tiles: four accumulators, and two for each operand."""
        return [(amx.SIDE, amx.SIDE)] * 4 + [(amx.SIDE, self.run)] * 2 + [(self.run, amx.SIDE)] * 2

    def for_readers(self, left: Reader, right: Reader) -> Microkernel:
        """The microkernel with any shortcuts in packing that the operands' layouts allow."""
        return self

    def words(self, reader: Reader, across: str) -> Words:
        return Words(reader)

    def pack(self, section: Section) -> None:
        reader, across, source, lines, depths, target, origin = section
        panels = Panels(self.words(reader, across), across, self.width(across), self.run)
        panels.pack(source, target, origin, lines, depths, ir.parameter("pitch"))

    def add_tile(self, left: Panel, right: Panel, steps: Value, destination: Destination) -> None:
        self.store(self._multiply(*left, *right, steps), destination)

    def accumulators(self) -> list[list[ir.Variable]]:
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

    def _multiply(self, left: Array, left_at: Value, right: Array, right_at: Value, depth: Value) -> Tile:
        """Multiply two packed panels. Offsets count real numbers."""
        accumulators = self.accumulators()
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
        accumulators = self.accumulators()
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
        return ir.multiply_add(first, second, accumulator)

    def _combined(self, by_real: Value, by_imaginary: Value) -> list[Value]:
        if self.right_parts == 1:
            return ir.split(interleave(Complex(by_real, by_imaginary)), self.lanes)
        swapped = ir.shuffle(by_imaginary, (lane ^ 1 for lane in range(self.lanes)))
        return [
            ir.multiply_add(swapped, ir.vector_constant((-1, 1) * (self.lanes // 2), self.element), by_real)
        ]

    def prefetch(self, destination: Destination) -> None:
        output, at, stride, rows, _, _ = destination
        length = self.nr * self.parts
        with ir.loop(0, ir.minimum(rows, self.mr)) as row:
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

    def store(self, tile: Tile, destination: Destination) -> None:
        """Write the part of a tile that lies within its destination, or add it to what is there."""
        output, at, stride, rows, columns, adds = destination
        with ir.when((rows >= self.mr) & (columns >= self.nr)):
            self.store_whole(tile, output, at, stride, adds)
        with ir.otherwise():
            full = self.nr * self.parts
            staged = ir.private_array(self.element, self.mr * full)
            for row, offset, vector in self._places(tile):
                staged.store(row * full + offset, vector)
            self._store_part(staged, destination)

    def store_staged(self, staged: Array, destination: Destination) -> None:
        """Write or add a real tile from an array of [MR][NR], as far as it lies within its destination."""
        output, at, stride, rows, columns, adds = destination
        with ir.when(columns >= self.nr), ir.loop(0, ir.minimum(rows, self.mr)) as row:
            line = [staged.load(row * self.nr + n * self.lanes, self.lanes) for n in range(self.vectors)]
            self.store_whole([line], output, at + row * stride, stride, adds)
        with ir.otherwise():
            self._store_part(staged, destination)

    def _store_part(self, staged: Array, destination: Destination) -> None:
        output, at, stride, rows, columns, adds = destination
        length = ir.minimum(columns, self.nr) * self.parts
        with ir.loop(0, ir.minimum(rows, self.mr)) as line, ir.loop(0, length, self.lanes) as index:
            place = at + line * stride + index
            count = ir.minimum(length - index, self.lanes)
            accumulator = ir.Variable(staged.load(line * (self.nr * self.parts) + index, self.lanes))
            with ir.when(adds):
                accumulator.value += output.load(place, self.lanes, count)
            output.store(place, accumulator.value, count)
