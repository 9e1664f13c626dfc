"""The contract problem: tiles of a matrix product, dot products, or a reduction where neither pays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat.kernels.gpu.dots import MOST_ROWS, schedule_dots
from anyfloat.kernels.gpu.library import plain_product, rounded_first
from anyfloat.kernels.gpu.reduce import schedule_merges
from anyfloat.kernels.gpu.tiled import schedule_tiled
from anyfloat.kernels.matrices import COLUMN, DEPTH, Matrices
from anyfloat.kernels.problems import Contraction, Function, Reduction
from anyfloat.kernels.schedule import Offer, Schedule
from anyfloat.numerics import number
from anyfloat.numerics.number import Number, NumberType, as_type, parts_of
from anyfloat.numerics.reducers import Sum


@dataclass(frozen=True)
class _Product:
    """One term of a contraction, as a reduction's prologue."""

    left: Function
    right: Function
    total: Sum
    is_exact = False

    @property
    def cost(self) -> int:
        return self.left.cost + self.right.cost + self.total.type.parts**2

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return self.left.input_types + self.right.input_types

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        (first,), (second,), type = (
            self.left.evaluate(inputs[:1]),
            self.right.evaluate(inputs[1:]),
            self.total.type,
        )
        if self.total.is_sequential:
            return [number.multiply(as_type(first, type), as_type(second, type))]
        return [number.multiply_add(first, second, type.constant(0, parts_of(first)[0].lanes))]


def schedule_contraction(schedule: Schedule, problem: Contraction) -> None:
    product = Matrices.of(problem)
    if product.batches * product.rows * product.columns == 0:
        return
    rounded = rounded_first(schedule, product.upright())
    product, first = rounded or product, len(schedule.launches)
    upright, wide = product.upright(), product if product.rows <= product.columns else product.transposed()
    is_large = wide.columns >= 16 and product.depth >= 4 and not product.total.is_sequential
    if is_large and wide.rows <= MOST_ROWS and product.depth >= 32 and wide.right.runs_along(DEPTH, COLUMN):
        schedule_dots(schedule, wide)
    elif is_large and wide.rows > 2:
        schedule_tiled(schedule, upright)
    else:
        _schedule_sums(schedule, problem, product.depth)
    if plain := plain_product(upright, is_rounded=bool(rounded)):
        operands = (upright.left.operand, upright.right.operand, upright.output)
        schedule.offers.append(Offer(plain, operands, range(first, len(schedule.launches))))


def _schedule_sums(schedule: Schedule, problem: Contraction, depth: int) -> None:
    """A vector times a matrix reads each element once, and so runs at the speed of a sum over the matrix."""
    terms = _Product(problem.left_prologue, problem.right_prologue, problem.total)
    axes = (len(problem.output.layout) - 1,)
    reduction = Reduction(
        "products",
        terms,
        problem.total,
        problem.epilogue,
        (problem.left, problem.right),
        problem.output,
        axes,
    )
    schedule_merges(schedule, reduction, depth)
