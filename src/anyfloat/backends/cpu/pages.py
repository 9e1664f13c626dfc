"""Memory from the operating system, aligned to cache lines."""

import ctypes
import mmap
from contextlib import suppress
from functools import partial
from itertools import starmap

from anyfloat.backends.cpu import system
from anyfloat.process.interrupts import Finalized

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
#: Smaller blocks come from the heap, where they cost no system call.
_MAP_FROM = 16 << 10
#: Blocks of up to a quarter of this share huge pages. A model's many matrices are read a third faster so.
_SLAB = 32 << 20
_HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
#: The system promises memory that it may not have, so larger requests are checked first.
_CHECK_FROM = 128 << 20


class _Slab:
    """A mapping whose pages are handed out once, in order. It is unmapped when the last piece is gone."""

    def __init__(self, nbytes: int) -> None:
        # Windows charges for every page that is mapped, so nothing is added where it would gain nothing.
        alignment = _HUGE_PAGE if _HAS_HUGE_PAGES else mmap.PAGESIZE
        self.memory = _map(nbytes + alignment - mmap.PAGESIZE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.next = -self.address % alignment
        self.end = self.next + nbytes
        self.is_huge = False
        with suppress(AttributeError, OSError):  # a system without huge pages
            self.memory.madvise(mmap.MADV_HUGEPAGE, self.next, nbytes - nbytes % _HUGE_PAGE)
            self.is_huge = True


class _Piece(Finalized):
    """Some pages of a slab, which go back to the system when it is gone."""

    def __init__(self, slab: _Slab, nbytes: int) -> None:
        self.start = slab.next
        slab.next += nbytes
        advice = [(mmap.MADV_DONTNEED, self.start, nbytes)]
        if slab.is_huge:  # the system would fill the hole again, to make its page huge
            first = self.start - (slab.address + self.start) % _HUGE_PAGE
            advice.insert(0, (mmap.MADV_NOHUGEPAGE, first, slab.next - first))
        self._finalizer = partial(list, starmap(slab.memory.madvise, advice))


#: Slabs with room. A thread takes one out while it cuts a piece, so no lock is needed.
_open_slabs: list[_Slab] = []


def allocate(nbytes: int) -> tuple[int, object]:
    """The address of `nbytes` bytes of zeros, and the object that owns them."""
    if nbytes >= _CHECK_FROM and nbytes > (system.available_memory() or nbytes):
        raise MemoryError
    if nbytes < _MAP_FROM:
        owner = bytearray(nbytes + _ALIGNMENT)
        address = ctypes.addressof(ctypes.c_char.from_buffer(owner))
        return address + -address % _ALIGNMENT, owner
    if nbytes > _SLAB // 4 or not _HAS_HUGE_PAGES:
        slab = _Slab(nbytes)
        return slab.address + slab.next, slab
    nbytes += -nbytes % mmap.PAGESIZE
    try:
        slab = _open_slabs.pop()
    except IndexError:
        slab = _Slab(_SLAB)
    slab = slab if slab.next + nbytes <= slab.end else _Slab(_SLAB)
    piece = _Piece(slab, nbytes)
    _open_slabs.append(slab)
    return slab.address + piece.start, piece


def _map(nbytes: int) -> mmap.mmap:
    try:
        if hasattr(mmap, "MAP_PRIVATE"):  # the default would share the pages with a forked child
            return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        return mmap.mmap(-1, nbytes)
    except (OSError, OverflowError):
        raise MemoryError from None
