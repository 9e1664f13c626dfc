"""What the kernels of a product share: reading an operand's elements, and storing results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Target, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.contraction.matrices import DEPTH, Factor, Matrices
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Function, Operand, Reduction
from anyfloat.kernels.schedule import Arguments, Schedule
from anyfloat.layout import Axis
from anyfloat.numerics.number import Number, NumberType, from_parts, parts_of
from anyfloat.numerics.reducers import Sum


def type_after(prologue: Function, accumulator: Sum) -> NumberType:
    """The type in which an operand's elements enter the accumulator. Real ones stay real."""
    return NumberType(accumulator.type.element, prologue.gives_complex)


@dataclass(frozen=True)
class Reader:
    """All that a kernel knows of an operand. `type` is that of its elements after the prologue."""

    access: Access
    prologue: Function
    type: NumberType

    @staticmethod
    def of(
        arguments: Arguments,
        name: str,
        product: Matrices,
        factor: Factor,
        inner: str,
        alignments: Sequence[int] = (8,),
    ) -> Reader:
        access = describe(arguments, name, factor.operand, product.labels, inner, alignments)
        return Reader(access, factor.prologue, type_after(factor.prologue, product.accumulator))

    def load(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Number:
        return self.prologue.evaluate([cursor.load(index, lanes, count, self.prologue.input_types[0])])[0]

    def lanes(self, target: Target) -> int:
        """How many elements it pays to decode at once."""
        if self.access.is_gathered or self.type.bytes > 4 or self.prologue.input_types[0].bytes > 4:
            return max(8, target.lanes(self.type.element) // self.type.parts)
        return (
            max(target.lanes(ir.u8), 32)
            if self.access.format.bits <= 8
            else max(2 * target.lanes(ir.f32), 16)
        )


def pieces_of(x: Number, lanes: int) -> list[Number]:
    return [from_parts(parts) for parts in zip(*(ir.split(part, lanes) for part in parts_of(x)), strict=True)]


def split_k_outputs(
    schedule: Schedule, product: Matrices, splits: int
) -> tuple[Merger, list[Operand], Reduction | None]:
    """How and where the partial sums of split-K are stored, and the reduction that then remains."""
    final, *extras = (
        each.arranged(
            (
                *(
                    Axis(1, 0) if label == "depth" else axis
                    for label, axis in zip(product.labels, each.layout[:DEPTH], strict=False)
                ),
                Axis(splits, 0),
            )
        )
        for each in (product.output, *product.extras)
    )
    if splits == 1:
        return Merger(None, product.accumulator, product.epilogue), [final, *extras], None
    shape = (splits, *(axis.size for axis in final.layout[:DEPTH]))
    spaces = [schedule.workspace(format, shape) for format in product.accumulator.state_formats]
    written = [each.arranged((*each.layout[1:], each.layout[0])) for each in spaces]
    remainder = Reduction(
        "segments",
        None,
        product.accumulator,
        product.epilogue,
        tuple(written),
        final,
        (len(shape) - 1,),
        tuple(extras),
    )
    return Merger(None, product.accumulator, None), written, remainder
