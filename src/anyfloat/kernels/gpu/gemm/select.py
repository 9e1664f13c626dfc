"""The contract problem: a tiled GEMM, a GEMV, or a reduction where neither pays.

Several axes are folded into one M, N or K, which the kernels take apart again by division.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from anyfloat.ir import Target
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, AxisGroups, Matrices
from anyfloat.kernels.contraction.terms import as_reduction
from anyfloat.kernels.gpu.gemm.gemv import MOST_ROWS, schedule_gemv
from anyfloat.kernels.gpu.gemm.tiled_schedule import schedule_tiled
from anyfloat.kernels.gpu.gemm.vendor import epilogue_apart, offer, rounded_first
from anyfloat.kernels.gpu.reduce import schedule_reduction
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Method, Schedule, round_up

#: What finding a folded place adds to the time of a product.
_FOLDING = 1.25


def _offered(
    schedule: Schedule,
    problem: Contraction,
    form: Callable[[Schedule, Matrices], None] | None,
    product: Matrices,
) -> None:
    """Add the form's launches, or a reduction's, which a vendor's library may take over."""
    plain = Matrices.of(problem).with_row_major_output()
    if (
        form is schedule_tiled
        and problem.workspace_limit is None
        and (parts := epilogue_apart(schedule, problem))
    ):
        bare, rest = parts
        _offered(schedule, bare, form, Matrices.of(bare).with_row_major_output())
        schedule_reduction(schedule, rest, product.k)
        return
    rounded = (
        rounded_first(schedule, plain) if form is schedule_tiled and problem.workspace_limit is None else None
    )
    first = len(schedule.launches)
    if form:
        form(schedule, rounded or product)
    else:
        schedule_reduction(schedule, as_reduction(problem), product.k)
    plain = rounded or plain
    if problem.workspace_limit is None:
        offer(schedule, plain, range(first, len(schedule.launches)), is_rounded=bool(rounded))


def _forms(problem: Contraction, product: Matrices, prefix: str) -> Iterator[Method]:
    """Yield the GEMV and the tiled GEMM, where they apply.

    Costs count multiplications, with those that a tile wastes, and a read from memory as 8.
    """
    wide = product if product.m <= product.n else product.transposed()
    work = product.batches * max(product.k, 1) * (_FOLDING if prefix else 1)
    if wide.n < 16 or product.k < 4 or product.accumulator.is_sequential:
        return
    if wide.m <= MOST_ROWS and product.k >= 32 and wide.right.runs_along(DEPTH, COLUMN):
        yield Method(
            f"{prefix}gemv",
            work * wide.n * 7,
            partial(_offered, problem=problem, form=schedule_gemv, product=wide),
        )
    if wide.m > 2:
        side = 64 if wide.m > 32 else 32
        cost = work * round_up(wide.m, side) * round_up(wide.n, side) * (0.25 if side == 64 else 0.5)
        yield Method(
            f"{prefix}tiled gemm",
            cost,
            partial(_offered, problem=problem, form=schedule_tiled, product=product.with_row_major_output()),
        )


def methods(target: Target, problem: Contraction) -> Iterator[Method]:
    product = Matrices.of(problem)
    groups = AxisGroups.of(problem)
    yield from _forms(problem, product, "")
    if len(groups.rows) > 1 or len(groups.columns) > 1:
        yield from _forms(problem, Matrices.of(problem, folds_sides=True), "folded ")
    # A vector times a matrix reads each element once, and so runs at the speed of a sum over the matrix.
    cost = product.batches * product.m * product.n * max(product.k, 1) * 8
    yield Method("reduction", cost, partial(_offered, problem=problem, form=None, product=product))


def obvious_method(target: Target, problem: Contraction) -> Method | None:
    return (
        next(methods(target, problem)) if all(len(each) <= 1 for each in AxisGroups.of(problem)[1:]) else None
    )
