"""The CPU as the runtime sees it."""

import ctypes
from collections.abc import Callable

from anyfloat.backends.cpu import llvm, pages, pool, printer, system, targets
from anyfloat.backends.driver import Capabilities
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel, Target

_FIRST_GROUP = ctypes.c_int64(0)


class CpuProgram:
    def __init__(self, image: bytes, kernel: Kernel) -> None:
        self._library = llvm.Library(image, kernel.name)
        self.address = self._library.address
        self._needs_scratch = kernel.shared_bytes > 0

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        address = self._library.address
        if groups > 1:
            return lambda block: pool.run(self._library.address, groups, block)
        if self._needs_scratch:
            checked = pool.KernelFunction(address)
            return lambda block: checked(block, 0, pool.scratch())
        # Without declared types ctypes passes these arguments as they are, which halves a small call.
        function = ctypes.CFUNCTYPE(None)(address)
        return lambda block: function(block, _FIRST_GROUP, None)


class CpuDriver:
    @property
    def target(self) -> targets.CpuTarget:
        return targets.host()

    def compiler(self) -> str:
        target = self.target
        return f"LLVM {llvm.version()} {llvm.host_triple()} {target.model} {target.features}"

    def compile(self, source: str) -> bytes:
        return llvm.emit(source, llvm.host_triple(), self.target.model, self.target.features)

    def load(self, image: bytes, kernel: Kernel) -> CpuProgram:
        return CpuProgram(image, kernel)

    def allocate(self, nbytes: int) -> tuple[int, object]:
        return pages.allocate(nbytes)

    def memory(self) -> tuple[int | None, int | None]:
        return system.available_memory(), system.total_memory()

    def upload(self, address: int, source: int, nbytes: int) -> None:
        ctypes.memmove(address, source, nbytes)

    def download(self, target: int, address: int, nbytes: int) -> None:
        ctypes.memmove(target, address, nbytes)

    def synchronize(self) -> None:
        """There is nothing to wait for, since a launch is done when it returns."""

    @property
    def capabilities(self) -> Capabilities:
        target = self.target
        notable = ("sse4", "avx", "fma", "f16c", "amx", "neon", "sve", "dotprod", "i8mm", "bf16", "fullfp16")
        features = [
            name for name, has in sorted(llvm.host_features().items()) if has and name.startswith(notable)
        ]
        details = {
            "features": " ".join(features),
            "code": f"{target.name}, {target.vector_registers} registers of {target.vector_bits} bits",
            "compiler": f"LLVM {llvm.version()}",
            "threads": str(pool.thread_count()),
        }
        return Capabilities(f"{llvm.host_model()} ({target.architecture})", details=details)


def device_count() -> int:
    return 1


def open_device(number: int) -> CpuDriver:
    return CpuDriver()


def named_target(variant: str) -> Target:
    if variant and variant not in targets.CLASSES:
        raise DeviceError(f"no CPU class is called {variant!r}; there are {', '.join(targets.CLASSES)}")
    return targets.CLASSES[variant] if variant else targets.host()


def print_kernel(kernel: Kernel, target: Target) -> str:
    assert isinstance(target, targets.CpuTarget)
    return printer.print_kernel(kernel, target)
