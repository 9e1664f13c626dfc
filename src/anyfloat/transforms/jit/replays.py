"""A recording, turned into programs for its devices.

Memory is of three kinds. That of the arguments, of the results and of gradients has a slot, which each replay
fills anew. What outlasts the function stays where it is. The rest is laid out in buffers of the replay's own.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from anyfloat.core import faults
from anyfloat.core.copies import copy
from anyfloat.core.tensor import Tensor, view_of, wrap
from anyfloat.formats import catalogue
from anyfloat.graph.graph import Graph, Memory, Node
from anyfloat.graph.passes import optimized
from anyfloat.graph.passes.buffers import assign_buffers
from anyfloat.graph.passes.constants import split_constants
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.plans import launch, listening
from anyfloat.runtime.replay import Command, CommandListReplay, Patch, Program, program_for
from anyfloat.transforms.jit.recording import Check, Gradient, Output, Phase
from anyfloat.transforms.jit.results import mark_spent

#: It makes a tensor of a replay, from the storages in the slots and their shifts.
_Maker = Callable[[Sequence[Storage], Sequence[int]], Tensor]


class Recording(NamedTuple):
    """All that a replay is built from."""

    graph: Graph
    phases: list[Phase]
    outputs: list[Output]
    gradient_changes: list[Gradient]
    #: The memory from before the call that is no input, and by how much the versions of some of it rise.
    lasting: list[Memory]
    changes: list[tuple[weakref.ref[Storage], int]]
    #: These keep the arrays alive that the function has wrapped.
    wrapped: list[Storage]


class _Stage(NamedTuple):
    """A phase that is ready to run."""

    phase: Phase
    #: The call on the host that it begins with, if any, and the tensors that this takes.
    work: Callable[..., object] | None
    tensors: list[_Maker]
    programs: dict[Device, Program]
    gpus: list[Device]


class Replay:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        graph = recording.graph
        self._inputs = [plane for each in graph.inputs for plane in each.planes]
        fresh = dict.fromkeys(
            plane.memory for x in graph.outputs for plane in x.planes if plane.memory.is_new
        )
        self._sizes = [each.device._allocator.size_class(each.nbytes) for each in fresh]
        self._slotted = [*(each.memory for each in self._inputs), *fresh]
        self._slots = {memory: slot for slot, memory in enumerate(self._slotted)}
        written = {plane.memory for node in graph.nodes for plane in node.writes}
        self._written_slots = [slot for slot, each in enumerate(self._inputs) if each.memory in written]
        self._no_shifts = [0] * len(self._slotted)
        self._offsets = [each.offset for each in self._inputs]
        used = {plane.memory for node in graph.nodes for plane in (*node.reads, *node.writes)}
        apart = _apart(recording)
        fixed = {each for each in used | apart if not each.is_new or not each.nbytes}
        graph = replace(graph, kept={*self._slots, *fixed, *apart})
        constants, self.graph = split_constants(optimized(graph))
        apart |= {each.writes[0].memory for each in constants}
        self._buffers = assign_buffers(self.graph)
        self._own = dict(self._buffers.places)
        for memory in apart - fixed - self._slots.keys():
            self._own[memory] = memory.device._allocator.size_class(memory.nbytes).take()
            self._buffers.owned[memory.device].append(self._own[memory])
        for node in constants:
            assert node.plan
            tensors = [self._maker(Output(each))((), ()) for each in (*node.inputs, *node.outputs)]
            with listening(None):
                launch(node.plan, tensors, node.scalars)
        self._stages = self._staged()
        self._outputs = [*map(self._maker, recording.outputs)]
        self._gradient_changes = [
            (leaf, gradient and self._maker(gradient), wide and self._maker(wide))
            for leaf, gradient, wide in recording.gradient_changes
        ]
        self._final_gradients = list({each[0]: each for each in self._gradient_changes}.values())
        #: The leaves whose old gradient is gone before anything can stop a replay. Its memory is reused.
        self._cleared = [
            leaf
            for leaf, x, _ in recording.gradient_changes[: _changes_before_any_stop(recording)]
            if x is None or x.value.planes[0].memory.is_new
        ]
        stage, *later = self._stages
        has_effects = stage.phase.effects or recording.changes or self._written_slots or self._final_gradients
        #: The one program to run if the replay only computes results on the CPU, and else None.
        self._pure_program = (
            None if later or has_effects or stage.gpus or stage.phase.checks else stage.programs.get(CPU)
        )

    def _address(self, memory: Memory) -> int:
        return (self._own.get(memory) or memory).address

    def _staged(self) -> list[_Stage]:
        phases = self._recording.phases
        flags = {each.flag.memory: each.flag.offset for phase in phases for each in phase.checks}
        calls: dict[int, Node] = {}
        commands = [defaultdict[Device, list[Command]](list) for _ in phases]
        for node, workspaces in zip(self.graph.nodes, self._buffers.workspaces, strict=True):
            if node.plan:
                commands[node.phase][node.plan.device].append(self._command(node, workspaces, flags))
            else:
                calls[node.phase] = node
        stages = []
        for number, phase in enumerate(phases):
            call = calls.get(number)
            tensors = [self._maker(Output(each)) for each in (*call.inputs, *call.outputs)] if call else []
            programs = {
                device: program_for(device, own, len(self._slotted))
                for device, own in commands[number].items()
            }
            checked = [each.flag.memory.device for each in phase.checks]
            devices = dict.fromkeys((*(each.target.device for each in phase.uploads), *programs, *checked))
            gpus = [each for each in devices if each is not CPU]
            stages.append(_Stage(phase, call.work if call else None, tensors, programs, gpus))
        return stages

    def _command(self, node: Node, workspaces: list[Storage], flags: dict[Memory, int]) -> Command:
        plan = node.plan
        assert plan
        fields = list[Any]()
        patches = []
        for memory, offset, bits in (*node.reads, *node.writes):
            if memory in self._slots:
                patches.append(Patch(len(fields), self._slots[memory], bits))
            fields += (self._address(memory), offset)
        for each in workspaces:
            fields += (each.address, 0)
        for convert, scalar in zip(plan.converters, node.scalars, strict=False):
            fields += convert(scalar)
        flagged = [each.memory for each in node.writes if each.memory in flags]
        flag = self._address(flagged[0]) + flags[flagged[0]] if flagged else 0
        return Command(plan, [*fields, *plan.constants], patches, flag)

    def _maker(self, output: Output) -> _Maker:
        (spec, planes), is_view, spent_by = output
        places = [(self._slots.get(memory), memory, offset, bits) for memory, offset, bits in planes]
        own = self._own
        first_slot, memory, first_offset, _ = places[0]
        if len(places) == 1 and first_slot is not None and memory.is_new and not (is_view or spent_by):
            return lambda storages, shifts: wrap(
                spec, (storages[first_slot],), (storages[first_slot].address, first_offset)
            )

        def make(storages: Sequence[Storage], shifts: Sequence[int]) -> Tensor:
            held: tuple[Storage, ...] = ()
            fields: tuple[int, ...] = ()
            for slot, memory, offset, bits in places:
                storage = _storage(own, memory) if slot is None else storages[slot]
                held += (storage,)
                fields += (storage.address, offset if slot is None else offset + shifts[slot] // bits)
            x = wrap(spec, held, fields, held[0].rewrites if is_view else None)
            if spent_by:
                mark_spent(x, spent_by)
            return x

        return make

    @property
    def is_one_list(self) -> bool:
        """Whether one native call runs all of it, and so can run it many times."""
        return len(self._stages) == 1 and not self._stages[0].gpus

    def run(self, inputs: Sequence[Tensor], times: int = 1) -> list[Tensor]:
        for leaf in self._cleared:
            leaf.gradient = None
            leaf.wide_gradient = None
        storages: list[Storage] = []
        addresses: list[int] = []
        offsets: list[int] = []
        for x in inputs:
            storages += x._storages
            addresses += x._fields[::2]
            offsets += x._fields[1::2]
        for size in self._sizes:
            storage = size.take()
            storages.append(storage)
            addresses.append(storage.address)
        shifts = self._no_shifts if offsets == self._offsets else self._shifts(offsets)
        if self._pure_program:
            self._pure_program.run(addresses, shifts, (), ())
        else:
            self._run_stages(storages, addresses, shifts, times)
        if len(self._outputs) == 1:
            return [self._outputs[0](storages, shifts)]
        return [make(storages, shifts) for make in self._outputs]

    def _run_stages(
        self, storages: list[Storage], addresses: list[int], shifts: list[int], times: int
    ) -> None:
        #: How many changes of gradients count, if the replay stops early.
        count: int | None = 0
        try:
            for stage in self._stages:
                count = stage.phase.gradient_changes
                if stage.work:
                    stage.work(*[make(storages, shifts) for make in stage.tensors])
                for effect in stage.phase.effects:
                    effect()
                program = stage.programs.get(CPU)
                if type(program) is CommandListReplay and (
                    flag := program.run(addresses, shifts, (), (), times)
                ):
                    check = self._check_for(stage.phase, flag)
                    count = check.gradient_changes
                    raise check.error(check.text)
                for device in stage.gpus:
                    self._run_on(device, stage, storages, shifts)
            count = None
        finally:
            for reference, change in self._recording.changes:
                if storage := reference():
                    storage.version += change
            for slot in self._written_slots:
                storages[slot].version += 1
            for leaf, gradient, wide in (
                self._final_gradients if count is None else self._gradient_changes[:count]
            ):
                leaf.gradient = gradient(storages, shifts) if gradient else None
                leaf.wide_gradient = None
                if wide and leaf.gradient is not None:
                    leaf.wide_gradient = (wide(storages, shifts), leaf.gradient._storages[0].version)

    def _shifts(self, offsets: list[int]) -> list[int]:
        """Give for each slot by how many bits its offset differs from the recorded one."""
        moved = [
            (offset - each.offset) * each.bits for offset, each in zip(offsets, self._inputs, strict=True)
        ]
        return moved + [0] * len(self._sizes)

    def _check_for(self, phase: Phase, flag: int) -> Check:
        return next(
            each for each in phase.checks if self._address(each.flag.memory) + each.flag.offset == flag
        )

    def _run_on(self, device: Device, stage: _Stage, storages: list[Storage], shifts: list[int]) -> None:
        touched = [
            *zip(self._slotted, storages, strict=True),
            *((each, _storage(self._own, each)) for each in self._recording.lasting),
        ]
        touched = [(memory, storage) for memory, storage in touched if memory.device is device]
        reads = [storage for memory, storage in touched if not memory.is_written]
        writes = [storage for memory, storage in touched if memory.is_written]
        writes += self._buffers.owned.get(device, [])

        def storage_of(memory: Memory) -> Storage:
            return storages[self._slots[memory]] if memory in self._slots else _storage(self._own, memory)

        def upload() -> None:
            for work, source, target in stage.phase.uploads:
                if target.device is device:
                    work(storage_of(target).address, storage_of(source.memory).address)

        if device._queues:
            device._queues.in_order(upload, reads, writes)
        else:
            upload()
        if program := stage.programs.get(device):
            program.run([each.address for each in storages], shifts, reads, writes)
        for (memory, offset, _), error, text, _ in stage.phase.checks:
            if memory.device is device:
                owner = storage_of(memory)
                flag = view_of(catalogue.bool, (), device, (owner,), (owner.address, offset))
                faults.raise_if(copy(flag), error, text)


def _storage(own: dict[Memory, Storage], memory: Memory) -> Storage:
    """Give the storage of some memory that has no slot. One that has gone had no bytes."""
    return own.get(memory) or memory.alive() or Storage(memory.address, 0, None, writable=False)


def _changes_before_any_stop(recording: Recording) -> int:
    first, *later = recording.phases
    counts = [each.gradient_changes for each in first.checks] + [each.gradient_changes for each in later]
    return min(counts, default=len(recording.gradient_changes))


def _apart(recording: Recording) -> set[Memory]:
    """Give the memory that uploads, checks and calls on the host use. They run between launches of several
    devices, so it shares no buffer."""
    calls = [each for each in recording.graph.nodes if each.work]
    return {
        *(plane.memory for each in calls for plane in (*each.reads, *each.writes)),
        *(each.flag.memory for phase in recording.phases for each in phase.checks),
        *(each.target for phase in recording.phases for each in phase.uploads),
        *(each.source.memory for phase in recording.phases for each in phase.uploads),
    }
