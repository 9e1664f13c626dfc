"""Memory on a device with streams that is shared with another library.

Neither side knows what the other has queued, so memory that one has let go of is kept until the whole device
has caught up. A finalizer only notes that a loan has ended.
"""

from collections import deque
from contextlib import suppress
from functools import partial

from anyfloat.process.interrupts import Finalized
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.exposure import ALWAYS
from anyfloat.runtime.queues import AccessHistory, Mark, Queues, SharedStorage

_ended: deque[tuple[Queues, object]] = deque()


class _Loan(Finalized):
    def __init__(self, queues: Queues, owner: object) -> None:
        self._finalizer = partial(_ended.append, (queues, owner))


def settle() -> None:
    """Let go of the memory of the loans that have ended. If there are any, it waits for their devices."""
    ended = []
    with suppress(IndexError):
        while True:
            ended.append(_ended.popleft())
    for queues in {queues for queues, _ in ended}:
        queues.driver.synchronize()


def lend(queues: Queues, storage: Storage, stream: int | None) -> object:
    """An object that keeps a storage for another library, whose stream now waits for all work on it."""
    settle()
    assert isinstance(storage, SharedStorage)
    if stream is not None:
        for queue in storage.users.queues():
            mark = Mark(queue)
            queues.driver.wait(stream, mark.event)
    return _Loan(queues, storage)


def borrow(queues: Queues, address: int, nbytes: int, owner: object, *, writable: bool) -> Storage:
    """A storage on another library's memory. The current stream must have been made to wait for it."""
    settle()
    storage = SharedStorage(address, nbytes, _Loan(queues, owner), writable=writable, exposure=ALWAYS)
    queue = queues.current()
    storage.users = AccessHistory((queue, queue.advance()))
    return storage
