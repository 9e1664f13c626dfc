"""What code that has state on the host tells `jit`, so that a replay stays true.

Outside `jit` it costs next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Protocol

from anyfloat.errors import CaptureError
from anyfloat.process.scopes import setting
from anyfloat.runtime.plans import listening


class Recorder(Protocol):
    #: What each guard gave, and the functions that are called before each replay, in order.
    guards: list[tuple[Callable[[], Any], Any]]
    effects: list[Callable[[], object]]

    def allocated(self, x: Any) -> None: ...

    def constant(self, x: Any) -> None:
        """Note a tensor that holds Python numbers."""

    def is_constant(self, x: Any) -> bool: ...

    def uploaded(self, work: Callable[[int, int], object], source: Any, target: Any) -> None:
        """`work` takes the address to write to, and the one to read."""

    def checked(self, flag: Any, error: type[Exception], text: str) -> None: ...

    def close_checks(self) -> bool:
        """Give whether a GPU has been given a check since this was last called."""

    def called(self, work: Callable[..., Any], reads: Sequence[Any], results: Sequence[Any]) -> None: ...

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
    """`getter()`. A capture is replayed only while that stays equal."""
    value = getter()
    if recorder := current():
        recorder.guards.append((getter, value))
    return value


def on_host(effect: Callable[[], object]) -> None:
    """Call a function now, and again before each replay. It must not use what the step computes."""
    if recorder := current():
        recorder.effects.append(effect)
    with paused():
        effect()


def refuse_reading(x: Any) -> None:
    """For a tensor whose values are about to leave anyfloat's kernels."""
    if (recorder := current()) and not recorder.is_constant(x):
        raise CaptureError(
            "jit: the function reads a tensor on the host, and a replay would keep to the first values. "
            "Return the tensor and read it outside, and use `where` in place of `if` and of masks"
        )
