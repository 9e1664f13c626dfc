"""The allocator of a device with one stream: freed blocks wait for the next tensor of about their size.

A finalizer can run on any thread, even in the middle of an allocation. So there is no lock: the state is
deques and dicts, each changed in single steps.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter, methodcaller

from anyfloat.backends.driver import Driver
from anyfloat.runtime.allocator import Allocator, Storage

#: Below this size each class keeps a bounded number of blocks, and nothing is counted on the way.
_LARGE = 64 << 10
_SMALL_BYTES_KEPT = 1 << 20
_new = object.__new__


class _Block:
    __slots__ = ("address", "freed_at", "give_back", "memory", "size_class")

    def __init__(self, size_class: SizeClass) -> None:
        self.size_class, self.freed_at = size_class, 0
        self.address, self.memory = size_class.allocator.fresh(size_class.size)
        self.give_back = partial(methodcaller("give_back", self), size_class)
        size_class.blocks[self.address] = self
        size_class.allocator.choose_ways_back(size_class)

    def drop(self) -> None:
        del self.size_class.blocks[self.address], self.give_back  # which refers to the block


class _Lease(Storage):
    """A block in use. It goes back to its class when the last tensor on it is gone."""

    __slots__ = ()
    owner: _Block
    is_pooled = True
    # Python drops a Ctrl-C that it answers inside a finalizer, so usually this runs no Python code.
    __del__ = property(attrgetter("owner.give_back"))


class SizeClass:
    """The blocks of one size."""

    def __init__(self, allocator: ClassAllocator, size: int) -> None:
        self.allocator, self.size = allocator, size
        #: Every block, in use or idle, by address. Held here, a block is never part of a tensor's garbage,
        #: whose finalizers would all run although the block is used again.
        self.blocks: dict[int, _Block] = {}
        self.idle: deque[_Block] = deque()
        #: For a small class, the most blocks that stay idle.
        self.room = min(_SMALL_BYTES_KEPT // size, 256)
        self.give_back: Callable[[_Block], None] = allocator.release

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
        return sum(each.size * len(each.blocks) for each in list(self._classes.values())) - self.cached()

    def choose_ways_back(self, changed: SizeClass | None = None) -> None:
        """While all the blocks that there are could stay idle, a freed one needs no `release`.

        It looks at one small class, or else at all the large ones.
        """
        classes: tuple[SizeClass, ...]
        if changed and changed.size < _LARGE:
            classes, fit = (changed,), len(changed.blocks) <= changed.room
        else:
            classes, fit = (
                self._large,
                sum([each.size * len(each.blocks) for each in self._large]) <= self.limit,
            )
        for each in classes:
            each.give_back = each.idle.append if fit else self.release

    def release(self, block: _Block) -> None:
        """Keep a large block for a while, and a small one if its class has room."""
        own = block.size_class
        if own.size >= _LARGE:
            block.freed_at = next(self._clock)
            own.idle.append(block)
            self.trim()
        elif len(own.idle) < own.room:
            own.idle.append(block)
        else:
            block.drop()
            self.choose_ways_back(own)

    def trim(self) -> None:
        """Give back the large blocks that have been idle longest, down to the limit."""
        while sum([each.size * len(each.idle) for each in self._large]) > self.limit:
            with suppress(IndexError, ValueError):  # another thread took the block
                oldest = min(
                    (each for each in self._large if each.idle), key=lambda each: each.idle[0].freed_at
                )
                oldest.idle.popleft().drop()
        self.choose_ways_back()

    def empty(self) -> None:
        for each in list(self._classes.values()):
            with suppress(IndexError):
                while True:
                    each.idle.pop().drop()
