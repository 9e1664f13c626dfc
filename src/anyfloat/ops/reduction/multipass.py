"""Ops that take several passes over each row, such as softmax and norms."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

from anyfloat.core.apply import apply
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import Application, Expression, Leaf, in_order, leaf, leaves_of, stored_as
from anyfloat.core.primitives import Composite, KernelPrimitive, Kind, Vjp, Wanted
from anyfloat.core.symbols import Trace
from anyfloat.core.tensor import Tensor, owning
from anyfloat.kernels.problems import RowPass, RowProblem, Stage
from anyfloat.layout import Shape, broadcast, broadcast_shapes, shape_of
from anyfloat.numerics.reducers import Reducer
from anyfloat.ops.manipulation.views import as_axis, reshape, squeeze
from anyfloat.ops.precision.options import count_leaf
from anyfloat.ops.reduction.basic import Axes, checked_axes
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.plans import Plan

#: A step of this cost takes longer to compute again than to store and load.
_REUSE_COST = 10


class Fold(Protocol):
    def __call__(self, reducer: Reducer, /, *parts: Any) -> Tensor:
        """Reduce over the row, given the parts of each element's state."""


class _RowReduction(NamedTuple):
    elements: tuple[Expression, ...]
    reducer: Reducer
    leaf: Leaf


@dataclass(frozen=True, eq=False)
class _Passes(KernelPrimitive):
    """Several reductions over each row, and then a map.

    Its operands are the tensors, which are the first leaves, and then each stage's Python numbers.
    """

    name: str
    axes: tuple[int, ...]
    reductions: tuple[_RowReduction, ...]
    result: Expression

    @property
    def stages(self) -> list[tuple[Expression, ...]]:
        return [*(each.elements for each in self.reductions), (self.result,)]

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        count = len(plan.inputs)
        shapes = [shape_of(each.layout) for each in plan.inputs]
        shape = broadcast_shapes(self.name, shapes)
        slots = {n: n for n in range(count)} | {
            each.leaf.number: n for n, each in enumerate(self.reductions, count)
        }
        stages = []
        first_scalar = 0
        for outputs in self.stages:
            leaves = leaves_of(outputs)
            function = element_function(outputs, leaves, first_scalar)
            stages.append(
                Stage(function, tuple(slots[each.number] for each in leaves if not each.python_type))
            )
            plan.converters += function.converters
            first_scalar += function.scalar_parts
        passes = []
        for stage, each in zip(stages, self.reductions, strict=False):
            accumulator = leaf(0, each.leaf.format)
            passes.append(
                RowPass(
                    stage,
                    each.reducer,
                    element_function(
                        (stored_as(accumulator, accumulator.format),), (accumulator, count_leaf(1))
                    ),
                )
            )
        kept = tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))
        sizes = broadcast_shapes(self.name, [kept, *(shapes[n] for n in stages[-1].sources if n < count)])
        inputs = tuple(each.arranged(broadcast(self.name, each.layout, shape)) for each in plan.inputs)
        plan.problems.append(
            RowProblem(
                self.name,
                tuple(passes),
                stages[-1],
                inputs,
                plan.result(self.result.format, sizes),
                self.axes,
                reusing=self._reusing(slots),
            )
        )

    def _reusing(self, slots: dict[int, int]) -> Stage | None:
        """A final stage that loads a costly value of the last reduction instead of computing it again."""
        element, *others = self.reductions[-1].elements
        ordered = in_order((self.result,))
        value = (
            element.operands[0] if element.operands and element.operands[0].wide is element.wide else element
        )
        if (
            others
            or not isinstance(value, Application)
            or value not in ordered
            or value.scalar_op.cost < _REUSE_COST
        ):
            return None
        if any(each.python_type for each in leaves_of((self.result,))):  # they would be numbered anew
            return None
        leaves = tuple(each for each in in_order((self.result,), (value,)) if isinstance(each, Leaf))
        sources = (*(slots[each.number] for each in leaves), len(slots))
        return Stage(element_function((self.result,), leaves, 0, (value,)), sources)


_passes: Callable[..., _Passes] = lru_cache(maxsize=1024)(_Passes)
_traced: BoundedCache[Hashable, tuple[_Passes, list[Any]]] = BoundedCache(1024)


class RowAxes(NamedTuple):
    """The axes of an op's rows. Reductions over them keep those axes at size 1."""

    op: str
    axes: tuple[int, ...]

    @staticmethod
    def of(op: str, x: Tensor, axis: Axes) -> "RowAxes":
        rank = len(x._spec.shape)
        return RowAxes(op, (as_axis(op, axis, rank),) if type(axis) is int else checked_axes(op, axis, rank))

    def evaluate(self, function: Callable[..., Tensor], *tensors: Tensor, key: Hashable = None) -> Tensor:
        """Run `function(fold, *tensors)`, which is elementwise but for its calls of `fold`, with no gradient.

        With a `key` that stands for all that the function refers to, it is traced only once.
        """
        known = key is not None and (self, function.__code__, key, *[each.dtype for each in tensors])
        found = known and _traced.get(known)
        if not found:
            found = self._trace(function, tensors)
            if known:
                _traced.add(known, found)
        return apply(found[0], (*tensors, *found[1]))

    def _trace(self, function: Callable[..., Tensor], tensors: Sequence[Tensor]) -> tuple[_Passes, list[Any]]:
        trace = Trace()
        reductions = list[_RowReduction]()

        def fold(reducer: Reducer, /, *parts: Any) -> Tensor:
            format = reducer.state_formats[0]
            elements = tuple(stored_as(trace.expression(part), format) for part in parts)
            reductions.append(_RowReduction(elements, reducer, leaf(len(trace.operands), format)))
            trace.operands.append(None)
            return trace.symbol(reductions[-1].leaf)

        result = trace.expression(
            function(fold, *[trace.symbol(trace.expression(each.detach())) for each in tensors])
        )
        primitive = _passes(self.op, self.axes, tuple(reductions), stored_as(result, result.format))
        leaves = (each for outputs in primitive.stages for each in leaves_of(outputs))
        return primitive, [trace.operands[each.number] for each in leaves if each.python_type]

    def differentiable(
        self,
        forward: Callable[[Tensor], Tensor],
        x: Tensor,
        derivative: Callable[[Tensor, Tensor], Tensor],
        keepdims: bool = True,
    ) -> Tensor:
        """Run `forward(x)`, which keeps the axes, as a primitive whose VJP is `derivative(gradient, x)`."""
        return apply(
            Composite(self.op, _differentiable), (x,), (forward, derivative, None if keepdims else self.axes)
        )


def _differentiable(
    wanted: Wanted,
    x: Tensor,
    forward: Callable[[Tensor], Tensor],
    derivative: Callable[[Tensor, Tensor], Tensor],
    dropped: tuple[int, ...] | None,
) -> tuple[Tensor, Vjp | None]:
    result = forward(x)
    vjp = Vjp(partial(_with_kept_axes, derivative, result.shape), (x,)) if wanted[0] else None
    return (result if dropped is None else owning(squeeze(result, dropped))), vjp


def _with_kept_axes(
    derivative: Callable[[Tensor, Tensor], Tensor], kept: Shape, gradient: Tensor, x: Tensor
) -> tuple[Tensor]:
    return (derivative(reshape(gradient, kept), x),)
