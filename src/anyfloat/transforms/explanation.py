"""`explain`: the kernels behind a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyfloat.core import copies, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.runtime import compiler
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import resolve_target
from anyfloat.runtime.plans import Plan, listening
from anyfloat.runtime.views import View


@dataclass(frozen=True)
class KernelText:
    """One launch: the kernel's name and complete source, its target, and its groups of work."""

    name: str
    source: str = field(repr=False)
    target: str
    groups: int


def explain(
    fn: Callable[..., Any], /, *args: Any, target: str | None = None, **kwargs: Any
) -> list[KernelText]:
    """The kernels that `fn(*args, **kwargs)` would run, in order, each with `.name` and `.source`.

    `target` is a device's name, or a class of machine that need not be at hand: `"cpu:avx512"`, `"cpu:avx2"`,
    `"cpu:x86-64"` or `"cpu:neon"`. The function is run once, and what it wrote to tensors is then undone.

    >>> import anyfloat as af
    >>> kernels = af.explain(af.fuse(lambda x: af.exp(x) + 1), af.ones(8, dtype="e4m3"))
    >>> [kernel.name for kernel in kernels], kernels[0].source.split()[0]
    (['map_exp_add'], 'define')
    """
    if not callable(fn):
        raise OperandError(f"explain: expected a function, got {type(fn).__name__}")
    chosen = None if target is None else resolve_target(target)
    plans: list[Plan] = []
    fresh: set[Storage] = set()
    overwritten: list[tuple[Tensor, Tensor, list[int]]] = []

    def listen(plan: Plan, views: Sequence[View]) -> None:
        plans.append(plan)
        for view in views[len(plan.inputs) :]:
            if not plan.outputs:
                fresh.update(view._storages)
            elif isinstance(view, Tensor) and view._storages[0] not in fresh:
                with listening(None), tape.recording(False):
                    overwritten.append((view, copies.copy(view), [each.version for each in view._storages]))

    try:
        with listening(listen):
            fn(*args, **kwargs)
    finally:
        for view, old, versions in reversed(overwritten):
            copies.copy_planes(view, old)
            for storage, version in zip(view._storages, versions, strict=True):
                storage.version = version

    kernels = []
    for plan in plans:
        driver, machine = chosen or resolve_target(plan.device.name)
        for launch in plan.schedule(machine).launches:
            kernel = compiler.trace(launch.recipe, machine)
            kernels.append(
                KernelText(kernel.name, driver.print(kernel, machine), machine.name, launch.groups)
            )
    return kernels
