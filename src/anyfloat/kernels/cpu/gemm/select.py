"""The contract problem: the methods that a processor has, and a model of each one's cycles."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from anyfloat.ir import Target
from anyfloat.kernels.cpu.gemm.blocked import fold_for, plain_output, schedule_blocked
from anyfloat.kernels.cpu.gemm.gemv import MOST_ROWS, schedule_skinny
from anyfloat.kernels.cpu.gemm.gett import arrangements
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.gemm.small import schedule_direct
from anyfloat.kernels.cpu.gemm.split_k import in_segments
from anyfloat.kernels.cpu.reduce import schedule_merges
from anyfloat.kernels.cpu.tile_shapes import memory_cycles
from anyfloat.kernels.factors import type_after
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Groups, Matrices, elements_of
from anyfloat.kernels.merging import Dimensions
from anyfloat.kernels.methods import Method
from anyfloat.kernels.problems import Contraction, Operand
from anyfloat.kernels.schedule import Schedule, ceiling, round_up
from anyfloat.kernels.terms import as_reduction
from anyfloat.layout import Layout

#: Up to so many multiplications in one product, packing costs more than it saves: for any operands, and
#: for those that need no decoding and no gathering.
_SMALL = 36**3
_SMALL_AND_READY = 128**3
#: The direct form adds in index order, which is accurate enough for short sums only.
_SHORT_DEPTH = 256
#: Up to so many multiplications in all, a search for the best method would cost more than it could save.
_TRIFLING = 1 << 12
#: A product with so many multiplications, and a side no longer than this, is worth a search too.
_LARGE = 1 << 28
_FLAT = 256

_Form = Callable[[Schedule, Matrices], None]
_NAMES: dict[_Form, str] = {schedule_direct: "direct", schedule_skinny: "skinny", schedule_blocked: "blocked"}


def _is_ready(product: Matrices) -> bool:
    is_wide = all(each.operand.format is product.total.format for each in (product.left, product.right))
    return is_wide and product.right.operand.layout[COLUMN].stride == 1


def _form(product: Matrices) -> tuple[_Form, Matrices]:
    """Which of three forms a matrix product takes, and which way round."""
    rows = product.rows
    columns = product.columns
    depth = product.depth
    upright = product.upright()
    wide = product if rows <= columns else product.transposed()
    thin = min(rows, columns)
    has_long_dots = thin <= MOST_ROWS and depth >= 32 and wide.right.runs_along(DEPTH, COLUMN)
    small = _SMALL_AND_READY if thin > MOST_ROWS and _is_ready(upright) else _SMALL
    is_small = rows * columns * depth <= small and depth <= _SHORT_DEPTH and not has_long_dots
    if product.total.is_sequential or is_small or depth <= 4:
        return schedule_direct, upright if upright.columns >= 8 or thin > MOST_ROWS else wide
    if thin <= MOST_ROWS or (rows * columns <= 1024 and depth >= 64 * max(rows, columns)):
        return schedule_skinny, wide
    # The right operand is packed where it is used, so a large one is cheaper there than a tidy output.
    return schedule_blocked, wide if 8 * thin <= min(max(rows, columns), depth) else upright


def _stretch(layout: Layout) -> int:
    """How many elements of some axes lie in a row."""
    run = 1
    for axis in sorted((each for each in layout if each.stride), key=lambda each: abs(each.stride)):
        run *= max(axis.size, 1) if abs(axis.stride) == run else 1
    return run


def _moving(operand: Operand, walked: Layout, each: float) -> float:
    """The cycles for one element, which are `each` if it is part of a vector."""
    run = _stretch(walked)
    return memory_cycles(operand, run) + (2.5 if run == 1 else each + 4 / run)


def _as_matrices(target: Target, problem: Contraction) -> Method:
    form, product = _form(Matrices.of(problem))
    rows = product.rows
    columns = product.columns
    depth = product.depth
    type = product.total.type
    fold = fold_for(target, product)
    first, second = (type_after(each.prologue, product.total) for each in (product.left, product.right))
    micro = Microkernel.shaped(target, first, second, 1)
    vector = type.bytes / 64  # the cycles of one operation on one number
    left, right, output = (
        count * _moving(operand, operand.layout[-3:], each * vector)
        for count, operand, each in (
            (rows * depth, product.left.operand, 6),
            (columns * depth, product.right.operand, 1 if form is schedule_skinny else 5),
            (rows * columns, product.output, 3),
        )
    )
    if form is schedule_blocked:
        tiles = round_up(rows, micro.rows) * round_up(columns, micro.columns) / (micro.rows * micro.columns)
        cycles = tiles * (depth * micro.step_cycles / fold + 100) + 2000 + left + right + 2 * output
    elif form is schedule_skinny:
        cycles = (
            rows * columns * (depth * 1.5 * vector * type.parts + 10)
            + 200
            + left
            + right * round_up(rows, 4) / 4
            + output
        )
    else:
        gathering = 0 if product.right.operand.layout[COLUMN].stride == 1 else 0.4
        cycles = (
            round_up(rows, 2) * round_up(columns, 8) * depth * (1.6 * vector * type.parts + gathering)
            + 40 * rows
            + (left + right) / 2
            + 1.5 * output
        )
    return Method(_NAMES[form], product.batches * cycles, lambda schedule: form(schedule, product))


def _as_folded(target: Target, problem: Contraction) -> Method:
    """For long sides and depth. Then packing is a small part of the work, even if it must gather."""
    product = Matrices.of(problem, folds_sides=True).upright()
    for factor in (
        product.left,
        product.right,
    ):  # the right one is packed more often, so it has the last word
        product = product.led_by(factor, "depth") if product.labels[factor.closest] == "depth" else product
    rows = product.rows
    columns = product.columns
    depth = product.depth
    type = product.total.type
    first, second = (type_after(each.prologue, product.total) for each in (product.left, product.right))
    micro = Microkernel.shaped(target, first, second, 1)
    cycles = 0.0
    for operand, count, axes in (
        (
            product.left.operand,
            rows * depth * (1 if plain_output(product) else ceiling(columns, 512)),
            (ROW, DEPTH),
        ),
        (product.right.operand, columns * depth * ceiling(rows, 2048), (COLUMN, DEPTH)),
        (product.output, rows * columns * (1 if plain_output(product) else 2), (COLUMN,)),
    ):
        inner = min((operand.layout[each] for each in axes), key=lambda axis: abs(axis.stride) or math.inf)
        # A gather finds most of its lines in the cache, since the next fold or line goes on in them.
        cycles += count * (
            min(_moving(operand, (inner,), type.bytes / 10), 8) + 12 / math.gcd(inner.size, 16)
        )
    tiles = ceiling(rows, micro.rows) * ceiling(columns, micro.columns)
    cycles += tiles * (depth * micro.step_cycles / fold_for(target, product) + 100)
    return Method("folded", product.batches * cycles, partial(schedule_blocked, product=product))


def _as_sums(problem: Contraction) -> Method:
    reduction = as_reduction(problem)
    *_, depth = Groups.of(problem).sizes
    dimensions = Dimensions(reduction)
    type = problem.total.type
    count = elements_of(problem.output)
    length = dimensions.length if dimensions.is_along else dimensions.width
    cycles = type.bytes / 32
    for operand, axis in zip(reduction.inputs, dimensions.inner_axes, strict=True):
        cycles += _moving(operand, (axis,), type.bytes / 64) if axis.stride else 0
    cycles = count * (depth * (cycles + 12 / max(length, 1)) + (30 if dimensions.is_along else 1))
    return Method("sums", cycles, partial(schedule_merges, problem=reduction, count=depth))


def obvious_method(target: Target, problem: Contraction) -> Method | None:
    """For a batch of matrices that each lie along an axis of their own, and for very little work."""
    groups = Groups.of(problem)
    if len(groups.depth) > 1:
        return None
    closest = (min((abs(each[n].stride) for each in groups.batch), default=2) for n in range(3))
    is_plain = len(groups.rows) <= 1 and len(groups.columns) <= 1 and min(closest) > 1
    batches, rows, columns, depth = groups.sizes
    is_plain &= not (
        min(rows, columns) > MOST_ROWS
        and min(rows, columns, depth) <= _FLAT
        and rows * columns * depth >= _LARGE
    )
    return (
        _as_matrices(target, problem) if is_plain or batches * rows * columns * depth <= _TRIFLING else None
    )


def methods(target: Target, problem: Contraction) -> Iterator[Method]:
    groups = Groups.of(problem)
    if len(groups.depth) <= 1:
        yield _as_matrices(target, problem)
    yield _as_sums(problem)
    has_folds = max(map(len, groups[1:])) > 1
    if has_folds and min(groups.sizes[1:]) > _FLAT and not problem.total.is_sequential:
        yield _as_folded(target, problem)
    if groups.sizes[-1] and not problem.total.is_sequential:
        for name, boxes in arrangements(target, problem):
            yield Method(name, boxes.cost(), boxes.add_to)
        if segmented := in_segments(target, problem):
            yield segmented
