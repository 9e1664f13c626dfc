"""The streams of a device that has several, and the order between them.

Each piece of work gets a tick when it has been queued. Memory remembers the ticks of its last write and its
reads since, and a queue remembers how far it has waited for each other one. So work waits for what it depends
on, and for nothing that an event has covered already.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial

from anyfloat.backends.driver import Graph, StreamDriver
from anyfloat.process.interrupts import Finalized, uninterrupted
from anyfloat.process.locks import Lock
from anyfloat.process.scopes import setting
from anyfloat.runtime.allocator import Size, Storage

_graph_workspaces: ContextVar[dict[int, Storage] | None] = ContextVar("workspaces", default=None)


class Queue:
    """A stream of the driver's.

    It is never destroyed, but used again, with the memory that is cached for it.
    """

    def __init__(self, owner: Queues, handle: int) -> None:
        self.owner = owner
        self.handle = handle
        self.tick = 0
        self._ticks = itertools.count(1)
        self._seen: dict[Queue, int] = {}

    def advance(self) -> int:
        tick = self.tick = next(self._ticks)
        return tick

    def wait(self, mark: Mark) -> None:
        self.owner.driver.wait(self.handle, mark.event)
        self._seen[mark.queue] = max(self._seen.get(mark.queue, 0), mark.tick)

    def follow(self, other: Queue, tick: int) -> None:
        """See to it that later work here comes after a tick of another queue."""
        if other is not self and self._seen.get(other, 0) < tick:
            self.wait(Mark(other))


class Mark(Finalized):
    """An event, recorded after all that a queue has been given so far."""

    def __init__(self, queue: Queue, *, is_timed: bool = False) -> None:
        self.queue = queue
        self.tick = queue.tick
        spare = queue.owner.spare_events[is_timed]
        driver = queue.owner.driver
        try:
            self.event = spare.pop()
        except IndexError:
            self.event = driver.new_event(is_timed=is_timed)
        # A wait that has been queued keeps to the record that it saw.
        self._finalizer = partial(spare.append, self.event)
        driver.record(self.event, queue.handle)

    def is_done(self) -> bool:
        return self.queue.owner.driver.is_done(self.event)

    def finish(self) -> None:
        self.queue.owner.driver.finish(self.event)


class AccessHistory:
    """The queue and tick of the last write to some memory, and those of the reads since."""

    __slots__ = ("readers", "writer")

    def __init__(self, writer: tuple[Queue, int]) -> None:
        self.writer = writer
        self.readers: dict[Queue, int] = {}

    def queues(self) -> set[Queue]:
        return {self.writer[0], *self.readers}


class SharedStorage(Storage):
    """Memory that several queues may use."""

    __slots__ = ("users",)
    users: AccessHistory


class Queues:
    def __init__(self, driver: StreamDriver) -> None:
        self.driver = driver
        self.spare_events = {False: deque[int](), True: deque[int]()}
        self.spare = deque[Queue]()
        self._by_handle = {0: Queue(self, 0)}
        self._capture_handle = 0
        self._capture_lock = Lock()

    def current(self) -> Queue:
        return self._by_handle[self.driver.stream.get()]

    def take(self) -> Queue:
        """A queue that nobody else has. Its user gives it back to `spare`."""
        try:
            return self.spare.pop()
        except IndexError:
            return self._new()

    def _new(self) -> Queue:
        handle = self.driver.new_stream()
        return self._by_handle.setdefault(handle, Queue(self, handle))

    def workspace(self, size: Size, nbytes: int) -> Storage:
        """The workspace for one call of a vendor's library. A graph's calls share those that it keeps."""
        kept = _graph_workspaces.get()
        return size.take() if kept is None else kept[nbytes]

    def captured(self, work: Callable[[], object], workspaces: dict[int, Storage]) -> Graph:
        """Capture some work as a graph, on a stream that is kept for that.

        That stream does nothing else, so no other thread records an event in it meanwhile.
        """
        with self._capture_lock:
            self._capture_handle = self._capture_handle or self._new().handle
            with setting({self.driver.stream: self._capture_handle, _graph_workspaces: workspaces}):
                return uninterrupted(self.driver.graph_of, work)

    def in_order(
        self, work: Callable[[], object], reads: Iterable[Storage], writes: Iterable[Storage]
    ) -> None:
        """Queue some work on the current stream, after whatever else touches the same memory."""
        queue = self.current()
        read, written = (
            [each.users for each in group if isinstance(each, SharedStorage)] for group in (reads, writes)
        )
        for users in read:
            queue.follow(*users.writer)
        for users in written:
            for user in (users.writer, *users.readers.items()):
                queue.follow(*user)
        try:
            work()
        finally:
            tick = queue.advance()
            for users in read:
                users.readers[queue] = tick
            for users in written:
                users.writer = (queue, tick)
                users.readers = {}
