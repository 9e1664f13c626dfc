"""A contraction as a batched GEMM: [M, K] times [K, N].

M, N and K have the labels "row", "column" and "depth".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from anyfloat.formats import Extent, Format, float32
from anyfloat.kernels.problems import Contraction, Function, Operand
from anyfloat.kernels.schedule import Arguments
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.reducers import Sum
from anyfloat.process.locks import cached_property

ROW = -3
COLUMN = -2
DEPTH = -1
Dimension = tuple[Axis, ...]


@dataclass(frozen=True)
class Factor:
    """An operand, with what is done to each of its elements."""

    operand: Operand
    prologue: Function

    @property
    def closest(self) -> int:
        """The axis along which its elements lie closest."""
        return min(range(len(self.operand.layout)), key=lambda n: _distance(self.operand.layout[n]))

    @property
    def is_as_stored(self) -> bool:
        """Whether its prologue changes no element."""
        exact = self.prologue.exact_format
        stored = self.operand.format
        is_held = exact is stored or (exact is float32 and stored.is_integer and stored.bits <= 16)
        return self.prologue.is_one_cast and is_held

    @property
    def format(self) -> Format | None:
        """The narrowest format that is known to hold its elements."""
        return self.operand.format if self.is_as_stored else self.prologue.exact_format

    @property
    def extent(self) -> Extent:
        """The bits that its elements can have, if its prologue gives a known format."""
        assert self.prologue.exact_format is not None
        return self.prologue.exact_format.extent

    def underflows(self, half: Format) -> bool:
        """Whether a block's scale can take its elements' bits below the last of a 16-bit format."""
        return self.extent.lowest < half.extent.lowest

    def runs_along(self, position: int, other: int) -> bool:
        """Whether its elements lie closer along one axis than along another."""
        first, second = (self.operand.layout[each] for each in (position, other))
        return _distance(first) < _distance(second)


def _distance(axis: Axis) -> float:
    return abs(axis.stride) if axis.size > 1 and axis.stride else math.inf


class AxisGroups(NamedTuple):
    """A contraction's dimensions, classed as batch, M, N and K by the operands that have them.

    Each has an axis for every operand.
    """

    batch: list[Dimension]
    rows: list[Dimension]
    columns: list[Dimension]
    depth: list[Dimension]

    @staticmethod
    def of(problem: Contraction) -> AxisGroups:
        """Class the dimensions, and merge those that can be.

        They are in the output's order, and K is in the larger operand's.
        """
        operands = (problem.left, problem.right, problem.output, *problem.extras)
        dimensions = list(zip(*(each.layout for each in operands), strict=True))
        free = dimensions[: -problem.summed]
        depth = dimensions[-problem.summed :]
        free.sort(key=lambda dimension: -abs(dimension[2].stride))
        if not problem.accumulator.is_sequential:
            larger = 1 if elements_of(problem.right) > elements_of(problem.left) else 0
            depth = closest_last(depth, larger)
        return AxisGroups(
            collapse(each for each in free if not _is_absent(each[0]) and not _is_absent(each[1])),
            collapse(each for each in free if _is_absent(each[1])),
            collapse(each for each in free if _is_absent(each[0]) and not _is_absent(each[1])),
            [each for each in depth if not each[0].size][:1] or collapse(depth),
        )

    @property
    def sizes(self) -> list[int]:
        return [math.prod(each[0].size for each in group) for group in self]


def elements_of(operand: Operand) -> int:
    return math.prod(axis.size for axis in operand.layout if axis.stride)


def closest_last(dimensions: Iterable[Dimension], number: int) -> list[Dimension]:
    """Sort dimensions in the order of one operand's strides."""
    return sorted(dimensions, key=lambda each: -_distance(each[number]))


@dataclass(frozen=True)
class Matrices:
    """A batched GEMM. Each operand has the batch axes, then the `folds`, and then M, N and K.

    A fold is a further, outer axis of one of those three, which it names. Not all kernels take any.
    """

    left: Factor
    right: Factor
    output: Operand
    accumulator: Sum
    epilogue: Function
    extras: tuple[Operand, ...] = ()
    folds: tuple[str, ...] = ()

    @staticmethod
    def of(problem: Contraction, *, folds_sides: bool = False) -> Matrices:
        """A contraction as a batched GEMM.

        Unless `folds_sides`, M and N each keep their longest axis, and the rest join the batch.
        """
        batch, *groups = AxisGroups.of(problem)
        operands = (problem.left, problem.right, problem.output, *problem.extras)
        chosen = []
        folded = list[Dimension]()
        folds = list[str]()
        for number, (label, group) in enumerate(zip(("row", "column", "depth"), groups, strict=True)):
            if label != "depth" and not folds_sides:
                group.sort(key=lambda dimension: dimension[0].size)
                batch = batch + group[:-1]
                group[:] = group[-1:]
            elif label != "depth" and elements_of(operands[number]) > elements_of(problem.output):
                group[:] = closest_last(group, number)
            chosen.append(group.pop() if group else (Axis(1, 0),) * len(operands))
            folded = folded + group
            folds = folds + [label] * len(group)
        left, right, output, *extras = map(
            Operand.arranged, operands, zip(*batch, *folded, *chosen, strict=True)
        )
        return Matrices(
            Factor(left, problem.left_prologue),
            Factor(right, problem.right_prologue),
            output,
            problem.accumulator,
            problem.epilogue,
            tuple(extras),
            tuple(folds),
        )

    def _with(self, change: Callable[[Operand], Operand]) -> Matrices:
        left, right = (replace(each, operand=change(each.operand)) for each in (self.left, self.right))
        return replace(
            self, left=left, right=right, output=change(self.output), extras=tuple(map(change, self.extras))
        )

    def transposed(self) -> Matrices:
        """The same product, with the operands, and so M and N, exchanged."""

        def swap(operand: Operand) -> Operand:
            *batch, row, column, depth = operand.layout
            return operand.arranged((*batch, column, row, depth))

        folds = tuple({"row": "column", "column": "row"}.get(each, each) for each in self.folds)
        return replace(self, left=self.right, right=self.left, folds=folds)._with(swap)

    def with_row_major_output(self) -> Matrices:
        """The product, transposed if need be so that the output's elements lie closest along N."""
        row = self.output.layout[ROW]
        column = self.output.layout[COLUMN]
        is_row_major = row.size == 1 or (column.size > 1 and abs(column.stride) <= abs(row.stride))
        return self if is_row_major else self.transposed()

    def ordered_like(self, factor: Factor, label: str) -> Matrices:
        """The product with the axes that are folded under a label in the order of a factor's strides."""
        own = [n for n, each in enumerate(self.labels) if each == label]
        moved = dict(zip(own, sorted(own, key=lambda n: -_distance(factor.operand.layout[n])), strict=True))
        return self._with(
            lambda x: x.arranged(tuple(x.layout[moved.get(n, n)] for n in range(len(x.layout))))
        )

    def _size(self, label: str) -> int:
        return math.prod(
            axis.size for own, axis in zip(self.labels, self.output.layout, strict=True) if own == label
        )

    @property
    def m(self) -> int:
        return self._size("row")

    @property
    def n(self) -> int:
        return self._size("column")

    @property
    def k(self) -> int:
        return self._size("depth")

    @property
    def batches(self) -> int:
        return math.prod(axis.size for axis in self.output.layout[: ROW - len(self.folds)])

    @property
    def batch_labels(self) -> tuple[str, ...]:
        return tuple(f"batch{number}" for number in range(len(self.output.layout) - 3 - len(self.folds)))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return (*self.batch_labels, *self.folds, "row", "column", "depth")

    def decodes_exactly_to(self, half: Format) -> bool:
        """Whether the accumulator is float32, and a 16-bit format holds each factor but for underflow."""
        formats = (factor.prologue.exact_format for factor in (self.left, self.right))
        return self.accumulator.format is float32 and all(fits(each, half) for each in formats)

    def sizes(self) -> Arguments:
        """Each axis's size, under its label."""
        return {label: self._size(label) for label in self.labels}


def fits(format: Format | None, half: Format) -> bool:
    """Whether a 16-bit format holds a format's values, as far as a block's scale leaves them in range."""
    if format is None or format.kind == "c":
        return False
    if format.is_block:
        is_shifted = len(format.planes) == 2 and format.as_block.scale.precision == 1
        return is_shifted and half.extent.highest == float32.extent.highest and fits(format.code_format, half)
    return half.holds(format) if format.is_float else format.bits <= 8


def _is_absent(axis: Axis) -> bool:
    return axis.stride == axis.scale_stride == axis.superblocks[0] == 0
