"""What `no_grad` and `autocast` share: a setting for a `with` block, or for a decorated function."""

import functools
import inspect
from abc import ABC
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from anyfloat.process.scopes import Scope

Function = TypeVar("Function", bound=Callable[..., Any])


class DecoratingScope(Scope, ABC):
    def __call__(self, fn: Function, /) -> Function:
        """The body of a generator or a coroutine has the setting too, and whoever resumes it does not."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return fn(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            return (yield from self._stepped(fn(*arguments, **keywords)))

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await fn(*arguments, **keywords)

        if inspect.isgeneratorfunction(fn):
            return cast(Function, functools.wraps(fn)(generate))
        return cast(Function, functools.wraps(fn)(wait if inspect.iscoroutinefunction(fn) else call))

    def _stepped(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = body.send
        given = None
        while True:
            try:
                with self:
                    value = resume(given)
            except StopIteration as end:
                return end.value
            try:
                resume = body.send
                given = yield value
            except BaseException as error:  # closing it included
                resume = body.throw
                given = error
