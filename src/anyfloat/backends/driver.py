"""What the runtime asks of a back end."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from anyfloat.ir import Kernel, Target


@dataclass(frozen=True)
class Capabilities:
    """What a device can do. Its errors, `anyfloat info` and the manual's support table all come from this."""

    description: str
    #: Whether a CPU stands in for a GPU.
    is_software: bool = False
    #: Whether it computes in 64-bit floats. If not, it holds no format that needs them.
    float64: bool = True
    #: Whether 64-bit integers are the machine's own. If not, they are emulated.
    native_int64: bool = True
    #: Whether its float arithmetic follows IEEE 754, as `Target.is_exact` tells kernels.
    exact_arithmetic: bool = True
    #: Whether its driver is a `StreamDriver`.
    has_streams: bool = False
    #: The most bytes that one buffer may have.
    largest_buffer: int | None = None
    #: The device's own name for the limit `largest_buffer`.
    buffer_limit: str = ""
    #: Whether a kernel can take only a few buffers.
    has_few_bindings: bool = False
    #: Further facts for people to read.
    details: dict[str, str] = field(default_factory=dict)


class Program(Protocol):
    """A compiled kernel on a device."""

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        """A function that runs so many workgroups on a packed argument block.

        The block has 8 little-endian bytes for each of `Kernel.parameters`, in order: a buffer's address, as
        `Driver.allocate` gave it, or a scalar in the low bytes.
        """


class Driver(Protocol):
    """One device. It does what it is asked in order, but perhaps later."""

    @property
    def target(self) -> Target: ...

    @property
    def capabilities(self) -> Capabilities: ...

    def compiler(self) -> str | None:
        """All that the compiled code depends on besides its source; None if it is not to be kept on disk."""

    def compile(self, source: str) -> bytes: ...

    def load(self, image: bytes, kernel: Kernel) -> Program: ...

    def allocate(self, nbytes: int) -> tuple[int, object]:
        """Give an address, and an object that keeps the memory. It raises MemoryError if there is none.

        An address need not be a pointer, but the ranges of two allocations must not overlap.
        """

    def memory(self) -> tuple[int | None, int | None]:
        """Free and total bytes, where they are known."""

    def upload(self, address: int, source: int, nbytes: int) -> None:
        """Copy host memory to the start of an allocation. The source may change once this returns."""

    def download(self, target: int, address: int, nbytes: int) -> None:
        """Wait for the bytes from an address that is a multiple of 4, and copy them to host memory."""

    def synchronize(self) -> None: ...


@runtime_checkable
class Batching(Protocol):
    """An optional protocol with which a single-stream driver makes replays cheaper."""

    def one_submission(self) -> AbstractContextManager[None]:
        """A context whose launches are submitted to the device together."""


@dataclass(frozen=True)
class Matrix:
    """A batch of matrices of an IEEE 754 float.

    Strides count elements, and `alignment` is the start's in bytes.
    """

    exponent_bits: int
    mantissa_bits: int
    is_complex: bool
    shape: tuple[int, int]
    strides: tuple[int, int]
    batch_stride: int
    alignment: int

    @property
    def element_bytes(self) -> int:
        return (1 + self.exponent_bits + self.mantissa_bits) // (4 if self.is_complex else 8)


@dataclass(frozen=True)
class PlainGemm:
    """A GEMM, output = alpha * left @ right + beta * addend, rounded once.

    Its accumulators have 32 bits, or the operands' 64. `alpha` and `beta` arrive with each call.
    """

    batches: int
    left: Matrix
    right: Matrix
    output: Matrix
    #: Whether the operands' values have only ten mantissa bits, so that TF32 loses nothing.
    keeps_ten_bits: bool
    #: It has the output's type and shape, and contiguous rows. A bias has a stride of 0 between them.
    addend: Matrix | None = None


class LibraryCall(Protocol):
    """A GEMM that a vendor's library has accepted."""

    name: str
    workspace_bytes: int

    def run(self, addresses: Sequence[int], alpha: float, beta: float, workspace: int, stream: int) -> bool:
        """Queue the GEMM on the addresses of the left, the right, the output and any addend.

        If the library refuses, nothing is done and this is False.
        """


class Graph(Protocol):
    def launch(self) -> None:
        """Queue the graph on the current stream."""


class StreamDriver(Driver, Protocol):
    """A device with several streams. Streams and events are integers, and stream 0 is the default one."""

    #: The stream that launches and transfers go to.
    stream: ContextVar[int]
    #: The driver calls this when it needs memory for itself and the device is full.
    make_room: Callable[[], None]

    def free(self, addresses: list[int]) -> None:
        """Give allocations back, once no work uses them. Nothing else frees them."""

    def copy_from(self, address: int, peer: object, source: int, nbytes: int) -> None:
        """Copy from the driver of another device of this back end."""

    def new_stream(self) -> int: ...

    def new_event(self, *, is_timed: bool) -> int: ...

    def record(self, event: int, stream: int) -> None: ...

    def wait(self, stream: int, event: int) -> None: ...

    def is_done(self, event: int) -> bool: ...

    def finish(self, event: int) -> None: ...

    def milliseconds(self, start: int, end: int) -> float: ...

    def library_gemm(self, product: PlainGemm) -> LibraryCall | None: ...

    def graph_of(self, work: Callable[[], object]) -> Graph:
        """Capture the launches that `work` makes on the current stream as a graph, without running them."""


class Backend(Protocol):
    """A back end's module. Only its first two functions need a device or a package for it."""

    def device_count(self) -> int:
        """Count the devices. It raises `DeviceError` if their driver or package is missing."""

    def open_device(self, number: int) -> Driver:
        """Open a device, or raise `DeviceError` with the reason that `anyfloat info` is to show."""

    def named_target(self, variant: str) -> Target:
        """A machine to print for: the usual one, or the class that follows the colon in a name."""

    def print_kernel(self, kernel: Kernel, target: Target) -> str: ...
