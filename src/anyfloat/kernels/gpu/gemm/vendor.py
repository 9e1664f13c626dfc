"""The products that a vendor's library could compute to our rules, in its terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from anyfloat.backends.driver import Matrix, PlainGemm
from anyfloat.formats import Format, arithmetic_format, float32, int64, real_part
from anyfloat.formats.catalogue import bfloat16, float16, float64, tfloat32
from anyfloat.kernels.gpu.elementwise import schedule_map
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Factor, Matrices
from anyfloat.kernels.problems import Contraction, Map, Operand, Reduction
from anyfloat.kernels.schedule import Schedule
from anyfloat.layout import Axis, dense, shape_of
from anyfloat.numerics.codecs.encoding import Codes, encode
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, NumberType

_WORTH_COPYING = 64
#: The floats that libraries know, with their exponent and mantissa bits.
_FIELDS: dict[Format, tuple[int, int]] = {
    each: (each.exponent_bits, each.mantissa_bits) for each in (float16, bfloat16, float32, float64)
}


def rounded_first(schedule: Schedule, product: Matrices) -> Matrices | None:
    """A large product under `compute=tfloat32`, on rounded copies of its operands.

    A library that is allowed TF32 need not use it, and has its own way of rounding.
    """
    is_large = min(product.m, product.n, product.k) >= _WORTH_COPYING
    if not (is_large and schedule.target.has("bfloat_matrices") and plain_product(product, is_rounded=True)):
        return None
    left, right = (_rounded(schedule, each) for each in (product.left, product.right))
    return replace(product, left=left, right=right)


def epilogue_apart(schedule: Schedule, problem: Contraction) -> tuple[Contraction, Reduction] | None:
    """Split a large product that only its epilogue keeps from a library.

    The first part writes the accumulators as they are, and the second applies the epilogue to them.
    """
    product = Matrices.of(problem)
    (format, *others) = problem.accumulator.state_formats
    is_large = min(product.m, product.n, product.k) >= _WORTH_COPYING
    if others or problem.epilogue.is_one_cast or not (is_large and schedule.target.has("library")):
        return None
    free = problem.output.layout[: -problem.summed]

    def bare(space: Operand) -> Contraction:
        output = space.arranged((*space.layout, *problem.output.layout[len(free) :]))
        return replace(problem, output=output, epilogue=Unchanged(format), extras=(), is_fresh=False)

    trial = Matrices.of(bare(Operand(format, dense(shape_of(free)), 0))).with_row_major_output()
    if not any(plain_product(trial, is_rounded=each) for each in (False, True)):
        return None
    space = schedule.workspace(format, shape_of(free))
    sums, output, *extras = (
        each.arranged((*each.layout[: len(free)], Axis(1, 0)))
        for each in (space, problem.output, *problem.extras)
    )
    ends = (problem.accumulator, problem.epilogue, (sums,), output, (len(free),), tuple(extras))
    return bare(space), Reduction("epilogue", None, *ends)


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


def plain_product(product: Matrices, *, is_rounded: bool) -> PlainGemm | None:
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
        right.format is format
        and product.left.prologue.only_rounds
        and product.right.prologue.only_rounds
        and accumulator is arithmetic_format(format)
        and output.format in (format, accumulator)
        and (format is float32 and entering == {tfloat32} if is_rounded else entering == {format})
        and product.epilogue.is_one_cast
        and not product.folds
        and len(product.batch_labels) <= 1
        and product.batches * product.m * product.n * product.k
    ):
        return None
    first = _matrix(left, ROW, DEPTH)
    second = _matrix(right, DEPTH, COLUMN)
    result = _matrix(output, ROW, COLUMN)
    return (
        PlainGemm(product.batches, first, second, result, is_rounded) if first and second and result else None
    )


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
