"""The thread pool. Workers are Python threads that sit in generated code, without the GIL."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from functools import cache

from anyfloat import ir
from anyfloat.backends.cpu import llvm, pages, pool_kernels, system, targets
from anyfloat.backends.cpu.printer import print_kernel
from anyfloat.errors import ArgumentError
from anyfloat.process.interrupts import uninterrupted
from anyfloat.process.locks import Lock

MAX_THREADS = 1024
#: Every kernel's signature: the argument block, the workgroup's index and the thread's scratch space.
KernelFunction = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p)

_pack_job = struct.Struct("5q").pack
_lock = Lock()
_local = threading.local()
_pool: _Pool | None = None
_threads: int | None = None


@cache
def native(body: Callable[[], None]) -> Callable[..., None]:
    return uninterrupted(_compiled, body)


def _compiled(body: Callable[[], None]) -> Callable[..., None]:
    target = targets.host()
    source = print_kernel(ir.trace(body.__name__, target, body), target)
    library = llvm.Library(
        llvm.emit(source, llvm.host_triple(), target.model, target.features), body.__name__
    )
    library.keep_forever()
    return ctypes.CFUNCTYPE(None)(library.address)


def _allocate_immortal(nbytes: int) -> int:
    """Zeroed memory that outlives the interpreter, since a daemon thread may read it during exit."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address = signature(("PyMem_RawCalloc", ctypes.pythonapi))(1, nbytes + 128)
    if not address:
        raise MemoryError
    return int(address + -address % 128)


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    signature(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return int(lock)


def scratch() -> int:
    """The address of this thread's scratch space. Its pages are touched only as kernels need them."""
    try:
        return int(_local.scratch[0])
    except AttributeError:
        _local.scratch = pages.allocate(targets.host().shared_bytes)
        return scratch()


class _Pool:
    def __init__(self, threads: int) -> None:
        length = pool_kernels.SLOTS + pool_kernels.SLOT_WORDS * threads
        self.state = _allocate_immortal(8 * length)
        self.threads = 1
        self.run = native(pool_kernels.run)
        self.run_address = ctypes.cast(self.run, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        words = (ctypes.c_int64 * length).from_address(self.state)
        for word, name in (
            (pool_kernels.ACQUIRE, "PyThread_acquire_lock"),
            (pool_kernels.ACQUIRE_TIMED, "PyThread_acquire_lock_timed"),
            (pool_kernels.RELEASE, "PyThread_release_lock"),
        ):
            words[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        words[pool_kernels.HELD_LOCK] = _held_lock()
        for thread in range(1, threads):
            words[pool_kernels.SLOTS + pool_kernels.SLOT_WORDS * thread + pool_kernels.LOCK] = _held_lock()
            arguments = (native(pool_kernels.work), thread)
            try:
                threading.Thread(target=self._work, args=arguments, name="anyfloat", daemon=True).start()
            except RuntimeError:  # the system has no more threads; results do not depend on their number
                break
            self.threads += 1

    def _work(self, loop: Callable[..., None], thread: int) -> None:
        loop(struct.pack("3q", self.state, scratch(), thread), None, None)

    def stop(self) -> None:
        native(pool_kernels.stop)(struct.pack("2q", self.state, self.threads), None, None)


def run(function: int, groups: int, block: bytes) -> None:
    """Run every workgroup of a kernel, and return when all are done."""
    pool = _pool or _start()
    pool.run(_pack_job(pool.state, function, groups, scratch(), pool.threads), block, None)


def job() -> tuple[int, tuple[int, ...]]:
    """The function that native code calls to run a kernel on the pool, and its argument block.

    The block's fields for the kernel and the number of workgroups are left 0.
    """
    pool = _pool or _start()
    return pool.run_address, (pool.state, 0, 0, scratch(), pool.threads)


def _start() -> _Pool:
    return uninterrupted(_start_once)


def _start_once() -> _Pool:
    global _pool
    with _lock:
        if _pool is None:
            _pool = _Pool(thread_count())
        return _pool


def thread_count() -> int:
    global _threads
    if _threads is None:
        asked = os.environ.get("ANYFLOAT_NUM_THREADS", "")
        if asked and not (asked.isdecimal() and 1 <= int(asked) <= MAX_THREADS):
            raise ArgumentError(
                f"ANYFLOAT_NUM_THREADS must be a number from 1 to {MAX_THREADS}, got {asked!r}"
            )
        _threads = int(asked) if asked else min(system.usable_cores(), MAX_THREADS)
    return _threads


def set_thread_count(count: int) -> None:
    uninterrupted(_resize, count)


def _resize(count: int) -> None:
    global _pool, _threads
    with _lock:
        if _pool is not None and count != _threads:
            _pool.stop()
            _pool = None
        _threads = count


def _forget_pool() -> None:
    """Drop the pool in a forked child, which has none of the parent's threads."""
    global _pool
    _pool = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
