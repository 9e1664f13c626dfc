"""Blocks that give context variables a value, and that no interrupt can leave switched on.

An `__exit__` that is written in Python can be interrupted before its first line, so this one is native code.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any, Self

Values = Mapping[ContextVar[Any], Any]

_exhaust = deque[object](maxlen=0).extend
#: It calls its first argument. Like any C function, it ignores the three more that `with` gives it.
_call_first = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 5)(("PyObject_CallNoArgs", ctypes.pythonapi))


def natively(*steps: Callable[[], object]) -> Callable[[], Any]:
    """Give a call that runs some native steps once, in turn, with no Python code between them."""
    return partial(_exhaust, map(call, steps))


class _Stack:
    """The open blocks that set some variables."""

    def __init__(self) -> None:
        #: What ends the innermost one.
        self.undo = ContextVar[Callable[[], None]]("undo", default=lambda: None)
        self.exit = partial(_call_first, map(call, iter(self.undo.get, None)).__next__)


_stacks: dict[tuple[ContextVar[Any], ...], _Stack] = {}


def _stack_for(values: Values) -> _Stack:
    variables = tuple(values)
    return _stacks.get(variables) or _stacks.setdefault(variables, _Stack())


class _Exit:
    def __get__(self, scope: Scope | None, owner: type) -> Callable[..., None]:
        if scope is None:  # as `ExitStack` looks it up
            return lambda scope, *error: scope.__exit__(*error)
        return _stack_for(scope._values()).exit


class Scope(ABC):
    """A `with` block that sets some context variables. One object may be entered often, in any threads."""

    @abstractmethod
    def _values(self) -> Values: ...

    def __enter__(self) -> Self:
        values = self._values()
        innermost = _stack_for(values).undo
        restores = [partial(variable.set, variable.get()) for variable in (*values, innermost)]
        undo = natively(*restores)
        try:
            innermost.set(undo)
            for variable, value in values.items():
                variable.set(value)
        except BaseException:
            undo()
            raise
        return self

    if TYPE_CHECKING:

        def __exit__(self, *error: object) -> None: ...

    else:
        __exit__ = _Exit()


class setting(Scope):
    def __init__(self, values: Values) -> None:
        self.values = values

    def _values(self) -> Values:
        return self.values


_UNCHANGED = nullcontext()


def changing(variable: ContextVar[Any], value: Any) -> AbstractContextManager[object]:
    """Give a block that sets one variable, and is cheap if that has the value already. Enter it at once."""
    return _UNCHANGED if variable.get() is value else setting({variable: value})
