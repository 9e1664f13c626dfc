"""Memory on the host for a tensor that comes from a file."""

import ctypes
from collections.abc import Callable
from typing import IO, TypeAlias

import numpy as np

from anyfloat.core.tensor import Tensor, wrap
from anyfloat.io.checks import Unreadable
from anyfloat.runtime import batches
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec

#: Such a function gives an uninitialised tensor on the host for a spec that has no gaps.
Allocate: TypeAlias = Callable[[Spec], Tensor]
#: A zip file's reader makes a copy of all that one call asks for.
_PIECE_BYTES = 1 << 20


def tensor_on(spec: Spec, address: int, owner: object) -> Tensor:
    """A row-major tensor on host memory that `owner` keeps alive. The caller has checked its length."""
    storages = []
    for nbytes in spec.plane_bytes:
        storages.append(Storage(address, nbytes, owner, writable=True))
        address += nbytes
    return on_storages(spec, storages)


def on_storages(spec: Spec, storages: list[Storage]) -> Tensor:
    return wrap(spec, tuple(storages), tuple(field for each in storages for field in (each.address, 0)))


def allocate_cached(spec: Spec) -> Tensor:
    """Allocate a tensor in the caching allocator's memory.

    `jit` is not told, or it would take that for a temporary of the function.
    """
    return on_storages(spec, [CPU._allocator.size_class(nbytes).take() for nbytes in spec.plane_bytes])


def allocate_uncached(spec: Spec) -> Tensor:
    """Allocate a tensor that only passes through.

    The caching allocator would keep a block of each size that came by.
    """
    return on_storages(spec, [*map(uncached_storage, spec.plane_bytes)])


def uncached_storage(nbytes: int) -> Storage:
    memory = np.empty(nbytes, np.uint8)
    return Storage(memory.ctypes.data, nbytes, memory, writable=True)


def read_planes(stream: IO[bytes], x: Tensor) -> Tensor:
    """Fill a tensor that has just been allocated."""
    batches.note_write(x)
    for storage, nbytes in zip(x._storages, x._spec.plane_bytes, strict=True):
        for begin in range(0, nbytes, _PIECE_BYTES):
            piece = (ctypes.c_char * min(_PIECE_BYTES, nbytes - begin)).from_address(storage.address + begin)
            if stream.readinto(piece) != len(piece):  # type: ignore[attr-defined]
                raise Unreadable("it is cut short")
    return x
