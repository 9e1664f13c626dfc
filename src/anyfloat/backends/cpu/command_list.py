"""Many launches in one native call."""

from __future__ import annotations

import struct
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat import ir
from anyfloat.backends.cpu import pool

#: A command has four words: the kernel, its number of workgroups, its argument block, and the address of a
#: flag that stops the list after it (or 0).
_WORDS = 4
#: A list that may take longer returns to Python after each launch, so that an interrupt is answered.
_QUICK_SECONDS = 0.25


def _run_list() -> None:
    commands = ir.buffer("commands", ir.i64)
    job = ir.buffer("job", ir.i64)
    stopped = ir.buffer("stopped", ir.i64)
    anywhere = ir.buffer("zero", ir.u8)
    scratch = job.load(3)
    with ir.loop(ir.parameter("first"), ir.parameter("end")) as number:
        function, groups, block, flag = (commands.load(number * _WORDS + n) for n in range(_WORDS))
        with ir.when(groups == 1):
            ir.effect("call", function, block, groups.like(0), scratch)
        with ir.otherwise():
            job.store(1, function)
            job.store(2, groups)
            ir.effect("call", ir.parameter("pool"), ir.parameter("job_address"), block, scratch)
        with ir.when(flag != 0), ir.when(anywhere.load(flag) != 0):
            stopped.store(0, number)
        ir.exit_if(stopped.load(0) >= 0)


class CommandList:
    """Launches for native code to run. `words` holds all argument blocks, and may change between runs."""

    def __init__(self, launches: Sequence[tuple[Any, int, bytes, int]]) -> None:
        """Each launch is a program, its workgroup count, its argument block, and a flag's address or 0."""
        self.words = np.frombuffer(b"".join(block for _, _, block, _ in launches), np.int64).copy()
        place = self.words.ctypes.data
        rows = []
        for program, groups, block, flag in launches:
            rows.append((program.address, groups, place, flag))
            place += len(block)
        self._commands = np.array(rows, np.int64)
        self._state = np.empty(6, np.int64)
        job = self._state.ctypes.data
        self._addresses = (self._commands.ctypes.data, job, job + 40, 0)
        self._count = len(rows)
        self._native = pool.native(_run_list)
        self._arguments = struct.Struct("8q").pack
        self._is_quick = False

    def run(self) -> int:
        """Run the launches, and return the number of the one whose flag stopped the list, or -1."""
        function, self._state[:5] = pool.job()
        self._state[5] = -1
        start = time.perf_counter()
        step = max(self._count, 1) if self._is_quick else 1
        for first in range(0, self._count, step):
            self._native(
                self._arguments(*self._addresses, first, first + step, function, self._addresses[1]),
                None,
                None,
            )
            if self._state[5] >= 0:
                break
        else:
            self._is_quick = time.perf_counter() - start < _QUICK_SECONDS
        return int(self._state[5])
