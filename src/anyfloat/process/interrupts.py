"""Ways to run code that a Ctrl-C must not cut in two.

Python raises `KeyboardInterrupt` in the main thread, between almost any two steps of Python code. Inside a
library's bindings that can free an object twice, and inside a finalizer the exception is printed and dropped.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, TypeVar

from anyfloat.process.locks import Lock

Result = TypeVar("Result")
#: Ctrl-C's handler is put back last, so that it cannot keep the others from being put back.
_ENDING_SIGNALS: list[int] = [
    getattr(signal, name) for name in ("SIGTERM", "SIGALRM", "SIGINT") if hasattr(signal, name)
]


class _Jobs:
    """The work under way in `uninterrupted` and `imported`. A fork and the interpreter's exit wait for it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.turn = threading.Condition()
        self.threads: set[int] = set()

    def run(self, work: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        thread = threading.get_ident()
        if thread in self.threads:
            return work(*arguments)
        with self.turn:
            self.threads.add(thread)
        try:
            return work(*arguments)
        finally:
            with self.turn:
                self.threads.discard(thread)
                self.turn.notify_all()

    def close(self) -> None:
        """Wait for the work of other threads, and let no more begin."""
        self.turn.acquire()
        self.turn.wait_for(lambda: self.threads <= {threading.get_ident()})

    def reopen(self) -> None:
        self.turn.release()

    def wait(self) -> None:
        self.close()
        self.reopen()


_jobs = _Jobs()
#: Is held while the main thread's work runs in another.
_handed_over = Lock()
atexit.register(_jobs.wait)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_jobs.close, after_in_parent=_jobs.reopen, after_in_child=_jobs.reset)


def uninterrupted(work: Callable[..., Result], /, *arguments: Any) -> Result:
    """Give `work(*arguments)`, which runs to its end whatever happens to the caller.

    The main thread hands the work to another and waits, so an interrupt is answered at once. The work then
    finishes by itself. It must not need a lock that the caller holds.
    """
    thread = threading.get_ident()
    if thread in _jobs.threads or thread != threading.main_thread().ident or sys.is_finalizing():
        return _jobs.run(work, arguments)
    results: list[Result] = []
    errors: list[BaseException] = []
    # The classes of `threading` are Python code, which an interrupt can leave broken.
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            with _handed_over:
                results.append(_jobs.run(work, arguments))
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    with _handed_over:
        pass  # work that an earlier interrupt left behind must not pile up
    if not start_thread(copy_context().run, run):
        return _jobs.run(work, arguments)
    done.acquire()
    if errors:
        raise errors.pop()
    return results.pop()


def _is_inside(frame: FrameType | None, code: CodeType) -> bool:
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


class deferring_signals:
    """Answer Ctrl-C, a request to end and a timer's alarm after a block that is too short to hand over.

    With `inside`, only those are deferred that arrive while that code runs. The block may answer them sooner,
    from the list that it is given.
    """

    def __init__(self, inside: CodeType | None = None) -> None:
        self._inside = inside
        self._handlers: dict[int, Callable[..., object]] = {}
        self._answers: list[Callable[[], object]] = []

    def __call__(self, number: int, frame: FrameType | None) -> None:
        answer = partial(self._handlers[number], number, frame)
        if self._inside is None or _is_inside(frame, self._inside):
            self._answers.append(answer)
        else:
            answer()

    def __enter__(self) -> list[Callable[[], object]]:
        for number in _ENDING_SIGNALS if threading.get_ident() == threading.main_thread().ident else ():
            handler = signal.getsignal(number)
            if self._inside and isinstance(handler, deferring_signals) and handler._inside is self._inside:
                handler = handler._handlers[number]  # an interrupt has kept an earlier block from ending
            if callable(handler):
                self._handlers[number] = handler
        try:
            for number in self._handlers:
                signal.signal(number, self)
        except BaseException:
            self.__exit__()
            raise
        return self._answers

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) is self:
                signal.signal(number, handler)
        while self._answers:
            self._answers.pop(0)()


@cache
def loaded(load: Callable[..., Result], /, *arguments: Hashable) -> Result:
    """Call a function that imports modules, once. A child that was forked meanwhile would wait for ever.

    It stays on the caller's thread, which may hold the locks of other imports.
    """
    with deferring_signals():
        return _jobs.run(load, arguments)


def imported(name: str) -> Any:
    """Import a module on first use."""
    return loaded(import_module, name)


def start_thread(work: Callable[..., object], /, *arguments: Any) -> bool:
    """Start a daemon thread in one step. It gives False if the system has no more threads."""
    try:
        _thread.start_new_thread(work, arguments)
    except RuntimeError:
        return False
    return True


class Finalized:
    """An object that calls its `_finalizer` when it is gone, with no Python code on the way.

    The finalizer must be native too, as a `partial` of a deque's `append` is, so that it drops no interrupt.
    """

    _finalizer: Callable[[], object] = tuple
    __del__ = property(attrgetter("_finalizer"))
