"""Arrays of real or complex machine numbers, in which kernels keep what they have decoded."""

from __future__ import annotations

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.cursors import deinterleave, interleave
from anyfloat.numerics.number import Number, NumberType


class Numbers:
    """An array of real or complex machine numbers. Indices count numbers."""

    def __init__(self, array: Array, type: NumberType) -> None:
        self.array = array
        self.type = type
        self.parts = type.parts

    @staticmethod
    def shared(type: NumberType, length: int) -> Numbers:
        return Numbers(ir.shared_array(type.element, length * type.parts), type)

    @staticmethod
    def private(type: NumberType, length: int) -> Numbers:
        return Numbers(ir.private_array(type.element, length * type.parts), type)

    def load(self, index: ir.Operand, lanes: int = 1) -> Number:
        run = self.array.load(index * self.parts, lanes * self.parts)
        return deinterleave(run) if self.parts == 2 else run

    def store(self, index: ir.Operand, x: Number, count: Value | None = None) -> None:
        self.array.store(index * self.parts, interleave(x), None if count is None else count * self.parts)
