"""anyfloat's tensors for the inputs of compiled graphs, kept from call to call while they are up to date."""

from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch

from anyfloat.core.fingerprints import Fingerprint
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.quantizers import packed
from anyfloat.frontends.torch.tensors import borrowed, place_of
from anyfloat.runtime.devices import Device

#: The mirror of each living tensor, by its identity. This is several times as quick as a weak dictionary.
_mirrors: dict[int, "Mirror"] = {}
#: How often each storage has been found written to.
_writes = WeakKeyDictionary[torch.UntypedStorage, int]()


class Mirror:
    """A tensor on the memory of one of PyTorch's, and its copies in other formats or on other devices."""

    def __init__(self, x: torch.Tensor) -> None:
        self._forgetter = ref(x, partial(_mirrors.pop, id(x)))
        self.place = place_of(x)
        self.shared = borrowed(x)
        self._copies: dict[Hashable, Tensor] = {}
        self._stamp: Any = None
        self._fingerprint: Fingerprint | None = None

    def converted(self, x: torch.Tensor, format: Format | None, axis: int, device: Device) -> Tensor:
        """Give a weight in a format, with blocks along an axis. It is packed again only after a write."""
        if self._has_changed(x):
            self._copies.clear()
        key = (format, axis, device)
        if key not in self._copies:
            copy = self.shared if format is None else packed(self.shared, format, axis)
            self._copies[key] = copy.to_device(device)
        return self._copies[key]

    def _has_changed(self, x: torch.Tensor) -> bool:
        before = self._stamp
        self._stamp = (0 if x.is_inference() else x._version, _count_writes(x))
        if self._stamp[1] is not None:
            return bool(self._stamp != before)
        if self._stamp == before and self._fingerprint and self._fingerprint.matches(self.shared):
            return False
        self._fingerprint = Fingerprint(self.shared)
        return True


def mirror_of(x: torch.Tensor) -> Mirror:
    mirror = _mirrors.get(id(x))
    if mirror is None or mirror.place != place_of(x):
        mirror = Mirror(x)
        _mirrors[id(x)] = mirror
    return mirror


def _count_writes(x: torch.Tensor) -> int | None:
    """Give a number that changes when a tensor's memory is written to, or None if PyTorch cannot tell.

    A write through `.data` leaves `_version` as it is. But a lazy clone marks the storage as copy-on-write,
    and any write clears the mark, without a copy once the clone has gone. Memory that is mapped from a file
    or shared with NumPy cannot be resized, and cannot be watched so.
    """
    storage = x.untyped_storage()
    if not storage.resizable():
        return None
    if not torch._C._is_cow_tensor(x):  # type: ignore[attr-defined]
        try:
            torch._lazy_clone(x.detach())
        except RuntimeError:  # another allocator owns it, such as that of shared memory
            return None
        _writes[storage] = _writes.get(storage, 0) + 1
    return _writes.get(storage)
