"""The CPU as the runtime sees it."""

import ctypes
from collections.abc import Callable

from anyfloat.backends.cpu import llvm, pages, pool, system, targets
from anyfloat.backends.cpu.printer import print_kernel
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel, Target

_FIRST_GROUP = ctypes.c_int64(0)


class CpuProgram:
    def __init__(self, image: bytes, kernel: Kernel) -> None:
        self._library = llvm.Library(image, kernel.name)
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

    def other_target(self, name: str) -> Target:
        if name not in targets.CLASSES:
            raise DeviceError(f"no CPU class is called {name!r}; there are {', '.join(targets.CLASSES)}")
        return targets.CLASSES[name]

    def print(self, kernel: Kernel, target: Target) -> str:
        assert isinstance(target, targets.CpuTarget)
        return print_kernel(kernel, target)

    def compiler(self) -> str:
        target = self.target
        return f"LLVM {llvm.version()} {llvm.triple(target.architecture)} {target.model} {target.features}"

    def compile(self, source: str) -> bytes:
        return llvm.emit(source, self.target.architecture, self.target.model, self.target.features)

    def load(self, image: bytes, kernel: Kernel) -> CpuProgram:
        return CpuProgram(image, kernel)

    def allocate(self, nbytes: int) -> tuple[int, object]:
        return pages.allocate(nbytes)

    def memory(self) -> tuple[int | None, int | None]:
        return system.available_memory(), system.total_memory()

    def describe(self) -> dict[str, str]:
        target = self.target
        notable = ("sse4", "avx", "fma", "f16c", "amx", "neon", "sve", "dotprod", "i8mm", "bf16", "fullfp16")
        features = [
            name for name, has in sorted(llvm.host_features().items()) if has and name.startswith(notable)
        ]
        return {
            "processor": f"{llvm.host_model()} ({target.architecture})",
            "features": " ".join(features),
            "code": f"{target.name}, {target.vector_registers} registers of {target.vector_bits} bits",
            "compiler": f"LLVM {llvm.version()}",
            "threads": str(pool.thread_count()),
        }
