"""What anyfloat holds of a device's memory."""

import operator
from dataclasses import dataclass

from anyfloat.errors import ArgumentError
from anyfloat.runtime.devices import DeviceLike, resolve

__all__ = ["MemoryInfo", "empty_cache", "info", "set_cache_limit"]


@dataclass(frozen=True)
class MemoryInfo:
    """A device's memory in bytes. `free` includes `cached`; it and `total` are None where unknown."""

    allocated: int
    cached: int
    cache_limit: int
    free: int | None
    total: int | None


def info(device: DeviceLike = None) -> MemoryInfo:
    """The bytes in tensors, those kept for reuse, and the device's own figures.

    >>> import anyfloat as af
    >>> x = af.zeros(1 << 20, dtype="e2m1")
    >>> af.memory.info("cpu").allocated >= 1 << 19
    True
    """
    chosen = resolve(device)
    allocator = chosen._allocator
    free, total = chosen._driver.memory()
    cached = allocator.cached()
    return MemoryInfo(
        allocator.in_use(), cached, allocator.limit, None if free is None else free + cached, total
    )


def empty_cache(device: DeviceLike = None) -> None:
    """Give the memory that is kept for reuse back to the system.

    >>> import anyfloat as af
    >>> af.memory.empty_cache()
    """
    resolve(device)._allocator.empty()


def set_cache_limit(nbytes: int, device: DeviceLike = None) -> None:
    """Keep at most so many bytes of freed blocks of 64 KiB and more. The default is an eighth of the memory.

    >>> import anyfloat as af
    >>> af.memory.set_cache_limit(af.memory.info().cache_limit)
    """
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise ArgumentError(f"set_cache_limit: expected a number of bytes, got {nbytes!r}")
    allocator = resolve(device)._allocator
    allocator.limit = operator.index(nbytes)
    allocator.trim()
