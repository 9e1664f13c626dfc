"""`explain`: the kernels behind a call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from anyfloat.backends.driver import Backend
from anyfloat.errors import OperandError
from anyfloat.ir import Target
from anyfloat.runtime import compiler
from anyfloat.runtime.devices import resolve_target
from anyfloat.runtime.intended import intending
from anyfloat.runtime.plans import Plan, listening
from anyfloat.transforms.jit.function import explaining
from anyfloat.transforms.undoing import Journal


@dataclass(frozen=True)
class KernelText:
    """One launch: the kernel's name and complete source, its target, and its number of workgroups."""

    name: str
    source: str = field(repr=False)
    target: str
    groups: int


def explain(
    fn: Callable[..., Any], /, *args: Any, target: str | None = None, **kwargs: Any
) -> list[KernelText]:
    """The kernels that `fn(*args, **kwargs)` would run, in order, each with `.name` and `.source`.

    `target` is a class of machine that need not be at hand: `"cpu"`, `"cpu:avx512"`, `"cpu:avx2"`,
    `"cpu:x86-64"`, `"cpu:neon"`, `"webgpu"`, `"cuda:sm_90"` or `"hip:gfx942"`. The function is run once,
    where its tensors are. What it did to tensors, gradients, modules and random streams is then undone.
    For a jitted function, the kernels are those of a replay.

    >>> import anyfloat as af
    >>> kernels = af.explain(af.fuse(lambda x: af.exp(x) + 1), af.ones(8, dtype="e4m3"))
    >>> [kernel.name for kernel in kernels], kernels[0].source.split()[0]
    (['map_exp_add'], 'define')
    """
    if not callable(fn):
        raise OperandError(f"explain: expected a function, got {type(fn).__name__}")
    chosen = None if target is None else resolve_target(target)
    plans: list[Plan] = []
    journal = Journal()
    with listening(None), explaining(plans), intending(chosen[1] if chosen else None):
        try:
            journal.run(lambda: fn(*args, **kwargs), lambda plan, views, scalars: plans.append(plan))
        finally:
            journal.undo()
    return [each for plan in plans for each in _kernels(plan, None if plan.device == target else chosen)]


def _kernels(plan: Plan, other: tuple[Backend, Target] | None) -> Iterator[KernelText]:
    backend, machine = other or (plan.device._backend, plan.device._driver.target)
    for number, launch in enumerate(plan.schedule(machine).launches):
        if other or number not in plan.prepared.replaced:
            kernel = compiler.trace(launch.kernel_spec, machine)
            yield KernelText(kernel.name, backend.print_kernel(kernel, machine), machine.name, launch.groups)
        elif number in plan.prepared.calls:
            offer, call = plan.prepared.calls[number]
            yield KernelText(call.name, f"// {offer.product}", machine.name, 0)
