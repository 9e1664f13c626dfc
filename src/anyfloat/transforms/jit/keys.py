"""What `jit` tells the arguments of its calls apart by."""

import dataclasses
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.runtime.views import View
from anyfloat.transforms.pytree import children, is_plain_node

_NUMPY_SCALARS = [each for each in set(np.sctypeDict.values()) if issubclass(each, np.number | np.bool_)]
#: The classes whose objects count by their value alone.
PLAIN = frozenset((bool, int, float, complex, str, bytes, type(None), *_NUMPY_SCALARS))
_EXACT = frozenset((bool, int, str, bytes, type(None)))


class _Identity:
    """An argument that counts as the object that it is. A snapshot has what is in it."""

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other._value is self._value


def is_skewed(x: View) -> bool:
    """Whether `view(dtype)` has left it at a place that is no whole number of elements into its storage."""
    return x._fields[0] != x._storages[0].address


def signature(x: Tensor | None) -> Any:
    """All that the launches on an input depend on, but its place."""
    if x is None:
        return None
    storage = x._storages[0]
    if x._fields == (storage.address, 0) and storage.writable:
        return x._spec
    phases = [
        offset * format.storage_bits & 127
        for offset, (_, format, _) in zip(x._fields[1::2], x.dtype.planes, strict=True)
    ]
    if len(phases) == 1 and not phases[0] and storage.writable and not is_skewed(x):
        return x._spec
    return x._spec, storage.writable, is_skewed(x), *phases


def plain_key(given: Any) -> Any:
    """A float counts by its bits, which tell -0 from 0, and equal themselves for NaN."""
    kind = type(given)
    return kind, given if kind in _EXACT else np.asarray(given).tobytes()


class Arguments:
    """The arguments of a call, taken apart."""

    __slots__ = ("containers", "key", "objects", "tensors")

    def __init__(self, given: tuple[Any, ...], keywords: dict[str, Any], mode: tuple[Any, ...]) -> None:
        self.tensors: list[Tensor] = []
        #: Those that may have state, and the lists and dicts that were taken apart.
        self.objects: list[Any] = []
        self.containers: list[Any] = []
        parts: list[Any] = [mode]
        for each in given:  # `map` would leave the interpreter's loop for each
            parts.append(self._key(each))
        key = tuple(parts)
        if keywords:
            key += (*keywords, *map(self._key, keywords.values()))
        if len(self.tensors) > 1 and len({*map(id, self.tensors)}) < len(self.tensors):
            first: dict[int, int] = {}
            key += tuple([first.setdefault(id(x), number) for number, x in enumerate(self.tensors)])
        self.key = key

    def _key(self, given: Any) -> Any:
        kind = type(given)
        if kind is Tensor:
            self.tensors.append(given)
            if given._record is None and not hasattr(given, "_frozen_record"):
                return signature(given)
            return signature(given), given._record, getattr(given, "_frozen_record", None)
        if kind in PLAIN:
            return plain_key(given)
        if is_plain_node(given):
            self.containers.append(given)
            self.objects.append(kind)
            names = map(self._key, given) if isinstance(given, dict) else ()
            return kind, *names, *map(self._key, children(given))
        self.objects.append(given)
        return _object_key(given)


def _object_key(given: Any) -> Any:
    """What cannot change counts by its parts, so that a new and equal one needs no new capture."""
    kind = type(given)
    if kind in PLAIN:
        return plain_key(given)
    if kind is tuple:
        return kind, *map(_object_key, given)
    if kind in (slice, range):
        return kind, *map(_object_key, (given.start, given.stop, given.step))
    if dataclasses.is_dataclass(kind) and vars(kind).get("__hash__") and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        names = getattr(given, "__dict__", None) or [each.name for each in dataclasses.fields(given)]
        return kind, *[(name, _object_key(getattr(given, name, None))) for name in names]
    return _Identity(given)
