"""What CUDA's driver and HIP's runtime both offer. Handles are integers, and every call checks its result."""

import os
from abc import ABC, abstractmethod
from typing import Any

from anyfloat.backends.cuda.targets import CudaTarget
from anyfloat.backends.driver import LibraryCall, PlainGemm
from anyfloat.errors import AllocationError, DeviceError

#: The return codes that both vendors share, and that are not simply faults.
OUT_OF_MEMORY = 2
NOT_READY = 600
PEER_ACCESS_IS_ON = 704
TOO_MANY_PEERS = 711
#: The flag for a stream that does not wait for the default one.
NON_BLOCKING = 1
#: The flag for an event that records no time.
UNTIMED = 2
#: The flag for host memory that is pinned for every GPU.
PORTABLE = 1
#: The capture mode under which any thread may still allocate, and wait for other streams.
RELAXED = 2

_started = False
_is_inherited = False


def out_of_memory_error(kind: str, call: str) -> AllocationError:
    return AllocationError(f"{kind}: the GPU has no memory left for {call}; free some tensors")


def note_start() -> None:
    """Call this before a vendor's library is initialised."""
    global _started
    refuse_after_fork()
    _started = True


def refuse_after_fork() -> None:
    if _is_inherited:
        raise DeviceError(
            "a forked process cannot use the GPUs that its parent had opened; start processes with 'spawn'"
        )


def _note_fork() -> None:
    global _is_inherited
    _is_inherited = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class Gpu(ABC):
    """One GPU. Within `with gpu:` it is the thread's current one, as the calls from `memory` on need.

    Afterwards the thread has the GPU that it had before, which another library may rely on.
    """

    name: str
    target: CudaTarget
    details: dict[str, str]
    #: The compiler with its version and options.
    compiler: str

    @abstractmethod
    def __enter__(self) -> None: ...

    @abstractmethod
    def __exit__(self, *error: object) -> None: ...

    @abstractmethod
    def compile(self, source: str) -> bytes: ...

    @abstractmethod
    def memory(self) -> tuple[int, int]: ...

    @abstractmethod
    def load(self, image: bytes, name: str) -> tuple[Any, Any]:
        """Load a compiled image, and return its module and the kernel function of that name."""

    @abstractmethod
    def unload(self, module: Any) -> None: ...

    @abstractmethod
    def launch(self, function: Any, grid: tuple[int, int], threads: int, stream: int, arguments: int) -> None:
        """Launch a kernel. `arguments` is the address of a pointer to the argument block.

        The block is copied at once.
        """

    @abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> int: ...

    @abstractmethod
    def copy_in(self, address: int, pinned: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def copy_out(self, pinned: int, address: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def connect(self, peer: Any) -> None:
        """Let copies from another GPU go directly, if the hardware can."""

    @abstractmethod
    def copy_from(self, address: int, peer: Any, source: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def new_stream(self) -> int: ...

    @abstractmethod
    def new_event(self, flags: int) -> int: ...

    @abstractmethod
    def record(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def wait(self, stream: int, event: int) -> None: ...

    @abstractmethod
    def is_done(self, event: int) -> bool: ...

    @abstractmethod
    def finish(self, event: int) -> None: ...

    @abstractmethod
    def milliseconds(self, start: int, end: int) -> float: ...

    @abstractmethod
    def begin_capture(self, stream: int) -> None: ...

    @abstractmethod
    def end_capture(self, stream: int) -> Any:
        """End a stream's capture, and return the captured work as a graph that is ready to launch."""

    @abstractmethod
    def launch_graph(self, graph: Any, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None: ...

    def library_gemm(self, product: PlainGemm) -> LibraryCall | None:
        return None
