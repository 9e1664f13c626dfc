"""What the runtime asks of a back end."""

from collections.abc import Callable
from typing import Protocol

from anyfloat.ir import Kernel, Target


class Program(Protocol):
    """A compiled kernel on a device."""

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        """A function that runs so many groups on a packed argument block."""


class Driver(Protocol):
    """One device of a back end."""

    @property
    def target(self) -> Target: ...

    def other_target(self, name: str) -> Target:
        """Another machine that this back end can print for."""

    def print(self, kernel: Kernel, target: Target) -> str: ...

    def compiler(self) -> str:
        """All that the compiled code depends on besides its source."""

    def compile(self, source: str) -> bytes: ...

    def load(self, image: bytes, kernel: Kernel) -> Program: ...

    def allocate(self, nbytes: int) -> tuple[int, object]:
        """An address, and an object that keeps the memory. Raises MemoryError if there is none."""

    def memory(self) -> tuple[int | None, int | None]:
        """Free and total bytes, where they are known."""

    def describe(self) -> dict[str, str]:
        """Facts for people to read."""
