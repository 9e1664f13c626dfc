"""Logging of contractions, and the outline of each that a plan shows."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from anyfloat.core.dispatch import prepare
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.kernels.problems import Contraction, Problem
from anyfloat.runtime import log
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.prepared import library_calls
from anyfloat.runtime.views import Spec


class Outline(NamedTuple):
    """How an op would run. Working that out compiles nothing."""

    kernel: str
    method: str
    reason: str
    workspace: int
    problem: Problem
    result: Spec


@lru_cache(maxsize=1024)
def outline(primitive: KernelPrimitive, kinds: tuple[Kind, ...], out: Spec | None) -> Outline:
    outs = [out] if out and not out.format.is_block else []
    plan = Plan(primitive.name, [kind for kind in kinds if isinstance(kind, Spec)], outs)
    primitive.plan(plan, kinds)
    schedule = plan.schedule(plan.device._driver.target)
    problem = plan.problems[0]
    names = [each.kernel_spec.name for each in schedule.launches]
    workspace = sum(schedule.workspace_bytes)
    for offer, call in library_calls(plan.device, schedule).values():
        names[offer.launches.start : offer.launches.stop] = [call.name]
        workspace = workspace + call.workspace_bytes
    why = "there is nothing to compute" if isinstance(problem, Contraction) else "it needs no matrix product"
    method, reason = schedule.choices[0] if schedule.choices else ("", why)
    return Outline(
        " + ".join(dict.fromkeys(names)) or "none",
        method,
        reason,
        workspace,
        problem,
        (outs or plan.results)[0],
    )


def kinds_of(operands: Sequence[Any]) -> tuple[Kind, ...]:
    return tuple(each._spec if isinstance(each, Tensor) else type(each) for each in operands)


def described(x: Any) -> str:
    return f"{x.dtype}{list(x.shape)} on {x.device}" if isinstance(x, Tensor) else repr(x)


def log_call(op: str, arguments: Sequence[Any], **keywords: Any) -> None:
    shown = [
        *map(described, arguments),
        *(f"{name}={described(each)}" for name, each in keywords.items() if each is not None),
    ]
    log.calls.debug("%s(%s)", op, ", ".join(shown))


def logged(
    title: str,
    primitive: KernelPrimitive,
    operands: Sequence[Any],
    out: Tensor | None,
    flops: int,
    run: Callable[[], Tensor],
) -> Tensor:
    """Call `run()` once, and log the kernel chosen and its speed. The time does not include compiling."""
    found = outline(primitive, kinds_of(operands), getattr(out, "_spec", None))
    log.choices.debug(
        "%s: %s%s, since %s", title, found.kernel, found.method and f" ({found.method})", found.reason
    )
    if not log.is_on(log.performance):
        return run()
    prepare(primitive, operands, [] if out is None or out.dtype.is_block else [out])
    wait = found.result.device._driver.synchronize
    wait()
    start = time.perf_counter()
    result = run()
    wait()
    seconds = time.perf_counter() - start
    moved = sum(each.nbytes for each in (*operands, result) if isinstance(each, Tensor))
    log.performance.debug(
        "%s: %s, %.3f ms, %.1f GFLOP/s, %.1f GB/s",
        title,
        found.kernel,
        seconds * 1e3,
        flops / seconds / 1e9,
        moved / seconds / 1e9,
    )
    return result


def flops_of(products: int, operands: Sequence[Any]) -> int:
    """The FLOPs of some products.

    A real multiplication and its addition count 2, and a complex operand doubles that.
    """
    return products * len(operands) << sum(each.kind == "c" for each in operands)
