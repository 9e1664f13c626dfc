"""The allocator of a device with one stream: freed blocks wait for the next tensor of about their size.

Python drops a Ctrl-C that it answers inside a finalizer, so freeing a block runs no Python code: it only
joins its class's idle ones. While more could be idle than the cache may keep, a thread trims it now and then.
A finalizer can run on any thread, even in the middle of an allocation, so the state is deques and dicts, each
changed in single steps.
"""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from operator import attrgetter
from types import MethodType

from anyfloat.backends.driver import Driver
from anyfloat.process.interrupts import deferring_signals, start_thread
from anyfloat.runtime.allocator import Allocator, Storage, clock

#: Below this size each class keeps a bounded number of blocks, which do not count towards the limit.
_LARGE = 64 << 10
_SMALL_BYTES_KEPT = 1 << 20
_SMALL_BLOCKS_KEPT = 2048
#: The most bytes of one allocation that several blocks share.
_SHARED_BYTES = 8 << 10
_SECONDS_BETWEEN_TRIMS = 0.1
_new = object.__new__


class _Block:
    __slots__ = ("address", "give_back", "memory", "size_class", "taken_at")

    def __init__(self, size_class: SizeClass, address: int, memory: object) -> None:
        self.size_class = size_class
        self.taken_at = 0
        self.address = address
        self.memory = memory
        self.give_back = MethodType(size_class.give_back, self)
        size_class.blocks[self.address] = self

    def drop(self) -> None:
        del self.size_class.blocks[self.address], self.give_back  # which refers to the block


class _Lease(Storage):
    """A block in use. It goes back to its class when the last tensor on it is gone."""

    __slots__ = ()
    owner: _Block
    is_pooled = True
    __del__ = property(attrgetter("owner.give_back"))


class SizeClass:
    """The blocks of one size."""

    def __init__(self, allocator: ClassAllocator, size: int) -> None:
        self.allocator = allocator
        self.size = size
        #: Every block, in use or idle, by address. Held here, a block is never part of a tensor's garbage,
        #: whose finalizers would all run although the block is used again.
        self.blocks: dict[int, _Block] = {}
        self.idle: deque[_Block] = deque()
        self.give_back = self.idle.append
        #: For a small class, the most blocks that stay idle.
        self.room = min(_SMALL_BYTES_KEPT // size, _SMALL_BLOCKS_KEPT)

    def take(self) -> Storage:
        try:
            block = self.idle.pop()
        except IndexError:
            block = None  # a refusal should not show this exception as its cause
        block = block or self.allocator.new_block(self)
        lease = _new(_Lease)  # a constructor would add a tenth to a small op
        lease.owner = block
        lease.made_at = block.taken_at = next(clock)
        lease.address = block.address
        lease.nbytes = self.size
        lease.version = lease.rewrites = 0
        lease.exposure = lease.savers = None
        lease.writable = True
        return lease

    def keep_at_most(self, count: int) -> None:
        if len(self.idle) > count:
            # A driver's finalizer may be Python code, and another thread may take the block first.
            with deferring_signals(), suppress(IndexError):
                while len(self.idle) > count:
                    self.idle.popleft().drop()


class ClassAllocator(Allocator):
    def __init__(self, name: str, driver: Driver) -> None:
        super().__init__(name, driver)
        self._classes: dict[int, SizeClass] = {}
        self._cuts_memory = name == "cpu"  # Elsewhere an address may be only a handle.
        self._small: tuple[SizeClass, ...] = ()
        self._large: tuple[SizeClass, ...] = ()
        #: Until this time a thread is known to be trimming. It runs out by itself in a forked child.
        self._trimmed_until = 0.0
        # Only large blocks count towards the limit.
        self.limit = min((driver.memory()[1] or 8 << 30) // 8, 4 << 30)

    def size_class(self, nbytes: int) -> SizeClass:
        """The size class for a request. Sizes are rounded up by at most an eighth, to whole cache lines."""
        self._check_size(nbytes)
        step = max(1 << nbytes.bit_length() >> 4, 64)
        size = min(max(-(-nbytes // step), 1) * step, self.largest)
        if size not in self._classes:
            self._classes.setdefault(size, SizeClass(self, size))
            classes = list(self._classes.values())
            self._small = tuple(each for each in classes if each.size < _LARGE)
            self._large = tuple(each for each in classes if each.size >= _LARGE)
        return self._classes[size]

    def new_block(self, size_class: SizeClass) -> _Block:
        """Allocate a block. The cache is within its limit whenever the process grows by a large one."""
        is_large = size_class.size >= _LARGE
        if is_large:
            self._trim_large()
        size = size_class.size
        # A program that keeps many tiny tensors gets their blocks several at a time.
        count = min(len(size_class.blocks) // 16, _SHARED_BYTES // size) if self._cuts_memory else 1
        address, memory = self.fresh(size * max(count, 1))
        block = _Block(size_class, address, memory)
        size_class.idle.extend([_Block(size_class, address + n * size, memory) for n in range(1, count)])
        may_pass = self._large_may_pass_limit() if is_large else len(size_class.blocks) > size_class.room
        if may_pass:
            self._start_trimming()
        return block

    def cached(self) -> int:
        self.trim()
        return sum(each.size * len(each.idle) for each in list(self._classes.values()))

    def in_use(self) -> int:
        return sum(each.size * (len(each.blocks) - len(each.idle)) for each in list(self._classes.values()))

    def trim(self) -> None:
        for each in self._small:
            each.keep_at_most(each.room)
        self._trim_large()
        if self._may_pass_limits():
            self._start_trimming()

    def _trim_large(self) -> None:
        """Give back the blocks that were taken longest ago, down to the limit."""
        while sum([each.size * len(each.idle) for each in self._large]) > self.limit:
            with suppress(IndexError, ValueError):  # another thread took the block
                oldest = min(
                    (each for each in self._large if each.idle), key=lambda each: each.idle[0].taken_at
                )
                oldest.keep_at_most(len(oldest.idle) - 1)

    def _large_may_pass_limit(self) -> bool:
        return sum([each.size * len(each.blocks) for each in self._large]) > self.limit

    def _may_pass_limits(self) -> bool:
        return self._large_may_pass_limit() or any(len(each.blocks) > each.room for each in self._small)

    def _start_trimming(self) -> None:
        if time.monotonic() > self._trimmed_until:
            self._trimmed_until = time.monotonic() + 10 * _SECONDS_BETWEEN_TRIMS
            start_thread(self._keep_trimmed)

    def _keep_trimmed(self) -> None:
        """Trim until all blocks fit, or until this thread was held up for so long that another took over."""
        own = self._trimmed_until
        while own == self._trimmed_until and self._may_pass_limits():
            own = self._trimmed_until = time.monotonic() + 10 * _SECONDS_BETWEEN_TRIMS
            self.trim()
            time.sleep(_SECONDS_BETWEEN_TRIMS)
        if own == self._trimmed_until:
            self._trimmed_until = 0.0
            self.trim()

    def empty(self) -> None:
        for each in list(self._classes.values()):
            each.keep_at_most(0)
