"""The machine that an op chooses its primitives for, which inside `explain` may not be its device's."""

from contextvars import ContextVar
from functools import partial

from anyfloat.ir import Target
from anyfloat.process.scopes import changing
from anyfloat.runtime.devices import Device

_explained: ContextVar[Target | None] = ContextVar("explained_target", default=None)
intending = partial(changing, _explained)


def is_for_cpu(device: Device) -> bool:
    """Whether problems that only a CPU has a schedule for may be stated."""
    return all(each.family == "cpu" for each in (device._driver.target, _explained.get()) if each)
