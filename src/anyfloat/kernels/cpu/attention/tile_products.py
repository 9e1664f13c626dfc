"""The forward pass's products on AMX, for queries, keys and values that bfloat16 holds.

Each weight is split into three bfloat16 that add up to it exactly, so no precision is lost.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.amx import SIDE
from anyfloat.kernels.cpu.attention.forward import Products, Tile
from anyfloat.kernels.cpu.attention.tiles import KEYS, Tiling, transpose_matrix
from anyfloat.kernels.cpu.gemm.microkernel import Panel
from anyfloat.kernels.schedule import round_up

#: The numbers that a tile takes along K.
_DEPTH = 2 * SIDE
_PARTS = 3
#: Beside numbers under this, a subnormal query or key that is taken as 0 changes no weight.
_HARMLESS = 2.0**40


def _paired(low: Value, high: Value) -> Value:
    """Pair the bfloat16 in the top halves of two vectors, in one word for each lane."""
    lanes = 2 * low.lanes
    order = (half + source for half in range(1, lanes, 2) for source in (0, lanes))
    return ir.shuffle(low.bitcast(ir.u16), order, high.bitcast(ir.u16)).bitcast(ir.f32)


def _top(x: Value) -> Value:
    return (x.bitcast(ir.u32) & 0xFFFF0000).bitcast(ir.f32)


class TileProducts(Products):
    """The two products of a task, on AMX. Its blocks must have a multiple of 32 rows."""

    def __init__(self, tiling: Tiling) -> None:
        super().__init__(tiling)
        operands = tiling.operands
        self._words = round_up(operands.head_dim.padded, _DEPTH) // 2
        self._features = round_up(operands.value_dim.padded, _DEPTH)
        self._queries = tiling.scratch(tiling.blocks * self._words * tiling.rows)
        self._query_magnitudes = ir.shared_array(ir.i32, tiling.blocks * SIDE)
        self._keys = tiling.scratch(KEYS * self._words)
        self._values = tiling.scratch(self._features * KEYS // 2)
        #: The subnormal values, which AMX would flush, and zeros in the place of the others.
        self._rest = tiling.scratch(KEYS * operands.value_dim.pitch)

    def context(self) -> AbstractContextManager[None]:
        return amx.configured()

    def take_queries(self, number: Value, queries: Panel) -> None:
        tiling = self.tiling
        target = self._queries.moved(number * self._words * tiling.rows)
        largest = tiling.magnitudes()
        with ir.loop(0, self._words) as word, ir.loop(0, tiling.rows, SIDE) as offset:
            is_present = 2 * word < tiling.operands.head_dim.padded
            line = queries.moved(ir.select(is_present, 2 * word, 0) * tiling.rows + offset)
            low, high = (ir.select(is_present, line.load(n * tiling.rows, SIDE), 0.0) for n in (0, 1))
            target.array.store(target.at + word * tiling.rows + offset, _paired(low, high))
            largest.value = ir.maximum(
                largest.value, ir.maximum(*(abs(each).bitcast(ir.i32) for each in (low, high)))
            )
        self._query_magnitudes.store(number * SIDE, largest.value)

    def take_tile(self, tile: Tile, count: Value) -> None:
        super().take_tile(tile, count)
        operands = self.tiling.operands
        head_dim = operands.head_dim
        value_dim = operands.value_dim
        with ir.loop(0, count) as key:
            for first in range(0, head_dim.padded, _DEPTH):
                lanes = min(head_dim.padded - first, _DEPTH)
                halves = ir.shuffle(
                    tile.keys.load(key * head_dim.pitch + first, lanes).bitcast(ir.u16),
                    range(1, 2 * lanes, 2),
                )
                halves = halves if lanes == _DEPTH else ir.join([halves, halves.like(0)])
                self._keys.array.store(key * self._words + first // 2, halves.bitcast(ir.f32))
        pairs = self.tiling.scratch(KEYS // 2 * value_dim.pitch)
        has_rest = ir.Variable(ir.constant(0, ir.boolean.vector(SIDE)))
        with ir.loop(0, KEYS, 2) as key, ir.loop(0, value_dim.padded, SIDE) as index:
            usual = []
            for n in (0, 1):
                place = (key + n) * value_dim.pitch + index
                values = ir.select(key + n < count, tile.values.load(place, SIDE), 0.0)
                is_usual = abs(values) >= 2.0**-126
                rest = ir.select(is_usual, 0.0, values)
                self._rest.array.store(place, rest)
                has_rest.value = has_rest.value | (rest != 0)
                usual.append(ir.select(is_usual, values, 0.0))
            pairs.array.store((key >> 1) * value_dim.pitch + index, _paired(*usual))
        transpose_matrix(pairs, self._values, (value_dim.pitch, KEYS // 2), KEYS // 2, value_dim.padded)
        self._has_rest = ir.any_lane(has_rest.value)

    def find_scores(self, number: Value, queries: Panel, count: Value) -> None:
        tiling = self.tiling
        scale = tiling.operands.scale
        magnitudes = ir.maximum(self._query_magnitudes.load(number * SIDE, SIDE), self.tile.key_magnitudes)
        own = self._queries.moved(number * self._words * tiling.rows)
        with ir.loop(0, count, _DEPTH) as key, ir.loop(0, tiling.rows, _DEPTH) as offset:
            left = self._keys.moved(key * self._words)
            _multiply(
                left,
                self._words,
                [own.moved(offset)],
                tiling.rows,
                self._words,
                self.scores.moved(key * tiling.rows + offset),
            )
        with ir.loop(0, count * tiling.rows, tiling.rows) as place:
            self.scores.array.store(place, self.scores.load(place, tiling.rows) * scale)
        with ir.when(tiling.reaches(magnitudes, _HARMLESS) | (abs(scale) > _HARMLESS), rarely=True):
            self._rescore(queries, count)

    def _rescore(self, queries: Panel, count: Value) -> None:
        """Take the scores of fused multiply-adds wherever AMX's, which flush subnormals, are far off."""
        tiling = self.tiling
        exact = tiling.scratch(KEYS * tiling.rows)
        tiling.products(
            self.tile.keys, tiling.operands.head_dim, queries, count, exact, tiling.operands.scale
        )
        with ir.loop(0, count * tiling.rows, SIDE) as place:
            old, new = (each.load(place, SIDE) for each in (self.scores, exact))
            self.scores.array.store(place, ir.select(abs(new - old) < (abs(new) + 1) * 2.0**-16, old, new))

    def add_usual(self, sums: Panel, count: Value, kept: list[Value], factors: list[Value]) -> None:
        tiling = self.tiling
        rows = tiling.rows
        parts = [tiling.scratch(KEYS // 2 * rows) for _ in range(_PARTS)]
        padded = (count + (_DEPTH - 1)) & -_DEPTH
        with ir.loop(count * rows, padded * rows, rows) as place:
            self.scores.array.store(place, ir.constant(0, ir.f32.vector(rows)))
        with ir.loop(0, padded >> 1) as word:
            for lane in range(0, rows, SIDE):
                weights = [self.scores.load(word * (2 * rows) + (n * rows + lane), SIDE) for n in (0, 1)]
                for part in parts:
                    part.array.store(word * rows + lane, _paired(*weights))
                    weights = [each - _top(each) for each in weights]
        staged = tiling.scratch(self._features * rows)
        with ir.loop(0, self._features, _DEPTH) as feature, ir.loop(0, rows, _DEPTH) as offset:
            left = self._values.moved(feature * (KEYS // 2))
            rights = [each.moved(offset) for each in reversed(parts)]
            _multiply(left, KEYS // 2, rights, rows, padded >> 1, staged.moved(feature * rows + offset))
        with ir.loop(0, tiling.operands.value_dim.size * rows, rows) as place:
            for n, lane in enumerate(range(0, rows, SIDE)):
                self.update(sums.moved(place + lane), kept[n], staged.load(place + lane, SIDE) * factors[n])
        with ir.when(self._has_rest, rarely=True):
            self.add_rest(self._rest, sums, count, factors)


def _multiply(
    left: Panel, left_pitch: int, rights: list[Panel], pitch: int, words: ir.Operand, target: Panel
) -> None:
    """Store 32 x 32 sums of one matrix's products with several. Those and the target have one pitch."""
    for tile in range(4):
        amx.zero(tile)
    with ir.loop(0, words, SIDE) as word:
        for n in (0, 1):
            amx.load(4 + n, left.array, left.at + word + n * SIDE * left_pitch, left_pitch)
        for right in rights:
            for n in (0, 1):
                amx.load(6 + n, right.array, right.at + word * pitch + n * SIDE, pitch)
                for row in (0, 1):
                    amx.add_product(amx.BFLOAT16, 2 * row + n, 4 + row, 6 + n)
    for tile in range(4):
        amx.store(tile, target.array, target.at + (tile // 2 * pitch + tile % 2) * SIDE, pitch)
