"""A reduction or a product with an elementwise function before or after it, as one kernel primitive.

The function is put into the problem that the op has stated, so no op needs to know of it. Between the two,
values are encoded and decoded as they would be in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from anyfloat.core.element_functions import ElementFunction
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.formats import Format, real_part
from anyfloat.kernels.problems import Contraction, Convolution, Function, Operand, Prologue, Reduction
from anyfloat.layout import Axis, Layout, Shape, broadcast, collapse, dense, shape_of
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.number import Number, NumberType, as_type, from_parts
from anyfloat.runtime.plans import Plan


class NotAttachable(Exception):
    """The op sees the intermediate through a view that cannot be taken of the function's operands."""


def sum_of(plan: Plan | None) -> Contraction | Convolution | Reduction | None:
    """Give the reduction or the product, if that is all that a plan does."""
    if plan is None or plan.primitive is None or len(plan.problems) != 1 or plan.temporaries:
        return None
    (problem,) = plan.problems
    return problem if isinstance(problem, Contraction | Convolution | Reduction) else None


def _in_place_of(view: Operand, shape: Shape, operand: Operand) -> Operand:
    """See an operand as `view` sees a row-major intermediate, to whose shape the operand broadcasts."""
    spread = broadcast("jit", operand.layout, shape)
    dimensions = collapse(zip(dense(shape), spread, strict=True))
    reach = [0] * len(dimensions)
    layout = []
    for axis in view.layout:
        if axis.size == 1 or not axis.stride:
            layout.append(Axis(axis.size, 0))
            continue
        number = next((n for n, (own, _) in enumerate(dimensions) if own.stride <= axis.stride), None)
        if number is None:
            raise NotAttachable
        own, other = dimensions[number]
        step, rest = divmod(axis.stride, own.stride)
        reach[number] += step * (axis.size - 1)
        if rest or reach[number] >= own.size or view.origin:
            raise NotAttachable
        layout.append(Axis(axis.size, step * other.stride))
    return operand.arranged(_with_same_short_axes(tuple(layout), view.layout))


def _with_same_short_axes(layout: Layout, like: Layout) -> Layout:
    """Schedules tell an axis of one element that an operand has from one that it lacks."""
    return tuple(old if old.size == 1 else new for new, old in zip(layout, like, strict=True))


@dataclass(frozen=True)
class _Then:
    """An epilogue, and then a function of what it would have stored and of further inputs."""

    first: Function
    stored: Format
    second: Function
    only_rounds = False
    is_one_cast = False

    @property
    def name(self) -> str:
        return self.second.name

    @property
    def is_exact(self) -> bool:
        return self.first.is_exact or self.second.is_exact

    @property
    def cost(self) -> int:
        return self.first.cost + self.second.cost

    @property
    def exact_format(self) -> Format | None:
        return self.second.exact_format

    @property
    def gives_complex(self) -> bool:
        return self.second.gives_complex

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return self.first.input_types + self.second.input_types[1:]

    def _inputs_of_second(self, inputs: Sequence[Number]) -> list[Number]:
        count = len(self.first.input_types)
        codes = self.first.encode(inputs[:count])[0]
        return [from_parts([decode(real_part(self.stored), each) for each in codes]), *inputs[count:]]

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        return self.second.evaluate(self._inputs_of_second(inputs))

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        return self.second.encode(self._inputs_of_second(inputs))


@dataclass(frozen=True)
class _After:
    """A prologue whose first input is the result of a function, whose inputs stand in its place."""

    first: Function
    second: Prologue
    only_rounds = False
    is_one_cast = False

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def is_exact(self) -> bool:
        return self.first.is_exact or self.second.is_exact

    @property
    def cost(self) -> int:
        return self.first.cost + self.second.cost

    @property
    def exact_format(self) -> Format | None:
        return getattr(self.second, "exact_format", None)

    @property
    def gives_complex(self) -> bool:
        return getattr(self.second, "gives_complex", False)

    @property
    def input_types(self) -> tuple[NumberType, ...]:
        return self.first.input_types + self.second.input_types[1:]

    def evaluate(self, inputs: Sequence[Number]) -> list[Number]:
        count = len(self.first.input_types)
        value = as_type(self.first.evaluate(inputs[:count])[0], self.second.input_types[0])
        return self.second.evaluate([value, *inputs[count:]])

    def encode(self, inputs: Sequence[Number]) -> list[Codes]:
        raise NotAttachable  # only a GPU's copy for its vendor's library stores what a prologue gives


@dataclass(frozen=True)
class WithEpilogue(KernelPrimitive):
    """A reduction or a product, `core`, that applies a function to its result before storing it.

    Its operands are those of `core`, and then the function's, but for the intermediate. Without a function,
    the result is only stored elsewhere.
    """

    name: str
    core: Plan
    function: ElementFunction | None
    #: The shape that the function sees the intermediate in, and the format of its own result.
    shape: Shape
    format: Format

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        problem = sum_of(self.core)
        assert problem
        extras = [
            _in_place_of(problem.output, self.shape, each) for each in plan.inputs[len(self.core.inputs) :]
        ]
        output = _in_place_of(problem.output, self.shape, self.output(plan, self.format, self.shape))
        plan.converters += self.core.converters
        epilogue = problem.epilogue
        if self.function:
            plan.converters += self.function.converters
            epilogue = _Then(epilogue, problem.output.format, self.function)
        problem = replace(problem, output=output, epilogue=epilogue, extras=(*problem.extras, *extras))
        plan.problems.append(
            replace(problem, is_fresh=not plan.outputs) if isinstance(problem, Contraction) else problem
        )


@dataclass(frozen=True)
class WithPrologue(KernelPrimitive):
    """A reduction or a product, `core`, that computes one of its inputs by a function as it reads.

    Its operands are those of `core`, with the function's first tensor in the place of the intermediate, which
    `number` counts among the tensors. The function's other operands follow.
    """

    name: str
    core: Plan
    number: int
    function: ElementFunction
    #: The shape that the function has written the intermediate in.
    shape: Shape

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        problem = sum_of(self.core)
        assert isinstance(problem, Contraction | Reduction)
        sources = [plan.inputs[self.number], *plan.inputs[len(self.core.inputs) :]]
        if plan.outputs:
            field = plan.outputs[0].field
        else:
            (result,) = self.core.results
            field = plan.result(result.format, shape_of(result.layout)).field
        problem = replace(problem, output=replace(problem.output, field=field))
        plan.converters += [*self.core.converters, *self.function.converters]
        plan.problems.append(self._attached(problem, sources))

    def _attached(self, problem: Contraction | Reduction, sources: list[Operand]) -> Contraction | Reduction:
        field = sources[0].field

        def views(view: Operand) -> list[Operand]:
            return [_in_place_of(view, self.shape, each) for each in sources]

        if isinstance(problem, Reduction):
            first, *others = problem.inputs
            if first.field != field or problem.prologue is None:
                raise NotAttachable
            prologue = _After(self.function, problem.prologue)
            return replace(problem, inputs=(*views(first), *others), prologue=prologue)
        if len(sources) == 1 and problem.left.field == field:
            (left,) = views(problem.left)
            return replace(problem, left=left, left_prologue=_After(self.function, problem.left_prologue))
        if len(sources) == 1 and problem.right.field == field:
            (right,) = views(problem.right)
            return replace(problem, right=right, right_prologue=_After(self.function, problem.right_prologue))
        raise NotAttachable
