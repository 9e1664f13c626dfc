"""What `jit` tells its captures apart by."""

import dataclasses
from typing import Any

import numpy as np

from anyfloat.core.apply import as_tensor
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor
from anyfloat.runtime.views import View

#: What counts by its value alone.
PLAIN = (bool, int, float, complex, str, bytes, type(None), np.number, np.bool_)
_INEXACT = (float, complex, np.inexact)


class _Identity:
    """An argument that cannot be a key by itself."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def is_skewed(x: View) -> bool:
    """Whether `view(dtype)` has left it at a place that is no whole number of elements into its storage."""
    return x._fields[0] != x._storages[0].address


def signature(x: Tensor | None) -> Any:
    """All that the launches on an input depend on, but its place."""
    if x is None:
        return None
    phases = [
        offset * format.storage_bits & 127
        for offset, (format, _) in zip(x._fields[1::2], x._spec.planes, strict=True)
    ]
    return x._spec, x._storages[0].writable, is_skewed(x), *phases


def plain_key(given: Any) -> Any:
    """`repr` tells -0 from 0, and equals itself for NaN."""
    return type(given), repr(given) if isinstance(given, _INEXACT) else given


def key_of(given: Any, tensors: list[Tensor] | None) -> Any:
    """Of some arguments. Their tensors are added to a list; without one, they must stay the same objects."""
    if isinstance(given, Tensor | np.ndarray):
        if tensors is None:
            return _Identity(given)
        x = as_tensor("jit", given)
        tensors.append(x)
        return None if type(x) is Symbol else (signature(x), x._record)
    if isinstance(given, list | tuple):
        return type(given), *[key_of(each, tensors) for each in given]
    if isinstance(given, dict):
        return type(given), *[(name, key_of(each, tensors)) for name, each in given.items()]
    if isinstance(given, PLAIN):
        return plain_key(given)
    try:
        hash(given)
    except TypeError:
        return _Identity(given)
    if dataclasses.is_dataclass(given) and type(given).__eq__ is not object.__eq__:
        # Its own `==` would compare tensors elementwise.
        compared = [getattr(given, each.name, None) for each in dataclasses.fields(given) if each.compare]
        return type(given), key_of(compared, None)
    return plain_key(given)
