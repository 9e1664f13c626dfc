"""The sort problem: a radix sort, from the lowest byte of the keys up.

Many short rows go through a sorting network instead, one in each lane. A few very short ones are ranked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Type, Value
from anyfloat.kernels.loops import divide, piece
from anyfloat.kernels.problems import Sort
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece
from anyfloat.kernels.sorting import Items, SortRow, rank, side_arguments, sides
from anyfloat.kernels.tasks import distribute_tasks, each_task

_DIGITS = 256
#: A row up to this long is one task, which keeps it in the cache through all passes.
_WHOLE = 1 << 16
#: Ranking costs so many steps of a row's length for each pass that it saves.
_RANKED = 12
#: The most scratch space of a network, and how many items of a row are copied to or from it at a time.
_NETWORK_BYTES = 512 << 10
_COPIED = 64


def _digit(key: Value, shift: ir.Operand) -> Value:
    return (key.convert(ir.u64) >> shift).convert(ir.i64) & (_DIGITS - 1)


def _histogram(row: SortRow, start: Value, stop: Value, counts: Array, shifts: list[ir.Operand]) -> None:
    with ir.loop(0, _DIGITS * len(shifts), 8) as place:
        counts.store(place, ir.constant(0, ir.i64.vector(8)))
    with ir.loop(start, stop) as index:
        key = row.key(index)
        for number, shift in enumerate(shifts):
            place = _digit(key, shift) + number * _DIGITS
            counts.store(place, counts.load(place) + 1)


def _scatter(
    source: SortRow,
    target: SortRow,
    start: Value,
    stop: Value,
    places: Array,
    first: int,
    shift: ir.Operand,
    *,
    prefetches: bool = False,
) -> None:
    """Move each item to the next place for its digit."""
    with ir.loop(start, stop) as index:
        key = source.key(index)
        digit = _digit(key, shift) + first
        place = places.load(digit)
        places.store(digit, place + 1)
        source.move(index, key, target, place)
        if prefetches:
            target.prefetch_after(place)


@dataclass(frozen=True)
class RadixSortKernel:
    """Sorts each whole row by radix passes. With no passes, it ranks the items."""

    items: Items
    passes: int
    name = "sort_rows"

    def body(self) -> None:
        with each_task(ir.i64) as number:
            length = ir.parameter("length")
            start = number.like(0)
            rows = [
                SortRow(f"side{n}", self.items, number, is_first=n == 0)
                for n in range(max(self.passes, 1) + 1)
            ]
            if not self.passes:
                with ir.loop(0, length) as index:
                    key = rows[0].key(index)
                    rows[0].move(index, key, rows[1], rank(rows[0], index, key, start, length))
                return
            counts = ir.shared_array(ir.i64, _DIGITS * self.passes)
            _histogram(rows[0], start, length, counts, [8 * n for n in range(self.passes)])
            for n in range(self.passes):
                prefix_sum = ir.Variable(start)
                with ir.loop(n * _DIGITS, (n + 1) * _DIGITS) as digit:
                    count = counts.load(digit)
                    counts.store(digit, prefix_sum.value)
                    prefix_sum.value += count
                _scatter(rows[n], rows[n + 1], start, length, counts, n * _DIGITS, 8 * n)


@dataclass(frozen=True)
class RadixPassKernel:
    """One pass over long rows in two launches: each chunk counts its digits, and then moves its items."""

    items: Items
    is_first: bool
    moves: bool
    name = "sort_chunks"

    def body(self) -> None:
        with each_task(ir.i64) as task:
            chunks = ir.parameter("chunks")
            shift = ir.parameter("shift", ir.u64)
            table = ir.buffer("counts", ir.i64)
            number, chunk = divide(task, chunks)
            source = SortRow("side0", self.items, number, is_first=self.is_first)
            own = ir.shared_array(ir.i64, _DIGITS)
            if not self.moves:
                _histogram(source, *piece(chunk, "chunk", "length"), own, [shift])
                with ir.loop(0, _DIGITS) as digit:
                    table.store((number * _DIGITS + digit) * chunks + chunk, own.load(digit))
                return
            prefix_sum = ir.Variable(task.like(0))
            with ir.loop(0, _DIGITS) as digit, ir.loop(0, chunks) as other:
                with ir.when(other == chunk):
                    own.store(digit, prefix_sum.value)
                prefix_sum.value += table.load((number * _DIGITS + digit) * chunks + other)
            _scatter(
                source,
                SortRow("side1", self.items, number),
                *piece(chunk, "chunk", "length"),
                own,
                0,
                shift,
                prefetches=True,
            )


@dataclass(frozen=True)
class NetworkKernel:
    """Batcher's merge exchange (Knuth, volume 3, algorithm 5.2.2 M).

    A position rides in its key's low bits.
    """

    items: Items
    item: Type
    lanes: int
    name = "sort_network"

    def body(self) -> None:
        length = ir.parameter("length")
        top = ir.parameter("top")
        lanes = self.lanes
        array = ir.shared_array(self.item, _NETWORK_BYTES * 8 // self.item.bits)
        shift = ir.parameter("shift", ir.u64).convert(self.item)
        with each_task(ir.i64) as task:
            rows = (task * lanes, ir.minimum(task * lanes + lanes, ir.parameter("rows")))
            with (
                ir.loop(0, length, _COPIED) as first,
                ir.loop(*rows) as number,
                ir.loop(first, ir.minimum(first + _COPIED, length)) as index,
            ):
                item = SortRow("side0", self.items, number, is_first=True).key(index).convert(self.item)
                array.store(
                    index * lanes + (number - rows[0]),
                    (item << shift) | index.convert(self.item) if self.items.position_bits else item,
                )
            with _halving(top) as size:
                self._exchange(array, size, size.like(0), size)
                with _halving(top, size) as reach:
                    self._exchange(array, size, size, reach - size)
            with (
                ir.loop(0, length, _COPIED) as first,
                ir.loop(*rows) as number,
                ir.loop(first, ir.minimum(first + _COPIED, length)) as index,
            ):
                item = array.load(index * lanes + (number - rows[0]))
                SortRow("side1", self.items, number).put(index, item >> shift, item & ((1 << shift) - 1))

    def _exchange(self, array: Array, size: Value, first: Value, distance: Value) -> None:
        """Order each item in every other stretch of `size` with the one so far on."""
        end = ir.parameter("length") - distance
        lanes = self.lanes
        with (
            ir.loop(first, end, 2 * size) as start,
            ir.loop(start * lanes, ir.minimum(start + size, end) * lanes, lanes) as place,
        ):
            low = array.load(place, lanes)
            high = array.load(place + distance * lanes, lanes)
            array.store(place, ir.minimum(low, high))
            array.store(place + distance * lanes, ir.maximum(low, high))


@contextmanager
def _halving(first: Value, above: ir.Operand = 0) -> Iterator[Value]:
    size = ir.Variable(first)
    with ir.forever():
        ir.exit_if(size.value <= above)
        yield size.value
        size.value >>= 1


def _by_network(schedule: Schedule, problem: Sort, rival: float) -> bool:
    """Schedule a sorting network if it takes fewer cycles for an item than `rival`, and say whether so."""
    rows, length = (axis.size for axis in problem.keys.layout)
    items = Items.of(problem)
    levels = max(length - 1, 1).bit_length()
    shift = levels if items.position_bits else 0
    bits = max(1 << (problem.bits + shift - 1).bit_length(), 8)
    lanes = min(schedule.target.vector_bits // bits, 32)
    if (
        bits > 64
        or length * lanes * bits > 8 * _NETWORK_BYTES
        or 4 + levels * (levels + 1) / max(min(rows, lanes), 1) >= rival
    ):
        return False
    arguments = Arguments(rows=rows, length=length, top=1 << (levels - 1), shift=shift)
    arguments |= side_arguments("side0", (problem.keys, None)) | side_arguments(
        "side1", (problem.sorted, problem.positions)
    )
    groups, _ = distribute_tasks(schedule, arguments, (), ceiling(rows, lanes), 60 * lanes * length)
    schedule.launch(NetworkKernel(items, ir.machine_type("uint", bits, 1), lanes), groups, arguments)
    return True


def schedule_sort(schedule: Schedule, problem: Sort) -> None:
    rows, length = (axis.size for axis in problem.keys.layout)
    items = Items.of(problem)
    passes = max(ceiling(problem.bits, 8), 1)
    if _by_network(schedule, problem, min(passes * (9 + 600 / max(length, 1)), 3 * length)):
        return
    passes = 0 if length <= min(_RANKED * passes + 8, 64) else passes
    every = sides(schedule, problem, max(passes, 1))
    arguments = Arguments(length=length)
    if length <= _WHOLE:
        for number, side in enumerate(every):
            arguments |= side_arguments(f"side{number}", side)
        groups, _ = distribute_tasks(schedule, arguments, (), rows, 30 * length * max(passes, 4))
        schedule.launch(RadixSortKernel(items, passes), groups, arguments)
        return
    chunk = even_piece(length, max(length // 64, _WHOLE // 2))
    chunks = ceiling(length, chunk)
    arguments |= {"chunk": chunk, "chunks": chunks, "counts": schedule.scratch(8 * rows * chunks * _DIGITS)}
    groups, _ = distribute_tasks(schedule, arguments, (), rows * chunks, 30 * chunk)
    for number in range(passes):
        own = arguments | side_arguments("side0", every[number]) | side_arguments("side1", every[number + 1])
        for moves in (False, True):
            schedule.launch(RadixPassKernel(items, number == 0, moves), groups, own | {"shift": 8 * number})
