"""Guarding a capture by the objects that it reads, such as modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anyfloat.core.capture import Recorder, current
from anyfloat.process.locks import Lock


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
_watches_lock = Lock()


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
