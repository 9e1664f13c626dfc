"""A contraction's terms as an elementwise function, for those that a reduction or a map computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.kernels.problems import Contraction, Function, Reduction
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.number import Number, NumberType, parts_of
from anyfloat.numerics.reducers import Sum


@dataclass(frozen=True)
class ProductTerm:
    """The product of one or two inputs, each after its prologue, as an element of a sum."""

    prologues: tuple[Function, ...]
    accumulator: Sum
    is_exact = False

    @property
    def cost(self) -> int:
        return sum(each.cost for each in self.prologues) + self.accumulator.type.parts**2

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return tuple(each.input_types[0] for each in self.prologues)

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        pairs = zip(self.prologues, inputs, strict=True)
        return self.accumulator.term([each.evaluate([x])[0] for each, x in pairs])


@dataclass(frozen=True)
class OneTerm:
    """A contraction that sums over nothing. Its inputs are the term's, and then the epilogue's extras."""

    term: ProductTerm
    epilogue: Function
    name = "scale"
    is_exact = is_one_cast = only_rounds = gives_complex = False
    exact_format = None

    @property
    def cost(self) -> int:
        return self.term.cost + self.epilogue.cost

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return self.term.input_types + self.epilogue.input_types[2:]

    def _arguments(self, inputs: Sequence[Number]) -> list[Number]:
        count = len(self.term.prologues)
        accumulator = self.term.accumulator
        state = tuple(part for each in self.term.evaluate(inputs[:count]) for part in parts_of(each))
        state = (
            accumulator.merge(accumulator.identity(state[0].lanes), state)
            if accumulator.is_sequential
            else state
        )
        return [*accumulator.results(state), ir.constant(1, ir.i64), *inputs[count:]]

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        return self.epilogue.evaluate(self._arguments(inputs))

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        return self.epilogue.encode(self._arguments(inputs))


def as_reduction(problem: Contraction) -> Reduction:
    term = ProductTerm((problem.left_prologue, problem.right_prologue), problem.accumulator)
    rank = len(problem.output.layout)
    axes = tuple(range(rank - problem.summed, rank))
    inputs = (problem.left, problem.right)
    return Reduction(
        "products", term, problem.accumulator, problem.epilogue, inputs, problem.output, axes, problem.extras
    )


@dataclass(frozen=True)
class TermsInOrder:
    """A short sum of products, as a small GEMM adds it. Its inputs are each term's two, then the extras."""

    prologues: tuple[Function, Function]
    accumulator: Sum
    epilogue: Function
    count: int
    name = "dot"
    is_exact = is_one_cast = only_rounds = gives_complex = False
    exact_format = None

    @property
    def cost(self) -> int:
        return self.count * (sum(each.cost for each in self.prologues) + 1) + self.epilogue.cost

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return (
            tuple(each.input_types[0] for each in self.prologues) * self.count + self.epilogue.input_types[2:]
        )

    def _arguments(self, inputs: Sequence[Number]) -> list[Number]:
        total = self.accumulator.type.constant(0, 1)
        for first in range(0, 2 * self.count, 2):
            left, right = (each.evaluate([inputs[first + n]])[0] for n, each in enumerate(self.prologues))
            total = self.accumulator.add_product(total, left, right)
        return [
            *self.accumulator.results(parts_of(total)),
            ir.constant(self.count, ir.i64),
            *inputs[2 * self.count :],
        ]

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        return self.epilogue.evaluate(self._arguments(inputs))

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        return self.epilogue.encode(self._arguments(inputs))
