"""A contraction's terms as an elementwise function, for those that a reduction or a map computes."""

from __future__ import annotations

from abc import ABC, abstractmethod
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


class _WholeSum(ABC):
    """A function that finds a whole sum by itself, and takes it through an epilogue."""

    epilogue: Function
    is_exact = False
    is_one_cast = False
    only_rounds = False
    gives_complex = False
    exact_format = None

    @abstractmethod
    def _arguments(self, inputs: Sequence[Number]) -> list[Number]:
        """The epilogue's inputs: the sum, the number of its terms, and the extras."""

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        return self.epilogue.evaluate(self._arguments(inputs))

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        return self.epilogue.encode(self._arguments(inputs))


@dataclass(frozen=True)
class OneTerm(_WholeSum):
    """A contraction that sums over nothing. Its inputs are the term's, and then the epilogue's extras."""

    term: ProductTerm
    epilogue: Function
    name = "scale"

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
        if accumulator.is_sequential:
            state = accumulator.merge(accumulator.identity(state[0].lanes), state)
        return [*accumulator.results(state), ir.constant(1, ir.i64), *inputs[count:]]


def as_reduction(problem: Contraction) -> Reduction:
    term = ProductTerm((problem.left_prologue, problem.right_prologue), problem.accumulator)
    rank = len(problem.output.layout)
    axes = tuple(range(rank - problem.summed, rank))
    inputs = (problem.left, problem.right)
    return Reduction(
        "products", term, problem.accumulator, problem.epilogue, inputs, problem.output, axes, problem.extras
    )


@dataclass(frozen=True)
class TermsInOrder(_WholeSum):
    """A short sum of products, as a small GEMM adds it. Its inputs are each term's two, then the extras."""

    prologues: tuple[Function, Function]
    accumulator: Sum
    epilogue: Function
    count: int
    name = "dot"

    @property
    def cost(self) -> int:
        return self.count * (sum(each.cost for each in self.prologues) + 1) + self.epilogue.cost

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return (
            tuple(each.input_types[0] for each in self.prologues) * self.count + self.epilogue.input_types[2:]
        )

    def _arguments(self, inputs: Sequence[Number]) -> list[Number]:
        running_sum = self.accumulator.type.constant(0, 1)
        for first in range(0, 2 * self.count, 2):
            left, right = (each.evaluate([inputs[first + n]])[0] for n, each in enumerate(self.prologues))
            running_sum = self.accumulator.add_product(running_sum, left, right)
        return [
            *self.accumulator.results(parts_of(running_sum)),
            ir.constant(self.count, ir.i64),
            *inputs[2 * self.count :],
        ]
