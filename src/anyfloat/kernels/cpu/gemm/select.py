"""The contract problem: the methods that a CPU has, and a model of each one's cycles."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from anyfloat.ir import Target
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, ROW, AxisGroups, Matrices, elements_of
from anyfloat.kernels.contraction.terms import as_reduction
from anyfloat.kernels.cpu.gemm.blocked import microkernel_for, plain_output, schedule_blocked
from anyfloat.kernels.cpu.gemm.gemv import MOST_ROWS, schedule_gemv
from anyfloat.kernels.cpu.gemm.gett import arrangements
from anyfloat.kernels.cpu.gemm.small import schedule_small
from anyfloat.kernels.cpu.gemm.split_k import split_k_method
from anyfloat.kernels.cpu.reduce import schedule_reduction
from anyfloat.kernels.cpu.tile_shapes import memory_cycles
from anyfloat.kernels.merging import Dimensions
from anyfloat.kernels.problems import Contraction, Operand
from anyfloat.kernels.schedule import Method, Schedule, ceiling, round_up
from anyfloat.layout import Layout

#: Up to so many multiplications in one product, packing costs more than it saves: for any operands, and
#: for those that need no decoding and no gathering.
_SMALL = 36**3
_SMALL_AND_READY = 128**3
#: The small GEMM adds in index order, which is accurate enough for short sums only.
_SHORT_DEPTH = 256
#: Up to so many multiplications in all, a search for the best method would cost more than it could save.
_TRIVIAL = 1 << 12
#: A product with so many multiplications, and a side no longer than this, is worth a search too.
_LARGE = 1 << 28
_FLAT = 256

_Form = Callable[[Schedule, Matrices], None]
_NAMES: dict[_Form, str] = {schedule_small: "small", schedule_gemv: "gemv", schedule_blocked: "blocked"}


def _is_ready(product: Matrices) -> bool:
    is_wide = all(each.operand.format is product.accumulator.format for each in (product.left, product.right))
    return is_wide and product.right.operand.layout[COLUMN].stride == 1


def _most_gemv_rows(target: Target, product: Matrices) -> int:
    """Up to how many rows a GEMV, which takes a few at a time past a strip in the cache, beats packing."""
    if product.m > 2 * MOST_ROWS or product.n < 16 * product.m or product.k < 256:
        return MOST_ROWS
    micro = microkernel_for(target, product)
    if micro.fold > 1 and micro.element.is_integer:
        return 1
    if not product.right.runs_along(DEPTH, COLUMN):
        return MOST_ROWS
    if micro.fold == 1:
        return 2 * MOST_ROWS
    return 6 if product.k >= 2048 and product.left.operand.format.is_block else MOST_ROWS


def _form(target: Target, product: Matrices) -> tuple[_Form, Matrices]:
    """Choose the small GEMM, the GEMV or the blocked GEMM, and whether to transpose the product."""
    m = product.m
    n = product.n
    k = product.k
    row_major = product.with_row_major_output()
    wide = product if m <= n else product.transposed()
    thin = min(m, n)
    has_long_dots = thin <= MOST_ROWS and k >= 32 and wide.right.runs_along(DEPTH, COLUMN)
    small = _SMALL_AND_READY if thin > MOST_ROWS and _is_ready(row_major) else _SMALL
    is_small = m * n * k <= small and k <= _SHORT_DEPTH and not has_long_dots
    if product.accumulator.is_sequential or is_small or k <= 4:
        return schedule_small, row_major if row_major.n >= 8 or thin > MOST_ROWS else wide
    if thin <= _most_gemv_rows(target, wide) or (m * n <= 1024 and k >= 64 * max(m, n)):
        return schedule_gemv, wide
    offsets = ["offsets" in each.operand.format.parts for each in (product.left, product.right)]
    if (
        offsets[0] != offsets[1]
        and product.left.operand.format.is_block == product.right.operand.format.is_block
    ):
        return schedule_blocked, product.transposed() if offsets[0] else product  # as integers need it
    # The right operand is packed where it is used, so a large one is cheaper there than a tidy output.
    return schedule_blocked, wide if 8 * thin <= min(max(m, n), k) else row_major


def _stretch(layout: Layout) -> int:
    """How many elements of some axes are contiguous."""
    run = 1
    for axis in sorted((each for each in layout if each.stride), key=lambda each: abs(each.stride)):
        run *= max(axis.size, 1) if abs(axis.stride) == run else 1
    return run


def _moving(operand: Operand, walked: Layout, each: float) -> float:
    """The cycles for one element, which are `each` if it is part of a vector."""
    run = _stretch(walked)
    return memory_cycles(operand, run) + (2.5 if run == 1 else each + 4 / run)


def _as_matrices(target: Target, problem: Contraction) -> Method:
    form, product = _form(target, Matrices.of(problem))
    m = product.m
    n = product.n
    k = product.k
    type = product.accumulator.type
    vector = type.bytes / 64  # the cycles of one operation on one number
    left, right, output = (
        count * _moving(operand, operand.layout[-3:], each * vector)
        for count, operand, each in (
            (m * k, product.left.operand, 6),
            (n * k, product.right.operand, 1 if form is schedule_gemv else 5),
            (m * n, product.output, 3),
        )
    )
    if form is schedule_blocked:
        micro = microkernel_for(target, product)
        tiles = round_up(m, micro.mr) * round_up(n, micro.nr) / (micro.mr * micro.nr)
        cycles = tiles * (k * micro.step_cycles / micro.fold + 100) + 2000 + left + right + 2 * output
    elif form is schedule_gemv:
        cycles = (
            m * n * (k * 1.5 * vector * type.parts + 10) + 200 + left + right * round_up(m, 4) / 4 + output
        )
    else:
        gathering = 0 if product.right.operand.layout[COLUMN].stride == 1 else 0.4
        cycles = (
            round_up(m, 2) * round_up(n, 8) * k * (1.6 * vector * type.parts + gathering)
            + 40 * m
            + (left + right) / 2
            + 1.5 * output
        )
    return Method(_NAMES[form], product.batches * cycles, lambda schedule: form(schedule, product))


def _as_folded(target: Target, problem: Contraction) -> Method:
    """The blocked GEMM on folded axes, for large M, N and K.

    Packing is then a small part of the work, even if it must gather.
    """
    product = Matrices.of(problem, folds_sides=True).with_row_major_output()
    # The right operand is packed more often, so it has the last word.
    for factor in (product.left, product.right):
        product = (
            product.ordered_like(factor, "depth") if product.labels[factor.closest] == "depth" else product
        )
    m = product.m
    n = product.n
    k = product.k
    type = product.accumulator.type
    micro = microkernel_for(target, product)
    cycles = 0.0
    for operand, count, axes in (
        (
            product.left.operand,
            m * k * (1 if plain_output(product) else ceiling(n, 512)),
            (ROW, DEPTH),
        ),
        (product.right.operand, n * k * ceiling(m, 2048), (COLUMN, DEPTH)),
        (product.output, m * n * (1 if plain_output(product) else 2), (COLUMN,)),
    ):
        inner = min((operand.layout[each] for each in axes), key=lambda axis: abs(axis.stride) or math.inf)
        # A gather finds most of its lines in the cache, since the next fold or line goes on in them.
        cycles += count * (
            min(_moving(operand, (inner,), type.bytes / 10), 8) + 12 / math.gcd(inner.size, 16)
        )
    tiles = ceiling(m, micro.mr) * ceiling(n, micro.nr)
    cycles += tiles * (k * micro.step_cycles / micro.fold + 100)
    return Method("folded", product.batches * cycles, partial(schedule_blocked, product=product))


def _as_reduction(problem: Contraction) -> Method:
    reduction = as_reduction(problem)
    *_, k = AxisGroups.of(problem).sizes
    dimensions = Dimensions(reduction)
    type = problem.accumulator.type
    count = elements_of(problem.output)
    length = dimensions.length if dimensions.is_along else dimensions.width
    cycles = type.bytes / 32
    for operand, axis in zip(reduction.inputs, dimensions.inner_axes, strict=True):
        cycles += _moving(operand, (axis,), type.bytes / 64) if axis.stride else 0
    cycles = count * (k * (cycles + 12 / max(length, 1)) + (30 if dimensions.is_along else 1))
    return Method("reduction", cycles, partial(schedule_reduction, problem=reduction, count=k))


def obvious_method(target: Target, problem: Contraction) -> Method | None:
    """The method that needs no search, if there is one.

    There is for a batch of matrices that each lie along an axis of their own, and for very little work.
    """
    groups = AxisGroups.of(problem)
    if len(groups.depth) > 1:
        return None
    closest = (min((abs(each[operand].stride) for each in groups.batch), default=2) for operand in range(3))
    is_plain = len(groups.rows) <= 1 and len(groups.columns) <= 1 and min(closest) > 1
    batches, m, n, k = groups.sizes
    is_plain &= not (min(m, n) > MOST_ROWS and min(m, n, k) <= _FLAT and m * n * k >= _LARGE)
    return _as_matrices(target, problem) if is_plain or batches * m * n * k <= _TRIVIAL else None


def methods(target: Target, problem: Contraction) -> Iterator[Method]:
    groups = AxisGroups.of(problem)
    if len(groups.depth) <= 1:
        yield _as_matrices(target, problem)
    yield _as_reduction(problem)
    has_folds = max(map(len, groups[1:])) > 1
    if has_folds and min(groups.sizes[1:]) > _FLAT and not problem.accumulator.is_sequential:
        yield _as_folded(target, problem)
    if groups.sizes[-1] and not problem.accumulator.is_sequential:
        for name, gett in arrangements(target, problem):
            yield Method(name, gett.cost(), gett.add_to)
        if segmented := split_k_method(target, problem):
            yield segmented
