"""Einsum plans: what a planned contraction reports of itself, and autotuning by timing its methods."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anyfloat.core import interception, tape
from anyfloat.core.apply import as_operand
from anyfloat.core.dispatch import run
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, view_of
from anyfloat.errors import ArgumentError
from anyfloat.formats import Format
from anyfloat.kernels.contraction.methods import methods_for
from anyfloat.kernels.problems import Contraction
from anyfloat.ops.contraction import logs, outlines
from anyfloat.ops.contraction.calls import Call, contract
from anyfloat.ops.contraction.notation import Spec
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.contraction.steps import ContractionStep
from anyfloat.ops.creation import zeros
from anyfloat.runtime import disk_cache, log
from anyfloat.runtime.threads import get_num_threads
from anyfloat.runtime.views import Spec as TensorSpec
from anyfloat.version import __version__

#: A method that the cost model takes to be this many times slower than its choice is not timed.
_MAX_COST_RATIO = 8
#: Each method is timed at most this many times.
_MAX_RUNS = 20
#: Timing stops early after this many seconds for each method.
_SECONDS_PER_METHOD = 0.05


@dataclass(frozen=True)
class EinsumStep:
    """One step of a plan. `workspace` is in bytes, with the intermediates that exist meanwhile."""

    spec: str
    kernel: str
    flops: int
    workspace: int
    #: The method, if there was a choice of several.
    method: str
    #: Why the method was chosen.
    reason: str
    #: The seconds that each method took, if they were timed, with the cost model's choice first.
    seconds: dict[str, float] = field(default_factory=dict)


class EinsumPlan:
    """A contraction that `plan_einsum` has planned. Call it with operands of the same shapes and formats."""

    def __init__(
        self,
        spec: Spec,
        operands: Sequence[Any],
        options: Options,
        keywords: dict[str, Any],
        *,
        measures: bool,
    ) -> None:
        with tape.recording(False):
            call = Call("plan_einsum", spec, operands, options, Epilogue.of("plan_einsum", **keywords))
            seconds = _autotune(call) if measures else [{} for _ in call.steps]
        self._spec = spec
        self._options = options._replace(search=call.tree.path) if callable(options.search) else options
        self._keywords = keywords
        self._operands = _signature(operands)
        self._methods = [min(each, key=each.__getitem__, default=None) for each in seconds]
        #: The order of the contractions, in the form that `optimize=` takes.
        self.path = list(call.tree.path)
        self.steps = tuple(self._describe_steps(call, seconds))

    def _describe_steps(self, call: Call, seconds: Sequence[dict[str, float]]) -> list[EinsumStep]:
        results = dict[int, TensorSpec]()
        steps = []
        for number, (node, held) in enumerate(zip(call.tree.nodes, call.held(), strict=True)):
            kinds = tuple(
                each if isinstance(each, TensorSpec) else outlines.kinds_of([each])[0]
                for each in call.operands_of(number, results)
            )
            out = getattr(call.epilogue.out, "_spec", None) if call.is_final(number) else None
            found = outlines.outline(call.primitive(number, self._methods[number]), kinds, out)
            results[number] = found.result
            flops = outlines.flops_of(
                node.products,
                [each.format for each in kinds[: len(node.terms)] if isinstance(each, TensorSpec)],
            )
            workspace = found.workspace + held
            steps.append(
                EinsumStep(
                    call.text(node),
                    found.kernel,
                    flops,
                    workspace,
                    found.method,
                    found.reason,
                    seconds[number],
                )
            )
        return steps

    @property
    def flops(self) -> int:
        """The floating-point operations of all steps.

        A real multiplication and its addition count 2, and a complex one 8.
        """
        return sum(step.flops for step in self.steps)

    @property
    def workspace(self) -> int:
        """The most bytes that the plan needs at once beyond its operands and its result."""
        return max(step.workspace for step in self.steps)

    @property
    def kernel(self) -> str:
        """The kernel of the step with the most work."""
        return max(self.steps, key=lambda step: step.flops).kernel

    def __call__(self, *operands: Any, **keywords: Any) -> Tensor:
        """Run the contraction. `alpha`, `beta`, `addend` and `out` may be given anew."""
        if unknown := keywords.keys() - self._keywords.keys():
            raise ArgumentError(
                f"einsum: a plan takes {', '.join(self._keywords)}; give {unknown.pop()} to plan_einsum"
            )
        if (given := _signature(operands)) != self._operands:
            raise ArgumentError(
                f"einsum: the plan is for {', '.join(self._operands)}, and got "
                f"{', '.join(given) or 'nothing'}"
            )
        if log.is_on():
            logs.log_call("EinsumPlan", operands, **keywords)
        keywords = self._keywords | keywords
        if interception.current() is not None:
            result = self._options.precision.result
            return _einsum(*operands, spec=self._spec, options=self._options, dtype=result, **keywords)
        epilogue = Epilogue.of("einsum", **keywords)
        if not any(self._methods):
            return contract("einsum", self._spec, operands, self._options, epilogue)
        call = Call("einsum", self._spec, operands, self._options, epilogue)
        return call.run(self._methods if len(self._methods) == len(call.steps) else ())

    def __repr__(self) -> str:
        rows = [
            ("step", "kernel", "flops", "workspace"),
            *((each.spec, each.kernel, f"{each.flops:,}", f"{each.workspace:,}") for each in self.steps),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = (
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths, strict=True))
            for row in rows
        )
        return "\n".join(
            [
                f"EinsumPlan: path {self.path}, {self.flops:,} flops, {self.workspace:,} bytes of workspace",
                *lines,
            ]
        )


@operation
def _einsum(*operands: Any, spec: Spec, options: Options, dtype: Format | None, **keywords: Any) -> Tensor:
    """A plan's call as an interceptor sees it, which may change the operands' formats and the result's."""
    options = options._replace(precision=options.precision._replace(result=dtype))
    return contract("einsum", spec, operands, options, Epilogue.of("einsum", **{"out": None} | keywords))


def _signature(operands: Sequence[Any]) -> list[str]:
    known = (as_operand("einsum", each) for each in operands)
    return [logs.described(each) if isinstance(each, Tensor) else "a number" for each in known]


def _scratch_like(out: Tensor) -> Tensor:
    """An uninitialised tensor with the format, shape and strides of `out`."""
    low, high = out._spec.extent if out.size else (0, 0)
    spec = out._spec
    storage = spec.device._allocator.size_class(-(-(high - low + 1) * spec.format.storage_bits // 8)).take()
    return view_of(spec.format, spec.layout, spec.device, (storage,), (storage.address, -low))


def _autotune(call: Call) -> list[dict[str, float]]:
    """For each step, the seconds that its methods take. Zeros stand in for an intermediate."""
    results = dict[int, TensorSpec]()
    found = []
    for number, step in enumerate(call.steps):
        operands = call.operands_of(number, results)
        out = call.epilogue.out if call.is_final(number) else None
        out = None if out is None or out.dtype.is_block else out
        kinds = tuple(
            each if isinstance(each, TensorSpec) else outlines.kinds_of([each])[0] for each in operands
        )
        planned = outlines.outline(call.primitive(number), kinds, getattr(out, "_spec", None))
        results[number] = planned.result
        methods = (
            methods_for(call.device._driver.target, planned.problem)
            if isinstance(planned.problem, Contraction) and planned.method
            else []
        )
        names = list(
            dict.fromkeys(
                [
                    planned.method,
                    *(each.name for each in methods if each.cost <= _MAX_COST_RATIO * methods[0].cost),
                ]
            )
        )
        found.append(_cached_timings(call, step, names, kinds, operands, out) if len(names) > 1 else {})
    return found


def _cached_timings(
    call: Call,
    step: ContractionStep,
    names: list[str],
    kinds: Sequence[Any],
    operands: Sequence[Any],
    out: Tensor | None,
) -> dict[str, float]:
    driver = call.device._driver
    specs = [each for each in (*kinds, getattr(out, "_spec", None)) if isinstance(each, TensorSpec)]
    machine = (__version__, driver.capabilities.description, driver.target.name, get_num_threads())
    work = (
        [(each.labels, bool(each.function), each.compute) for each in step.entries],
        step.labels,
        step.accumulator,
        step.format,
        step.has_addend,
    )
    key = disk_cache.key_for(
        "measured methods 1", repr((machine, work, [(each.format, each.layout) for each in specs], names))
    )
    if stored := disk_cache.read(key):
        return dict(json.loads(stored))
    given = [
        zeros(each.shape, each.format, device=each.device) if isinstance(each, TensorSpec) else each
        for each in operands
    ]
    outs = [] if out is None else [_scratch_like(out)]
    seconds = dict.fromkeys(names, math.inf)
    for name in names:
        run(step.with_method(name), given, outs)  # compiles
    deadline = time.perf_counter() + _SECONDS_PER_METHOD * len(names)
    for turn in range(_MAX_RUNS):
        for name in names if turn < 2 or time.perf_counter() < deadline else ():
            driver.synchronize()
            start = time.perf_counter()
            run(step.with_method(name), given, outs)
            driver.synchronize()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    disk_cache.write(key, json.dumps(seconds).encode())
    return seconds
