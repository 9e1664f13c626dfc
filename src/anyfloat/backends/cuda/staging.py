"""Transfers through pinned host memory, which a GPU can read and write while the host goes on."""

import ctypes
from collections import deque
from typing import NamedTuple

from anyfloat.backends.cuda.vendor import UNTIMED, Gpu
from anyfloat.process.locks import Lock

#: The sizes of buffers, and how many of each there may be. A longer transfer goes in chunks.
_BUFFERS = {4 << 10: 64, 256 << 10: 8, 8 << 20: 4}
_CHUNK_BYTES = max(_BUFFERS)


class _Buffer(NamedTuple):
    address: int
    #: This event is recorded after the buffer's last transfer.
    event: int


class Staging:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._lock = Lock()
        #: For each size, the buffers in the order of their last use.
        self._rings = {size: deque[_Buffer]() for size in _BUFFERS}

    def _next(self, nbytes: int, *, busy: _Buffer | None = None) -> _Buffer:
        """A buffer that no transfer uses any more, other than `busy`.

        It waits only if there can be no more.
        """
        gpu = self._gpu
        size = min(size for size in _BUFFERS if size >= nbytes)
        ring = self._rings[size]
        if len(ring) < _BUFFERS[size] and (not ring or ring[0] is busy or not gpu.is_done(ring[0].event)):
            ring.append(_Buffer(gpu.allocate_pinned(size), gpu.new_event(UNTIMED)))
        else:
            gpu.finish(ring[0].event)
            ring.rotate(-1)
        return ring[-1]

    def upload(self, address: int, source: int, nbytes: int, stream: int) -> None:
        with self._gpu, self._lock:
            for start in range(0, nbytes, _CHUNK_BYTES):
                length = min(nbytes - start, _CHUNK_BYTES)
                buffer = self._next(length)
                ctypes.memmove(buffer.address, source + start, length)
                self._gpu.copy_in(address + start, buffer.address, length, stream)
                self._gpu.record(buffer.event, stream)

    def download(self, target: int, address: int, nbytes: int, stream: int) -> None:
        """Copy to the host, double-buffered: the host empties each buffer while the GPU fills the next."""
        filled: list[tuple[_Buffer, int, int]] = []
        with self._gpu, self._lock:
            for start in range(0, nbytes + _CHUNK_BYTES, _CHUNK_BYTES):
                if (length := min(nbytes - start, _CHUNK_BYTES)) > 0:
                    buffer = self._next(length, busy=filled[0][0] if filled else None)
                    self._gpu.copy_out(buffer.address, address + start, length, stream)
                    self._gpu.record(buffer.event, stream)
                    filled.append((buffer, start, length))
                if start:
                    buffer, offset, length = filled.pop(0)
                    self._gpu.finish(buffer.event)
                    ctypes.memmove(target + offset, buffer.address, length)
