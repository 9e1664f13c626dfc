"""Tiles of scores, with a query in each SIMD lane.

So a softmax needs no horizontal step, and keys and values are only decoded: the products broadcast them from
their rows. Queries, results and masks are transposed instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.attention import Features, Operands, keys_seen, masked, prefetch
from anyfloat.kernels.cpu.gemm.microkernel import Panel
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.kernels.cursors import Cursor
from anyfloat.numerics.number import parts_of

#: The keys of a tile.
KEYS = 64
#: The lines that a product finds at once.
LINES = 4


class Broadcast(NamedTuple):
    """The operand of a product that is broadcast: its lines and its steps lie so far apart."""

    panel: Panel
    line: int
    step: int


def multiply(
    left: Broadcast,
    right: Panel,
    pitch: int,
    shape: tuple[ir.Operand, int, ir.Operand],
    finish: Callable[[Value, int, Value], None],
    *,
    skips_zeros: bool = False,
) -> None:
    """Multiply for so many lines, vectors and steps, and `finish` each line's vectors, by their offsets.

    If it `skips_zeros`, a factor of 0 hides the other one, whatever that is.
    """
    lines, vectors, steps = shape
    lanes = ir.target().lanes(right.array.element)
    zero = ir.constant(0, right.array.element.vector(lanes))
    with ir.loop(0, lines, LINES) as first:
        sums = [[ir.Variable(zero) for _ in range(vectors)] for _ in range(LINES)]
        with ir.loop(0, steps) as step:
            row = right.moved(step * pitch)
            columns = [row.load(n * lanes, lanes) for n in range(vectors)]
            factors = left.panel.moved(first * left.line + step * left.step)
            for line, own in enumerate(sums):
                factor = factors.load(line * left.line).spread(lanes)
                for each, column in zip(own, columns, strict=True):
                    new = ir.multiply_add(factor, column, each.value)
                    each.value = (
                        ir.select((factor == 0) | (column == 0), each.value, new) if skips_zeros else new
                    )
        for line, own in enumerate(sums):
            for n, each in enumerate(own):
                finish(first + line, n * lanes, each.value)


def transpose_matrix(
    source: Panel, target: Panel, pitches: tuple[int, int], rows: ir.Operand, columns: ir.Operand
) -> None:
    """Transpose whole squares of vectors."""
    lanes = ir.target().lanes(source.array.element)
    with ir.loop(0, rows, lanes) as row, ir.loop(0, columns, lanes) as column:
        corner = source.moved(row * pitches[0] + column)
        place = target.at + column * pitches[1] + row
        for n, each in enumerate(transpose([corner.load(n * pitches[0], lanes) for n in range(lanes)])):
            target.array.store(place + n * pitches[1], parts_of(each)[0])


@dataclass(frozen=True)
class Tiling:
    """A block has `vectors` of rows, and a task at most `blocks` of them, which share each tile of keys."""

    operands: Operands
    vectors: int
    blocks: int

    @property
    def lanes(self) -> int:
        return ir.target().lanes(self.operands.type)

    @property
    def rows(self) -> int:
        return self.vectors * self.lanes

    def scratch(self, length: int) -> Panel:
        return Panel(ir.shared_array(self.operands.type, length), ir.constant(0, ir.i64))

    def magnitudes(self) -> ir.Variable:
        return ir.Variable(ir.constant(0, self.operands.type.signed.vector(self.lanes)))

    def reaches(self, magnitudes: Value, limit: float) -> Value:
        """Whether any that was gathered is NaN, or at least a limit."""
        return ir.any_lane(~(magnitudes.bitcast(self.operands.type) < limit))

    def staged_keys(
        self, cursor: Cursor, features: Features, first: Value, count: Value
    ) -> tuple[Panel, Value]:
        """Decode a tile of keys or values, and give their magnitudes too. The last fills up whole lines."""
        staged = self.scratch(KEYS * features.pitch)
        largest = self.magnitudes()
        with ir.loop(0, whole_lines(count)) as key:
            prefetch(cursor.moved("token", first + key + 16), features)
            line = cursor.moved("token", first + ir.minimum(key, count - 1))
            self.operands.stage(line, features, staged.array, key * features.pitch, largest)
        return staged, largest.value

    def store_limits(self, limits: Array, at: Value, first: Value, offset: Value) -> None:
        """For each row of a block, store how many keys causality leaves it."""
        with ir.loop(0, self.rows) as row:
            seen = keys_seen(ir.minimum(first + row, ir.parameter("rows") - 1), offset)
            limits.store(at + row, seen.convert(limits.element))

    def bias(
        self, masks: Sequence[Cursor], first_row: Value, first: Value, count: Value
    ) -> tuple[Panel, Value]:
        """A tile of what the masks add, and whether they let any key be seen."""
        by_row = self.scratch(self.rows * KEYS)
        by_key = self.scratch(KEYS * self.rows)
        width = 2 * self.lanes
        is_seen = ir.Variable(ir.constant(0, ir.boolean.vector(width)))
        with ir.loop(0, self.rows) as row, ir.loop(0, count, width) as key:
            own = ir.minimum(first_row + row, ir.parameter("rows") - 1)
            bias = self.operands.bias(masks, own, first + key, width, ir.minimum(count - key, width))
            by_row.array.store(row * KEYS + key, bias)
            is_seen.value = is_seen.value | (bias != -math.inf)
        is_any_seen = ir.any_lane(is_seen.value)
        transpose_matrix(by_row, by_key, (KEYS, self.rows), self.rows, ir.select(is_any_seen, count, 0))
        return by_key, is_any_seen

    def products(
        self, keys: Panel, features: Features, rows: Panel, count: Value, target: Panel, factor: Value | None
    ) -> None:
        """Store a tile of keys or values times a transposed block, times any factor."""

        def finish(key: Value, offset: int, sums: Value) -> None:
            target.array.store(key * self.rows + offset, sums if factor is None else sums * factor)

        multiply(
            Broadcast(keys, features.pitch, 1), rows, self.rows, (count, self.vectors, features.size), finish
        )

    def hide(self, scores: Panel, bias: Panel | None, limits: Panel, first: Value, count: Value) -> None:
        """Apply the masks and causality to a tile of scores, and hide the keys that fill up whole lines."""
        if bias:
            with ir.loop(0, count * self.rows, self.lanes) as place:
                scores.array.store(
                    place, masked(scores.load(place, self.lanes), bias.load(place, self.lanes))
                )
        start = ir.maximum(limits.load(0).convert(ir.i64) - first, 0)
        with ir.loop(start, whole_lines(count)) as key:
            for offset in range(0, self.rows, self.lanes):
                is_seen = limits.load(offset, self.lanes) > (first + key).convert(ir.i32)
                place = key * self.rows + offset
                scores.array.store(place, ir.select(is_seen, scores.load(place, self.lanes), -math.inf))


def whole_lines(count: Value) -> Value:
    return (count + (LINES - 1)) & -LINES
