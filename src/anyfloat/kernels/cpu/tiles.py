"""Moving a tile of a tensor of any rank and strides to and from a matrix in scratch space.

A tile takes a stretch of every axis. Its axes are in groups, and each group is flattened into one index, with
a table of where each position lies in an operand. One group is the matrix's `lines`, along which it is
contiguous, and another its `steps`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Literal, NamedTuple

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide, vector_loop
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.numerics.number import Number

#: The most positions of a group in one tile.
MOST_POSITIONS = 2048
_SLACK = 16
_MOST_NOTED = 1 << 13
Load = Callable[[Cursor, Value, int, Value | None], Number]


class AxisGroup(NamedTuple):
    name: str
    rank: int

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{self.name}{number}" for number in range(self.rank))


class TileRange:
    """The part of a group's axes that one tile takes, from its number."""

    def __init__(self, group: AxisGroup, number: Value) -> None:
        self.group = group
        self._one = number.like(1)
        self.starts: list[Value] = []
        self.extents: list[Value] = []
        for axis, label in reversed(list(enumerate(group.labels))):
            number, own = divide(number, ir.parameter(f"{label}_tiles")) if axis else (number, number)
            extent = ir.parameter(f"{label}_extent")
            self.starts.insert(0, own * extent)
            self.extents.insert(0, ir.minimum(ir.parameter(label) - self.starts[0], extent))
        self.count = math.prod(self.extents[1:], start=self.extents[0])

    def span(self, first: Value, stop: ir.Operand) -> Value:
        """The product of the extents of some axes."""
        taken = (
            ir.select((first <= n) & (first.like(n) < stop), each, 1) for n, each in enumerate(self.extents)
        )
        return math.prod(taken, start=self._one)


class OffsetTable:
    """How far each position of a group lies from an operand's start: in elements, blocks and superblocks."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._arrays = [ir.shared_array(ir.i64, MOST_POSITIONS + _SLACK) for _ in range(access.format.levels)]

    def fill(self, tile_range: TileRange) -> None:
        """Fill the table for a tile.

        Positions past the last, as far as a vector may reach, repeat the first.
        """
        zero = tile_range.count.like(0)
        length = tile_range.count.like(1)
        for array in self._arrays:
            array.store(0, zero)
        for label, start, extent in reversed(
            list(zip(tile_range.group.labels, tile_range.starts, tile_range.extents, strict=True))
        ):
            # From the last index down, so that the entries which the others are made from change last.
            with ir.loop(0, extent) as done:
                index = extent - 1 - done
                step = Cursor(self._access, zero, (zero,) * len(self._access.levels)).moved(
                    label, start + index
                )
                for array, offset in zip(self._arrays, (step.offset, *step.block_offsets), strict=True):
                    if label == tile_range.group.labels[-1]:
                        array.store(index, offset)
                        continue
                    with ir.loop(0, length, 4) as place:
                        array.store(
                            index * length + place,
                            array.load(place, 4) + offset,
                            ir.minimum(length - place, 4),
                        )
            length = length * extent
        for array in self._arrays:
            array.store(length, array.load(0).spread(_SLACK))

    def moved(self, cursor: Cursor, position: Value) -> Cursor:
        pairs = zip((cursor.offset, *cursor.block_offsets), self._arrays, strict=True)
        offset, *block_offsets = (old + array.load(position) for old, array in pairs)
        return Cursor(cursor.access, offset, tuple(block_offsets))


@dataclass(frozen=True)
class TileCopy:
    """How a tile moves. Vectors run along some neighbouring axes, whose label is "run".

    If those are not the last of the lines, squares are transposed, and `turn` names the group that has them.
    """

    name: str
    turn: Literal["lines", "steps"] | None
    lanes: int
    #: Whether the outermost loop is over the lines, since the steps lie closer in memory.
    has_lines_outermost: bool

    def axes(self, tile_range: TileRange) -> tuple[Value, Value]:
        """The length of a run, and how many positions apart its elements are."""
        first = ir.parameter(f"{self.name}_first")
        stop = ir.parameter(f"{self.name}_stop")
        return tile_range.span(first, stop), tile_range.span(stop, tile_range.group.rank)


class Matrix(NamedTuple):
    numbers: Numbers
    origin: Value
    pitch: Value

    def place(self, step: Value, line: Value) -> Value:
        return self.origin + step * self.pitch + line


class TileOffsets:
    """An operand's tables of offsets, for a tile's steps and for its lines."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.steps = OffsetTable(access)
        self.lines = OffsetTable(access)

    def at(self, cursor: Cursor, step: Value, line: Value) -> Cursor:
        return self.lines.moved(self.steps.moved(cursor, step), line)


class Prefetcher:
    """Prefetches an operand's next tile while the present one is worked on, so that memory is never idle.

    Tiles are alike, so it notes where the present one's vectors lie, and asks for the same places further on.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._places = ir.shared_array(ir.i64, _MOST_NOTED)
        self._count = ir.Variable(cursor.offset.like(0))
        self._next = ir.Variable(cursor.offset.like(0))
        self._distance = ir.Variable(cursor.offset.like(0))

    def noting(self, load: Load) -> Load:
        def noted(cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Number:
            place = self._count.value
            self._places.store(place & (_MOST_NOTED - 1), cursor.offset + index)
            self._count.value = place + 1
            return load(cursor, index, lanes, count)

        self._count.value = self._next.value = 0
        return noted

    def aim(
        self, present: tuple[Cursor, Sequence[TileRange]], following: tuple[Cursor, Sequence[TileRange]]
    ) -> None:
        origins = []
        for cursor, tile in (present, following):
            moves = [move for each in tile for move in zip(each.group.labels, each.starts, strict=True)]
            origins.append(reduce(lambda moved, move: moved.moved(*move), moves, cursor).offset)
        self._distance.value = origins[1] - origins[0]

    @property
    def count(self) -> Value:
        return self._count.value

    def fetch_one(self) -> None:
        """Prefetch the next place, with no branch. Past the last place, it asks for that again."""
        place = ir.minimum(self._next.value, self._count.value - 1)
        self._next.value += 1
        self._cursor.request(self._places.load(place & (_MOST_NOTED - 1)) + self._distance.value)

    def fetch(self, count: ir.Operand) -> None:
        first = self._next.value
        self._next.value = stop = ir.minimum(first + count, self._count.value)
        with ir.loop(first, stop) as place:
            self._cursor.request(self._places.load(place & (_MOST_NOTED - 1)) + self._distance.value)


@contextmanager
def _starts(count: Value, length: Value, apart: Value, width: int) -> Iterator[tuple[Value, Value]]:
    """The positions where runs begin, `width` at a time, and how many there are from each on."""
    with ir.loop(0, count, length * apart) as high, ir.loop(0, apart, width) as low:
        yield high + low, apart - low


@contextmanager
def _every(count: Value, width: ir.Operand = 1) -> Iterator[tuple[Value, Value | None]]:
    with ir.loop(0, count, width) as position:
        yield position, None


@contextmanager
def _visit(
    tile_copy: TileCopy, steps: TileRange, lines: TileRange
) -> Iterator[tuple[Value, Value, Value | None]]:
    """Where each run or bundle of runs begins; and how many lines are left there, if they may end early."""
    lanes = tile_copy.lanes
    length, apart = tile_copy.axes(steps if tile_copy.turn == "steps" else lines)
    down = _starts(steps.count, length, apart, 1) if tile_copy.turn == "steps" else _every(steps.count)
    across = (
        _starts(lines.count, length, apart, lanes)
        if tile_copy.turn == "lines"
        else _every(lines.count, lanes if tile_copy.turn or lanes == 1 else length)
    )
    with ExitStack() as loops:
        first, second = (
            loops.enter_context(each)
            for each in ((across, down) if tile_copy.has_lines_outermost else (down, across))
        )
        (step, _), (line, left) = (second, first) if tile_copy.has_lines_outermost else (first, second)
        yield step, line, left


def each_run(
    tile_copy: TileCopy,
    steps: TileRange,
    lines: TileRange,
    begin: Callable[[Value, Value], Callable[[Value, Value | None], None]],
    *,
    once: bool,
) -> None:
    """Visit a tile's runs.

    `begin(step, line)` gives what to do with each vector of the run that begins there.
    """
    with _visit(tile_copy, steps, lines) as (step, line, _):
        body = begin(step, line)
        if tile_copy.lanes == 1:
            body(line.like(0), None)
        else:
            vector_loop(line.like(0), tile_copy.axes(lines)[0], tile_copy.lanes, body, once=once)


def stage(
    tile_copy: TileCopy,
    window: TileOffsets,
    cursor: Cursor,
    load: Load,
    tile: Sequence[TileRange],
    target: Matrix,
    *,
    is_plain: bool,
) -> None:
    """Decode a tile into a matrix. It may write to lines up to the next multiple of the lanes.

    `is_plain` says that `load` is short enough to be written out for each line of a square.
    """
    steps, lines = tile
    lanes = tile_copy.lanes

    def begin(step: Value, line: Value) -> Callable[[Value, Value | None], None]:
        source = window.at(cursor, step, line)
        place = target.place(step, line)
        return lambda index, count: target.numbers.store(
            place + index, load(source, index, lanes, count), count
        )

    if not tile_copy.turn:
        each_run(tile_copy, steps, lines, begin, once=not is_plain)
        return
    length, apart = tile_copy.axes(steps if tile_copy.turn == "steps" else lines)
    apart = apart * target.pitch if tile_copy.turn == "steps" else apart
    square = None if is_plain else Numbers.private(target.numbers.type, lanes * lanes)
    with _visit(tile_copy, steps, lines) as (step, line, left):
        level = window.steps.moved(cursor, step)
        place = target.place(step, line)
        present = None if left is None else ir.minimum(left, lanes)

        def source(lane: ir.Operand) -> Cursor:
            return window.lines.moved(
                level, line + (lane if present is None else ir.minimum(present - 1, lane))
            )

        def turn(index: Value, count: Value | None) -> None:
            if square:
                with ir.loop(0, lanes) as lane:
                    square.store(lane * lanes, load(source(lane), index, lanes, count))
            vectors = [
                square.load(n * lanes, lanes) if square else load(source(n), index, lanes, count)
                for n in range(lanes)
            ]
            # Those past the count go to the last place, which its own vector then overwrites.
            for n, vector in reversed(list(enumerate(transpose(vectors)))):
                target.numbers.store(
                    place + (index + (n if count is None else ir.minimum(count - 1, n))) * apart,
                    vector,
                    present,
                )

        vector_loop(line.like(0), length, lanes, turn, once=not is_plain)
