"""A contraction as a batch of matrix products: [row, depth] times [depth, column]."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from anyfloat.formats import BlockFormat, FloatFormat, Format, float32
from anyfloat.kernels.problems import Contraction, Function, Operand
from anyfloat.kernels.schedule import Arguments
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.reducers import Sum

ROW, COLUMN, DEPTH = -3, -2, -1


@dataclass(frozen=True)
class Factor:
    """An operand, with what is done to each of its elements."""

    operand: Operand
    prologue: Function

    def runs_along(self, position: int, other: int) -> bool:
        """Whether its elements lie closer along one axis than along another."""
        first, second = (self.operand.layout[each] for each in (position, other))
        return _distance(first) < _distance(second)


def _distance(axis: Axis) -> float:
    return abs(axis.stride) if axis.size > 1 and axis.stride else math.inf


@dataclass(frozen=True)
class Matrices:
    """Each operand has the batch axes, and then the row, the column and the depth."""

    left: Factor
    right: Factor
    output: Operand
    total: Sum
    epilogue: Function

    @staticmethod
    def of(problem: Contraction) -> Matrices:
        """Each side's own axes are merged where they can be. The longest stays; the rest join the batch."""
        *free, depth = zip(problem.left.layout, problem.right.layout, problem.output.layout, strict=True)
        free.sort(key=lambda dimension: -abs(dimension[2].stride))
        rows = [each for each in free if _is_absent(each[1])]
        columns = [each for each in free if _is_absent(each[0]) and not _is_absent(each[1])]
        batch = collapse(each for each in free if not _is_absent(each[0]) and not _is_absent(each[1]))
        chosen = []
        for side in (collapse(rows), collapse(columns)):
            side.sort(key=lambda dimension: dimension[0].size)
            chosen.append(side.pop() if side else (Axis(1, 0),) * 3)
            batch += side
        left, right, output = zip(*batch, *chosen, depth, strict=True)
        return Matrices(
            Factor(problem.left.arranged(left), problem.left_prologue),
            Factor(problem.right.arranged(right), problem.right_prologue),
            problem.output.arranged(output),
            problem.total,
            problem.epilogue,
        )

    def transposed(self) -> Matrices:
        """The same product, with the operands, and so rows and columns, exchanged."""

        def swap(operand: Operand) -> Operand:
            *batch, row, column, depth = operand.layout
            return operand.arranged((*batch, column, row, depth))

        left, right = (replace(each, operand=swap(each.operand)) for each in (self.right, self.left))
        return replace(self, left=left, right=right, output=swap(self.output))

    def upright(self) -> Matrices:
        """Turned so that the output's elements lie closest along the columns."""
        row, column = self.output.layout[ROW], self.output.layout[COLUMN]
        is_upright = row.size == 1 or (column.size > 1 and abs(column.stride) <= abs(row.stride))
        return self if is_upright else self.transposed()

    def sliced(self, position: int, first: int, size: int) -> Matrices:
        position %= len(self.output.layout)
        left, right = (
            replace(each, operand=each.operand.sliced(position, first, size))
            for each in (self.left, self.right)
        )
        return replace(self, left=left, right=right, output=self.output.sliced(position, first, size))

    @property
    def rows(self) -> int:
        return self.output.layout[ROW].size

    @property
    def columns(self) -> int:
        return self.output.layout[COLUMN].size

    @property
    def depth(self) -> int:
        return self.output.layout[DEPTH].size

    @property
    def batches(self) -> int:
        return math.prod(axis.size for axis in self.output.layout[:ROW])

    @property
    def batch_labels(self) -> tuple[str, ...]:
        return tuple(f"batch{number}" for number in range(len(self.output.layout) - 3))

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.batch_labels, "row", "column", "depth")

    def decodes_exactly_to(self, half: FloatFormat) -> bool:
        """Whether totals are float32, and a 16-bit format holds what enters them, but for subnormals."""
        formats = (factor.prologue.exact_format for factor in (self.left, self.right))
        return self.total.format is float32 and all(_fits(each, half) for each in formats)

    def sizes(self) -> Arguments:
        """Each axis's size, under its label."""
        return {label: axis.size for label, axis in zip(self.labels, self.output.layout, strict=True)}


def _fits(format: Format | None, half: FloatFormat) -> bool:
    if isinstance(format, BlockFormat):
        is_shifted = format.scale.mantissa_bits == 0 and math.frexp(format.element_scale)[0] == 0.5
        has_range = half.exponent_bits == float32.exponent_bits
        return is_shifted and has_range and not format.tensor_scale and _fits(format.element, half)
    if isinstance(format, FloatFormat):
        return half.holds(format)
    return format is not None and format.kind in "biu" and format.bits <= 8


def _is_absent(axis: Axis) -> bool:
    return axis.stride == 0 and axis.scale_stride == 0
