"""A weak dictionary that drops no interrupt. That of `weakref` runs Python code when a key is gone."""

import weakref
from typing import Generic, TypeVar

from anyfloat.process.interrupts import Finalized

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakMap(Finalized, Generic[Key, Value]):
    """A mapping that does not keep its keys alive. An entry goes with its key."""

    def __init__(self) -> None:
        self.entries: dict[weakref.ref[Key], Value] = {}
        self._finalizer = self.entries.clear  # the references' callbacks make a cycle with it

    def __setitem__(self, key: Key, value: Value) -> None:
        self.entries[weakref.ref(key, self.entries.pop)] = value

    def __contains__(self, key: Key) -> bool:
        return weakref.ref(key) in self.entries

    def get(self, key: Key) -> Value | None:
        return self.entries.get(weakref.ref(key))

    def items(self) -> list[tuple[Key, Value]]:
        entries = [(reference(), value) for reference, value in self.entries.copy().items()]
        return [(key, value) for key, value in entries if key is not None]

    def values(self) -> list[Value]:
        return [value for _, value in self.items()]
