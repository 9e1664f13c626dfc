"""The caching allocator of a device with streams: the driver's segments, split into spans that coalesce.

A free span serves only the stream that it was taken for, where order makes reuse safe at once. If other
streams used it, it first waits for their events. A finalizer only notes that a span was freed.
"""

from __future__ import annotations

import bisect
from collections import deque
from dataclasses import dataclass
from functools import partial

from anyfloat.process.interrupts import Finalized
from anyfloat.process.locks import Lock
from anyfloat.runtime import loans
from anyfloat.runtime.allocator import Allocator, Storage
from anyfloat.runtime.queues import AccessHistory, Mark, Queue, Queues, SharedStorage

#: Requests up to this size share segments of this size.
#: A larger request splits a span only if more than this is left.
SMALL = 1 << 20
_SMALL_STEP = 512
_LARGE_STEP = 128 << 10

#: Free spans by size and then by address.
_Pool = list[tuple[int, int, "_Span"]]


@dataclass(eq=False, slots=True)
class _Span:
    address: int
    size: int
    queue: Queue
    pool: _Pool
    #: The span's neighbours in its segment.
    before: _Span | None = None
    after: _Span | None = None
    is_free: bool = False

    def add_to_pool(self) -> None:
        self.is_free = True
        bisect.insort(self.pool, (self.size, self.address, self))

    def remove_from_pool(self) -> None:
        self.is_free = False
        del self.pool[bisect.bisect_left(self.pool, (self.size, self.address))]

    def split(self, size: int) -> None:
        """Keep so many bytes, and free the rest."""
        rest = _Span(self.address + size, self.size - size, self.queue, self.pool, self, self.after)
        if self.after:
            self.after.before = rest
        self.size = size
        self.after = rest
        rest.add_to_pool()

    def absorb_next(self) -> None:
        assert self.after
        self.size += self.after.size
        self.after = self.after.after
        if self.after:
            self.after.before = self


class _Lease(SharedStorage, Finalized):
    is_pooled = True


@dataclass(frozen=True)
class _Size:
    allocator: SpanAllocator
    size: int

    def take(self) -> Storage:
        return self.allocator.take(self.size)


class SpanAllocator(Allocator):
    def __init__(self, name: str, queues: Queues) -> None:
        super().__init__(name, queues.driver)
        self._queues = queues
        self._lock = Lock()
        self._pools: dict[tuple[Queue, bool], _Pool] = {}
        self._freed: deque[tuple[_Span, AccessHistory]] = deque()
        self._waiting: deque[tuple[_Span, list[Mark]]] = deque()
        self._reserved = 0
        self._in_use = 0
        self.limit = self.largest
        queues.driver.make_room = self.make_room

    def size_class(self, nbytes: int) -> _Size:
        self._check_size(nbytes)
        step = _SMALL_STEP if nbytes <= SMALL else _LARGE_STEP
        return _Size(self, max(-(-nbytes // step), 1) * step)

    def take(self, size: int) -> Storage:
        queue = self._queues.current()
        with self._lock:
            self._collect()
            pool = self._pools.setdefault((queue, size <= SMALL), [])
            span = self._best_fit(pool, size) or self._new_span(queue, pool, size)
            if span.size - size > (0 if size <= SMALL else SMALL):
                span.split(size)
            self._in_use += span.size
            if self._reserved - self._in_use > self.limit:
                self._release(self.limit)
        lease = _Lease(span.address, span.size, span, writable=True)
        lease.users = AccessHistory((queue, queue.tick))
        lease._finalizer = partial(self._freed.append, (span, lease.users))
        return lease

    def _best_fit(self, pool: _Pool, size: int) -> _Span | None:
        position = bisect.bisect_left(pool, (size, 0))
        if position == len(pool):
            return None
        span = pool[position][2]
        span.remove_from_pool()
        return span

    def _new_span(self, queue: Queue, pool: _Pool, size: int) -> _Span:
        try:
            address, _ = self.fresh(max(size, SMALL))
        except MemoryError:
            if span := self._best_fit(pool, size):  # the collection may have freed part of a segment
                return span
            raise
        self._reserved += max(size, SMALL)
        return _Span(address, max(size, SMALL), queue, pool)

    def _collect(self, *, waits: bool = False) -> None:
        """Take in the spans that were freed. Events are polled in order, up to the first that is not done."""
        while self._freed:
            span, users = self._freed[0]
            marks = [Mark(each) for each in users.queues() if each is not span.queue]
            self._freed.popleft()
            self._in_use -= span.size
            if marks:
                self._waiting.append((span, marks))
            else:
                self._coalesce(span)
        while self._waiting:
            for mark in self._waiting[0][1]:
                if waits:
                    mark.finish()
                elif not mark.is_done():
                    return
            self._coalesce(self._waiting.popleft()[0])

    @staticmethod
    def _coalesce(span: _Span) -> None:
        if span.after and span.after.is_free:
            span.after.remove_from_pool()
            span.absorb_next()
        if span.before and span.before.is_free:
            span = span.before
            span.remove_from_pool()
            span.absorb_next()
        span.add_to_pool()

    def _release(self, kept: int) -> None:
        """Give whole free segments back, the largest first, until no more than `kept` bytes are cached."""
        spans = (
            span for pool in self._pools.values() for _, _, span in pool if not span.before and not span.after
        )
        addresses = []
        for span in sorted(spans, key=lambda span: -span.size):
            if self._reserved - self._in_use > kept:
                span.remove_from_pool()
                self._reserved -= span.size
                addresses.append(span.address)
        if addresses:
            self._queues.driver.free(addresses)

    def in_use(self) -> int:
        with self._lock:
            self._collect()
            return self._in_use

    def cached(self) -> int:
        with self._lock:
            self.trim()
            return self._reserved - self._in_use

    def trim(self) -> None:
        with self._lock:
            self._collect()
            self._release(self.limit)

    def empty(self) -> None:
        loans.settle()
        with self._lock:
            self._collect(waits=True)
            self._release(0)
