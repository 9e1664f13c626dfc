"""One call of a contraction: its operands made ready, its route, and a step for each leg."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from anyfloat.core import tape, writes
from anyfloat.core.apply import apply, as_operand
from anyfloat.core.elementwise import fused, single
from anyfloat.core.expressions import Expression, cast, leaves_of, stored_as
from anyfloat.core.symbols import Symbol, Trace
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, ArgumentError, OperandError, ShapeError
from anyfloat.formats import (
    BlockFormat,
    ComplexFormat,
    Format,
    arithmetic_format,
    float64,
    promote,
    real_part,
)
from anyfloat.ops import creation
from anyfloat.ops.arranging import diagonal
from anyfloat.ops.casts import astype
from anyfloat.ops.contraction import tracing
from anyfloat.ops.contraction.notation import Labels, Spec, equation_for
from anyfloat.ops.contraction.routes import Leg, Route, own_labels, route_for
from anyfloat.ops.contraction.steps import Entry, Step, scaled
from anyfloat.ops.host import check_one_device
from anyfloat.ops.parts import conj
from anyfloat.ops.precision import Precision
from anyfloat.ops.results import compute_as, evaluate, plain_format
from anyfloat.ops.shapes import moveaxis, permute_dims
from anyfloat.runtime import log
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import Device

#: Intermediates of more bytes than this are compared with the free memory before any work starts.
_WORTH_CHECKING = 64 << 20


class Options(NamedTuple):
    """What stays the same from one call of a plan to the next."""

    precision: Precision
    search: Any = "auto"
    functions: Sequence[Callable[[Tensor], Tensor] | None] | None = None
    workspace_limit: int | None = None


class Ending(NamedTuple):
    """None stands for an `alpha` of 1, and for the `beta` and the addend of a `beta` of 0."""

    alpha: Any = None
    beta: Any = None
    addend: Tensor | None = None
    out: Tensor | None = None

    @staticmethod
    def of(op: str, alpha: Any, beta: Any, addend: Any, out: Tensor | None) -> Ending:
        if out is not None:
            writes.check_writable(op, out)
        alpha, beta = _factor(op, "alpha", alpha, 1), _factor(op, "beta", beta, 0)
        if beta is None:
            return Ending(alpha, None, None, out)
        addend = out if addend is None else as_operand(op, addend)
        if not isinstance(addend, Tensor):
            raise ArgumentError(
                f"{op}: beta is not 0, so it needs a tensor as addend= or out=; got {addend!r}"
            )
        return Ending(alpha, beta, addend, out)

    @property
    def operands(self) -> list[Any]:
        return [each for each in self[:3] if each is not None]


def _factor(op: str, name: str, given: Any, neutral: int) -> Any:
    factor = as_operand(op, given)
    if isinstance(factor, Tensor) and factor.ndim:
        raise ShapeError(f"{op}: {name} must be one number, got shape {factor.shape}; make it an operand")
    return None if not isinstance(factor, Tensor) and factor == neutral else factor


class _Source(NamedTuple):
    tensor: Tensor
    entry: Entry
    #: Those of its function.
    numbers: Sequence[Any] = ()

    @property
    def format(self) -> Format:
        return self.entry.function.format if self.entry.function else self.tensor.dtype


def _distinct(x: Tensor, term: Labels, own: Labels) -> Tensor:
    """The view whose axes have an operand's own labels."""
    labels = list(term)
    for label in own:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = moveaxis(diagonal(x, 0, first, second), -1, first)
            del labels[second]
    return x[tuple(slice(None) if label in own else 0 for label in labels)]


def _has_float64(operands: Sequence[Any]) -> bool:
    return any(
        real_part(arithmetic_format(each.dtype)) is float64 for each in operands if isinstance(each, Tensor)
    )


def _with_function(op: str, source: _Source, function: Any) -> _Source:
    """It is applied as the operand is read; or beforehand, in the arithmetic type, if gradients flow."""
    x = source.tensor
    if function is None or function is conj:
        return source._replace(entry=source.entry._replace(is_conjugated=function is conj))
    if not callable(function):
        raise OperandError(f"{op}: each of unary must be an elementwise function or None, got {function!r}")
    trace = Trace()
    result = function(trace.symbol(trace.expression(x)))
    value: Expression | None = trace.expression(result) if type(result) is Symbol else None
    used = [trace.operands[each.number] for each in leaves_of((value,))] if value else []
    if not value or used[0] is not x or any(isinstance(each, Tensor) for each in used[1:]):
        raise OperandError(
            f"{op}: a function in unary must depend on its operand, and on no other tensor; make that an "
            "operand"
        )
    return _Source(x, source.entry._replace(function=value), used[1:])


class Call:
    def __init__(self, op: str, spec: Spec, given: Sequence[Any], options: Options, ending: Ending) -> None:
        operands = [as_operand(op, each) for each in given]
        shapes = tuple([getattr(each, "shape", ()) for each in operands])
        self.op, self.ending, self.equation = op, ending, equation_for(op, spec, shapes)
        tensors = [each for each in (*operands, *ending) if isinstance(each, Tensor)]
        if not tensors or Symbol in map(type, tensors):
            raise OperandError(f"{op}: needs at least one tensor, and cannot be fused; see asarray")
        check_one_device(op, *tensors)
        self.device: Device = tensors[0].device
        self._check_ending()
        self._is_tracked = any(tape.record_of(op, each) for each in tensors)
        terms, precision = _own_labels(self.equation, shapes), options.precision
        numbers = [
            type(each)
            for each in (*operands, *ending[:2])
            if each is not None and not isinstance(each, Tensor)
        ]
        sources = self._sources(operands, terms, options, numbers)

        formats = [each.format for each, x in zip(sources, operands, strict=True) if isinstance(x, Tensor)]
        formats += [] if ending.addend is None else [ending.addend.dtype]
        kinds = [
            {"f": float, "c": complex}.get(each.dtype.kind, int)
            for each in ending[:2]
            if isinstance(each, Tensor)
        ]
        natural = promote(formats, numbers + kinds)
        self.format = precision.result or natural
        # The total is real or complex leg by leg. This raises if the result cannot take it.
        total = precision.total(
            [each.format for each in sources] + [natural] * (natural.kind == "c"), plain_format(self.format)
        )
        self._only_moves = (
            len(terms) == 1
            and len(terms[0]) == len(self.equation.output)
            and not (
                numbers or precision.compute or precision.accumulate or options.functions or ending.operands
            )
        )
        self._total = real_part(arithmetic_format(sources[0].format) if self._only_moves else total)
        self.sources = [self._ready(each, precision) for each in sources]

        self.element_bytes = arithmetic_format(total).storage_bits // 8
        limit, is_sequential = options.workspace_limit, total is not arithmetic_format(total)
        self.route = route_for(
            op,
            self.equation,
            terms,
            options.search,
            limit if limit is None else limit // self.element_bytes,
            presums=not is_sequential,
        )
        #: Whether `alpha` and `beta` are applied apart, so that each step has a derivative.
        self._ends_apart = self._is_tracked and bool(ending.operands)
        last = (
            (None, None, False, False)
            if self._ends_apart
            else (
                plain_format(self.format),
                precision.result,
                ending.alpha is not None,
                ending.addend is not None,
            )
        )
        self.steps = _steps(
            op,
            self.route,
            tuple([(each.entry, each.format) for each in self.sources]),
            self._total,
            last,
            limit,
            self.element_bytes,
        )
        if len(self.steps) > 1:
            self._check_room(limit)

    def _check_ending(self) -> None:
        shape, addend = (
            tuple([self.equation.sizes[label] for label in self.equation.output]),
            self.ending.addend,
        )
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

    def _sources(
        self, operands: Sequence[Any], terms: Sequence[Labels], options: Options, numbers: Sequence[type]
    ) -> list[_Source]:
        functions = [None] * len(operands) if options.functions is None else options.functions
        if not isinstance(functions, list | tuple) or len(functions) != len(operands):
            raise ArgumentError(
                f"{self.op}: unary must be a list of {len(operands)}: a function or None for each operand"
            )
        sources = []
        for x, term, own, function in zip(operands, self.equation.inputs, terms, functions, strict=True):
            if isinstance(x, Tensor):
                # A block tensor's diagonal is a copy in float32, which would round what float64 holds.
                is_wide = (
                    isinstance(x.dtype, BlockFormat) and len(set(term)) < len(term) and _has_float64(operands)
                )
                tensor = x if term == own else _distinct(astype(x, float64) if is_wide else x, term, own)
            else:
                formats = [each.dtype for each in operands if isinstance(each, Tensor)]
                tensor = creation.full(
                    (), x, arithmetic_format(promote(formats, numbers)), device=self.device
                )
            source = _Source(tensor, Entry(own))
            sources.append(source if function is None else _with_function(self.op, source, function))
        return sources

    def _ready(self, source: _Source, precision: Precision) -> _Source:
        """With its `compute=`. A block format's blocks run along the last label that is summed."""
        x, entry, has_blocks = source.tensor, source.entry, isinstance(precision.compute, BlockFormat)
        if entry.function and (self._is_tracked or has_blocks):
            x, entry = (
                apply(fused((stored_as(entry.function, entry.function.wide),)), (x, *source.numbers)),
                entry._replace(function=None),
            )
            source = _Source(x, entry)
        if not has_blocks:
            return (
                source._replace(entry=entry._replace(compute=precision.compute))
                if precision.compute
                else source
            )
        summed = [label for label in entry.labels if label not in self.equation.output]
        return _Source(precision.blocked(x, entry.labels.index(max(summed)) if summed else -1), entry)

    def _check_room(self, limit: int | None) -> None:
        largest = max(self.route.legs[:-1], key=lambda leg: leg.size)
        needed = max(self.route.held()) * self.element_bytes
        if limit is None and needed < _WORTH_CHECKING:
            return
        free = self.device._driver.memory()[0]
        room = None if free is None else free + self.device._allocator.cached()
        bounds = (
            ("workspace_limit", limit, needed),
            (f"the free memory of {self.device}", room, needed),
            (
                f"the largest tensor on {self.device}",
                self.device._allocator.largest,
                largest.size * self.element_bytes,
            ),
        )
        for name, bound, amount in bounds:
            if bound is not None and amount > bound:
                raise AllocationError(
                    f"{self.op}: the path needs {amount:,} bytes for intermediates, the largest from "
                    f"{self.text(largest)}, and "
                    f"{name} is {bound:,}. Try another optimize=, or contract one slice of a label at a time"
                )

    def text(self, leg: Leg) -> str:
        return self.equation.text(leg.terms, leg.output)

    def operands_of(self, number: int, results: dict[int, Any]) -> list[Any]:
        """For a leg, from the operands and the earlier legs' results, which are taken out of `results`."""
        sources, count = self.route.legs[number].sources, len(self.sources)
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
        for number, (leg, step) in enumerate(zip(self.route.legs, self.steps, strict=True)):
            step, operands = step.by(methods[number] if methods else None), self.operands_of(number, results)
            format, out = (self.format, self.ending.out) if self.is_final(number) else (None, None)
            work: Callable[[], Tensor] = partial(compute_as, step, operands, format, out)
            if self._only_moves and out is None:  # as a copy, which keeps every bit
                work = partial(
                    astype, permute_dims(operands[0], [*map(leg.terms[0].index, leg.output)]), self.format
                )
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
                plain_format(self.format),
                *(next(given) if isinstance(each, Tensor) else each for each in self.ending[:3]),
            )
            return astype(value, arithmetic_format(value.dtype))

        value = evaluate(function, total, *(each for each in self.ending[:3] if isinstance(each, Tensor)))
        return compute_as(
            single(cast(plain_format(self.format), name=self.op)), (value,), self.format, self.ending.out
        )


#: The calls that are one step on their operands as they are: that step, and the result's format.
_plain: BoundedCache[tuple[Any, ...], tuple[Step, Format]] = BoundedCache(1024)


def contract(op: str, spec: Spec, operands: Sequence[Any], options: Options, ending: Ending) -> Tensor:
    """`Call(...).run()`. The commonest calls are worked out only once."""
    every = (*operands, *ending)
    is_simple = (
        len(operands) == 2 and options.search == "auto" and options.functions is None and not log.is_on()
    )
    if not is_simple or Symbol in map(type, every) or any(getattr(each, "_record", None) for each in every):
        return Call(op, spec, operands, options, ending).run()
    key = (spec, options.precision, *[each._spec if type(each) is Tensor else type(each) for each in every])
    if found := _plain.get(key):
        return compute_as(found[0], [*operands, *ending.operands], found[1], ending.out)
    call = Call(op, spec, operands, options, ending)
    if len(call.steps) == 1 and all(each.tensor is x for each, x in zip(call.sources, operands, strict=True)):
        _plain.add(key, (call.steps[0], call.format))
    return call.run()


_own_labels = lru_cache(maxsize=1024)(own_labels)


@lru_cache(maxsize=1024)
def _steps(
    op: str,
    route: Route,
    operands: tuple[tuple[Entry, Format], ...],
    total: Format,
    last: tuple[Any, ...],
    limit: int | None,
    element_bytes: int,
) -> list[Step]:
    """`last` are the last step's format, its `dtype=`, and whether it has `alpha` and an addend."""
    known, steps = list(operands), []
    for leg, held in zip(route.legs, route.held(), strict=True):
        entries, formats = zip(*(known[each] for each in leg.sources), strict=True)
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
