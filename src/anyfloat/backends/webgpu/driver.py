"""A WebGPU adapter as the runtime sees it."""

import atexit
from contextlib import suppress

from anyfloat.backends.driver import Program
from anyfloat.backends.webgpu import adapters, printer
from anyfloat.backends.webgpu.targets import BASELINE, WebTarget
from anyfloat.errors import DeviceError
from anyfloat.ir import Kernel, Target


class WebDriver:
    def __init__(self, number: int) -> None:
        opened = adapters.open_adapter(number)
        from anyfloat.backends.webgpu.commands import Commands  # needs wgpu, which has now been found

        self.target = opened.target
        self.capabilities = opened.capabilities
        self.commands = Commands(opened.device)
        self.allocate = self.commands.allocate
        self.synchronize = self.commands.synchronize
        self.upload = self.commands.upload
        self.download = self.commands.download
        self.one_submission = self.commands.one_submission
        atexit.register(self._finish)

    def _finish(self) -> None:
        """Wait for the device at exit, since wgpu's callbacks must not outlive the interpreter."""
        with suppress(DeviceError):
            self.synchronize()

    def compiler(self) -> None:
        """None, since shaders compile at their first launch and the GPU's driver has its own cache."""

    def compile(self, source: str) -> bytes:
        return source.encode()

    def load(self, image: bytes, kernel: Kernel) -> Program:
        from anyfloat.backends.webgpu.programs import WebProgram  # needs wgpu

        largest = self.capabilities.largest_buffer or 0
        return WebProgram(self.commands, image.decode(), kernel, self.target.max_buffers, largest)

    def memory(self) -> tuple[None, None]:
        return None, None


def device_count() -> int:
    return len(adapters.adapters())


def open_device(number: int) -> WebDriver:
    return WebDriver(number)


def named_target(variant: str) -> Target:
    if variant:
        raise DeviceError(
            f"no class of WebGPU adapters is called {variant!r}; use 'webgpu', which any adapter runs"
        )
    return BASELINE


def print_kernel(kernel: Kernel, target: Target) -> str:
    assert isinstance(target, WebTarget)
    return printer.print_kernel(kernel, target)
