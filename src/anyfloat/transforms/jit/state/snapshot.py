"""Some Python state as it was, in a form that is quick to compare with the present."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain, compress, count
from operator import attrgetter, call, is_, is_not
from types import MethodType
from typing import Any

from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.transforms.jit.keys import PLAIN, plain_key

_tensor_state = attrgetter("_fields", "_spec", "_record")


def _array_state(array: Array) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype, array.tobytes()


def _is_equal(old: Any, new: Any) -> bool:
    """Whether two objects that cannot change would do for each other."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if type(old) is tuple:
        return len(old) == len(new) and all(map(_is_equal, old, new))
    if type(old) is MethodType:
        return bool(old == new)
    return type(old) in PLAIN and plain_key(old) == plain_key(new)


class Snapshot:
    """Variables and attributes, the items of containers, where tensors lie, and the contents of arrays.

    Each kind is compared in one native loop, by identity. Only a difference is then looked at in Python.
    """

    def __init__(self) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._containers: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._tensors: list[Tensor] = []
        self._tensor_states: list[Any] = []
        self._arrays: list[Array] = []
        self._array_states: list[Any] = []
        #: Whether an object in it has been replaced. That one is seldom put back, and should be let go.
        self.is_stale = False

    @property
    def size(self) -> int:
        """About how many comparisons `holds` makes."""
        array_bytes = sum(each.nbytes for each in self._arrays)
        return len(self._values) + len(self._items) + 3 * len(self._tensors) + array_bytes // 256

    @property
    def has_arrays(self) -> bool:
        return bool(self._arrays)

    def read(self, reader: Callable[[], Any]) -> Any:
        """Give `reader()`, which is to stay as it is."""
        return self.expect(reader, reader())

    def expect(self, reader: Callable[[], Any], value: Any) -> Any:
        """Give back a value that `reader` gave earlier, and must give again."""
        self._values.append(value)
        self._readers.append(reader)
        return value

    def items(self, container: Collection[Any]) -> list[Any]:
        """Give the items of a list, a set or a view of a dict, which are to stay as they are."""
        items = list(container)
        self._containers.append(container)
        self._lengths.append(len(items))
        self._items += items
        return items

    def add_tensor(self, x: Tensor) -> None:
        self._tensors.append(x)
        self._tensor_states.append(_tensor_state(x))

    def add_array(self, array: Array) -> None:
        self._arrays.append(array)
        self._array_states.append(_array_state(array))

    def holds(self) -> bool:
        try:
            are_same = all(map(is_, map(call, self._readers), self._values))
            if not are_same and not self._are_equal(map(call, self._readers), self._values):
                return False
            if self._containers and not self._containers_hold():
                return False
        except (ValueError, ReferenceError, RuntimeError):  # a variable or an object has gone or is changing
            return False
        if self._tensors and [*map(_tensor_state, self._tensors)] != self._tensor_states:
            return False
        return not self._arrays or [*map(_array_state, self._arrays)] == self._array_states

    def _containers_hold(self) -> bool:
        if [*map(len, self._containers)] != self._lengths:
            return False
        return all(map(is_, chain.from_iterable(self._containers), self._items)) or self._are_equal(
            chain.from_iterable(self._containers), self._items
        )

    def _are_equal(self, present: Iterable[Any], kept: list[Any]) -> bool:
        """Compare the objects that are not the same ones. An equal one takes the old one's place."""
        new = list(present)
        for number in compress(count(), map(is_not, new, kept)):
            if not _is_equal(kept[number], new[number]):
                self.is_stale |= type(kept[number]) not in (*PLAIN, tuple)
                return False
            kept[number] = new[number]
        return True
