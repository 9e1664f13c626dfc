"""One call of a contraction: its prepared operands, its contraction tree, and a step for each node."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from anyfloat.core import copies, tape
from anyfloat.core.apply import as_operand
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import KernelPrimitive
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, OperandError, ShapeError
from anyfloat.formats import (
    ComplexFormat,
    Format,
    arithmetic_format,
    is_inexact,
    promote,
    real_part,
)
from anyfloat.numerics.accumulators import is_emulated
from anyfloat.ops.contraction import logs, outlines
from anyfloat.ops.contraction.notation import Spec, equation_for
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.contraction.paths import ContractionTree, TreeNode, own_labels, tree_for
from anyfloat.ops.contraction.sources import PreparedOperand, sources_of, with_compute
from anyfloat.ops.contraction.steps import ContractionStep, StepInput, scale_and_add
from anyfloat.ops.elementwise.casts import astype, widest_float
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import permute_dims
from anyfloat.ops.precision import autocast
from anyfloat.ops.precision.accumulating import in_mode
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.results import compute_as, plain_format
from anyfloat.runtime import log
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import Device

#: Intermediates of more bytes than this are compared with the free memory before any work starts.
_MEMORY_CHECK_BYTES = 64 << 20
#: One of two operands is reduced by itself first only if its sums fit in this many bytes.
_PRESUMMED_BYTES = 24 << 20


class _Output(NamedTuple):
    """How a step stores its result. The defaults are those of an intermediate."""

    format: Format | None = None
    #: The `dtype=` that the result is rounded to on its way into `out`.
    rounded: Format | None = None
    has_alpha: bool = False
    has_addend: bool = False


class Call:
    def __init__(
        self, op: str, spec: Spec, given: Sequence[Any], options: Options, epilogue: Epilogue
    ) -> None:
        operands = [as_operand(op, each) for each in given]
        shapes = tuple([getattr(each, "shape", ()) for each in operands])
        self.op = op
        self.epilogue = epilogue
        self.equation = equation_for(op, spec, shapes)
        tensors = [each for each in (*operands, *epilogue) if isinstance(each, Tensor)]
        if not tensors or Symbol in map(type, tensors):
            raise OperandError(f"{op}: needs at least one tensor, and cannot be fused; see asarray")
        check_one_device(op, *tensors)
        self.device: Device = tensors[0].device
        self._check_epilogue()
        terms = _own_labels(self.equation, shapes)
        precision = options.precision
        sources = sources_of(op, self.equation, self.device, operands, terms, options)
        #: Whether `alpha` and `beta` are applied by a separate kernel, so that gradients can flow to them.
        self._separate_epilogue = any(tape.record_of(op, each) for each in epilogue[:2])
        self._choose_formats(
            operands, sources, precision, is_tracked=any(tape.record_of(op, each) for each in tensors)
        )
        self._is_permutation = (
            len(terms) == 1
            and len(terms[0]) == len(self.equation.output)
            and not (precision.compute or precision.accumulate or options.functions or epilogue.operands)
        )
        accumulator = arithmetic_format(sources[0].format) if self._is_permutation else self._accumulator
        self.sources = [with_compute(each, precision, self.equation.output) for each in sources]

        # A node that only multiplies makes factors of later terms, which an accumulator must not round.
        factor_format = real_part(accumulator)
        if is_emulated(accumulator) and len(terms) > 2:
            factor_format = widest_float(self.device)
        widest = ComplexFormat(factor_format) if accumulator.kind == "c" else factor_format
        self._element_bytes = arithmetic_format(widest).storage_bits // 8
        #: The bytes of the operands' copies, and of a block result while it is wide.
        self._copied_bytes = sum(
            each.tensor.nbytes
            for each, x in zip(self.sources, operands, strict=True)
            if isinstance(x, Tensor) and each.tensor._storages != x._storages
        )
        if (
            any(each and each.is_block for each in (self.format, getattr(epilogue.out, "dtype", None)))
            or self._separate_epilogue
        ):
            self._copied_bytes += (
                math.prod(self.equation.sizes[label] for label in self.equation.output) * self._element_bytes
            )
        limit = None if options.workspace_limit is None else options.workspace_limit - self._copied_bytes
        max_elements = limit and max(limit, 0) // self._element_bytes
        presummed = _PRESUMMED_BYTES // self._element_bytes
        self.tree = tree_for(
            op,
            self.equation,
            terms,
            options.search,
            max_elements,
            presummed if accumulator is arithmetic_format(accumulator) else 0,
        )
        if self._separate_epilogue:
            last = _Output()
        else:
            has_alpha = epilogue.alpha is not None
            last = _Output(self._stored, precision.result, has_alpha, epilogue.addend is not None)
        known = tuple([(each.entry, each.format) for each in self.sources])
        self.steps = _steps(
            op, self.tree, known, real_part(accumulator), factor_format, last, limit, self._element_bytes
        )
        if precision.gradient:
            self.steps = [*self.steps[:-1], replace(self.steps[-1], gradient=precision.gradient)]
        self._rounded = precision.result
        if len(self.steps) > 1 or limit is not None:
            self._check_memory(options.workspace_limit)

    def _choose_formats(
        self,
        operands: Sequence[Any],
        sources: Sequence[PreparedOperand],
        precision: Precision,
        *,
        is_tracked: bool,
    ) -> None:
        """Choose the result's format and the accumulator's, which each node makes real or complex."""
        formats = [
            each.blocks or each.format
            for each, x in zip(sources, operands, strict=True)
            if isinstance(x, Tensor)
        ]
        numbers = [
            type(each) for each in (*operands, *self.epilogue.operands) if not isinstance(each, Tensor)
        ]
        others = [each.dtype for each in self.epilogue.operands if isinstance(each, Tensor)]
        natural = promote(formats + others, (*numbers, *self.epilogue.types))
        self.format = precision.result or natural
        #: The format that the last step stores, which is then quantized if the result has a block format.
        self._stored = plain_format(self.format, natural)
        if natural.kind == "c" or not formats:
            formats.append(natural)
        self._accumulator = precision.accumulator(formats, self._stored)
        if (
            is_tracked
            and not is_inexact(self._accumulator)
            and (len(operands) != 2 or self._separate_epilogue or self._has_unshared_sum)
        ):
            # No gradient would flow through an intermediate of integers.
            self._accumulator = widest_float(self.device)

    @property
    def _has_unshared_sum(self) -> bool:
        """Whether one of two operands has a summed label that the other lacks."""
        first, second = (set(each) for each in self.equation.inputs)
        return bool((first ^ second) - set(self.equation.output))

    def held(self) -> list[int]:
        """For each node, the bytes of copies and intermediates that exist while it runs."""
        return [self._copied_bytes + each * self._element_bytes for each in self.tree.held()]

    def _check_epilogue(self) -> None:
        shape = tuple([self.equation.sizes[label] for label in self.equation.output])
        addend = self.epilogue.addend
        for name, x in (("out", self.epilogue.out), ("addend", addend)):
            if x is None or x.shape == shape:
                continue
            if x.ndim > len(shape) or (name == "out" and x.ndim < len(shape)):
                raise ShapeError(f"{self.op}: the result has shape {shape}, and {name} has {x.shape}")
            for label, size in zip(reversed(self.equation.output), reversed(x.shape), strict=False):
                if size != self.equation.sizes[label] and (name == "out" or size != 1):
                    raise ShapeError(
                        f"{self.op}: label '{self.equation.names[label]}' has size "
                        f"{self.equation.sizes[label]} in the operands and {size} in {name}"
                    )

    def _check_memory(self, limit: int | None) -> None:
        needed = max(self.held())
        largest = max(self.tree.nodes[:-1], key=lambda node: node.size, default=None)
        if limit is None and needed < _MEMORY_CHECK_BYTES:
            return
        allocator = self.device._allocator
        free = self.device._driver.memory()[0]
        bounds = (
            ("workspace_limit", limit, needed),
            (
                f"the free memory of {self.device}",
                free and free + allocator.cached() + self._copied_bytes,
                needed,
            ),
            (
                f"the largest tensor on {self.device}",
                allocator.largest,
                largest.size * self._element_bytes if largest else 0,
            ),
        )
        what = f"intermediates, the largest from {self.text(largest)}" if largest else "block formats' copies"
        for name, bound, amount in bounds:
            if bound is not None and amount > bound:
                raise AllocationError(
                    f"{self.op}: the path needs {amount:,} bytes for {what}, and {name} is {bound:,}. "
                    "Try another optimize=, or contract one slice of a label at a time"
                )

    def text(self, node: TreeNode) -> str:
        return self.equation.text(node.terms, node.output)

    def primitive(self, number: int, method: str | None = None) -> KernelPrimitive:
        """The primitive that runs a node.

        A plain permutation is a copy or a cast of a view, which keeps every bit that it can.
        """
        if not self._is_permutation or self.epilogue.out is not None:
            return self.steps[number].with_method(method)
        x = self.sources[0].tensor
        is_copy = x.dtype is self.format and not x.dtype.is_block and not x.requires_grad
        return copies.COPY if is_copy else single(cast(self._stored))

    def operands_of(self, number: int, results: dict[int, Any]) -> list[Any]:
        """A node's operands: those of the call, and earlier nodes' results, which it pops from `results`."""
        if self._is_permutation and self.epilogue.out is None:
            return [
                permute_dims(
                    self.sources[0].tensor, [*map(self.sources[0].entry.labels.index, self.equation.output)]
                )
            ]
        sources = self.tree.nodes[number].sources
        count = len(self.sources)
        tensors = [
            self.sources[each].tensor if each < count else results.pop(each - count) for each in sources
        ]
        numbers = [each for source in sources if source < count for each in self.sources[source].numbers]
        return tensors + numbers + (self.epilogue.operands if self.is_final(number) else [])

    def is_final(self, number: int) -> bool:
        """Whether a node's step gives the call's result."""
        return number == len(self.steps) - 1 and not self._separate_epilogue

    def run(self, methods: Sequence[str | None] = ()) -> Tensor:
        results: dict[int, Tensor] = {}
        for number, node in enumerate(self.tree.nodes):
            step = self.primitive(number, methods[number] if methods else None)
            operands = self.operands_of(number, results)
            is_final = self.is_final(number)
            format = self.format if is_final else None
            out = self.epilogue.out if is_final else None
            call = in_mode(step, operands, step.accumulator if isinstance(step, ContractionStep) else None)
            work: Callable[[], Tensor] = partial(compute_as, *call, format, out)
            if log.is_on():
                flops = outlines.flops_of(node.products, [each.dtype for each in operands[: len(node.terms)]])
                work = partial(logs.logged, f"{self.op} {self.text(node)}", step, operands, out, flops, work)
            results[number] = work()
            del operands, call, work
        (result,) = results.values()
        return self._run_epilogue(result) if self._separate_epilogue else result

    def _run_epilogue(self, accumulator: Tensor) -> Tensor:
        """Apply `alpha`, `beta` and the addend in an elementwise kernel of their own."""

        def function(accumulator: Tensor, *symbols: Tensor) -> Tensor:
            given = iter(symbols)
            value = scale_and_add(
                accumulator,
                self._stored,
                *(next(given) if isinstance(each, Tensor) else each for each in self.epilogue[:3]),
            )
            return astype(
                value,
                self._stored if self._rounded or out is None else arithmetic_format(value.dtype),
            )

        out = self.epilogue.out
        value = evaluate(
            function, accumulator, *(each for each in self.epilogue[:3] if isinstance(each, Tensor))
        )
        if out is None:
            return astype(value, self.format, copy=False)
        return compute_as(single(cast(value.dtype, name=self.op)), (value,), self.format, out)


#: The step and the result's format of each call that is one step on its operands as they are.
_single_steps: BoundedCache[tuple[Any, ...], tuple[ContractionStep, Format]] = BoundedCache(1024)


def contract(op: str, spec: Spec, operands: Sequence[Any], options: Options, epilogue: Epilogue) -> Tensor:
    """Run a contraction, as `Call(...).run()` does. The commonest calls are planned only once."""
    every = (*operands, *epilogue)
    if autocast.chosen() and len(operands) > 1:
        options = options._replace(precision=autocast.applied(options.precision, operands))
    is_simple = (
        len(operands) == 2 and options.search == "auto" and options.functions is None and not log.is_on()
    )
    if (
        not is_simple
        or Symbol in map(type, every)
        or isinstance(epilogue.alpha, Tensor)
        or isinstance(epilogue.beta, Tensor)
    ):
        return Call(op, spec, operands, options, epilogue).run()
    key = (
        spec,
        options.precision,
        options.workspace_limit,
        epilogue.types,
        *[each._spec if type(each) is Tensor else type(each) for each in every],
    )
    if found := _single_steps.get(key):
        step = in_mode(found[0], [*operands, *epilogue.operands], options.precision.accumulate)
        return compute_as(*step, found[1], epilogue.out)
    call = Call(op, spec, operands, options, epilogue)
    if (
        len(call.steps) == 1
        and not call._has_unshared_sum
        and all(each.tensor is x for each, x in zip(call.sources, operands, strict=True))
    ):
        _single_steps.add(key, (call.steps[0], call.format))
    return call.run()


_own_labels = lru_cache(maxsize=1024)(own_labels)


@lru_cache(maxsize=1024)
def _steps(
    op: str,
    tree: ContractionTree,
    operands: tuple[tuple[StepInput, Format], ...],
    sum_format: Format,
    factor_format: Format,
    last: _Output,
    limit: int | None,
    element_bytes: int,
) -> list[ContractionStep]:
    """A step for each node of a tree. `last` says how the last of them stores its result."""
    known = list(operands)
    steps = []
    for node, held in zip(tree.nodes, tree.held(), strict=True):
        entries, formats = zip(*(known[each] for each in node.sources), strict=True)
        only_multiplies = node.products == node.size and node is not tree.nodes[-1]
        accumulator = factor_format if only_multiplies else sum_format
        wide = arithmetic_format(
            ComplexFormat(accumulator) if any(each.kind == "c" for each in formats) else accumulator
        )
        output = last if node is tree.nodes[-1] else _Output()
        workspace = None if limit is None else max(limit - held * element_bytes, 0)
        # An intermediate of bools stays bool, since a count might wrap to 0.
        is_logical = last.format is not None and all(each.kind == "b" for each in (*formats, last.format))
        intermediate = last.format if last.format and is_logical else wide
        steps.append(
            ContractionStep(
                op,
                entries,
                node.output,
                accumulator,
                output.format or intermediate,
                output.rounded,
                output.has_alpha,
                output.has_addend,
                None,
                workspace,
            )
        )
        known.append((StepInput(node.output), steps[-1].format))
    return steps
