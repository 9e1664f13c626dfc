"""Choosing a tile's extents, and how each operand's tile moves, by a model of the time in CPU cycles.

Only the ratios of its constants matter. They were fitted to one machine, and describe any with caches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from anyfloat.ir import Target
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.contraction.matrices import Dimension, elements_of
from anyfloat.kernels.cpu.tiles import MOST_POSITIONS, AxisGroup, TileCopy
from anyfloat.kernels.problems import POSITION, Operand
from anyfloat.kernels.schedule import Arguments, ceiling, even_piece, round_up
from anyfloat.layout import Axis, Layout, merge
from anyfloat.numerics.number import NumberType

Extents = Sequence[int]
#: The bytes that a core moves in a cycle to or from memory, and to or from the last cache.
_MEMORY_BYTES = 6.0
_CACHE_BYTES = 16.0
#: The bytes that the last cache holds.
_CACHED = 8 << 20
#: Beginning a stretch of memory takes as long as moving so many bytes of it.
_START_BYTES = 160
#: A kernel is compiled for each of these ranks of a group, and not for those between.
_RANKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


class CopyPlan(NamedTuple):
    """One way to copy a tile, and its `cycles` for one element.

    Its run is the dimensions from `first` up to `stop`.
    """

    cycles: float
    turn: Literal["lines", "steps"] | None
    lanes: int
    first: int
    stop: int


def is_in_memory(operand: Operand) -> bool:
    """Whether an operand is too large to stay in a core's own caches."""
    return elements_of(operand) * operand.format.storage_bits > 8 << 20


def memory_cycles(operand: Operand, run: int) -> float:
    """The cycles of memory traffic for one element of an operand that is visited in stretches of so many."""
    size = elements_of(operand)
    width = 0 if operand.format is POSITION else operand.format.storage_bits / 8
    if size * width < 256 << 10:
        return 0
    is_cached = size * width < _CACHED
    return (
        (max(width * run, 64) + (32 if is_cached else _START_BYTES))
        / run
        / (_CACHE_BYTES if is_cached else _MEMORY_BYTES)
    )


def _closest_first(layout: Layout) -> list[int]:
    return sorted(
        (n for n, axis in enumerate(layout) if axis.stride and axis.size > 1),
        key=lambda n: abs(layout[n].stride),
    )


class TileSpace:
    """The space that tiles cover: named groups of dimensions, each outermost first.

    The one called "batch" has extents of 1.
    """

    def __init__(
        self, target: Target, operands: Sequence[Operand], groups: dict[str, list[Dimension]]
    ) -> None:
        self._target = target
        self.dimensions = list[Dimension]()
        self.ranges = dict[str, range]()
        for name, own in groups.items():
            padding = [(Axis(1, 0),) * len(operands)] * (next(n for n in _RANKS if n >= len(own)) - len(own))
            self.ranges[name] = range(len(self.dimensions), len(self.dimensions) + len(padding) + len(own))
            self.dimensions += padding + own
        self.operands = list(map(Operand.arranged, operands, zip(*self.dimensions, strict=True)))
        self.sizes = [each[0].size for each in self.dimensions]
        #: For each operand, the dimensions that it has, closest first.
        self._orders = [_closest_first(each.layout) for each in self.operands]
        self._choices = [self._extents(n) for n in range(len(self.sizes))]

    def group(self, name: str) -> AxisGroup:
        return AxisGroup(name, len(self.ranges[name]))

    def count(self, name: str, extents: Extents) -> int:
        own = self.ranges[name]
        return math.prod(extents[own.start : own.stop])

    def tiles(self, name: str, extents: Extents) -> int:
        return math.prod(ceiling(self.sizes[n], extents[n]) for n in self.ranges[name])

    def _grain(self, operand: Operand, dimension: int) -> int:
        """What a tile must begin at a multiple of, if vectors are to run along a dimension; or 0."""
        axis = operand.layout[dimension]
        format = operand.format
        blocked = [each for level in range(1, format.levels) if (each := axis.at(level)).block]
        if not all(
            each.starts_blocks and each.block.bit_count() == 1 and each.block <= 256 for each in blocked
        ):
            return 0
        return max([8 if format.storage_bits % 8 else 1, *(each.block for each in blocked)])

    def _extents(self, dimension: int) -> list[int]:
        size = self.sizes[dimension]
        firsts = [
            each for each, order in zip(self.operands, self._orders, strict=True) if order[:1] == [dimension]
        ]
        grain = max((max(self._grain(each, dimension), 8) for each in firsts if size > 16), default=1)
        limits = (factor << power for power in range(12) for factor in (2, 3))
        pieces = {
            min(even_piece(size, most, 2 * grain if grain == 8 and most >= 16 else grain), size)
            for most in limits
        }
        return sorted(
            {1}
            if dimension in self.ranges["batch"]
            else {each for each in (1, *pieces) if each <= MOST_POSITIONS}
        )

    def stretch(self, number: int, extents: Extents) -> int:
        """How many elements of an operand's tile are contiguous."""
        layout = self.operands[number].layout
        run = 1
        for n in self._orders[number]:
            if abs(layout[n].stride) > run * (2 if run == 1 else 1):
                break
            run = abs(layout[n].stride) * extents[n]
        return run

    def _run(self, numbers: Sequence[int], last: int, group: range, extents: Extents) -> tuple[int, int]:
        """The first dimension of the longest run that ends with `last` in some operands, and its length."""
        operands = [self.operands[n] for n in numbers]
        first = last
        grains = [self._grain(each, last) for each in operands]
        if not all(
            grain and (extents[last] % grain == 0 or extents[last] == self.sizes[last]) for grain in grains
        ):
            return last, 1
        if not any(each.format.is_block or each.format.storage_bits % 8 for each in operands):
            while (
                first > group.start
                and extents[first] == self.sizes[first]
                and all(merge(each.layout[first - 1], each.layout[first]) for each in operands)
            ):
                first -= 1
        return first, math.prod(extents[first : last + 1])

    def copy_plan(
        self,
        numbers: Sequence[int],
        steps: str,
        lines: str,
        extents: Extents,
        type: NumberType,
        *,
        may_transpose: bool,
    ) -> CopyPlan:
        """The quickest way for some operands that move together."""
        operand = self.operands[numbers[0]]
        own = self.ranges[lines]
        native = self._target.lanes(type.element)
        work = type.parts * (1 if operand.format.storage_bits == 8 * type.bytes else 2)
        widths = {native, 8, *([4] if operand.format.storage_bits % 8 == 0 else [])}
        copy_plans = [CopyPlan((2 if may_transpose else 6) * work, None, 1, own.stop - 1, own.stop)]
        first, length = self._run(numbers, own.stop - 1, own, extents)
        for lanes in widths if length > 1 else ():
            each = work * (1.5 + lanes / native) + (
                0 if abs(operand.layout[own.stop - 1].stride) in (0, 1) else 1.5 * lanes
            )
            copy_plans.append(
                CopyPlan(
                    (ceiling(length, lanes) * each + 3 + (2 if length % lanes else 0)) / length,
                    None,
                    lanes,
                    first,
                    own.stop,
                )
            )
        for last in self._orders[numbers[0]][:1] if may_transpose else ():
            turn: Literal["lines", "steps"] = "lines" if last in own else "steps"
            group = self.ranges[lines if last in own else steps]
            if last not in group or last == own.stop - 1 or operand.layout[last].stride != 1:
                continue
            first, length = self._run(numbers, last, group, extents)
            across = math.prod(extents[last + 1 if last in own else own.start : own.stop])
            for lanes in widths if length > 1 else ():
                square = 10 + lanes * work * (2 + math.log2(lanes) / 2) * max(lanes / native, 0.6)
                copy_plans.append(
                    CopyPlan(
                        square * ceiling(length, lanes) * ceiling(across, lanes) / (length * across),
                        turn,
                        lanes,
                        first,
                        last + 1,
                    )
                )
        return min(copy_plans, key=lambda copy_plan: copy_plan.cycles)

    def search(self, cycles: Callable[[Extents], float], room: Callable[[Extents], float]) -> list[int]:
        """Grow a tile while that pays, each time in the direction that gains most for the room it takes.

        `room` gives the share of the scratch space that a tile needs.
        """
        extents = [1] * len(self.sizes)
        while True:
            best = None
            time = cycles(extents)
            used = room(extents)
            orders = (*self._orders, *(reversed(each) for each in self.ranges.values()))
            growing = {
                n for order in orders for n in [n for n in order if extents[n] < self._choices[n][-1]][:2]
            }
            for n in sorted(growing):
                for extent in [each for each in self._choices[n] if each > extents[n]][:4]:
                    trial = [*extents[:n], extent, *extents[n + 1 :]]
                    if (needed := room(trial)) > 1 or self._is_too_long(trial):
                        break
                    gain = math.log(time / cycles(trial)) / max(math.log(needed / used), 0.05)
                    best = (gain, trial) if gain > (best[0] if best else 0.004) else best
            if not best:
                return extents
            extents = best[1]

    def largest(self, room: Callable[[Extents], float]) -> list[int]:
        """The whole space, cut down until it fits. It is for work that takes less time than a search."""
        tiles = self.smaller([each[-1] for each in self._choices], list(self.ranges), 1)
        return next(each for each in tiles if room(each) <= 1 and not self._is_too_long(each))

    def _is_too_long(self, extents: Extents) -> bool:
        return any(self.count(name, extents) > MOST_POSITIONS for name in self.ranges)

    def smaller(self, extents: Extents, names: Sequence[str], least: int) -> Iterator[list[int]]:
        """Yield a tile and then ever smaller ones, cutting some groups to no fewer than `least` positions."""
        cut = list(extents)
        while True:
            yield list(cut)
            name = max(names, key=lambda name: self.count(name, cut))
            if self.count(name, cut) < 2 * least:
                return
            n = next(n for n in self.ranges[name] if cut[n] > 1)
            cut[n] = max(each for each in self._choices[n] if each < cut[n])

    def arguments(self, extents: Extents) -> Arguments:
        arguments: Arguments = {f"{name}_tiles": self.tiles(name, extents) for name in self.ranges}
        for label, size, extent in zip(self._labels, self.sizes, extents, strict=True):
            arguments |= {label: size, f"{label}_extent": extent, f"{label}_tiles": ceiling(size, extent)}
        return arguments

    @property
    def _labels(self) -> list[str]:
        return [label for name in self.ranges for label in self.group(name).labels]

    def tile_copy(
        self,
        arguments: Arguments,
        name: str,
        numbers: Sequence[int],
        copy_plan: CopyPlan,
        steps: str,
        lines: str,
        extents: Extents,
    ) -> tuple[TileCopy, tuple[Access, ...]]:
        """Add the arguments of some operands that move together."""
        start = self.ranges[steps if copy_plan.turn == "steps" else lines].start
        last = copy_plan.stop - 1
        arguments |= {f"{name}_first": copy_plan.first - start, f"{name}_stop": copy_plan.stop - start}
        accesses = []
        for number in numbers:
            operand = self.operands[number]
            labels = (*self._labels, "run")
            layout = list(operand.layout)
            run = operand.layout[last] if copy_plan.lanes > 1 else Axis(1, 0)
            access = describe(arguments, f"operand{number}", operand.arranged((*layout, run)), labels, "run")
            if copy_plan.lanes > 1:  # runs begin only where tiles do
                layout[last] = Axis(ceiling(run.size, extents[last]), run.stride * extents[last])
            aligned = describe({}, "", operand.arranged((*layout, run)), labels, "run")
            accesses.append(replace(access, alignment=aligned.alignment))
        beyond = (
            n
            for n in self._orders[numbers[0]]
            if extents[n] > 1 and not (copy_plan.lanes > 1 and copy_plan.first <= n < copy_plan.stop)
        )
        has_lines_outermost = next(beyond, -1) in self.ranges[steps]
        return TileCopy(name, copy_plan.turn, copy_plan.lanes, has_lines_outermost), tuple(accesses)

    def can_stream(self, number: int, copy_plan: CopyPlan, extents: Extents) -> bool:
        """Whether a new output's vectors are whole and aligned, and fill whole cache lines or nearly."""
        operand = self.operands[number]
        width = operand.format.storage_bits
        run = range(copy_plan.first, copy_plan.stop)
        steps = [
            axis.stride * (extents[n] if n in run else 1)
            for n, axis in enumerate(operand.layout)
            if axis.size > (extents[n] if n in run else 1)
        ]
        common = math.gcd(*steps, math.prod(extents[n] for n in run), math.prod(self.sizes[n] for n in run))
        stretch = self.stretch(number, extents) * width
        return (
            width % 8 == 0
            and copy_plan.lanes * width >= 128
            and common % copy_plan.lanes == 0
            and (stretch >= 8192 or common * width % 512 == 0)
        )


def padded_pitch(count: int, multiple: int, type: NumberType) -> int:
    """Room for whole vectors, in an odd number of cache lines, so that steps fall in different sets."""
    line = 64 // type.bytes
    return (ceiling(round_up(count, multiple), line) | 1) * line
