"""The boundary of a public op, where `af.precision` and a sweep take hold.

An op may be many primitives, with wide sums or float indices between them. So a format is imposed on what the
op gives its caller, and the ops that it calls itself run as they always do.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, cast

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.process.scopes import changing, setting

Function = TypeVar("Function", bound=Callable[..., Any])
#: An op computes from its operands, tests them and gives no float, moves their values unchanged, makes a
#: tensor from numbers, draws a random one, or writes its `values` into its first operand.
Role = Literal["computes", "tests", "moves", "makes", "draws", "writes"]


class Operation(NamedTuple):
    name: str
    function: Callable[..., Any]
    role: Role = "computes"
    #: The same op written with public ops, if `function` computes on the host.
    steps: Callable[..., Any] | None = None
    #: The `dtype=` that it was given when it was defined.
    result: Format | None = None
    #: Whether it can be traced into one kernel with the casts around it.
    is_elementwise: bool = False
    #: Whether it is elementwise and only comes near the exact result, as `exp` does.
    approximates: bool = False
    #: For a fused function, the same with its steps rounded in a mode, and its results by a function.
    in_mode: Callable[[str, Callable[[Tensor], Tensor]], Callable[..., Any]] | None = None


class Origin(NamedTuple):
    """Where an op of an imported graph came from: a module's dotted path, and a "file:line"."""

    layer: str
    line: str


class Interceptor(ABC):
    #: Interceptors with equal keys do the same and note nothing, so `jit` may replay under them.
    key: Hashable | None = None
    #: The format of a layer that is made without a `dtype=`, if not float32.
    default: Format | None = None
    #: The rounding mode of ops and casts, unless it is to nearest even.
    mode: str | None = None

    @abstractmethod
    def run(self, op: Operation, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Give the op's result. The ops that are called meanwhile are not intercepted."""


#: A watcher is told of a tensor whose values leave anyfloat's kernels, and of what takes them.
Watcher = Callable[[Any, str], None]

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_mode: ContextVar[str | None] = ContextVar("mode", default=None)
current = _interceptor.get
origin = _origin.get
#: While an intercepted op runs, the mode of its narrow accumulators and other steps, if any.
rounding_mode = _mode.get
rounding_steps = partial(changing, _mode)
suspended = partial(changing, _interceptor, None)


def intercepting(interceptor: Interceptor | None) -> setting:
    return setting({_interceptor: interceptor})


def coming_from(place: Origin) -> setting:
    return setting({_origin: place})


def watching(watcher: Watcher | None) -> setting:
    return setting({_watcher: watcher})


def note_escape(x: Any, taker: str) -> None:
    """Call this before an op computes with a tensor's values anywhere but in our kernels."""
    if watcher := _watcher.get():
        watcher(x, taker)


def note_reading(x: Any, taker: str) -> None:
    """Call this before handing a tensor's values to the caller. What an op reads itself does not count."""
    if current() is not None:
        note_escape(x, taker)


def intercepted(op: Operation, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
    interceptor = current()
    assert interceptor is not None
    try:
        _interceptor.set(None)
        result: Tensor = interceptor.run(op, arguments, keywords)
    finally:  # It is one native call, which no interrupt can come before.
        _interceptor.set(interceptor)
    return result


def _boundary(role: Role, function: Function, steps: Callable[..., Any] | None = None) -> Function:
    op = Operation(function.__name__.strip("_"), function, role, steps)

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        if current() is None:
            return function(*arguments, **keywords)
        return intercepted(op, arguments, keywords)

    return cast(Function, public)


def operation(function: Function) -> Function:
    """Mark a public op that computes. Views, casts and ops that give only indices need no mark."""
    return _boundary("computes", function)


def operation_with_steps(steps: Callable[..., Any]) -> Callable[[Function], Function]:
    """Mark a public op that computes on the host, and that `steps` can do in any format instead."""
    return lambda function: _boundary("computes", function, steps)


def movement(function: Function) -> Function:
    """Mark a public op that copies its operands' values to other places."""
    return _boundary("moves", function)


def creation(function: Function) -> Function:
    """Mark a public op that makes a tensor from numbers, and has a `dtype=`."""
    return _boundary("makes", function)


def distribution(function: Function) -> Function:
    """Mark a public op that draws random floats."""
    return _boundary("draws", function)


def assignment(function: Function) -> Function:
    """Mark a public op that writes its parameter `values` into its first operand."""
    return _boundary("writes", function)


def uninfluenced(function: Function) -> Function:
    """Mark a function whose own ops keep their formats, such as one that loads a file."""

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        with suspended():
            return function(*arguments, **keywords)

    return cast(Function, public)
