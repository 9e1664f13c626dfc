"""Memory from the operating system, aligned to cache lines."""

import ctypes
import mmap
from contextlib import suppress

from anyfloat.backends.cpu import system

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
#: Smaller blocks come from the heap, where they cost no system call.
_MAP_FROM = 128 << 10
#: The system promises memory that it may not have, so larger requests are checked first.
_CHECK_FROM = 128 << 20


def allocate(nbytes: int) -> tuple[int, object]:
    """The address of `nbytes` bytes of zeros, and the object that owns them."""
    if nbytes >= _CHECK_FROM and nbytes > (system.available_memory() or nbytes):
        raise MemoryError
    alignment = _HUGE_PAGE if nbytes >= _HUGE_PAGE else _ALIGNMENT
    owner = bytearray(nbytes + alignment) if nbytes < _MAP_FROM else _map(nbytes + alignment)
    address = ctypes.addressof(ctypes.c_char.from_buffer(owner))
    skipped = -address % alignment
    if isinstance(owner, mmap.mmap) and nbytes >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel without huge pages
            owner.madvise(mmap.MADV_HUGEPAGE, skipped, nbytes - nbytes % _HUGE_PAGE)
    return address + skipped, owner


def _map(nbytes: int) -> mmap.mmap:
    try:
        if hasattr(mmap, "MAP_PRIVATE"):  # the default would share the pages with a forked child
            return mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        return mmap.mmap(-1, nbytes)
    except (OSError, OverflowError):
        raise MemoryError from None
