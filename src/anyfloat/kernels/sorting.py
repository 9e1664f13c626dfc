"""What the schedules of a sort share: the buffers that keys and positions pass between."""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.problems import Operand, Sort
from anyfloat.kernels.schedule import Arguments, Field, Schedule

#: Keys, and the positions that travel with them. In the unsorted rows, each position is its own.
Side = tuple[Operand, Operand | None]


def sides(schedule: Schedule, problem: Sort, passes: int) -> list[Side]:
    """Where the rows are before the first pass, and after each."""
    final = (problem.sorted, problem.positions)
    shape = [axis.size for axis in problem.keys.layout]
    spare = final
    if passes > 1:
        spare = (
            schedule.workspace(problem.keys.format, shape),
            schedule.workspace(problem.positions.format, shape) if problem.positions else None,
        )
    return [
        (problem.keys, None),
        *(spare if (passes - number) % 2 == 0 else final for number in range(passes)),
    ]


def side_arguments(name: str, side: Side) -> Arguments:
    keys, positions = side
    arguments: Arguments = {f"{name}_keys": Field(keys.field), f"{name}_offset": Field(keys.field + 1)}
    return arguments | ({f"{name}_positions": Field(positions.field)} if positions else {})


@dataclass(frozen=True)
class Items:
    """The bits of a key, and of a position if there are any."""

    key_bits: int
    position_bits: int

    @staticmethod
    def of(problem: Sort) -> Items:
        return Items(problem.keys.format.bits, problem.positions.format.bits if problem.positions else 0)


class SortRow:
    """One row of keys and positions, in a kernel. `is_first` says that its positions are not stored."""

    def __init__(self, name: str, items: Items, number: Value, *, is_first: bool = False) -> None:
        self._start = number * ir.parameter("length")
        self._keys = ir.buffer(f"{name}_keys", ir.machine_type("uint", items.key_bits, 1))
        self._first_key = self._start + ir.parameter(f"{name}_offset")
        self._positions: Array | None = None
        if items.position_bits and not is_first:
            self._positions = ir.buffer(f"{name}_positions", ir.machine_type("uint", items.position_bits, 1))

    def key(self, index: Value) -> Value:
        return self._keys.load(self._first_key + index)

    def move(self, index: Value, key: Value, target: SortRow, place: Value) -> None:
        """Put the item at an index, whose key has been read, in a place of another row."""
        target.put(place, key, self._positions.load(self._start + index) if self._positions else index)

    def prefetch_after(self, place: Value) -> None:
        """Prefetch the cache lines that follow a place. A CPU does not follow 256 streams by itself."""
        self._keys.prefetch(self._first_key + place + 512 // self._keys.element.bits)
        if self._positions:
            self._positions.prefetch(self._start + place + 512 // self._positions.element.bits)

    def put(self, place: Value, key: Value, position: Value) -> None:
        self._keys.store(self._first_key + place, key.convert(self._keys.element))
        if self._positions:
            self._positions.store(self._start + place, position.convert(self._positions.element))


def rank(row: SortRow, index: Value, key: Value, start: Value, stop: Value) -> Value:
    """Where an item belongs within a short stretch, by counting those that come before it."""
    place = ir.Variable(start)
    with ir.loop(start, stop) as other:
        rival = row.key(other)
        place.value += ((rival < key) | ((rival == key) & (other < index))).convert(start.type)
    return place.value
