"""The allocator of a device with one stream: freed blocks wait for the next tensor of about their size.

A finalizer can run on any thread, even in the middle of an allocation. So there is no lock: the state is
deques and dicts, each changed in single steps.
"""

from __future__ import annotations

import itertools
from collections import deque
from contextlib import suppress

from anyfloat.backends.driver import Driver
from anyfloat.runtime.allocator import Allocator, Storage

#: Below this size each class keeps a bounded number of blocks, and nothing is counted on the way.
_LARGE = 64 << 10
_SMALL_BYTES_KEPT = 1 << 20
_new = object.__new__


class _Block:
    __slots__ = ("address", "freed_at", "memory", "size_class")

    def __init__(self, size_class: SizeClass) -> None:
        self.size_class, self.freed_at = size_class, 0
        self.address, self.memory = size_class.allocator.fresh(size_class.size)
        size_class.allocator.blocks[self.address] = self


class _Lease(Storage):
    """A block in use. It goes back to its class when the last tensor on it is gone."""

    __slots__ = ()
    owner: _Block
    is_pooled = True

    def __del__(self) -> None:
        size_class = self.owner.size_class
        if len(size_class.idle) < size_class.kept_uncounted:
            size_class.idle.append(self.owner)
        else:
            size_class.allocator.release(self.owner)


class SizeClass:
    """The idle blocks of one size."""

    def __init__(self, allocator: ClassAllocator, size: int) -> None:
        self.allocator, self.size = allocator, size
        self.idle: deque[_Block] = deque()
        self.kept_uncounted = 0 if size >= _LARGE else min(_SMALL_BYTES_KEPT // size, 256)

    def take(self) -> Storage:
        try:
            block = self.idle.pop()
        except IndexError:
            block = None  # a refusal should not show this exception as its cause
        block = block or _Block(self)
        lease = _new(_Lease)  # a constructor would add a tenth to a small op
        lease.owner = block
        lease.address = block.address
        lease.nbytes = self.size
        lease.version = lease.rewrites = 0
        lease.writable = True
        return lease


class ClassAllocator(Allocator):
    def __init__(self, name: str, driver: Driver) -> None:
        super().__init__(name, driver)
        self._classes: dict[int, SizeClass] = {}
        self._large: tuple[SizeClass, ...] = ()
        self._clock = itertools.count()
        #: Every block, in use or idle, by address. Held here, a block is never part of a tensor's garbage,
        #: whose finalizers would all run although the block is used again.
        self.blocks: dict[int, _Block] = {}
        # Only large blocks count towards it.
        self.limit = min((driver.memory()[1] or 8 << 30) // 8, 4 << 30)

    def size_class(self, nbytes: int) -> SizeClass:
        """Sizes are rounded up by at most an eighth, to whole cache lines."""
        self._check_size(nbytes)
        step = max(1 << nbytes.bit_length() >> 4, 64)
        size = min(max(-(-nbytes // step), 1) * step, self.largest)
        if size not in self._classes:
            self._classes.setdefault(size, SizeClass(self, size))
            self._large = tuple(each for each in list(self._classes.values()) if each.size >= _LARGE)
        return self._classes[size]

    def cached(self) -> int:
        return sum(each.size * len(each.idle) for each in list(self._classes.values()))

    def in_use(self) -> int:
        return sum(block.size_class.size for block in list(self.blocks.values())) - self.cached()

    def release(self, block: _Block) -> None:
        """Keep a large block for a while, and give back a small one for which its class has no room."""
        if block.size_class.size < _LARGE:
            del self.blocks[block.address]
            return
        block.freed_at = next(self._clock)
        block.size_class.idle.append(block)
        self.trim()

    def trim(self) -> None:
        """Give back the large blocks that have been idle longest, down to the limit."""
        while sum([each.size * len(each.idle) for each in self._large]) > self.limit:
            with suppress(IndexError, ValueError):  # another thread took the block
                oldest = min(
                    (each for each in self._large if each.idle), key=lambda each: each.idle[0].freed_at
                )
                del self.blocks[oldest.idle.popleft().address]

    def empty(self) -> None:
        for each in list(self._classes.values()):
            with suppress(IndexError):
                while True:
                    del self.blocks[each.idle.pop().address]
