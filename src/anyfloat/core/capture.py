"""What code that has state on the host tells `jit`, so that a replay stays true.

Outside `jit` it costs next to nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from anyfloat.errors import CaptureError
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

    def called(self, work: Callable[..., Any], reads: Sequence[Any], results: Sequence[Any]) -> None: ...

    def touches_gradient(self, record: Any, *, reads: bool, sets: bool) -> None: ...


_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
current = _recorder.get


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    token = _recorder.set(recorder)
    try:
        yield
    finally:
        _recorder.reset(token)


@contextmanager
def paused() -> Iterator[None]:
    """For work that is done once and is no part of a step, such as making an optimizer's state."""
    if current() is None:
        yield
        return
    with recording(None), listening(None):
        yield


def guard(getter: Callable[[], Any]) -> Any:
    """`getter()`. A capture is replayed only while that stays equal."""
    value = getter()
    if recorder := current():
        recorder.guards.append((getter, value))
    return value


class Watched:
    """An object whose attributes a replay depends on, if the captured function has read any of them."""

    #: A replay needs its result to stay equal. Whatever changes that must then call `changed`.
    _watched_state: Callable[[], object]


class _Watch:
    """The objects that one capture has read. They are asked only if `changed` has been called since."""

    epoch = object()

    def __init__(self) -> None:
        self.states: dict[int, tuple[Watched, object]] = {}
        #: Those that the function made, whose state counts as it is left.
        self.made: list[Watched] = []
        self._checked: object = None

    def note(self, owner: Watched) -> None:
        self.states[id(owner)] = owner, None  # since finding its state reads it too
        self.states[id(owner)] = owner, owner._watched_state()

    def holds(self) -> bool:
        epoch = _Watch.epoch
        if epoch is not self._checked and all(
            owner._watched_state() == state for owner, state in self.states.values()
        ):
            self._checked = epoch
        return epoch is self._checked


#: For each capture that is under way, in any thread.
_watches: dict[Recorder | None, _Watch] = {}
_watches_lock = threading.Lock()


def _noting_read(owner: Watched, name: str) -> Any:
    if (watch := _watches.get(current())) and id(owner) not in watch.states:
        watch.note(owner)
    return object.__getattribute__(owner, name)


@contextmanager
def watching(recorder: Recorder) -> Iterator[None]:
    """Guard a capture by the `Watched` objects that it reads.

    Their class has the hook only meanwhile, since it makes every read of an attribute several times slower.
    """
    watch = _Watch()
    with _watches_lock:
        _watches[recorder] = watch
        Watched.__getattribute__ = _noting_read  # type: ignore[assignment,method-assign]
    try:
        yield
    finally:
        with _watches_lock:
            del _watches[recorder]
            if not _watches:
                del Watched.__getattribute__
    for each in watch.made:
        watch.note(each)
    if watch.states:
        recorder.guards.append((watch.holds, True))


def made(owner: Watched) -> None:
    """For an object that is about to be set up."""
    if watch := _watches.get(current()):
        watch.states[id(owner)] = owner, None
        watch.made.append(owner)


def changed() -> None:
    _Watch.epoch = object()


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
