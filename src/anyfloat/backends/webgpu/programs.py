"""A kernel on an adapter. It has a pipeline for each way in which its operands have shared buffers."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyfloat.backends.webgpu.accessors import with_bindings
from anyfloat.backends.webgpu.adapters import BINDING_LIMIT
from anyfloat.backends.webgpu.bindings import Aliases, Binding, argument_bytes, bindings_of, buffer_parameters
from anyfloat.backends.webgpu.commands import ADDRESS_SHIFT, MAX_ARGUMENT_BYTES, Commands
from anyfloat.backends.webgpu.printer import ENTRY_POINT
from anyfloat.errors import AllocationError, DeviceError
from anyfloat.ir import Kernel

#: The standard's default limit on the workgroups along one axis of a dispatch, which few adapters raise.
_MAX_WORKGROUPS_PER_AXIS = 65535
_MAX_PIPELINES = 64
_FIELD = struct.Struct("<Q")


class _Pipeline(NamedTuple):
    bindings: list[Binding]
    layout: Any
    handle: Any


class WebProgram:
    def __init__(
        self, commands: Commands, source: str, kernel: Kernel, max_buffers: int, largest_buffer: int
    ) -> None:
        self._commands = commands
        self._source = source
        self._max_buffers = max_buffers
        self._largest_buffer = largest_buffer
        self._parameters = buffer_parameters(kernel)
        self._pipelines: dict[tuple[int, ...], _Pipeline] = {}
        self._argument_bytes = argument_bytes(kernel)
        if self._argument_bytes > MAX_ARGUMENT_BYTES:
            raise DeviceError(
                f"webgpu: {kernel.name} needs {self._argument_bytes} bytes of arguments, and the limit "
                f"max-uniform-buffer-binding-size is {MAX_ARGUMENT_BYTES}; fuse fewer tensors at once"
            )

    def launcher(self, groups: int) -> Callable[[bytes], object]:
        rows = -(-groups // _MAX_WORKGROUPS_PER_AXIS)
        if rows > _MAX_WORKGROUPS_PER_AXIS:
            raise DeviceError(
                f"webgpu: an op needs {groups} workgroups, and a dispatch has at most "
                f"{_MAX_WORKGROUPS_PER_AXIS}^2"
            )
        grid = (-(-groups // rows), rows)
        header = struct.pack("<4I", groups, 0, 0, 0)
        return lambda block: self._run(header, block, grid)

    def _run(self, header: bytes, block: bytes, grid: tuple[int, int]) -> None:
        commands = self._commands
        addresses = [_address(block, each.number) for each in self._parameters]
        key = (self, *addresses)
        with commands.exclusive():
            bound = commands.bind_groups.get(key)
            if bound is None:
                pipeline = self._pipeline_for(addresses)
                if any(binding.is_pool for binding in pipeline.bindings):
                    self._run_pooled(pipeline, header, block, grid)
                    return
                handles = [self._handle(block, binding.buffers[0]) for binding in pipeline.bindings]
                group = commands.bind_group(pipeline.layout, self._argument_bytes, handles)
                bound = commands.bind_groups[key] = (pipeline.handle, group, handles)
            commands.dispatch(*bound, header + block, grid)

    def _handle(self, block: bytes | bytearray, aliases: Aliases) -> Any:
        return self._commands.handle(_address(block, aliases[0].number))

    def _pipeline_for(self, addresses: Sequence[int]) -> _Pipeline:
        # Buffers are numbered as they first appear, so all launches with the same aliases have one pattern.
        numbers: dict[int, int] = {}
        pattern = tuple(numbers.setdefault(address >> ADDRESS_SHIFT, len(numbers)) for address in addresses)
        if pattern not in self._pipelines:
            if len(self._pipelines) >= _MAX_PIPELINES:
                del self._pipelines[next(iter(self._pipelines))]
            bindings = bindings_of(self._parameters, pattern, self._max_buffers)
            self._pipelines[pattern] = self._compile(bindings)
        return self._pipelines[pattern]

    def _compile(self, bindings: list[Binding]) -> _Pipeline:
        device = self._commands.device
        kinds = [
            {"type": "uniform", "has_dynamic_offset": True},
            *({"type": "storage" if each.is_written else "read-only-storage"} for each in bindings),
        ]
        entries = [
            {"binding": number, "visibility": "COMPUTE", "buffer": kind} for number, kind in enumerate(kinds)
        ]
        layout = device.create_bind_group_layout(entries=entries)
        module = device.create_shader_module(code=with_bindings(self._source, bindings))
        handle = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": module, "entry_point": ENTRY_POINT},
        )
        return _Pipeline(bindings, layout, handle)

    def _run_pooled(self, pipeline: _Pipeline, header: bytes, block: bytes, grid: tuple[int, int]) -> None:
        commands = self._commands
        arguments = bytearray(block)
        pools = [self._pool(binding, arguments) for binding in pipeline.bindings]
        handles = [handle for handle, _ in pools]
        group = commands.bind_group(pipeline.layout, self._argument_bytes, handles)
        commands.dispatch(pipeline.handle, group, handles, header + arguments, grid)
        for binding, (pool, starts) in zip(pipeline.bindings, pools, strict=True):
            if binding.is_written:
                for member, start in starts.items():
                    commands.copy(pool, start, member, 0, member.size)
        commands.submit()  # so that few such copies exist at once

    def _pool(self, binding: Binding, arguments: bytearray) -> tuple[Any, dict[Any, int]]:
        """The buffer for a binding, and where in it the buffers that share it were copied to."""
        members = [self._handle(arguments, aliases) for aliases in binding.buffers]
        if not binding.is_pool:
            return members[0], {}
        starts: dict[Any, int] = {}
        size = 0
        for aliases, member in zip(binding.buffers, members, strict=True):
            starts[member] = size
            for parameter in aliases:
                _FIELD.pack_into(arguments, _FIELD.size * parameter.number, size // 4)
            size += member.size
        if size > self._largest_buffer:
            raise AllocationError(
                f"webgpu: an op has more tensors than a shader has bindings, and {len(starts)} that would "
                f"share one take {size} bytes, over the limit {BINDING_LIMIT} of {self._largest_buffer}; "
                "fuse fewer tensors at once"
            )
        pool = self._commands.new_handle(size)
        for member, start in starts.items():
            self._commands.copy(member, 0, pool, start, member.size)
        return pool, starts


def _address(block: bytes | bytearray, number: int) -> int:
    address: int = _FIELD.unpack_from(block, _FIELD.size * number)[0]
    return address
