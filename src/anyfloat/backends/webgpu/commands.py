"""Buffers, and the batch of dispatches that has not been submitted yet.

Work is submitted when a batch is full or a result is needed. All of it goes through one queue in order, so a
freed buffer can be handed out again at once.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import wgpu

from anyfloat.errors import DeviceError
from anyfloat.process.interrupts import deferring_signals
from anyfloat.process.locks import Lock

#: A buffer's address is its number shifted by this, so that no two buffers seem to overlap.
ADDRESS_SHIFT = 40
#: The most dispatches in one submission.
_BATCH = 64
#: The most submissions that the device may lag behind.
_IN_FLIGHT = 8
#: The standard's default limit on a uniform binding's size.
MAX_ARGUMENT_BYTES = 64 << 10
#: The standard's default for the alignment of a uniform binding's offset.
_ARGUMENT_ALIGNMENT = 256
#: The size of the uniform buffer, which holds one submission's arguments for up to 4,096 dispatches.
_UNIFORM_BYTES = 1 << 20
_MAX_BIND_GROUPS = 4096
_TRANSFER_BYTES = 64 << 20
#: wgpu keeps a copy of each upload, of a page or more, until the next submission is done.
_MAX_STAGED_BYTES = 1 << 20
_STAGING_PAGE = 4096
_USAGE = wgpu.BufferUsage


class Buffer:
    """The owner of a GPU buffer. wgpu keeps the buffer alive for as long as submitted work needs it."""

    def __init__(self, handle: Any, commands: Commands) -> None:
        self.handle = handle
        self._commands = commands

    def __del__(self) -> None:
        self._commands.bind_groups.clear()  # they would hold on to its memory


class Commands:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.buffers: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
        #: This maps a program and its addresses to the pipeline, the bind group and the buffers in it.
        self.bind_groups: dict[tuple[Any, ...], tuple[Any, Any, list[Any]]] = {}
        self._numbers = itertools.count(1)
        self._process = os.getpid()
        self._lock = Lock()
        self._uniforms = device.create_buffer(
            size=_UNIFORM_BYTES + MAX_ARGUMENT_BYTES, usage=_USAGE.UNIFORM | _USAGE.COPY_DST
        )
        self._arguments = bytearray()
        self._encoder: Any = None
        self._pass: Any = None
        #: The objects that the open batch uses, by identity. Holding them here keeps them alive.
        self._used: dict[int, Any] = {}
        self._dispatches = 0
        self._staged = 0
        self._is_held = False
        self._submitted: deque[Any] = deque()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Let one thread at a time record commands, and turn wgpu's errors into ours.

        Signals are deferred: an interrupt that was raised inside one of wgpu's callbacks would be lost, and
        a wait would never end.
        """
        if os.getpid() != self._process:
            raise DeviceError(
                "webgpu: a forked process cannot use its parent's GPU; start processes with 'spawn'"
            )
        with self._lock, deferring_signals():
            try:
                yield
            except wgpu.GPUOutOfMemoryError:
                raise MemoryError from None
            except wgpu.GPUError as error:
                if "not enough memory" in str(error).lower():
                    raise MemoryError from None
                raise DeviceError(f"webgpu: {error}") from None

    @contextmanager
    def one_submission(self) -> Iterator[None]:
        with self.exclusive():
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False
                self.submit()

    def new_handle(self, nbytes: int) -> Any:
        return self.device.create_buffer(
            size=nbytes, usage=_USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST
        )

    def allocate(self, nbytes: int) -> tuple[int, Buffer]:
        with self.exclusive():
            number = next(self._numbers)
            buffer = Buffer(self.new_handle(nbytes), self)
            self.buffers[number] = buffer
        return number << ADDRESS_SHIFT, buffer

    def handle(self, address: int) -> Any:
        return self.buffers[address >> ADDRESS_SHIFT].handle

    def bind_group(self, layout: Any, argument_bytes: int, handles: Sequence[Any]) -> Any:
        resources = [{"buffer": self._uniforms, "offset": 0, "size": argument_bytes}, *handles]
        entries = [{"binding": number, "resource": each} for number, each in enumerate(resources)]
        if len(self.bind_groups) >= _MAX_BIND_GROUPS:
            self.bind_groups.clear()
        return self.device.create_bind_group(layout=layout, entries=entries)

    def dispatch(
        self, pipeline: Any, group: Any, handles: Sequence[Any], arguments: bytes, grid: tuple[int, int]
    ) -> None:
        if len(self._arguments) > _UNIFORM_BYTES:
            self.submit()
        self._encoder = self._encoder or self.device.create_command_encoder()
        self._pass = self._pass or self._encoder.begin_compute_pass()
        self._pass.set_pipeline(pipeline)
        self._pass.set_bind_group(0, group, [len(self._arguments)])
        self._pass.dispatch_workgroups(*grid)
        self._arguments += arguments + bytes(-len(arguments) % _ARGUMENT_ALIGNMENT)
        self._used.update({id(each): each for each in (pipeline, group, *handles)})
        self._dispatches += 1
        if self._dispatches >= _BATCH and not self._is_held:
            self.submit()

    def copy(self, source: Any, source_offset: int, target: Any, target_offset: int, nbytes: int) -> None:
        self._end_pass()
        self._encoder = self._encoder or self.device.create_command_encoder()
        self._encoder.copy_buffer_to_buffer(source, source_offset, target, target_offset, nbytes)
        self._used.update({id(source): source, id(target): target})

    def _end_pass(self) -> None:
        ended = self._pass
        self._pass = None
        if ended:
            ended.end()

    def submit(self) -> None:
        if self._encoder is None:
            return
        encoder = self._encoder
        arguments = self._arguments
        queue = self.device.queue
        self._encoder = None
        self._arguments = bytearray()
        self._dispatches = 0
        self._staged = 0
        self._end_pass()
        if arguments:
            queue.write_buffer(self._uniforms, 0, arguments)
        queue.submit([encoder.finish()])
        self._used = {}
        self._submitted.append(queue.on_submitted_work_done_async())
        if len(self._submitted) > _IN_FLIGHT:
            self._submitted.popleft().sync_wait()

    def synchronize(self) -> None:
        with self.exclusive():
            self.submit()
            while self._submitted:
                self._submitted.popleft().sync_wait()

    def upload(self, address: int, source: int, nbytes: int) -> None:
        with self.exclusive():
            handle = self.handle(address)
            queue = self.device.queue
            if id(handle) in self._used:  # the queue's write would overtake the open batch
                self.submit()
            whole = nbytes & -4
            if whole:
                queue.write_buffer(handle, 0, (ctypes.c_ubyte * whole).from_address(source))
            if whole < nbytes:
                queue.write_buffer(
                    handle, whole, ctypes.string_at(source + whole, nbytes - whole).ljust(4, b"\0")
                )
            self._encoder = self._encoder or self.device.create_command_encoder()
            self._staged += nbytes + _STAGING_PAGE
            if self._staged >= _MAX_STAGED_BYTES:
                self.submit()

    def download(self, target: int, address: int, nbytes: int) -> None:
        with self.exclusive():
            for start in range(0, nbytes, _TRANSFER_BYTES):
                length = min(nbytes - start, _TRANSFER_BYTES)
                staging = self.device.create_buffer(
                    size=length + -length % 4, usage=_USAGE.MAP_READ | _USAGE.COPY_DST
                )
                self.copy(
                    self.handle(address), address % (1 << ADDRESS_SHIFT) + start, staging, 0, staging.size
                )
                self.submit()
                staging.map_sync(wgpu.MapMode.READ)
                into = memoryview((ctypes.c_ubyte * length).from_address(target + start)).cast("B")
                into[:] = staging.read_mapped(copy=False)[:length]
                staging.unmap()
                del staging  # its finalizer is Python, and would drop an interrupt outside this block
