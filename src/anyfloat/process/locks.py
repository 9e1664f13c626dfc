"""Locks that a forked child can take, although the thread that held them is not there."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

_locks: set[weakref.ref[Lock]] = set()


class Lock:
    """A reentrant lock for `with`. Taking and releasing it run no Python code, so no interrupt leaks it."""

    __slots__ = ("__weakref__", "_native")

    def __init__(self) -> None:
        self._native = threading.RLock()
        _locks.add(weakref.ref(self, _locks.discard))

    if TYPE_CHECKING:

        def __enter__(self) -> bool: ...

        def __exit__(self, *error: object) -> None: ...

    else:
        __enter__ = property(attrgetter("_native.__enter__"))
        __exit__ = property(attrgetter("_native.__exit__"))


def _renew_locks() -> None:
    for reference in list(_locks):
        if lock := reference():
            lock._native = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """As in `functools`, without the lock of Python 3.11. The first value to be ready stays."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self._function = function
            self.__doc__ = function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._function.__name__, self._function(instance))
