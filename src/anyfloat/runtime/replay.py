"""Launches that have been recorded, made ready to run again on one device with a few addresses changed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from anyfloat.backends.driver import Batching, Graph
from anyfloat.process.interrupts import loaded
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.plans import Plan

if TYPE_CHECKING:
    from anyfloat.backends.cpu.command_list import CommandList


class Patch(NamedTuple):
    """A plane whose address is a slot's, and whose offset moves with it. `field` is the address's number."""

    field: int
    slot: int
    bits: int


class Command(NamedTuple):
    plan: Plan
    fields: list[Any]
    patches: Sequence[Patch]
    #: On the CPU, the address of a bool that stops all that follows if this launch has set it.
    flag: int = 0


class Program(Protocol):
    def run(
        self,
        addresses: Sequence[int],
        shifts: Sequence[int],
        reads: Sequence[Storage],
        writes: Sequence[Storage],
    ) -> int | None:
        """Replay the launches, and return the address of the flag that stopped them, if one did.

        Each slot has an address, and a shift: by how many bits its offset differs from the recorded one.
        """


def program_for(device: Device, commands: Sequence[Command], slots: int) -> Program:
    if device is CPU:
        return CommandListReplay(commands, slots)
    return _GraphReplay(device, commands) if device._queues else _SubmissionReplay(device, commands)


def _command_list() -> type[CommandList]:
    from anyfloat.backends.cpu.command_list import CommandList

    return CommandList


class CommandListReplay:
    def __init__(self, commands: Sequence[Command], slots: int) -> None:
        launches = []
        patches = []
        word = 0
        self._plans = [each.plan for each in commands]  # they keep the code loaded
        for plan, fields, own_patches, flag in commands:
            patched = {each.field: each for each in own_patches}
            for step in plan.steps:
                for place, field in enumerate(step.pick(list(range(len(fields)))), word):
                    if field in patched:
                        patches.append((place, patched[field].slot, 1, 0))
                    elif each := patched.get(field - 1):
                        patches.append((place, slots + each.slot, each.bits, fields[field]))
                block = step.pack(*step.pick(fields))
                launches.append((step.program, step.groups, block, flag if step is plan.steps[-1] else 0))
                word += len(block) // 8
        self._list = loaded(_command_list)(launches, patches, 2 * slots)
        self._flags = [each[-1] for each in launches]

    def run(
        self,
        addresses: Sequence[int],
        shifts: Sequence[int],
        reads: Sequence[Storage],
        writes: Sequence[Storage],
        times: int = 1,
    ) -> int | None:
        stopped = self._list.run([*addresses, *shifts], times)
        return None if stopped < 0 else self._flags[stopped]


def _launch_all(commands: Sequence[Command], addresses: Sequence[int], shifts: Sequence[int]) -> None:
    for plan, recorded, patches, _ in commands:
        fields = list(recorded) if patches else recorded
        for field, slot, bits in patches:
            fields[field] = addresses[slot]
            fields[field + 1] += shifts[slot] // bits
        for step in plan.steps:
            step.run(step.pack(*step.pick(fields)))


class _SubmissionReplay:
    def __init__(self, device: Device, commands: Sequence[Command]) -> None:
        driver = device._driver
        self._together = driver.one_submission if isinstance(driver, Batching) else nullcontext
        self._commands = commands

    def run(
        self,
        addresses: Sequence[int],
        shifts: Sequence[int],
        reads: Sequence[Storage],
        writes: Sequence[Storage],
    ) -> None:
        with self._together():
            _launch_all(self._commands, addresses, shifts)


class _GraphReplay:
    """A replay through CUDA or HIP graphs.

    A graph has its addresses built in. The allocator hands out the same few in a loop, so a graph is made for
    each set that comes a second time. With other addresses, the kernels are launched one by one.
    """

    def __init__(self, device: Device, commands: Sequence[Command]) -> None:
        assert device._queues
        self._queues = device._queues
        self._commands = commands
        self._slots = sorted({patch.slot for each in commands for patch in each.patches})
        #: The graph for each set of addresses, or None if that has come only once.
        self._graphs: BoundedCache[tuple[int, ...], Graph | None] = BoundedCache(16)
        calls = (call for each in commands for _, call in each.plan.prepared.calls.values())
        sizes = {call.workspace_bytes for call in calls} - {0}
        #: The workspaces of a vendor's library, by size. A graph must keep them, and cannot allocate them.
        self._workspaces = {nbytes: device._allocator.size_class(nbytes).take() for nbytes in sizes}

    def run(
        self,
        addresses: Sequence[int],
        shifts: Sequence[int],
        reads: Sequence[Storage],
        writes: Sequence[Storage],
    ) -> None:
        queues = self._queues
        key = tuple(each[slot] for slot in self._slots for each in (addresses, shifts))
        launch_each = partial(_launch_all, self._commands, addresses, shifts)
        graph = self._graphs.get(key)
        if graph is None:
            if key in self._graphs:
                graph = queues.captured(launch_each, self._workspaces)
            self._graphs.add(key, graph)
        work = launch_each if graph is None else graph.launch
        queues.in_order(work, reads, [*writes, *self._workspaces.values()])
