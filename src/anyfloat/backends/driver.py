"""What the runtime asks of a back end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from anyfloat.ir import Kernel, Target


@dataclass(frozen=True)
class Capabilities:
    """What a device can do. Its errors, `anyfloat info` and the manual's support table all come from this."""

    description: str
    #: Whether a processor stands in for a GPU.
    is_software: bool = False
    #: Whether it computes in 64-bit floats. If not, it holds no format that needs them.
    float64: bool = True
    #: Whether 64-bit integers are the machine's own. If not, they are emulated.
    native_int64: bool = True
    #: Whether its float arithmetic follows IEEE 754.
    exact_arithmetic: bool = True
    #: The most bytes of one buffer, and what the device calls that limit.
    largest_buffer: int | None = None
    buffer_limit: str = ""
    #: Further facts for people to read.
    details: dict[str, str] = field(default_factory=dict)


class Program(Protocol):
    """A compiled kernel on a device."""

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        """A function that runs so many groups on a packed argument block."""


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
        """An address, and an object that keeps the memory. Raises MemoryError if there is none."""

    def memory(self) -> tuple[int | None, int | None]:
        """Free and total bytes, where they are known."""

    def upload(self, address: int, source: int, nbytes: int) -> None:
        """Copy host memory to the start of an allocation. The source may change once this returns."""

    def download(self, target: int, address: int, nbytes: int) -> None:
        """Wait for the bytes from an address that is a multiple of 4, and copy them to host memory."""

    def synchronize(self) -> None: ...


class Backend(Protocol):
    """A back end's `driver` module. Only its first two functions need a device or a package for it."""

    def device_count(self) -> int: ...

    def open_device(self, number: int) -> Driver: ...

    def named_target(self, variant: str) -> Target:
        """A machine to print for: the usual one, or the class that follows the colon in a name."""

    def print_kernel(self, kernel: Kernel, target: Target) -> str: ...
