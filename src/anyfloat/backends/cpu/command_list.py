"""Many launches in one native call."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from anyfloat import ir
from anyfloat.backends.cpu import pool

#: A command has four words: the kernel, its number of workgroups, its argument block, and the address of a
#: flag that stops the list after it (or 0). A patch has four too.
_WORDS = 4
#: A list that may take longer returns to Python after each launch, so that an interrupt is answered.
_QUICK_SECONDS = 0.25
#: The state of a run begins with the pool's job. Then come the pool's function, the number of the launch
#: that stopped the list, and the numbers for the patches.
_POOL = 5
_STOPPED = 6
_NUMBERS = 7


def _run_list() -> None:
    commands = ir.buffer("commands", ir.i64)
    patches = ir.buffer("patches", ir.i64)
    words = ir.buffer("words", ir.i64)
    state = ir.buffer("state", ir.i64)
    anywhere = ir.buffer("zero", ir.u8)
    job_address = ir.parameter("job_address")
    patch_count = ir.parameter("patch_count")
    first = ir.parameter("first")
    end = ir.parameter("end")
    times = ir.parameter("times")
    with ir.when(first == 0), ir.loop(first, patch_count) as patch:
        word, source, divisor, base = (patches.load(patch * _WORDS + n) for n in range(_WORDS))
        words.store(word, base + state.load(source + _NUMBERS) // divisor)
    scratch = state.load(3)
    with ir.loop(0, times):
        with ir.loop(first, end) as number:
            function, groups, block, flag = (commands.load(number * _WORDS + n) for n in range(_WORDS))
            with ir.when(groups == 1):
                ir.effect("call", function, block, groups.like(0), scratch)
            with ir.otherwise():
                state.store(1, function)
                state.store(2, groups)
                ir.effect("call", state.load(_POOL), job_address, block, scratch)
            with ir.when(flag != 0), ir.when(anywhere.load(flag) != 0):
                state.store(_STOPPED, number)
            ir.exit_if(state.load(_STOPPED) >= 0)
        ir.exit_if(state.load(_STOPPED) >= 0)


class CommandList:
    """Launches for native code to run, with some words of their argument blocks set anew each time."""

    def __init__(
        self,
        launches: Sequence[tuple[Any, int, bytes, int]],
        patches: Sequence[tuple[int, int, int, int]],
        count: int,
    ) -> None:
        """Each launch is a program, its workgroup count, its argument block, and a flag's address or 0.

        `run` takes `count` numbers. A patch `(word, number, divisor, base)` sets that word of all the blocks
        to the base plus that number's quotient.
        """
        self._words = np.frombuffer(b"".join(block for _, _, block, _ in launches), np.int64).copy()
        place = self._words.ctypes.data
        rows = []
        for program, groups, block, flag in launches:
            rows.append((program.address, groups, place, flag))
            place += len(block)
        self._commands = np.array(rows, np.int64)
        self._patches = np.array(patches, np.int64)
        state = np.empty(_NUMBERS + count, np.int64)
        self._state = state.data
        self._set_state = struct.Struct(f"{len(state)}q").pack_into
        arrays = (self._commands, self._patches, self._words, state)
        self._fixed = (*(each.ctypes.data for each in arrays), 0, state.ctypes.data, len(patches))
        self._count = len(rows)
        self._whole = self._arguments(0, self._count)
        self._native = pool.native(_run_list)
        self._is_quick = False

    def _arguments(self, first: int, end: int, times: int = 1) -> bytes:
        return struct.pack("10q", *self._fixed, first, end, times)

    def run(self, numbers: Sequence[int], times: int = 1) -> int:
        """Run the launches so many times. Give the number of the one whose flag stopped the list, or -1."""
        function, job = pool.job()
        self._set_state(self._state, 0, *job, function, -1, *numbers)
        start = perf_counter()
        if times > 1:
            self._native(self._arguments(0, self._count, times), None, None)
        elif self._is_quick:
            self._native(self._whole, None, None)
        else:
            for first in range(self._count):
                self._native(self._arguments(first, first + 1), None, None)
                if self._state[_STOPPED] >= 0:
                    return first
        self._is_quick = perf_counter() - start < _QUICK_SECONDS
        return self._state[_STOPPED]
