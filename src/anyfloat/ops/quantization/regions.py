"""The parts of a block tensor in which all blocks have one shape."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat.kernels.problems import Operand
from anyfloat.layout import Axis, Layout, Shape, split


class _Run(NamedTuple):
    """Blocks of one length along an axis."""

    first_element: int
    first_block: int
    blocks: int
    length: int


@dataclass(frozen=True)
class Region:
    """A part of a block tensor in which all blocks have one shape.

    It cuts operands to that part, and splits each of their axes into blocks and the elements of a block.
    """

    runs: tuple[_Run, ...]

    @property
    def within(self) -> tuple[int, ...]:
        """The axes along a block."""
        return tuple(range(1, 2 * len(self.runs), 2))

    def of_elements(self, operand: Operand) -> Operand:
        layout: list[Axis] = []
        for position, run in enumerate(self.runs):
            operand = operand.sliced(position, run.first_element, run.blocks * run.length)
            halves = split(operand.layout[position].simplified(), run.length)
            assert halves is not None
            layout += (half.simplified() for half in halves)
        return operand.arranged(tuple(layout))

    def of_blocks(self, operand: Operand) -> Operand:
        """The same for an operand with an entry for each block, which is repeated along the block."""
        layout: list[Axis] = []
        for position, run in enumerate(self.runs):
            operand = operand.sliced(position, run.first_block, run.blocks)
            layout += (operand.layout[position].simplified(), Axis(run.length, 0))
        return operand.arranged(tuple(layout))


def block_length(axis: Axis) -> int:
    """How many elements in a row share a scale."""
    return max(min(axis.block or (1 if axis.scale_stride else axis.size), axis.size), 1)


def _runs(axis: Axis) -> list[_Run]:
    length = block_length(axis)
    head = min(-axis.start % (axis.block or 1), axis.size)
    whole, tail = divmod(axis.size - head, length)
    head_blocks = 1 if head else 0
    runs = (
        _Run(0, 0, 1, head),
        _Run(head, head_blocks, whole, length),
        _Run(axis.size - tail, head_blocks + whole, 1, tail),
    )
    return [each for each in runs if each.blocks and each.length]


def regions(layout: Layout) -> Iterator[Region]:
    """The regions of a layout whose blocks run forwards."""
    return map(Region, itertools.product(*map(_runs, layout)))


def block_counts(layout: Layout) -> Shape:
    return tuple(sum(run.blocks for run in _runs(axis)) for axis in layout)
