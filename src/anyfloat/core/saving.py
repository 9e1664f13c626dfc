"""The operands that the tape keeps for a derivative, and how a change to one is noticed.

anyfloat's own writes count up a storage's version. Memory that another library can write to has no such
count, so an operand that lies there is kept with a fingerprint.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextvars import ContextVar

from anyfloat.core.fingerprints import Fingerprint
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import GradientError
from anyfloat.process.scopes import setting
from anyfloat.runtime import batches
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.exposure import Exposure

#: A deferral is told of a tensor that would be saved, and gives a way to get its values again.
Deferral = Callable[[Tensor], Callable[[], Tensor]]
_deferral: ContextVar[Deferral | None] = ContextVar("deferral", default=None)


def deferring(deferral: Deferral | None) -> setting:
    return setting({_deferral: deferral})


def is_deferring() -> bool:
    """Give whether the code that runs now is run twice, and must compute the same bits both times."""
    return _deferral.get() is not None


class Saved:
    """An operand as it was when an op read it."""

    __slots__ = ("__weakref__", "_again", "_fingerprint", "_tensor", "_versions", "_watched")

    def __init__(self, tensor: Tensor) -> None:
        deferral = _deferral.get()
        storages = () if deferral else tensor._storages
        self._again = deferral and deferral(tensor)
        self._tensor = wrap(tensor._spec, storages, tensor._fields)
        self._tensor._record = tensor._record
        #: Where the values lie, which for a stand-in of `vmap` is another tensor.
        self._watched = self._tensor
        if batches.in_use and storages:
            (self._watched,) = batches.underlying(self._tensor)
            storages = self._watched._storages
        self._versions = [storage.version for storage in storages]
        self._fingerprint = None
        for storage in storages:
            if storage.exposure is not None and storage.exposure.is_open():
                self._fingerprint = Fingerprint(tensor)
                break
            savers = storage.savers
            if savers is None:
                savers = storage.savers = set()
            savers.add(weakref.ref(self, savers.discard))

    def restore(self, name: str) -> Tensor:
        tensor = self._tensor
        if self._again:
            values = self._again()
            values._record = tensor._record
            return values
        if self._versions != [storage.version for storage in self._watched._storages]:
            raise _changed(name, tensor, "in place", "change a copy instead")
        if self._fingerprint and not self._fingerprint.matches(tensor):
            how = "through memory that it shares with NumPy or another library"
            raise _changed(name, tensor, how, "give the op a copy, as asarray(array, copy=True) makes")
        return tensor


def _changed(name: str, tensor: Tensor, how: str, way_out: str) -> GradientError:
    return GradientError(
        f"backward: an operand of {name} ({tensor.dtype}, shape {tensor.shape}) was changed {how} "
        f"after it was used, and its gradient needs the old values; {way_out}"
    )


def expose(storage: Storage) -> object:
    """Call this before another library gets at a storage. It must hold the result for as long as it can."""
    taken: dict[object, Fingerprint] = {}
    for reference in list(storage.savers or ()):
        if (saved := reference()) and not saved._fingerprint:
            view = (saved._watched._spec, saved._watched._fields)
            saved._fingerprint = taken[view] = taken.get(view) or Fingerprint(saved._watched)
    storage.savers = None
    storage.exposure = storage.exposure or Exposure(object())
    return storage.exposure.key
