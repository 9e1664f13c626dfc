"""Noting each Python function that a capture runs, through the interpreter's hook for profilers."""

import gc
import sys
from collections.abc import Callable
from functools import partial
from inspect import CO_GENERATOR
from types import CodeType, FrameType
from typing import Any, TypeVar

from anyfloat.core import capture
from anyfloat.process.interrupts import deferring_signals
from anyfloat.process.scopes import natively
from anyfloat.transforms.jit.state import trust
from anyfloat.transforms.jit.state.obstacles import Obstacle
from anyfloat.transforms.jit.state.reachable import Reachable

Result = TypeVar("Result")
#: Code that these modules call is no part of the captured function.
_ASIDES = (
    "_frozen_importlib",
    "anyfloat.backends.",
    "anyfloat.runtime.",
    "importlib._bootstrap",
    "logging",
    "warnings",
)


def is_ours() -> bool:
    """Whether the hook is a capture's, which another can join."""
    return hasattr(sys.getprofile(), "guests")


def is_available() -> bool:
    """Whether the hook is free. A profiler of the user's keeps it."""
    return sys.getprofile() is None


class Profiler:
    def __init__(self, state: Reachable, obstacle: Obstacle) -> None:
        self._state = state
        self._obstacle = obstacle
        self._was_collecting = gc.isenabled()
        #: It is native code, so no interrupt comes between its steps.
        self._stop = natively(
            partial(sys.setprofile, None), gc.enable if self._was_collecting else gc.isenabled
        )
        #: The code that needs no further look, by its identity.
        self._settled: dict[int, CodeType] = {}

    def run(self, work: Callable[[], Result]) -> Result:
        """Call `work` under the hook, with the collector off, since that would run unrelated code.

        The hook also runs where Python would drop an interrupt, or leak a lock for it. So one that arrives in
        the hook is answered when an ordinary function next starts.
        """
        if is_ours():
            return self._run_as_guest(work)
        settled = self._settled
        guests: list[Profiler] = []

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if event == "call":
                if answers and not frame.f_code.co_flags & CO_GENERATOR:
                    answers.pop(0)()
                if id(frame.f_code) not in settled:
                    self._starts(frame)
                for guest in guests:
                    if id(frame.f_code) not in guest._settled and capture.current() is not None:
                        guest._account_for(frame)

        vars(hook)["guests"] = guests
        with deferring_signals(hook.__code__) as answers:
            try:
                if self._was_collecting:  # or else another thread may be about to turn it on again
                    gc.disable()
                sys.setprofile(hook)
                result = work()
                if sys.getprofile() is not hook:
                    self._obstacle.add("replaces the interpreter's profiler")
                return result
            finally:
                self._stop()

    def _run_as_guest(self, work: Callable[[], Result]) -> Result:
        hook = sys.getprofile()
        guests = vars(hook)["guests"]
        try:
            guests.append(self)
            result = work()
            if sys.getprofile() is not hook:
                self._obstacle.add("is part of a call that cannot be replayed")
            return result
        finally:
            guests.remove(self)

    def _starts(self, frame: FrameType) -> None:
        if self._obstacle.reason:
            self._stop()
        elif capture.current() is not None:  # what is paused runs once, or again in each replay
            self._account_for(frame)

    def _account_for(self, frame: FrameType) -> None:
        code = frame.f_code
        module = str(frame.f_globals.get("__name__"))
        if self._state.starts(code) or trust.is_pure(module) or trust.is_replayable_part(module):
            self._settled[id(code)] = code
            return
        is_called_by_user = frame.f_back is not None and self._state.is_running(frame.f_back.f_code)
        if trust.is_own(module):
            if is_called_by_user and not trust.is_replayable_method(module, code.co_name):
                self._obstacle.add(f"calls {module}.{code.co_qualname}, which a replay would leave out")
        elif is_called_by_user or not (trust.is_dependency(module) or _is_aside(frame)):
            self._obstacle.add(f"runs {module}.{code.co_qualname}, and nothing shows how it gets there")


def _is_aside(frame: FrameType | None) -> bool:
    """Whether a frame runs for an import, a message or a device, as do hooks, handlers and added drivers."""
    while frame and frame.f_code is not Profiler.run.__code__:
        if str(frame.f_globals.get("__name__")).startswith(_ASIDES):
            return True
        frame = frame.f_back
    return False
