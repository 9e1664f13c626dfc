"""What anyfloat's own code tells `jit` about its state on the host, so that a replay stays true.

A user's code tells it nothing: `jit` finds that state itself. Outside `jit` all this costs next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Protocol

from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.plans import listening


class Recorder(Protocol):
    #: Each guard, with what it gave.
    guards: list[tuple[Callable[[], Any], Any]]

    def give_up(self, reason: str) -> None: ...

    def refuse(self, reason: str, way_out: str) -> None: ...

    def depends_on(self, state: Any) -> None: ...

    def add_effect(
        self, effect: Callable[[], object], changed: Sequence[object], calls: Sequence[object]
    ) -> None: ...

    def allocated(self, x: Any) -> None: ...

    def took_planes(self, whole: Any, numbers: range, part: Any) -> None: ...

    def constant(self, x: Any) -> None:
        """Note a tensor that holds Python numbers."""

    def is_constant(self, x: Any) -> bool: ...

    def has_written(self, x: Any) -> bool: ...

    def uploaded(self, work: Callable[[int, int], object], source: Any, target: Any) -> None:
        """Note a copy to a GPU. `work` takes the address to write to, and the one to read."""

    def checked(self, flag: Any, error: type[Exception], text: str) -> None: ...

    def close_checks(self) -> bool:
        """Give whether a GPU has been given a check since this was last called."""

    def called(
        self, op: str, work: Callable[..., Any], reads: Sequence[Any], results: Sequence[Any]
    ) -> None: ...

    def rewrote(self, x: Any) -> None:
        """Note a write that gradients flow through."""

    def touches_gradient(self, record: Any, *, reads: bool, sets: bool) -> None: ...


_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
current = _recorder.get


def recording(recorder: Recorder | None) -> setting:
    return setting({_recorder: recorder})


_NOT_CAPTURING = nullcontext()


def paused() -> AbstractContextManager[object]:
    """Leave out work that is done once and is no part of a step, such as making an optimizer's state."""
    return (
        _NOT_CAPTURING if current() is None else setting({**recording(None).values, **listening(None).values})
    )


def guard(getter: Callable[[], Any]) -> Any:
    """Give `getter()`. A capture is replayed only while that stays equal."""
    value = getter()
    if recorder := current():
        recorder.guards.append((getter, value))
    return value


def depends_on(*state: object) -> None:
    """A capture is replayed only while these tensors, and lists and dicts of them, stay as they are now."""
    if recorder := current():
        for each in state:
            recorder.depends_on(each)


def on_host(
    effect: Callable[[], object], changed: Sequence[object] = (), calls: Sequence[object] = ()
) -> None:
    """Call a function now, and again in each replay. It must not use what the step computes.

    `changed` has the containers that it may change and that a user's code may read. `calls` has the
    functions that it calls and that may be a user's, or raise.
    """
    if recorder := current():
        recorder.add_effect(effect, changed, calls)
    with paused():
        effect()


def give_up(reason: str) -> None:
    """Keep this call from being replayed. `reason` goes on from "the function"."""
    if recorder := current():
        recorder.give_up(reason)


def refuse_reading(x: Any) -> None:
    """Call this before a tensor's values leave anyfloat's kernels."""
    batches.refuse_reading(x)
    if (recorder := current()) and not recorder.is_constant(x):
        recorder.refuse(
            "reads a tensor on the host",
            "Return the tensor and read it outside, and use `where` in place of `if` and of masks",
        )
