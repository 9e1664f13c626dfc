"""A WebGPU adapter as the runtime sees it."""

import atexit
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from anyfloat.backends.webgpu import adapters, printer
from anyfloat.backends.webgpu.bindings import Binding, argument_bytes, bindings_of
from anyfloat.backends.webgpu.targets import BASELINE, WebTarget
from anyfloat.errors import AllocationError, DeviceError
from anyfloat.ir import Kernel, Target

#: The standard's default, which few adapters raise.
_MOST_GROUPS_AN_AXIS = 65535


class WebProgram:
    def __init__(self, driver: "WebDriver", source: str, kernel: Kernel) -> None:
        from anyfloat.backends.webgpu.commands import MOST_ARGUMENT_BYTES

        self._commands, self._largest = driver.commands, driver.capabilities.largest_buffer or 0
        self._bindings = bindings_of(kernel, driver.target.most_buffers)
        self._fields = {each.name: 8 * number for number, each in enumerate(kernel.parameters)}
        self._argument_bytes = argument_bytes(kernel)
        if self._argument_bytes > MOST_ARGUMENT_BYTES:
            raise DeviceError(
                f"webgpu: {kernel.name} needs {self._argument_bytes} bytes of arguments, and the limit "
                f"max-uniform-buffer-binding-size is {MOST_ARGUMENT_BYTES}; fuse fewer tensors at once"
            )
        kinds = [
            {"type": "uniform", "has_dynamic_offset": True},
            *({"type": "storage"} for _ in self._bindings),
        ]
        with self._commands.exclusive():
            device = self._commands.device
            entries = [
                {"binding": number, "visibility": "COMPUTE", "buffer": kind}
                for number, kind in enumerate(kinds)
            ]
            self._layout = device.create_bind_group_layout(entries=entries)
            self._pipeline = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[self._layout]),
                compute={
                    "module": device.create_shader_module(code=source),
                    "entry_point": printer.ENTRY_POINT,
                },
            )

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        rows = -(-groups // _MOST_GROUPS_AN_AXIS)
        if rows > _MOST_GROUPS_AN_AXIS:
            raise DeviceError(
                f"webgpu: an op needs {groups} groups, and a dispatch has at most {_MOST_GROUPS_AN_AXIS}^2"
            )
        grid, header = (-(-groups // rows), rows), struct.pack("<4I", groups, 0, 0, 0)
        run = self._run_pooled if any(len(each.names) > 1 for each in self._bindings) else self._run
        return lambda block: run(header, block, grid)

    def _address(self, block: bytes | bytearray, name: str) -> int:
        return int.from_bytes(block[self._fields[name] : self._fields[name] + 8], "little")

    def _run(self, header: bytes, block: bytes, grid: tuple[int, int]) -> None:
        commands, addresses = self._commands, [self._address(block, each.names[0]) for each in self._bindings]
        with commands.exclusive():
            handles, key = [commands.handle(address) for address in addresses], (self, *addresses)
            group = commands.bind_groups.get(key) or commands.bind_group(
                self._layout, self._argument_bytes, handles
            )
            commands.bind_groups[key] = group
            commands.dispatch(self._pipeline, group, handles, header + block, grid)

    def _run_pooled(self, header: bytes, block: bytes, grid: tuple[int, int]) -> None:
        commands, arguments = self._commands, bytearray(block)
        with commands.exclusive():
            pools = [self._pool(binding, arguments) for binding in self._bindings]
            handles = [handle for handle, _ in pools]
            group = commands.bind_group(self._layout, self._argument_bytes, handles)
            commands.dispatch(self._pipeline, group, handles, header + arguments, grid)
            for binding, (pool, starts) in zip(self._bindings, pools, strict=True):
                for member, start in starts.items() if binding.is_written else ():
                    commands.copy(pool, start, member, 0, member.size)
            commands.submit()  # so that few such copies exist at once

    def _pool(self, binding: Binding, arguments: bytearray) -> tuple[Any, dict[Any, int]]:
        """The buffer for a binding, and where in it the buffers that share it were copied to."""
        commands, size = self._commands, 0
        members = [commands.handle(self._address(arguments, name)) for name in binding.names]
        if len(members) == 1:
            return members[0], {}
        starts: dict[Any, int] = {}
        for name, member in zip(binding.names, members, strict=True):
            if member not in starts:
                starts[member], size = size, size + member.size
            struct.pack_into("<Q", arguments, self._fields[name], starts[member] // 4)
        if size > self._largest:
            raise AllocationError(
                f"webgpu: an op has more tensors than a shader has bindings, and {len(starts)} that would "
                f"share one take {size} bytes, over the limit {adapters.BINDING_LIMIT} of {self._largest}; "
                "fuse fewer tensors at once"
            )
        pool = commands.new_handle(size)
        for member, start in starts.items():
            commands.copy(member, 0, pool, start, member.size)
        return pool, starts


class WebDriver:
    def __init__(self, number: int) -> None:
        opened = adapters.open_adapter(number)
        from anyfloat.backends.webgpu.commands import Commands  # needs wgpu, which has now been found

        self.target, self.capabilities, self.commands = (
            opened.target,
            opened.capabilities,
            Commands(opened.device),
        )
        self.allocate, self.synchronize = self.commands.allocate, self.commands.synchronize
        self.upload, self.download = self.commands.upload, self.commands.download
        self.one_submission = self.commands.one_submission
        atexit.register(self._finish)

    def _finish(self) -> None:
        """wgpu's callbacks must not outlive the interpreter."""
        with suppress(DeviceError):
            self.synchronize()

    def compiler(self) -> None:
        """Shaders are compiled as they are loaded, and the GPU's driver has its own cache."""

    def compile(self, source: str) -> bytes:
        return source.encode()

    def load(self, image: bytes, kernel: Kernel) -> WebProgram:
        return WebProgram(self, image.decode(), kernel)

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
