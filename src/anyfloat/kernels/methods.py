"""The ways to solve one contraction on one target, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from anyfloat.errors import AllocationError
from anyfloat.ir import Target
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Schedule
from anyfloat.process.interrupts import imported


class Method(NamedTuple):
    """One way to solve a contraction. `cost` comes from a model, in a unit of the schedule's own."""

    name: str
    cost: float
    add_to: Callable[[Schedule], None]


def methods_for(target: Target, problem: Contraction) -> list[Method]:
    """The methods that keep to the problem's workspace limit, the cheapest first."""
    family = imported(f"anyfloat.kernels.{target.family}.gemm.select")
    methods = sorted(family.methods(target, problem), key=lambda method: method.cost)
    if problem.workspace_limit is None:
        return methods
    needs = [_workspace(target, method) for method in methods]
    if min(needs) > problem.workspace_limit:
        raise AllocationError(
            f"plan_einsum: a step needs {min(needs):,} bytes of workspace, and workspace_limit leaves it "
            f"{problem.workspace_limit:,}; raise the limit"
        )
    return [method for method, need in zip(methods, needs, strict=True) if need <= problem.workspace_limit]


def _workspace(target: Target, method: Method) -> int:
    trial = Schedule(target, 0)
    method.add_to(trial)
    return sum(trial.workspace_bytes)


def schedule_contraction(schedule: Schedule, problem: Contraction) -> None:
    if any(axis.size == 0 for axis in problem.output.layout[: -problem.summed]):
        return
    plain = None
    if problem.method is None and problem.workspace_limit is None:
        plain = imported(f"anyfloat.kernels.{schedule.target.family}.gemm.select").obvious_method(
            schedule.target, problem
        )
    methods = [plain] if plain else methods_for(schedule.target, problem)
    chosen = next((each for each in methods if each.name == problem.method), methods[0])
    costs = ", ".join(f"{each.name} {each.cost / methods[0].cost:.2f}" for each in methods if not plain)
    if plain:
        reason = "the operands are plain matrices"
    elif problem.method:
        reason = "it was measured to be the quickest"
    else:
        reason = "it costs least"
    schedule.choices.append((chosen.name, reason + (costs and f"; by the model: {costs}")))
    chosen.add_to(schedule)
