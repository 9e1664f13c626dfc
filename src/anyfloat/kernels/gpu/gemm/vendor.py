"""The products that a vendor's library could compute to our rules, in its terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from anyfloat import ir
from anyfloat.backends.driver import Matrix, PlainGemm
from anyfloat.formats import Format, arithmetic_format, float32, int64, real_part
from anyfloat.formats.catalogue import bfloat16, float16, float64, tfloat32
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, ROW, Factor, Matrices
from anyfloat.kernels.gpu.elementwise import schedule_map
from anyfloat.kernels.problems import Contraction, Function, Map, Operand, Reduction, scalar_parameter
from anyfloat.kernels.schedule import Offer, Schedule
from anyfloat.layout import Axis, dense, shape_of
from anyfloat.numerics.codecs.encoding import Codes, encode
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, NumberType, from_parts, parts_of

#: From this M, N and K on, a library gains more than a further pass over memory costs.
_WORTH_COPYING = 64
#: The floats that libraries know, with their exponent and mantissa bits.
_FIELDS: dict[Format, tuple[int, int]] = {
    each: (each.exponent_bits, each.mantissa_bits) for each in (float16, bfloat16, float32, float64)
}


class _Scaling(NamedTuple):
    """An epilogue `alpha * accumulator + beta * addend`, by the numbers of those scalars that it has."""

    alpha: int | None = None
    beta: int | None = None


def offer(schedule: Schedule, product: Matrices, launches: range, *, is_rounded: bool) -> None:
    """Let a library take over the launches of a product, if that is a plain GEMM."""
    gemm = _plain_product(schedule.target, product, is_rounded=is_rounded)
    if gemm and (scaling := _scaling(schedule.target, product)):
        operands = (product.left.operand, product.right.operand, product.output, *product.extras)
        schedule.offers.append(Offer(gemm, operands, launches, *scaling))
        # The library may choose another algorithm for another epilogue, so `jit` must not fuse one in.
        schedule.orders.append((gemm, scaling))


def rounded_first(schedule: Schedule, product: Matrices) -> Matrices | None:
    """A large product under `compute=tfloat32`, on rounded copies of its operands.

    A library that is allowed TF32 need not use it, and has its own way of rounding.
    """
    is_large = min(product.m, product.n, product.k) >= _WORTH_COPYING
    target = schedule.target
    if not (is_large and target.has("bfloat_matrices") and _plain_product(target, product, is_rounded=True)):
        return None
    left, right = (_rounded(schedule, each) for each in (product.left, product.right))
    return replace(product, left=left, right=right)


def epilogue_apart(schedule: Schedule, problem: Contraction) -> tuple[Contraction, Reduction] | None:
    """Split a large product that only its epilogue keeps from a library.

    The first part writes the accumulators as they are, and the second applies the epilogue to them.
    """
    product = Matrices.of(problem)
    format, *others = problem.accumulator.state_formats
    is_large = min(product.m, product.n, product.k) >= _WORTH_COPYING
    if others or problem.epilogue.is_one_cast or not is_large or _is_plain(schedule.target, problem):
        return None
    free = problem.output.layout[: -problem.summed]

    def bare(space: Operand) -> Contraction:
        output = space.arranged((*space.layout, *problem.output.layout[len(free) :]))
        return replace(problem, output=output, epilogue=Unchanged(format), extras=(), is_fresh=False)

    if not _is_plain(schedule.target, bare(Operand(format, dense(shape_of(free)), 0))):
        return None
    space = schedule.workspace(format, shape_of(free))
    sums, output, *extras = (
        each.arranged((*each.layout[: len(free)], Axis(1, 0)))
        for each in (space, problem.output, *problem.extras)
    )
    rest = Reduction(
        "epilogue", None, problem.accumulator, problem.epilogue, (sums,), output, (len(free),), tuple(extras)
    )
    return bare(space), rest


@dataclass(frozen=True)
class Unchanged:
    """The epilogue that stores an accumulator in its own format."""

    exact_format: Format
    name = "astype"
    cost = 0
    is_exact = False
    gives_complex = False
    only_rounds = True
    is_one_cast = True

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return arithmetic_type(self.exact_format), arithmetic_type(int64)

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        return [inputs[0]]

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        return [encode(self.exact_format, inputs[0])]


def _rounded(schedule: Schedule, factor: Factor) -> Factor:
    layout = factor.operand.layout
    own = sorted((n for n, axis in enumerate(layout) if axis.stride), key=lambda n: -layout[n].stride)
    copy = schedule.workspace(float32, [layout[n].size for n in own])
    source = factor.operand.arranged(tuple(layout[n] for n in own))
    schedule_map(schedule, Map(factor.prologue, (source,), (copy,), is_fresh=True))
    placed = dict(zip(own, copy.layout, strict=True))
    return Factor(copy.arranged(tuple(placed.get(n, axis) for n, axis in enumerate(layout))), factor.prologue)


def _is_plain(target: ir.Target, problem: Contraction) -> bool:
    product = Matrices.of(problem).with_row_major_output()
    return any(_plain_product(target, product, is_rounded=each) for each in (False, True))


def _plain_product(target: ir.Target, product: Matrices, *, is_rounded: bool) -> PlainGemm | None:
    """The product in a vendor library's terms, or None if it is not a plain GEMM.

    That takes operands of one IEEE 754 format, wide accumulators and one strided axis of batches. The
    operands are used as they are, or else have been rounded to tfloat32.
    """
    left = product.left.operand
    right = product.right.operand
    output = product.output
    accumulator = product.accumulator.format
    format = left.format
    entering = {each.prologue.exact_format for each in (product.left, product.right)}
    if not (
        target.has("library")
        and right.format is format
        and product.left.prologue.only_rounds
        and product.right.prologue.only_rounds
        and accumulator is arithmetic_format(format)
        and output.format in (format, accumulator)
        and (format is float32 and entering == {tfloat32} if is_rounded else entering == {format})
        and not product.folds
        and len(product.batch_labels) <= 1
        and product.batches * product.m * product.n * product.k
    ):
        return None
    first = _matrix(left, ROW, DEPTH)
    second = _matrix(right, DEPTH, COLUMN)
    result = _matrix(output, ROW, COLUMN)
    if not (first and second and result and _scaling(target, product)):
        return None
    addend = _matrix(product.extras[0], ROW, COLUMN) if product.extras else None
    if product.extras and not (addend and _has_contiguous_rows(addend)):
        return None
    return PlainGemm(product.batches, first, second, result, is_rounded, addend)


def _has_contiguous_rows(matrix: Matrix) -> bool:
    """Whether its rows are contiguous, and either lie apart or are all the same one."""
    rows, columns = matrix.shape
    down, across = matrix.strides
    return (across == 1 or columns == 1) and (rows == 1 or down == 0 or down >= columns)


def _scaling(target: ir.Target, product: Matrices) -> _Scaling | None:
    """The product's epilogue, if it is one that BLAS has: with any addend in the output's format."""
    if product.epilogue.is_one_cast:
        return _Scaling()
    format = product.output.format
    if format.kind != "f" or [each.format for each in product.extras] not in ([], [format]):
        return None
    return _traced_scaling(target, product.epilogue, format, bool(product.extras))


def _traced_scaling(
    target: ir.Target, epilogue: Function, format: Format, has_addend: bool
) -> _Scaling | None:
    """Trace an epilogue beside those of BLAS. The tracer gives equal computations the same node."""
    wide = arithmetic_type(format)
    types = epilogue.input_types
    if types[:1] + types[2:] != ((wide, wide) if has_addend else (wide,)):
        return None
    candidates = (_Scaling(None, 0), _Scaling(0, 1)) if has_addend else (_Scaling(0, None),)
    matching: list[_Scaling] = []

    def scalar(number: int) -> ir.Value:
        return parts_of(scalar_parameter(number, wide))[0]

    def compare() -> None:
        inputs = [ir.parameter(f"input{number}", each.element) for number, each in enumerate(types)]
        (stored,) = epilogue.encode([from_parts([each]) for each in inputs])[0]
        for each in candidates:
            value = inputs[0] if each.alpha is None else inputs[0] * scalar(each.alpha)
            if each.beta is not None:
                beta = scalar(each.beta)
                value = value + ir.select(beta != 0, inputs[2] * beta, beta.like(0))
            if encode(format, value)[0] is stored:
                matching.append(each)

    ir.trace("epilogue", target, compare)
    return matching[0] if matching else None


def _matrix(operand: Operand, down: int, across: int) -> Matrix | None:
    part = real_part(operand.format)
    bits = operand.format.storage_bits
    if part not in _FIELDS:
        return None
    *batch, _, _, _ = layout = operand.layout
    if any(axis.stride < 0 for axis in layout):
        return None
    return Matrix(
        *_FIELDS[part],
        operand.format.kind == "c",
        (layout[down].size, layout[across].size),
        (layout[down].stride, layout[across].stride),
        batch[0].stride if batch else 0,
        math.gcd(max(operand.placement.alignment, bits), operand.origin * bits) // 8,
    )
