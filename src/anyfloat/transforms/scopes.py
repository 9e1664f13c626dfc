"""What `no_grad`, `precision` and `autocast` share: a setting for a `with` block or a decorated function."""

import functools
import inspect
from abc import ABC
from collections.abc import AsyncGenerator, Callable, Generator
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

        async def stream(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
            body = fn(*arguments, **keywords)
            resumed = body.asend(None)
            while True:
                try:
                    with self:
                        value = await resumed
                except StopAsyncIteration:
                    return
                try:
                    resumed = body.asend((yield value))
                except BaseException as error:  # closing it included
                    resumed = body.athrow(error)

        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(fn):
            wrapper = generate
        elif inspect.iscoroutinefunction(fn):
            wrapper = wait
        elif inspect.isasyncgenfunction(fn):
            wrapper = stream
        return cast(Function, functools.wraps(fn)(wrapper))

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
