"""The ways to solve one contraction on one target, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from anyfloat.errors import AllocationError
from anyfloat.ir import Target
from anyfloat.kernels.contraction.matrices import AxisGroups
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Method, Schedule
from anyfloat.process.interrupts import loaded


class _Family(NamedTuple):
    """What one kind of machine offers: the method that needs no search, if any, and all of them."""

    obvious_method: Callable[[Target, Contraction], Method | None]
    methods: Callable[[Target, Contraction], Iterable[Method]]


def _family(is_cpu: bool) -> _Family:
    if is_cpu:
        from anyfloat.kernels.cpu.gemm.select import methods, obvious_method
    else:
        from anyfloat.kernels.gpu.gemm.select import methods, obvious_method
    return _Family(obvious_method, methods)


def methods_for(target: Target, problem: Contraction) -> list[Method]:
    """The methods that keep to the problem's workspace limit, the cheapest first."""
    family = loaded(_family, target.family == "cpu")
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
        plain = loaded(_family, schedule.target.family == "cpu").obvious_method(schedule.target, problem)
    methods = [plain] if plain else methods_for(schedule.target, problem)
    chosen = next((each for each in methods if each.name == problem.method), methods[0])
    if plain:
        reason = "the operands are plain matrices"
    else:
        cause = "it was measured to be the quickest" if problem.method else "it costs least"
        costs = ", ".join(f"{each.name} {each.cost / methods[0].cost:.2f}" for each in methods)
        reason = f"{cause}; by the model: {costs}"
    schedule.choices.append((chosen.name, reason))
    axes = [[[axis[:2] for axis in each[:3]] for each in group] for group in AxisGroups.of(problem)]
    # Only the blocked GEMM treats all operands alike. The others have shortcuts for some formats.
    factors = None if chosen.name == "blocked" else (problem.left_prologue, problem.right_prologue)
    schedule.orders.append((chosen.name, axes, factors))
    chosen.add_to(schedule)
