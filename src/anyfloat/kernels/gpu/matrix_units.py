"""Tensor cores and AMD's matrix cores, as one instruction that adds a 16 x 16 tile of products.

A wave of threads holds each matrix together. One step along K is 8 words of each line: 16 halves or 32 bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Array, Target, Type, Value
from anyfloat.numerics.codecs.hardware import exact_codes

#: The lines of a tile, and the words of each that one step takes.
SIDE = 16
STEP_WORDS = 8
_ONES = {"half": 0x3C003C00, "bfloat": 0x3F803F80, "byte": 0x01010101}


class SharedTile(NamedTuple):
    """Codes in shared memory, as [line][K], or if it `is_transposed` as [K][line]. Numbers count words."""

    array: Array
    origin: Value
    pitch: int
    is_transposed: bool


@dataclass(frozen=True)
class MatrixUnit:
    """A matrix instruction, and which thread holds which of its numbers.

    Thread 4 g + t of NVIDIA's warp holds rows g and g + 8, and two columns from 2 t and two from 2 t + 8.
    Thread 16 t + g of AMD's wavefront holds row g, and four columns from 4 t. Either way, a thread's sums lie
    where its part of a left operand does.
    """

    #: The operands' type: "half", "bfloat" or "byte".
    kind: str
    wave: int

    @staticmethod
    def of(target: Target, kind: str) -> "MatrixUnit | None":
        return MatrixUnit(kind, target.subgroup_size) if target.has(f"{kind}_matrices") else None

    @property
    def per_word(self) -> int:
        return 4 if self.kind == "byte" else 2

    @property
    def depth(self) -> int:
        """The terms of one step."""
        return STEP_WORDS * self.per_word

    @property
    def transposes(self) -> bool:
        """Whether it can read a tile that is transposed."""
        return self.wave == 32 and self.kind != "byte"

    @property
    def sum_type(self) -> Type:
        return (ir.i32 if self.kind == "byte" else ir.f32).vector(SIDE * SIDE // self.wave)

    @property
    def run(self) -> int:
        """How many of a thread's columns lie side by side."""
        return 2 if self.wave == 32 else 4

    @property
    def distances(self) -> tuple[int, int]:
        """The distances between the four threads that share a row."""
        return (1, 2) if self.wave == 32 else (16, 32)

    def rows(self, lane: Value) -> list[Value]:
        return [lane >> 2, (lane >> 2) + 8] if self.wave == 32 else [lane & 15]

    def columns(self, lane: Value) -> list[Value]:
        """Where each of a thread's runs begins."""
        return [(lane & 3) * 2, (lane & 3) * 2 + 8] if self.wave == 32 else [(lane >> 4) * 4]

    def runs(self, sums: Value) -> list[list[Value]]:
        """Take a thread's sums apart, by its rows and then by its runs of columns."""
        pieces = ir.split(sums, self.run)
        return [pieces[0::2], pieces[1::2]] if self.wave == 32 else [pieces]

    def joined(self, runs: Sequence[Sequence[Value]]) -> Value:
        return ir.join([run.spread(self.run) for column in zip(*runs, strict=True) for run in column])

    def by_row(self, values: Sequence[Value]) -> Value:
        """Give each sum its row's value."""
        return self.joined([[each] * len(values) for each in values])

    def by_column(self, runs: Sequence[Value]) -> Value:
        return self.joined([runs] * len(runs))

    def words(self, values: Value) -> Value:
        """Pack numbers that the operands' type holds."""
        codes = (
            values.convert(ir.i32).convert(ir.u8) if self.kind == "byte" else exact_codes(self.kind, values)
        )
        return codes.bitcast(ir.u32)

    def ones(self) -> Value:
        """An operand whose product with another adds up that one's lines."""
        return ir.constant(_ONES[self.kind], ir.u32.vector(SIDE * STEP_WORDS // self.wave))

    def fragment(self, tile: SharedTile, lane: Value, line: Value | int, step: int) -> Value:
        """Load a thread's part of one step of 16 lines, for either side."""
        if self.wave != 32:
            place = ((lane & 15) + line) * tile.pitch + (lane >> 4) * 2 + STEP_WORDS * step
            return tile.array.load(tile.origin + place, 2, manner="aligned")
        # Each eight threads name the rows of an 8 x 8 matrix.
        if tile.is_transposed:
            place = ((lane & 7) + (lane >> 4) * 8 + 16 * step) * tile.pitch + (((lane & 8) + line) >> 1)
        else:
            place = ((lane & 15) + line) * tile.pitch + (lane >> 4) * 4 + STEP_WORDS * step
        name = "load_transposed_matrices" if tile.is_transposed else "load_matrices"
        blank = ir.constant(0, ir.u32.vector(4))
        return ir.effect(name, blank, tile.array.address(tile.origin + place), result=blank.type)

    def add_product(self, sums: Value, left: Value, right: Value) -> Value:
        """Add the product of two fragments to some sums.

        Float sums are cut toward zero, so let few steps pass before adding them to an ordinary float.
        """
        name = f"add_{self.kind}_matrices"
        if self.wave != 32:  # its results run down a column, so it gets the transposed product
            return ir.effect(name, sums, right, left, result=sums.type)
        halves = enumerate(ir.split(sums, 4))
        return ir.join(
            [ir.effect(name, own, left, ir.shuffle(right, (n, n + 2)), result=own.type) for n, own in halves]
        )
