"""A CUDA or HIP GPU as the runtime sees it.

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

from anyfloat.backends.cuda.printer import MAX_WORKGROUPS_PER_AXIS
from anyfloat.backends.cuda.staging import Staging
from anyfloat.backends.cuda.vendor import UNTIMED, Gpu
from anyfloat.backends.driver import Capabilities, LibraryCall, PlainGemm
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel
from anyfloat.process.interrupts import Finalized, deferring_signals

#: Modules that no plan uses are unloaded so many at a time, since that waits for the GPU.
_UNLOADED_AT_ONCE = 256
#: The most seconds to wait for a graph capture. One that lasts longer is itself waiting, for the thread
#: that wants the GPU.
_CAPTURE_TIMEOUT = 30
_Result = TypeVar("_Result")


class CudaProgram(Finalized):
    def __init__(self, driver: CudaDriver, module: Any, function: Any, threads: int) -> None:
        self._driver = driver
        self._function = function
        self._threads = threads
        self._finalizer = partial(driver.unused_modules.append, module)

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        rows = -(-groups // MAX_WORKGROUPS_PER_AXIS)
        grid = (-(-groups // rows), rows)
        header = groups.to_bytes(8, "little")
        gpu = self._driver.gpu
        stream = self._driver.stream.get
        retry_on_oom = self._driver.retry_on_oom

        def run(block: bytes) -> None:
            pointer = ctypes.c_char_p(header + block)
            with gpu:
                retry_on_oom(
                    gpu.launch, self._function, grid, self._threads, stream(), ctypes.addressof(pointer)
                )

        return run


class CudaGraph(Finalized):
    def __init__(self, driver: CudaDriver, handle: Any) -> None:
        self._driver = driver
        self._handle = handle
        self._finalizer = partial(driver.unused_graphs.append, handle)

    def launch(self) -> None:
        with self._driver.gpu:
            self._driver.retry_on_oom(self._driver.gpu.launch_graph, self._handle, self._driver.stream.get())


class CudaDriver:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.target = gpu.target
        self.capabilities = Capabilities(gpu.name, has_streams=True, details=gpu.details)
        self.stream = ContextVar("stream", default=0)
        self.unused_modules: deque[Any] = deque()
        self.unused_graphs: deque[Any] = deque()
        self._unused_addresses: deque[int] = deque()
        #: How many captures are under way. Waiting for the whole GPU meanwhile fails, and spoils them.
        self._captures = 0
        self._capture_condition = threading.Condition()
        self._staging = Staging(gpu)
        self._peers = set[Gpu]()
        self._is_used = False
        self.make_room: Callable[[], None] = lambda: None

    def retry_on_oom(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        """Make a call, and if the GPU is out of memory, empty the allocator's cache and try once more.

        Code, streams and a kernel's stack take memory too, all of which may be in the cache.
        """
        try:
            return call(*arguments)
        except MemoryError:
            self.make_room()
        return call(*arguments)

    def compiler(self) -> str:
        return self.gpu.compiler

    def compile(self, source: str) -> bytes:
        return self.gpu.compile(source)

    def load(self, image: bytes, kernel: Kernel) -> CudaProgram:
        if len(self.unused_modules) >= _UNLOADED_AT_ONCE:
            self._release()
        with self.gpu:
            return CudaProgram(self, *self.retry_on_oom(self.gpu.load, image, kernel.name), kernel.group_size)

    def allocate(self, nbytes: int) -> tuple[int, None]:
        self._is_used = True
        with self.gpu:
            return self.gpu.allocate(nbytes), None

    def free(self, addresses: list[int]) -> None:
        self._unused_addresses += addresses
        self._release()

    def _release(self) -> None:
        """Give back all that is unused, or leave that to the end of a capture.

        It cannot wait for that end, since the capture may need the allocator's lock, which a caller holds.
        """
        with deferring_signals(), self.gpu, self._capture_condition:
            if self._captures:
                return
            kinds: tuple[tuple[deque[Any], Callable[[Any], None]], ...] = (
                (self.unused_graphs, self.gpu.destroy_graph),
                (self.unused_modules, self.gpu.unload),
                (self._unused_addresses, self.gpu.free),
            )
            counts = [len(unused) for unused, _ in kinds]  # what is added later may still have work to do
            self.gpu.synchronize()
            for (unused, release), count in zip(kinds, counts, strict=True):
                for _ in range(count):
                    release(unused.popleft())

    def memory(self) -> tuple[int, int]:
        with self.gpu:
            return self.gpu.memory()

    def upload(self, address: int, source: int, nbytes: int) -> None:
        self._staging.upload(address, source, nbytes, self.stream.get())

    def download(self, target: int, address: int, nbytes: int) -> None:
        self._staging.download(target, address, nbytes, self.stream.get())

    def copy_from(self, address: int, peer: object, source: int, nbytes: int) -> None:
        assert isinstance(peer, CudaDriver)
        with self.gpu:
            if peer.gpu not in self._peers:
                self.gpu.connect(peer.gpu)
                self._peers.add(peer.gpu)
            self.gpu.copy_from(address, peer.gpu, source, nbytes, self.stream.get())

    def synchronize(self) -> None:
        if self._is_used:  # a GPU that was only listed gets no context
            with self.gpu, self._capture_condition:
                if not self._capture_condition.wait_for(lambda: not self._captures, _CAPTURE_TIMEOUT):
                    raise DeviceError(f"cannot wait for the {self.gpu.name} while jit captures a graph on it")
                self.gpu.synchronize()

    def new_stream(self) -> int:
        with self.gpu:
            return self.retry_on_oom(self.gpu.new_stream)

    def new_event(self, *, is_timed: bool) -> int:
        with self.gpu:
            return self.gpu.new_event(0 if is_timed else UNTIMED)

    def record(self, event: int, stream: int) -> None:
        with self.gpu:
            self.gpu.record(event, stream)

    def wait(self, stream: int, event: int) -> None:
        with self.gpu:
            self.gpu.wait(stream, event)

    def is_done(self, event: int) -> bool:
        with self.gpu:
            return self.gpu.is_done(event)

    def finish(self, event: int) -> None:
        with self.gpu:
            self.gpu.finish(event)

    def milliseconds(self, start: int, end: int) -> float:
        with self.gpu:
            return self.gpu.milliseconds(start, end)

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        with self._capture_condition:
            self._captures += 1
        try:
            yield
        finally:
            with self._capture_condition:
                self._captures -= 1
                self._capture_condition.notify_all()
            if self.unused_graphs or self._unused_addresses:
                self._release()

    def graph_of(self, work: Callable[[], object]) -> CudaGraph:
        with self.gpu, self._capturing():
            self.gpu.begin_capture(self.stream.get())
            try:
                work()
            finally:
                graph = CudaGraph(self, self.gpu.end_capture(self.stream.get()))
            return graph

    def library_gemm(self, product: PlainGemm) -> LibraryCall | None:
        with self.gpu:
            return self.gpu.library_gemm(product)
