"""A CUDA or HIP card as the runtime sees it.

No finalizer calls the vendor's library, so a thread's end, a fork and the interpreter's exit need no care.
"""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from anyfloat.backends.cuda.printer import MOST_GROUPS_AN_AXIS
from anyfloat.backends.cuda.staging import Staging
from anyfloat.backends.cuda.vendor import UNTIMED, Card
from anyfloat.backends.driver import Capabilities, LibraryCall, PlainProduct
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel
from anyfloat.process.interrupts import Finalized, deferring_signals

#: Modules that no plan uses are unloaded so many at a time, since that waits for the card.
_UNLOADED_AT_ONCE = 256
#: In seconds. A capture that lasts longer is itself waiting, for the thread that wants the card.
_LONGEST_CAPTURE = 30
_Result = TypeVar("_Result")


class CudaProgram(Finalized):
    def __init__(self, driver: CudaDriver, module: Any, function: Any, threads: int) -> None:
        self._driver = driver
        self._function = function
        self._threads = threads
        self._finalizer = partial(driver.unused_modules.append, module)

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        rows = -(-groups // MOST_GROUPS_AN_AXIS)
        grid = (-(-groups // rows), rows)
        header = groups.to_bytes(8, "little")
        card = self._driver.card
        stream = self._driver.stream.get
        with_room = self._driver.with_room

        def run(block: bytes) -> None:
            pointer = ctypes.c_char_p(header + block)
            with card:
                with_room(
                    card.launch, self._function, grid, self._threads, stream(), ctypes.addressof(pointer)
                )

        return run


class CudaGraph(Finalized):
    def __init__(self, driver: CudaDriver, handle: Any) -> None:
        self._driver = driver
        self._handle = handle
        self._finalizer = partial(driver.unused_graphs.append, handle)

    def launch(self) -> None:
        with self._driver.card:
            self._driver.with_room(self._driver.card.launch_graph, self._handle, self._driver.stream.get())


class CudaDriver:
    def __init__(self, card: Card) -> None:
        self.card = card
        self.target = card.target
        self.capabilities = Capabilities(card.name, has_streams=True, details=card.details)
        self.stream = ContextVar("stream", default=0)
        self.unused_modules: deque[Any] = deque()
        self.unused_graphs: deque[Any] = deque()
        self._unused_addresses: deque[int] = deque()
        #: The captures that are under way. Waiting for the whole card meanwhile fails, and spoils them.
        self._captures = 0
        self._turn = threading.Condition()
        self._staging = Staging(card)
        self._peers = set[Card]()
        self._is_used = False
        self.make_room: Callable[[], None] = lambda: None

    def with_room(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        """Code, streams and a kernel's stack take memory too, all of which may be in the cache."""
        try:
            return call(*arguments)
        except MemoryError:
            self.make_room()
        return call(*arguments)

    def compiler(self) -> str:
        return self.card.compiler

    def compile(self, source: str) -> bytes:
        return self.card.compile(source)

    def load(self, image: bytes, kernel: Kernel) -> CudaProgram:
        if len(self.unused_modules) >= _UNLOADED_AT_ONCE:
            self._release()
        with self.card:
            return CudaProgram(self, *self.with_room(self.card.load, image, kernel.name), kernel.group_size)

    def allocate(self, nbytes: int) -> tuple[int, None]:
        self._is_used = True
        with self.card:
            return self.card.allocate(nbytes), None

    def free(self, addresses: list[int]) -> None:
        self._unused_addresses += addresses
        self._release()

    def _release(self) -> None:
        """Give back all that is unused, or leave that to the end of a capture.

        It cannot wait for that end, since the capture may need the allocator's lock, which a caller holds.
        """
        with deferring_signals(), self.card, self._turn:
            if self._captures:
                return
            kinds: tuple[tuple[deque[Any], Callable[[Any], None]], ...] = (
                (self.unused_graphs, self.card.destroy_graph),
                (self.unused_modules, self.card.unload),
                (self._unused_addresses, self.card.free),
            )
            counts = [len(unused) for unused, _ in kinds]  # what is added later may still have work to do
            self.card.synchronize()
            for (unused, release), count in zip(kinds, counts, strict=True):
                for _ in range(count):
                    release(unused.popleft())

    def memory(self) -> tuple[int, int]:
        with self.card:
            return self.card.memory()

    def upload(self, address: int, source: int, nbytes: int) -> None:
        self._staging.upload(address, source, nbytes, self.stream.get())

    def download(self, target: int, address: int, nbytes: int) -> None:
        self._staging.download(target, address, nbytes, self.stream.get())

    def copy_from(self, address: int, peer: object, source: int, nbytes: int) -> None:
        assert isinstance(peer, CudaDriver)
        with self.card:
            if peer.card not in self._peers:
                self.card.connect(peer.card)
                self._peers.add(peer.card)
            self.card.copy_from(address, peer.card, source, nbytes, self.stream.get())

    def synchronize(self) -> None:
        if self._is_used:  # a card that was only listed gets no context
            with self.card, self._turn:
                if not self._turn.wait_for(lambda: not self._captures, _LONGEST_CAPTURE):
                    raise DeviceError(
                        f"cannot wait for the {self.card.name} while jit captures a graph on it"
                    )
                self.card.synchronize()

    def new_stream(self) -> int:
        with self.card:
            return self.with_room(self.card.new_stream)

    def new_event(self, *, is_timed: bool) -> int:
        with self.card:
            return self.card.new_event(0 if is_timed else UNTIMED)

    def record(self, event: int, stream: int) -> None:
        with self.card:
            self.card.record(event, stream)

    def wait(self, stream: int, event: int) -> None:
        with self.card:
            self.card.wait(stream, event)

    def is_done(self, event: int) -> bool:
        with self.card:
            return self.card.is_done(event)

    def finish(self, event: int) -> None:
        with self.card:
            self.card.finish(event)

    def milliseconds(self, start: int, end: int) -> float:
        with self.card:
            return self.card.milliseconds(start, end)

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        with self._turn:
            self._captures += 1
        try:
            yield
        finally:
            with self._turn:
                self._captures -= 1
                self._turn.notify_all()
            if self.unused_graphs or self._unused_addresses:
                self._release()

    def graph_of(self, work: Callable[[], object]) -> CudaGraph:
        with self.card, self._capturing():
            self.card.begin_capture(self.stream.get())
            try:
                work()
            finally:
                graph = CudaGraph(self, self.card.end_capture(self.stream.get()))
            return graph

    def library_product(self, product: PlainProduct) -> LibraryCall | None:
        with self.card:
            return self.card.library_product(product)
