"""Elementwise ops: one primitive, or a fused expression of many. Both are one map, forwards and backwards."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from anyfloat.core.apply import apply, apply_many
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import (
    Application,
    Cast,
    Expression,
    Leaf,
    ScalarOp,
    in_order,
    leaf,
    leaves_of,
    step,
    stored_as,
)
from anyfloat.core.primitives import (
    Derivative,
    KernelPrimitive,
    Kind,
)
from anyfloat.core.symbols import Symbol, Trace
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, arithmetic_format, float32, float64, promote, real_part
from anyfloat.kernels.problems import Map, Operand
from anyfloat.layout import broadcast, broadcast_shapes, shape_of
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec


class Elementwise(KernelPrimitive):
    is_elementwise = True

    @abstractmethod
    def expressions(self, kinds: Sequence[Kind]) -> tuple[tuple[Expression, ...], tuple[Leaf, ...]]:
        """The results, and the leaf that stands for each operand."""

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        results, leaves = self.expressions(kinds)
        shape = broadcast_shapes(self.name, [shape_of(each.layout) for each in plan.inputs])
        if plan.outputs:
            shape = shape_of(plan.outputs[0].layout)
        inputs = tuple(each.arranged(broadcast(self.name, each.layout, shape)) for each in plan.inputs)
        outputs = tuple(self.output(plan, promote([each.format]), shape, n) for n, each in enumerate(results))
        function = element_function(tuple(map(stored_as, results, (each.format for each in outputs))), leaves)
        plan.converters += function.converters
        plan.problems.append(Map(function, inputs, outputs, is_fresh=not plan.outputs))

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative | None:
        """One kernel, which computes again what it needs of the forward pass: no result is kept for it."""
        results, leaves = self.expressions(kinds)
        first = max(each.number for each in leaves) + 1
        trace = Trace([None] * (first + 1))
        seed = leaf(first, arithmetic_format(results[result].format))
        gradients = _reverse(trace, results[result], trace.symbol(seed))
        reached = [n for n, each in enumerate(leaves) if wanted[n] and each in gradients]
        if not reached:
            return None
        outputs = tuple(gradients[leaves[n]]._expression for n in reached)
        places = {each.number: n for n, each in enumerate(leaves)}
        used = [each.number for each in leaves_of(outputs)]
        needs = tuple(places[number] for number in used if number < first)
        constants = [trace.operands[number] for number in used if number > first]
        computed = tuple(dict.fromkeys(each for each in outputs if each is not seed))
        # What was widened inside the kernel is stored narrow again, since a device may hold no float64.
        is_double = any(real_part(leaves[n].wide) is float64 for n in reached)
        stored = tuple(stored_as(each, each.wide if is_double else _single(each.wide)) for each in computed)
        backward = fused(stored) if computed else None

        def function(gradient: Tensor, *operands: Any) -> Sequence[Tensor | None]:
            gradient = gradient.astype(seed.format, copy=False)
            values: dict[Expression, Tensor] = {seed: gradient}
            if backward:
                values.update(
                    zip(computed, apply_fused(backward, (*operands, gradient, *constants)), strict=True)
                )
            found = {n: values[each] for n, each in zip(reached, outputs, strict=True)}
            return [found.get(n) for n in range(len(leaves))]

        return Derivative(needs, function)


def _single(wide: Format) -> Format:
    return ComplexFormat(float32) if wide.kind == "c" else float32


def _reverse(trace: Trace, output: Expression, seed: Tensor) -> dict[Expression, Any]:
    """The gradient, as a symbol, of each expression that `output` depends on."""
    gradients: dict[Expression, Any] = {output: seed}
    for node in reversed(in_order([output])):
        if isinstance(node, Application) and node in gradients and node.scalar_op.derivative:
            parts = node.scalar_op.derivative(gradients[node], *map(trace.symbol, (node, *node.operands)))
            for operand, part in zip(node.operands, parts, strict=True):
                if part is not None and operand.format.kind in "fc":
                    part = part.real if operand.format.kind == "f" else part
                    gradients[operand] = gradients[operand] + part if operand in gradients else part
    return gradients


class Single(Elementwise):
    """An eager op."""

    def __init__(self, scalar_op: ScalarOp | Cast) -> None:
        self.name = scalar_op.name
        self._scalar_op = scalar_op

    def expressions(self, kinds: Sequence[Kind]) -> tuple[tuple[Expression, ...], tuple[Leaf, ...]]:
        leaves = tuple(
            leaf(n, kind.format if isinstance(kind, Spec) else kind) for n, kind in enumerate(kinds)
        )
        return (step(self._scalar_op, *leaves),), leaves

    def traced(self, operands: Sequence[Any]) -> Tensor:
        trace = next(operand._trace for operand in operands if type(operand) is Symbol)
        return trace.step(self._scalar_op, operands)


class Fused(Elementwise):
    """Expressions of one shape. Its operands are those of their trace that `leaves` names."""

    def __init__(self, results: tuple[Expression, ...], name: str = "fuse") -> None:
        self.name = name
        self._results = results
        self.leaves = leaves_of(results)

    def expressions(self, kinds: Sequence[Kind]) -> tuple[tuple[Expression, ...], tuple[Leaf, ...]]:
        return self._results, self.leaves

    def operands(self, trace: Trace) -> list[Any]:
        return [trace.operands[each.number] for each in self.leaves]


single = cache(Single)
fused = lru_cache(maxsize=1 << 12)(Fused)


def mapped(scalar_op: ScalarOp | Cast, source: Operand, target: Operand) -> Map:
    """One step of a plan that has several: an op on one operand, stored in the target's format."""
    element = leaf(0, source.format)
    function = element_function((stored_as(step(scalar_op, element), target.format),), (element,))
    return Map(function, (source,), (target,))


def apply_fused(primitive: Fused, operands: Sequence[Any]) -> Sequence[Tensor]:
    return (apply(primitive, operands),) if len(primitive._results) == 1 else apply_many(primitive, operands)
