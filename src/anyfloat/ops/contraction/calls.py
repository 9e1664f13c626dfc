"""One call of a contraction: its operands made ready, its route, and a step for each leg."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from anyfloat.core import copies, tape
from anyfloat.core.apply import as_operand
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.operations import Operation
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, OperandError, ShapeError
from anyfloat.formats import (
    BlockFormat,
    ComplexFormat,
    Format,
    arithmetic_format,
    float32,
    float64,
    is_inexact,
    promote,
    real_part,
)
from anyfloat.numerics.accumulators import is_emulated
from anyfloat.ops.contraction import tracing
from anyfloat.ops.contraction.notation import Spec, equation_for
from anyfloat.ops.contraction.options import Ending, Options
from anyfloat.ops.contraction.routes import Leg, Route, own_labels, route_for
from anyfloat.ops.contraction.sources import Source, sources_of, with_compute
from anyfloat.ops.contraction.steps import Entry, Step, scaled
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import permute_dims
from anyfloat.ops.precision import autocast
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.results import compute_as, evaluate, plain_format
from anyfloat.runtime import log
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import Device

#: Intermediates of more bytes than this are compared with the free memory before any work starts.
_WORTH_CHECKING = 64 << 20
#: One of two operands is summed by itself first only into so many bytes.
_PRESUMMED_BYTES = 24 << 20


class Call:
    def __init__(self, op: str, spec: Spec, given: Sequence[Any], options: Options, ending: Ending) -> None:
        operands = [as_operand(op, each) for each in given]
        shapes = tuple([getattr(each, "shape", ()) for each in operands])
        self.op = op
        self.ending = ending
        self.equation = equation_for(op, spec, shapes)
        tensors = [each for each in (*operands, *ending) if isinstance(each, Tensor)]
        if not tensors or Symbol in map(type, tensors):
            raise OperandError(f"{op}: needs at least one tensor, and cannot be fused; see asarray")
        check_one_device(op, *tensors)
        self.device: Device = tensors[0].device
        self._check_ending()
        terms = _own_labels(self.equation, shapes)
        precision = options.precision
        sources = sources_of(op, self.equation, self.device, operands, terms, options)
        #: Whether `alpha` and `beta` are applied apart, as they are where gradients flow to them.
        self._ends_apart = any(tape.record_of(op, each) for each in ending[:2])
        self._choose_formats(
            operands, sources, precision, is_tracked=any(tape.record_of(op, each) for each in tensors)
        )
        self._only_moves = (
            len(terms) == 1
            and len(terms[0]) == len(self.equation.output)
            and not (precision.compute or precision.accumulate or options.functions or ending.operands)
        )
        total = arithmetic_format(sources[0].format) if self._only_moves else self._total
        self.sources = [with_compute(each, precision, self.equation.output) for each in sources]

        # A leg that only multiplies makes factors of later terms, which an accumulator must not round.
        of_factors = real_part(total)
        if is_emulated(total) and len(terms) > 2:
            of_factors = float64 if self.device._holds(float64) else float32
        widest = ComplexFormat(of_factors) if total.kind == "c" else of_factors
        self._element_bytes = arithmetic_format(widest).storage_bits // 8
        #: The bytes of the operands' copies, and of a block result while it is wide.
        self._copied = sum(
            each.tensor.nbytes
            for each, x in zip(self.sources, operands, strict=True)
            if isinstance(x, Tensor) and each.tensor._storages != x._storages
        )
        if (
            any(isinstance(each, BlockFormat) for each in (self.format, getattr(ending.out, "dtype", None)))
            or self._ends_apart
        ):
            self._copied += (
                math.prod(self.equation.sizes[label] for label in self.equation.output) * self._element_bytes
            )
        limit = None if options.workspace_limit is None else options.workspace_limit - self._copied
        most = limit and max(limit, 0) // self._element_bytes
        presummed = _PRESUMMED_BYTES // self._element_bytes
        self.route = route_for(
            op,
            self.equation,
            terms,
            options.search,
            most,
            presummed if total is arithmetic_format(total) else 0,
        )
        has = (ending.alpha is not None, ending.addend is not None)
        last = (None, None, False, False) if self._ends_apart else (self._stored, precision.result, *has)
        known = tuple([(each.entry, each.format) for each in self.sources])
        self.steps = _steps(
            op, self.route, known, real_part(total), of_factors, last, limit, self._element_bytes
        )
        if precision.gradient:
            self.steps = [*self.steps[:-1], replace(self.steps[-1], gradient=precision.gradient)]
        self._rounded = precision.result
        if len(self.steps) > 1 or limit is not None:
            self._check_room(options.workspace_limit)

    def _choose_formats(
        self, operands: Sequence[Any], sources: Sequence[Source], precision: Precision, *, is_tracked: bool
    ) -> None:
        """The result's, and the total's, which is then real or complex leg by leg."""
        formats = [
            each.blocks or each.format
            for each, x in zip(sources, operands, strict=True)
            if isinstance(x, Tensor)
        ]
        numbers = [type(each) for each in (*operands, *self.ending.operands) if not isinstance(each, Tensor)]
        others = [each.dtype for each in self.ending.operands if isinstance(each, Tensor)]
        natural = promote(formats + others, (*numbers, *self.ending.types))
        self.format = precision.result or natural
        #: What the last step stores, which is then quantized if the result has a block format.
        self._stored = plain_format(self.format, natural)
        self._total = precision.total(
            formats + [natural] * (natural.kind == "c" or not formats), self._stored
        )
        if (
            is_tracked
            and not is_inexact(self._total)
            and (len(operands) != 2 or self._ends_apart or self._sums_alone)
        ):
            # No gradient would flow through an intermediate of integers.
            self._total = float64 if self.device._holds(float64) else float32

    @property
    def _sums_alone(self) -> bool:
        """Whether one of two operands has a summed label that the other lacks."""
        first, second = (set(each) for each in self.equation.inputs)
        return bool((first ^ second) - set(self.equation.output))

    def held(self) -> list[int]:
        """For each leg, the bytes of copies and intermediates that exist while it runs."""
        return [self._copied + each * self._element_bytes for each in self.route.held()]

    def _check_ending(self) -> None:
        shape = tuple([self.equation.sizes[label] for label in self.equation.output])
        addend = self.ending.addend
        for name, x in (("out", self.ending.out), ("addend", addend)):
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

    def _check_room(self, limit: int | None) -> None:
        needed = max(self.held())
        largest = max(self.route.legs[:-1], key=lambda leg: leg.size, default=None)
        if limit is None and needed < _WORTH_CHECKING:
            return
        allocator = self.device._allocator
        free = self.device._driver.memory()[0]
        bounds = (
            ("workspace_limit", limit, needed),
            (f"the free memory of {self.device}", free and free + allocator.cached() + self._copied, needed),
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

    def text(self, leg: Leg) -> str:
        return self.equation.text(leg.terms, leg.output)

    def operation(self, number: int, method: str | None = None) -> Operation:
        """A leg's step.

        A plain permutation is a copy or a cast of a view, which keeps every bit that it can.
        """
        if not self._only_moves or self.ending.out is not None:
            return self.steps[number].by(method)
        x = self.sources[0].tensor
        is_copy = x.dtype is self.format and not isinstance(x.dtype, BlockFormat) and not x.requires_grad
        return copies.COPY if is_copy else single(cast(self._stored))

    def operands_of(self, number: int, results: dict[int, Any]) -> list[Any]:
        """For a leg, from the operands and the earlier legs' results, which are taken out of `results`."""
        if self._only_moves and self.ending.out is None:
            return [
                permute_dims(
                    self.sources[0].tensor, [*map(self.sources[0].entry.labels.index, self.equation.output)]
                )
            ]
        sources = self.route.legs[number].sources
        count = len(self.sources)
        tensors = [
            self.sources[each].tensor if each < count else results.pop(each - count) for each in sources
        ]
        numbers = [each for source in sources if source < count for each in self.sources[source].numbers]
        return tensors + numbers + (self.ending.operands if self.is_final(number) else [])

    def is_final(self, number: int) -> bool:
        """Whether a leg's step gives the call's result."""
        return number == len(self.steps) - 1 and not self._ends_apart

    def run(self, methods: Sequence[str | None] = ()) -> Tensor:
        results: dict[int, Tensor] = {}
        for number, leg in enumerate(self.route.legs):
            step = self.operation(number, methods[number] if methods else None)
            operands = self.operands_of(number, results)
            format, out = (self.format, self.ending.out) if self.is_final(number) else (None, None)
            work: Callable[[], Tensor] = partial(compute_as, step, operands, format, out)
            if log.is_on():
                flops = tracing.flops_of(leg.products, [each.dtype for each in operands[: len(leg.terms)]])
                work = partial(
                    tracing.logged, f"{self.op} {self.text(leg)}", step, operands, out, flops, work
                )
            results[number] = work()
            del operands, work
        (result,) = results.values()
        return self._ended(result) if self._ends_apart else result

    def _ended(self, total: Tensor) -> Tensor:
        def function(total: Tensor, *symbols: Tensor) -> Tensor:
            given = iter(symbols)
            value = scaled(
                total,
                self._stored,
                *(next(given) if isinstance(each, Tensor) else each for each in self.ending[:3]),
            )
            return astype(
                value,
                self._stored if self._rounded or out is None else arithmetic_format(value.dtype),
            )

        out = self.ending.out
        value = evaluate(function, total, *(each for each in self.ending[:3] if isinstance(each, Tensor)))
        if out is None:
            return astype(value, self.format, copy=False)
        return compute_as(single(cast(value.dtype, name=self.op)), (value,), self.format, out)


#: The calls that are one step on their operands as they are: that step, and the result's format.
_plain: BoundedCache[tuple[Any, ...], tuple[Step, Format]] = BoundedCache(1024)


def contract(op: str, spec: Spec, operands: Sequence[Any], options: Options, ending: Ending) -> Tensor:
    """`Call(...).run()`. The commonest calls are worked out only once."""
    every = (*operands, *ending)
    if autocast.chosen() and len(operands) > 1:
        options = options._replace(precision=autocast.applied(options.precision, operands))
    is_simple = (
        len(operands) == 2 and options.search == "auto" and options.functions is None and not log.is_on()
    )
    if (
        not is_simple
        or Symbol in map(type, every)
        or isinstance(ending.alpha, Tensor)
        or isinstance(ending.beta, Tensor)
    ):
        return Call(op, spec, operands, options, ending).run()
    key = (
        spec,
        options.precision,
        options.workspace_limit,
        ending.types,
        *[each._spec if type(each) is Tensor else type(each) for each in every],
    )
    if found := _plain.get(key):
        return compute_as(found[0], [*operands, *ending.operands], found[1], ending.out)
    call = Call(op, spec, operands, options, ending)
    if (
        len(call.steps) == 1
        and not call._sums_alone
        and all(each.tensor is x for each, x in zip(call.sources, operands, strict=True))
    ):
        _plain.add(key, (call.steps[0], call.format))
    return call.run()


_own_labels = lru_cache(maxsize=1024)(own_labels)


@lru_cache(maxsize=1024)
def _steps(
    op: str,
    route: Route,
    operands: tuple[tuple[Entry, Format], ...],
    of_totals: Format,
    of_factors: Format,
    last: tuple[Any, ...],
    limit: int | None,
    element_bytes: int,
) -> list[Step]:
    """`last` are the last step's format, its `dtype=`, and whether it has `alpha` and an addend."""
    known = list(operands)
    steps = []
    for leg, held in zip(route.legs, route.held(), strict=True):
        entries, formats = zip(*(known[each] for each in leg.sources), strict=True)
        only_multiplies = leg.products == leg.size and leg is not route.legs[-1]
        total = of_factors if only_multiplies else of_totals
        wide = arithmetic_format(ComplexFormat(total) if any(each.kind == "c" for each in formats) else total)
        format, rounded, has_alpha, has_addend = last if leg is route.legs[-1] else (None, None, False, False)
        left = None if limit is None else max(limit - held * element_bytes, 0)
        is_logical = last[0] is not None and all(
            each.kind == "b" for each in (*formats, last[0])
        )  # a count might wrap to 0
        steps.append(
            Step(
                op,
                entries,
                leg.output,
                total,
                format or (last[0] if is_logical else wide),
                rounded,
                has_alpha,
                has_addend,
                None,
                left,
            )
        )
        known.append((Entry(leg.output), steps[-1].format))
    return steps
