"""The contract problem: tiles of a matrix product, dot products, or a reduction where neither pays.

Several axes are folded into one row, column or depth, which the kernels take apart again by division.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from anyfloat.ir import Target
from anyfloat.kernels.gpu.gemm.gemv import MOST_ROWS, schedule_dots
from anyfloat.kernels.gpu.gemm.simt import schedule_tiled
from anyfloat.kernels.gpu.gemm.vendor import plain_product, rounded_first
from anyfloat.kernels.gpu.reduce import schedule_merges
from anyfloat.kernels.matrices import COLUMN, DEPTH, Groups, Matrices
from anyfloat.kernels.methods import Method
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Offer, Schedule, round_up
from anyfloat.kernels.terms import as_reduction

#: What finding a folded place adds to the time of a product.
_FOLDING = 1.25


def _offered(
    schedule: Schedule,
    problem: Contraction,
    form: Callable[[Schedule, Matrices], None] | None,
    product: Matrices,
) -> None:
    """The form's launches, or a reduction's, which a vendor's library may take over."""
    plain = Matrices.of(problem).upright()
    rounded = (
        rounded_first(schedule, plain) if form is schedule_tiled and problem.workspace_limit is None else None
    )
    first = len(schedule.launches)
    if form:
        form(schedule, rounded or product)
    else:
        schedule_merges(schedule, as_reduction(problem), product.depth)
    plain = rounded or plain
    if problem.workspace_limit is None and (offer := plain_product(plain, is_rounded=bool(rounded))):
        operands = (plain.left.operand, plain.right.operand, plain.output)
        schedule.offers.append(Offer(offer, operands, range(first, len(schedule.launches))))


def _forms(problem: Contraction, product: Matrices, prefix: str) -> Iterator[Method]:
    """Costs count multiplications, with those that a tile wastes, and a read from memory as 8."""
    wide = product if product.rows <= product.columns else product.transposed()
    work = product.batches * max(product.depth, 1) * (_FOLDING if prefix else 1)
    if wide.columns < 16 or product.depth < 4 or product.total.is_sequential:
        return
    if wide.rows <= MOST_ROWS and product.depth >= 32 and wide.right.runs_along(DEPTH, COLUMN):
        yield Method(
            f"{prefix}dots",
            work * wide.columns * 7,
            partial(_offered, problem=problem, form=schedule_dots, product=wide),
        )
    if wide.rows > 2:
        side = 64 if wide.rows > 32 else 32
        cost = work * round_up(wide.rows, side) * round_up(wide.columns, side) * (0.25 if side == 64 else 0.5)
        yield Method(
            f"{prefix}tiles",
            cost,
            partial(_offered, problem=problem, form=schedule_tiled, product=product.upright()),
        )


def methods(target: Target, problem: Contraction) -> Iterator[Method]:
    product = Matrices.of(problem)
    groups = Groups.of(problem)
    yield from _forms(problem, product, "")
    if len(groups.rows) > 1 or len(groups.columns) > 1:
        yield from _forms(problem, Matrices.of(problem, folds_sides=True), "folded ")
    # A vector times a matrix reads each element once, and so runs at the speed of a sum over the matrix.
    cost = product.batches * product.rows * product.columns * max(product.depth, 1) * 8
    yield Method("sums", cost, partial(_offered, problem=problem, form=None, product=product))


def obvious_method(target: Target, problem: Contraction) -> Method | None:
    return next(methods(target, problem)) if all(len(each) <= 1 for each in Groups.of(problem)[1:]) else None
