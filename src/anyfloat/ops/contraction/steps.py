"""One step of a contraction: one or two operands with distinct labels, then `alpha` and `beta`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from anyfloat import ir
from anyfloat.core.apply import apply
from anyfloat.core.element_functions import ElementFunction, element_function
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import Expression, ScalarOp, computed_in, leaf, leaves_of
from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind
from anyfloat.core.symbols import Trace
from anyfloat.core.tensor import Tensor
from anyfloat.formats import (
    ComplexFormat,
    Format,
    arithmetic_format,
    is_inexact,
    real_part,
    widest_arithmetic,
)
from anyfloat.kernels.contraction.terms import OneTerm, ProductTerm
from anyfloat.kernels.problems import Contraction, Map, Operand, Reduction
from anyfloat.layout import Axis, broadcast, shape_of
from anyfloat.numerics import number
from anyfloat.numerics.number import Number, NumberType, as_type, each_part, parts_of
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.contraction.notation import Labels
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.precision import loss_scale
from anyfloat.ops.precision.options import Precision, sum_of
from anyfloat.process.locks import cached_property
from anyfloat.runtime import batches
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec


class StepInput(NamedTuple):
    """An operand's labels, and what happens to each of its elements, in this order."""

    labels: Labels
    #: An elementwise function of leaf 0, which is the operand, and of any Python numbers.
    function: Expression | None = None
    is_conjugated: bool = False
    compute: Format | None = None


def scale_and_add(
    accumulator: Tensor, format: Format, alpha: Any, beta: Any, addend: Tensor | None
) -> Tensor:
    """`alpha * accumulator + beta * addend` inside a kernel, computed no narrower than `format`.

    None leaves a part out.
    """
    inexact = [
        each for each in (accumulator.dtype, format, getattr(addend, "dtype", format)) if is_inexact(each)
    ]

    def widened(x: Tensor) -> Tensor:
        part = real_part(widest_arithmetic(inexact or [accumulator.dtype, format]))
        return astype(x, ComplexFormat(part) if x.dtype.kind == "c" else part)

    if alpha is None and addend is None:
        return accumulator
    result = widened(accumulator) if alpha is None else widened(accumulator) * alpha
    if addend is None:
        return result
    return result + apply(_TIMES_BETA, (widened(addend), beta))


def _times_beta(x: Number, beta: Number) -> Number:
    product = number.multiply(x, beta)
    return number.choose(
        parts_of(as_type(beta, NumberType(ir.boolean)))[0],
        product,
        each_part(lambda part: part.like(0), product),
    )


#: `x * beta`, which is 0 if `beta` is a tensor that holds 0, whatever `x` holds.
_TIMES_BETA = single(
    ScalarOp("share", rules.arithmetic, _times_beta, lambda g, _, x, beta: (g * conj(beta), g * conj(x)))
)


def _conjugate(x: Any) -> Any:
    return conj(x) if isinstance(x, Tensor) else x.conjugate()


@dataclass(frozen=True)
class ContractionStep(KernelPrimitive):
    """The primitive that contracts one or two tensors.

    Its operands are the tensors, their functions' Python numbers, `alpha`, `beta` and the addend.
    """

    name: str
    entries: tuple[StepInput, ...]
    labels: Labels
    #: The real format of the accumulator.
    accumulator: Format
    #: The format of the result.
    format: Format
    #: A format that the result is rounded to on its way into `out`.
    rounded: Format | None = None
    has_alpha: bool = False
    has_addend: bool = False
    method: str | None = None
    workspace_limit: int | None = None
    #: The format that the result's gradient is rounded to for the operands' gradients.
    gradient: Format | None = None

    def reads_in_place(self, number: int, count: int) -> bool:
        if number < len(self.entries):
            return self.entries[number].labels == self.labels and all(
                {*each.labels} <= {*self.labels} for each in self.entries
            )
        return self.has_addend and number == count - 1

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        tensors = plan.inputs[: len(self.entries)]
        extras = plan.inputs[len(self.entries) :]
        sizes = {
            label: axis.size
            for x, entry in zip(tensors, self.entries, strict=True)
            for label, axis in zip(entry.labels, x.layout, strict=True)
        }
        summed = [label for label, size in sizes.items() if label not in self.labels and size != 1]
        output = self.output(plan, self.format, tuple(sizes[label] for label in self.labels))

        def spread(x: Operand, labels: Labels) -> Operand:
            own = dict(zip(labels, x.layout, strict=True))
            return x.arranged(
                tuple(own.get(label, Axis(sizes[label], 0)) for label in (*self.labels, *summed))
            )

        inputs = tuple(spread(x, entry.labels) for x, entry in zip(tensors, self.entries, strict=True))
        added = tuple(
            spread(each.arranged(broadcast(self.name, each.layout, shape_of(output.layout))), self.labels)
            for each in extras
        )
        output = spread(output, self.labels)
        is_fresh = not plan.outputs
        prologues, accumulator = self._prologues(plan, tensors)
        epilogue = self._epilogue(
            accumulator, kinds, output.format, sum(each.scalar_parts for each in prologues)
        )
        plan.converters += epilogue.converters
        if not summed:
            plan.problems.append(
                Map(
                    OneTerm(ProductTerm(prologues, accumulator), epilogue),
                    inputs + added,
                    (output,),
                    is_fresh,
                )
            )
        elif len(inputs) == 1:
            axes = tuple(range(len(self.labels), len(output.layout)))
            plan.problems.append(
                Reduction(
                    "sum",
                    ProductTerm(prologues, accumulator),
                    accumulator,
                    epilogue,
                    inputs,
                    output,
                    axes,
                    added,
                )
            )
        else:
            sides = (inputs[0], inputs[1], output, prologues[0], prologues[1])
            plan.problems.append(
                Contraction(
                    *sides,
                    accumulator,
                    epilogue,
                    len(summed),
                    added,
                    is_fresh,
                    self.method,
                    self.workspace_limit,
                )
            )

    def _prologues(self, plan: Plan, tensors: Sequence[Operand]) -> tuple[tuple[ElementFunction, ...], Sum]:
        prologues: list[ElementFunction] = []
        for x, entry in zip(tensors, self.entries, strict=True):
            trace = Trace()
            source = leaf(0, x.format)
            value = entry.function or source
            if entry.is_conjugated and value.format.kind == "c":
                value = trace.expression(conj(trace.symbol(value)))
            value = Precision().operand(
                computed_in(value, entry.compute),
                ComplexFormat(self.accumulator) if value.format.kind == "c" else self.accumulator,
            )
            prologues.append(
                element_function((value,), leaves_of((value,)), sum(each.scalar_parts for each in prologues))
            )
            plan.converters += prologues[-1].converters
        accumulator = (
            ComplexFormat(self.accumulator)
            if any(each.gives_complex for each in prologues)
            else self.accumulator
        )
        return tuple(prologues), sum_of(accumulator, [each.outputs[0] for each in prologues])

    def _epilogue(
        self, accumulator: Sum, kinds: Sequence[Kind], stored: Format, first_scalar: int
    ) -> ElementFunction:
        trace = Trace()
        wide = leaf(0, arithmetic_format(accumulator.format))
        count = (1 if self.has_alpha else 0) + (2 if self.has_addend else 0)
        leaves = [
            leaf(n, kind.format if isinstance(kind, Spec) else kind)
            for n, kind in enumerate(kinds[len(kinds) - count :], 2)
        ]
        symbols = [trace.symbol(each) for each in leaves]
        alpha = symbols[0] if self.has_alpha else None
        beta = symbols[-2] if self.has_addend else None
        addend = symbols[-1] if self.has_addend else None
        value = trace.expression(scale_and_add(trace.symbol(wide), self.format, alpha, beta, addend))
        return Precision(self.rounded).finish(value, (wide,), stored, leaves, first_scalar)

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        """The VJP for the tensors and the addend.

        Where a gradient flows to `alpha`, `beta` or a function's operand, separate ops apply those.
        """
        own = kinds[:-2] if self.has_addend else kinds
        product = product_derivative(
            self.name, self.entries, self.labels, own, wanted, self.gradient, has_alpha=self.has_alpha
        )
        if not self.has_addend:
            return product
        is_addend_wanted = wanted[-1]

        def vjp(
            gradient: Tensor, beta: Any, *needed: Any, summed: batches.Summed = ()
        ) -> list[Tensor | None]:
            of_addend = None
            if is_addend_wanted:
                is_one = not isinstance(beta, Tensor) and beta == 1
                of_addend = gradient if is_one else gradient * _conjugate(beta)
            return [*product.function(gradient, *needed, summed=summed), None, of_addend]

        return Derivative((len(own), *product.needs), vjp, sums_examples=True)

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.entries, self.labels, self.accumulator, self.format, self.method))

    def __hash__(self) -> int:
        return self._hash

    def with_method(self, method: str | None) -> ContractionStep:
        return self if method is None else replace(self, method=method)


def product_derivative(
    name: str,
    entries: tuple[StepInput, ...],
    labels: Labels,
    kinds: Sequence[Kind],
    wanted: Sequence[bool],
    gradient_format: Format | None,
    *,
    has_alpha: bool = False,
) -> Derivative:
    """The VJP of every product: an operand's gradient contracts the result's with the other operand.

    `kinds` are those of the tensors, of a function's Python numbers, and of any `alpha`. The result's
    gradient is first rounded to `gradient_format`, if there is one.
    """
    count = len(entries)
    shapes = [kind.shape for kind in kinds[:count] if isinstance(kind, Spec)]
    numbers = [n for n in range(count) if wanted[n]]
    # Only one operand can have a function here, so all such Python numbers are its own.
    needs = (*(1 - n for n in numbers if count == 2), *range(count, len(kinds)))
    narrow = Precision(compute=gradient_format)
    unused = 1 + max((label for each in entries for label in each.labels), default=0)

    @cache
    def transposed(number: int, batch_axes: int, *formats: Format) -> ContractionStep:
        """The step for an operand's gradient, which lacks the labels that this operand alone has."""
        own = entries[number]
        examples = tuple(range(unused, unused + batch_axes))
        others = [
            each._replace(
                labels=examples + each.labels, is_conjugated=each.is_conjugated == own.is_conjugated
            )
            for n, each in enumerate(entries)
            if n != number
        ]
        inputs = (StepInput(examples + labels, None, own.is_conjugated, narrow.step_format), *others)
        reached = {label for each in inputs for label in each.labels}
        pairs = zip(inputs, formats, strict=True)
        wide = widest_arithmetic(
            [each.function.format if each.function else format for each, format in pairs]
        )
        kept = tuple(label for label in own.labels if label in reached)
        return ContractionStep(name, inputs, kept, real_part(wide), wide, has_alpha=has_alpha)

    def gradient_of(
        number: int, gradient: Tensor, others: Sequence[Tensor], rest: Sequence[Any], summed: batches.Summed
    ) -> Tensor:
        own = entries[number]
        # Each example rounds its gradient by itself, and has its own factors.
        may_sum = summed and not gradient_format and Tensor not in map(type, rest)
        while may_sum and (batch := batches.innermost((gradient, *others))) and batch in summed[number]:
            gradient, *others = map(batch.joined, (gradient, *others))
        if gradient_format and gradient_format.is_block:
            axes = [(size, n) for n, size in enumerate(gradient.shape) if labels[n] not in own.labels]
            gradient = narrow.blocked(gradient, max(axes, default=(0, -1))[1])
        if has_alpha and not own.is_conjugated:
            rest = [*rest[:-1], _conjugate(rest[-1])]
        step = transposed(
            number,
            gradient.ndim - len(labels),
            gradient._spec.format,
            *[each._spec.format for each in others],
        )
        found = apply(step, (gradient, *others, *rest))
        if step.labels == own.labels:
            return found
        spread = found[tuple(slice(None) if label in step.labels else None for label in own.labels)]
        return broadcast_to(spread, shapes[number])

    def vjp(gradient: Tensor, *needed: Any, summed: batches.Summed = ()) -> list[Tensor | None]:
        found = list[Tensor | None]([None] * len(kinds))
        first_of_rest = len(numbers) if count == 2 else 0
        for place, n in enumerate(numbers):
            others = needed[place : place + 1] if count == 2 else ()
            found[n] = gradient_of(n, gradient, others, needed[first_of_rest:], summed)
        return loss_scale.checked(found, gradient, gradient_format)

    return Derivative(needs, vjp, sums_examples=True)
