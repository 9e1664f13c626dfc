"""The outline of a contraction, which plans and logs show: its kernel, method, workspace and FLOPs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from anyfloat.core.dispatch import stated
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor
from anyfloat.kernels.problems import Contraction, Problem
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
    plan = stated(primitive, kinds, outs)
    schedule = plan.schedule(plan.device._driver.target)
    problem = plan.problems[0]
    names = [each.kernel_spec.name for each in schedule.launches]
    workspace = sum(schedule.workspace_bytes)
    for offer, call in library_calls(plan.device, schedule).values():
        names[offer.launches.start : offer.launches.stop] = [call.name]
        workspace += call.workspace_bytes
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


def flops_of(products: int, operands: Sequence[Any]) -> int:
    """The FLOPs of some products.

    A real multiplication and its addition count 2, and a complex operand doubles that.
    """
    complex_count = sum(each.kind == "c" for each in operands)
    return (products * len(operands)) << complex_count
