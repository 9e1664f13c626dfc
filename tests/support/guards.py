"""`--guard-pages`: every buffer on the CPU has its exact size, and touches a page that stops the process."""

import ctypes
import mmap

from anyfloat.backends.cpu import pages
from anyfloat.kernels.cpu.sizes import STREAM_FROM
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.size_classes import ClassAllocator, SizeClass
from anyfloat.transforms.jit.state import profiling

SIDES = ("start", "end")


def allocate(nbytes, side):
    """Both sides have such a page, and the buffer touches the one that is named."""
    # Stores that bypass the caches are the only ones that need an aligned buffer.
    nbytes += -nbytes % 64 if nbytes >= STREAM_FROM else 0
    inner = nbytes + -nbytes % mmap.PAGESIZE
    owner = pages._map(inner + 2 * mmap.PAGESIZE)
    first = ctypes.addressof(ctypes.c_char.from_buffer(owner)) + mmap.PAGESIZE
    for page in (first - mmap.PAGESIZE, first + inner):
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0):
            raise MemoryError
    return first + (inner - nbytes) * (side == "end"), owner


class Exact(SizeClass):
    """No block is used again, so an access to a freed one stops the process too."""

    def take(self):
        lease = super().take()
        lease.owner.give_back = lease.owner.drop
        return lease


def install(side):
    """Call it before the first tensor is made."""
    usual = ClassAllocator.size_class

    def size_class(allocator, nbytes):
        if allocator is not CPU._allocator:
            return usual(allocator, nbytes)
        allocator._check_size(nbytes)
        return allocator._classes.setdefault(nbytes, Exact(allocator, max(nbytes, 1)))

    pages.allocate = lambda nbytes: allocate(nbytes, side)
    CPU._allocator._cuts_memory = False
    ClassAllocator.size_class = size_class
    profiling._ASIDES += (__name__,)  # or `jit` would take this allocator for unknown code, and not replay
