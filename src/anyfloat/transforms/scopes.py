"""What `no_grad` and `autocast` share: a setting for a `with` block, or for a decorated function."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
#: The blocks that are open, innermost last. They are kept here so that threads can share one scope.
_entered: ContextVar[tuple[tuple["Scope", AbstractContextManager[Any]], ...]] = ContextVar(
    "scopes", default=()
)


class Scope(ABC):
    @abstractmethod
    def _setting(self) -> AbstractContextManager[Any]: ...

    def __enter__(self) -> None:
        setting = self._setting()
        setting.__enter__()
        _entered.set((*_entered.get(), (self, setting)))

    def __exit__(self, *error: object) -> None:
        entered = list(_entered.get())
        # A generator that yields inside a block may leave it out of turn.
        _, setting = entered.pop(max(n for n, (scope, _) in enumerate(entered) if scope is self))
        _entered.set(tuple(entered))
        setting.__exit__(None, None, None)

    def __call__(self, fn: Function, /) -> Function:
        """The body of a generator or a coroutine has the setting too, and whoever resumes it does not."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._setting():
                return fn(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            return (yield from self._stepped(fn(*arguments, **keywords)))

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with self._setting():
                return await fn(*arguments, **keywords)

        if inspect.isgeneratorfunction(fn):
            return cast(Function, functools.wraps(fn)(generate))
        return cast(Function, functools.wraps(fn)(wait if inspect.iscoroutinefunction(fn) else call))

    def _stepped(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = body.send
        given = None
        while True:
            try:
                with self._setting():
                    value = resume(given)
            except StopIteration as end:
                return end.value
            try:
                resume = body.send
                given = yield value
            except BaseException as error:  # closing it included
                resume = body.throw
                given = error
