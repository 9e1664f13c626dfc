"""What the caching allocators share. Fresh memory costs more than most kernels, so freed memory is kept."""

from __future__ import annotations

import gc
import itertools
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Protocol

from anyfloat.backends.driver import Driver
from anyfloat.errors import AllocationError
from anyfloat.runtime.exposure import Exposure

_LARGEST = 1 << 60
#: It ticks whenever a storage is made.
clock = itertools.count()


class Storage:
    """Bytes on a device. `owner` keeps foreign memory alive.

    `version` counts the writes to them, and `rewrites` those that gradients flow through. That is negative
    once a view has superseded its base. They have an `exposure` once they have been shared with another
    library. `savers` refers weakly to the operands on them that the tape keeps.
    """

    __slots__ = (
        "__weakref__",
        "address",
        "allocation",
        "backing",
        "exposure",
        "made_at",
        "nbytes",
        "owner",
        "rewrites",
        "savers",
        "version",
        "whole",
        "writable",
    )
    #: Whether the memory is an allocator's, and so is used again when the storage is gone.
    is_pooled = False
    #: Set only on the codes of a block tensor that anyfloat has allocated: that tensor's spec.
    whole: Any
    #: These two are set only under `vmap`; see `batches.py`.
    backing: Any
    allocation: Any

    def __init__(
        self, address: int, nbytes: int, owner: object, *, writable: bool, exposure: Exposure | None = None
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner
        self.made_at = next(clock)
        self.version = 0
        self.rewrites = 0
        self.writable = writable
        self.exposure = exposure
        self.savers: set[Any] | None = None


class Size(Protocol):
    def take(self) -> Storage:
        """Uninitialised memory: a multiple of 64 bytes, which goes back when the storage is gone."""


class Allocator(ABC):
    #: The most bytes that stay cached.
    limit: int

    def __init__(self, name: str, driver: Driver) -> None:
        self._name = name
        self._driver = driver
        self.largest = driver.capabilities.largest_buffer or _LARGEST

    @abstractmethod
    def size_class(self, nbytes: int) -> Size: ...

    @abstractmethod
    def in_use(self) -> int: ...

    @abstractmethod
    def cached(self) -> int: ...

    @abstractmethod
    def trim(self) -> None:
        """Give cached memory back, down to the limit."""

    @abstractmethod
    def empty(self) -> None: ...

    def _check_size(self, nbytes: int) -> None:
        if nbytes > self.largest:
            raise self._refusal(nbytes)

    def make_room(self) -> None:
        gc.collect()
        self.empty()

    def fresh(self, nbytes: int) -> tuple[int, object]:
        with suppress(MemoryError):
            return self._driver.allocate(nbytes)
        self.make_room()
        try:
            return self._driver.allocate(nbytes)
        except MemoryError:
            raise self._refusal(nbytes) from None

    def _refusal(self, nbytes: int) -> AllocationError:
        if nbytes > self.largest and (limit := self._driver.capabilities.buffer_limit):
            return AllocationError(
                f"cannot allocate {nbytes:,} bytes on {self._name}: its limit {limit} is "
                f"{self.largest:,} for one tensor. Split the tensor, or use a narrower format"
            )
        free, total = self._driver.memory()
        known = (
            ""
            if free is None or total is None
            else f", and {_format_bytes(free)} of {_format_bytes(total)} are free"
        )
        return AllocationError(
            f"cannot allocate {_format_bytes(nbytes)} on {self._name}: "
            f"{_format_bytes(self.in_use())} are in tensors and {_format_bytes(self.cached())} "
            f"cached{known}. Use a smaller shape or a narrower format"
        )


def _format_bytes(nbytes: int) -> str:
    unit = max(nbytes.bit_length() - 1, 0) // 10
    if unit > 6:
        return f"over 2^{nbytes.bit_length() - 1} bytes"
    return f"{nbytes / 1024**unit:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[unit]}"
