"""`jit`: trace a function as it runs, and replay the graph for as long as the function would do the same."""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from anyfloat.core import capture, interception
from anyfloat.core.symbols import Symbol
from anyfloat.errors import OperandError
from anyfloat.process.locks import Lock
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.plans import Plan, current_listener
from anyfloat.transforms.jit.captures import Capture, captured, mode
from anyfloat.transforms.jit.keys import Arguments
from anyfloat.transforms.jit.state import profiling

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_log = logging.getLogger("anyfloat.jit")
#: The most captures that one function keeps. Each that has been replayed holds its intermediates' memory.
_MAX_CAPTURES = 16
#: A capture costs several plain calls. So each is paid for from a credit that calls earn, and a function
#: whose captures are of no use ends up running as it would without `jit`.
_CAPTURE_COST = 256
#: A capture that fails, or that evicts another, costs this much.
_FAILURE_COST = 1024
_REPLAY_EARNS = 4
_MAX_CREDIT = 20 * _CAPTURE_COST

_explained: ContextVar[list[Plan] | None] = ContextVar("explained", default=None)


def explaining(plans: list[Plan]) -> setting:
    """Have each jitted function put the plans of its replay in the place of those that it adds to a list."""
    return setting({_explained: plans})


class _Jitted:
    """A jitted function's captures, and its credit for making more."""

    def __init__(self, function: Callable[..., Any], *, is_strict: bool) -> None:
        self._function = function
        self._lock = Lock()
        #: The captures of each key, with the newest first; and all of them, with the oldest first.
        self.captures: dict[Any, tuple[Capture, ...]] = {}
        self._by_age = deque[tuple[Any, Capture]]()
        self.credit = _MAX_CREDIT
        #: Whether a function that could never be replayed raises, which only its first call does.
        self._is_strict = is_strict

    def call_unreplayed(self, arguments: Arguments, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self.credit = min(self.credit + 1, _MAX_CREDIT)
        if arguments.key in self.captures:
            self._drop_stale(arguments.key)
        if self.credit < _CAPTURE_COST or not _can_capture(arguments):
            return self._function(*given, **keywords)
        returned, outcome = captured(self._function, given, keywords, is_strict=self._is_strict)
        self._is_strict = False
        if isinstance(outcome, str):
            self.credit -= _FAILURE_COST
            self._report(outcome)
        else:
            self.credit -= _CAPTURE_COST if len(self._by_age) < _MAX_CAPTURES else _FAILURE_COST
            if self.captures:
                _log.debug("%s is captured again, for other arguments or state", self._name)
            self._keep(arguments.key, outcome)
        return returned

    def call_observed(self, given: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call the function inside `explain`, a checkpoint or another capture, which must see its ops."""
        plans = _explained.get()
        if plans is None or capture.current() or not _can_capture(Arguments(given, keywords, ())):
            return self._function(*given, **keywords)
        start = len(plans)
        returned, outcome = captured(self._function, given, keywords, is_strict=False)
        if isinstance(outcome, str):
            self._report(outcome)
        else:
            plans[start:] = [each.plan for each in outcome.replay.graph.nodes if each.plan]
        return returned

    @property
    def _name(self) -> str:
        return str(getattr(self._function, "__qualname__", type(self._function).__qualname__))

    def _report(self, obstacle: str) -> None:
        _log.info("%s is not replayed, since it %s", self._name, obstacle)

    def _keep(self, key: Any, new: Capture) -> None:
        with self._lock:
            self._by_age.append((key, new))
            self.captures[key] = (new, *self.captures.get(key, ()))
            if len(self._by_age) > _MAX_CAPTURES:
                self._drop(*self._by_age[0])

    def _drop_stale(self, key: Any) -> None:
        for each in self.captures.get(key, ()):
            if each.is_stale:
                self._drop(key, each)

    def _drop(self, key: Any, old: Capture) -> None:
        with self._lock:
            self._by_age = deque(each for each in self._by_age if each[1] is not old)
            self.captures[key] = tuple([each for each in self.captures.get(key, ()) if each is not old])
            if not self.captures[key]:
                del self.captures[key]


def _is_mapped(given: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """A replay knows nothing of the stand-ins of `vmap`. It is for a `jit` around that to capture them."""
    return bool(batches.entered() or batches.innermost(Arguments(given, keywords, ()).tensors))


def _can_capture(arguments: Arguments) -> bool:
    """A gradient that flows into an argument, or a value of a fused function, needs the function itself."""
    has_history = any(x._record and x._record.parents for x in arguments.tensors)
    return not has_history and Symbol not in map(type, arguments.objects) and profiling.is_available()


def jit(fn: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """Give a function that does what `fn` does, with the same bits, gradients and effects, but faster.

    A call's ops are traced, fused and replayed without Python, for as long as the arguments have the same
    shapes and formats and all that `fn` can reach is unchanged. That may be a whole training step. A call
    that changes Python state, or returns a tensor that gradients flow through, runs `fn` itself. A replay
    leaves out printing and logging.

    >>> import anyfloat as af
    >>> total = af.zeros(())
    >>> @af.jit
    ... def step(x):
    ...     total[...] += x.sum()
    ...     return x * total
    >>> [step(af.ones(2)).tolist() for _ in range(3)]
    [[2.0, 2.0], [4.0, 4.0], [6.0, 6.0]]
    """
    if not callable(fn):
        raise OperandError(f"jit: expected a function, got {type(fn).__name__}")
    return replayed(fn, is_strict=True)


def replayed(fn: Callable[Parameters, Result], *, is_strict: bool) -> Callable[Parameters, Result]:
    jitted = _Jitted(fn, is_strict=is_strict)

    @functools.wraps(fn, updated=())
    def call(*given: Any, **keywords: Any) -> Any:
        if (interceptor := interception.current()) is not None and interceptor.key is None:
            return fn(*given, **keywords)
        if batches.in_use and _is_mapped(given, keywords):
            return fn(*given, **keywords)
        if current_listener() is not None:
            return jitted.call_observed(given, keywords)
        if jitted.credit < _CAPTURE_COST and not jitted.captures:
            jitted.credit += 1
            return fn(*given, **keywords)
        arguments = Arguments(given, keywords, mode())
        for each in jitted.captures.get(arguments.key, ()):
            if (inputs := each.inputs_for(arguments.tensors)) is not None:
                jitted.credit += _REPLAY_EARNS
                return each.run(inputs)
        return jitted.call_unreplayed(arguments, given, keywords)

    return call
