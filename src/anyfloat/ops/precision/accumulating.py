"""Narrow accumulators under a rounding mode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from anyfloat import ir
from anyfloat.core import interception
from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.kernels.contraction.terms import OneTerm, ProductTerm, as_reduction
from anyfloat.kernels.problems import Contraction, Map, Operand, Problem, Prologue, Reduction, Scan
from anyfloat.layout import Axis, dense_strides, shape_of
from anyfloat.numerics.accumulators import Emulated, is_emulated
from anyfloat.numerics.number import Number, NumberType, parts_of
from anyfloat.numerics.random.bits import threefry
from anyfloat.ops import streams
from anyfloat.runtime.plans import Plan


def in_mode(
    primitive: KernelPrimitive, operands: Sequence[Any], accumulator: Format | None
) -> tuple[KernelPrimitive, Sequence[Any]]:
    """Give a sum or a product, and its operands, with the mode of `af.precision` on its accumulator."""
    if accumulator is None or (mode := interception.rounding_mode()) is None or not is_emulated(accumulator):
        return primitive, operands
    if mode == "stochastic":
        device = next(each.device for each in operands if isinstance(each, Tensor))
        operands = (*operands, *streams.for_rounding().draw((), device))
    return _InMode(primitive.name, primitive, mode), operands


@dataclass(frozen=True)
class _WithNoise:
    """A prologue with a key and a position as further inputs, whose element ends in a random word."""

    prologue: Prologue

    @property
    def is_exact(self) -> bool:
        return self.prologue.is_exact

    @property
    def cost(self) -> int:
        return self.prologue.cost + 100

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return (*self.prologue.input_types, NumberType(ir.u64), NumberType(ir.i64))

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        key, position = (parts_of(each)[0].convert(ir.u64) for each in inputs[-2:])
        return [*self.prologue.evaluate(inputs[:-2]), threefry(key, position)[0]]


@dataclass(frozen=True)
class _InMode(KernelPrimitive):
    """For the stochastic mode, the operands of `core` are followed by those of a draw."""

    name: str
    core: KernelPrimitive
    mode: str

    @property
    def _extra(self) -> int:
        """How many operands belong to the draw: its key and its positions."""
        return 2 if self.mode == "stochastic" else 0

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        every = plan.inputs
        count = len(every) - self._extra
        plan.inputs = every[:count]
        self.core.plan(plan, kinds[: len(kinds) - self._extra])
        plan.inputs = every
        plan.problems[:] = [self._rewritten(each, every[count:]) for each in plan.problems]

    def _rewritten(self, problem: Problem, draw: Sequence[Operand]) -> Problem:
        if isinstance(problem, Map) and isinstance(only := problem.function, OneTerm):
            problem = _as_sum(problem, only.term, only)
        if isinstance(problem, Contraction):
            assert isinstance(problem.accumulator, Emulated)
            problem = replace(problem, accumulator=replace(problem.accumulator, mode=self.mode))
            if not draw:
                return problem
            problem = as_reduction(problem)
        assert isinstance(problem, Reduction | Scan) and isinstance(problem.reducer, Emulated)
        problem = replace(problem, reducer=replace(problem.reducer, mode=self.mode))
        if not draw:
            return problem
        assert problem.prologue
        shape = shape_of(problem.inputs[0].layout)
        key = draw[0].arranged(tuple(Axis(size, 0) for size in shape))
        position = draw[1].arranged(tuple(map(Axis, shape, dense_strides(shape))))
        return replace(
            problem, prologue=_WithNoise(problem.prologue), inputs=(*problem.inputs, key, position)
        )

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative | None:
        count = len(kinds) - self._extra
        own = self.core.derivative(kinds[:count], wanted[:count], result)
        if own is None:
            return None
        return Derivative(own.needs, lambda *given: [*own.function(*given), *[None] * self._extra])


def _as_sum(problem: Map, term: ProductTerm, only: OneTerm) -> Reduction:
    """A contraction that sums over nothing, as a sum over one more axis of one element."""
    output, *inputs = (
        each.arranged((*each.layout, Axis(1, 0))) for each in (*problem.outputs, *problem.inputs)
    )
    count = len(term.prologues)
    axes = (len(output.layout) - 1,)
    return Reduction(
        "sum",
        term,
        term.accumulator,
        only.epilogue,
        tuple(inputs[:count]),
        output,
        axes,
        tuple(inputs[count:]),
    )
