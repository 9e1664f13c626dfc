"""Tensors that are read only when they are asked for, so that a checkpoint need not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import TypeAlias

from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.io.host_memory import Allocate, allocate_cached, allocate_uncached
from anyfloat.layout import Shape
from anyfloat.ops.elementwise.casts import to_device
from anyfloat.runtime.devices import CPU, Device


@dataclass(frozen=True)
class LazyTensor:
    """A tensor's format and shape from a file's header, and a function that reads its values."""

    dtype: Format
    shape: Shape
    #: Each call gives a new tensor on the host. Its argument is the way to get memory for that.
    read: Callable[[Allocate], Tensor]
    #: Whether its file says that it holds values as they are, and not codes that need a scale.
    is_plain: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)


Entry: TypeAlias = Tensor | LazyTensor


def transposed(entry: Entry, axes: tuple[int, ...]) -> Entry:
    if isinstance(entry, Tensor):
        return entry.transpose(axes)
    shape = tuple(entry.shape[axis] for axis in axes)
    return LazyTensor(entry.dtype, shape, lambda allocate: entry.read(allocate).transpose(axes))


class LazyTensors(MutableMapping[str, Tensor]):
    """A dict whose every look-up reads a tensor anew. Its memory goes back to the system when it is dropped.

    `entries` gives each one's `dtype`, `shape` and `ndim` without reading it. The files stay open for as long
    as an entry needs them, so one that is deleted or renamed over still gives its old values. One that is
    changed in place raises `FileFormatError`.
    """

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries: dict[str, Entry] = dict(
            entries.entries if isinstance(entries, LazyTensors) else entries
        )

    def __getitem__(self, name: str) -> Tensor:
        entry = self.entries[name]
        return entry if isinstance(entry, Tensor) else entry.read(allocate_uncached)

    def take(self, name: str, device: Device) -> Tensor:
        """Remove a tensor that is to be kept as it is, and give it in the memory of a device's allocator."""
        entry = self.entries.pop(name)
        if isinstance(entry, LazyTensor):
            entry = entry.read(allocate_cached if device is CPU else allocate_uncached)
        return to_device(entry, device)

    def take_all(self, device: Device) -> dict[str, Tensor]:
        return {name: self.take(name, device) for name in list(self.entries)}

    def __setitem__(self, name: str, value: Entry) -> None:
        self.entries[name] = value

    def __delitem__(self, name: str) -> None:
        del self.entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
