"""A recording, turned into programs for its devices.

Memory is of four kinds. That of the arguments, of the results and of gradients has a slot, which each replay
fills anew. What outlasts the function stays where it is. The rest is laid out in a few buffers that are used
in turn. Host calls cut a replay into phases, each with programs of its own.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from anyfloat.core import faults
from anyfloat.core.copies import copy
from anyfloat.core.tensor import Tensor, view_of, wrap
from anyfloat.formats import catalogue
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.replay import Binding, Command, Patch, Program, program_for
from anyfloat.transforms.jit.keys import signature
from anyfloat.transforms.jit.overlaps import Overlaps
from anyfloat.transforms.jit.recording import Launch, Memory, Place, Plane, Recorder, gradients_of, refusal


class _Spare:
    """The buffers that no later launch reads."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[Storage]] = {}
        self._sizes: list[int] = []

    def add(self, storages: Sequence[Storage]) -> None:
        for each in storages:
            if each.nbytes not in self._by_size:
                bisect.insort(self._sizes, each.nbytes)
            self._by_size.setdefault(each.nbytes, []).append(each)

    def take(self, nbytes: int) -> Storage | None:
        """The smallest that fits without much waste, and of those the last that was used."""
        place = bisect.bisect_left(self._sizes, nbytes)
        if place == len(self._sizes) or (size := self._sizes[place]) > 4 * nbytes + 4096:
            return None
        found = self._by_size[size].pop()
        if not self._by_size[size]:
            del self._by_size[size], self._sizes[place]
        return found


class Replay:
    def __init__(
        self, recorder: Recorder, arguments: Sequence[list[Plane]], results: Sequence[Tensor]
    ) -> None:
        def shape(x: Tensor | None) -> Place | None:
            return None if x is None else Place(x._spec, recorder.planes(x), x._rewrites is not None)

        self._guards = recorder.guards
        self._checks = recorder.checks
        early = recorder.early_effects
        self._effects = recorder.effects[:early]
        self._late_effects = recorder.effects[early:]
        self._gradients_read = [
            (record, [*map(signature, pair)]) for record, pair in recorder.gradients_read.items()
        ]
        held = [
            recorder.planes(x) for pair in recorder.gradients_read.values() for x in pair if x is not None
        ]
        self._inputs = [plane for each in (*arguments, *held) for plane in each]
        self._gradients_set = [
            (record, [*map(shape, gradients_of(record))]) for record, _ in recorder.gradients_set.items()
        ]
        self._results = [shape(each) for each in results]

        given = (*self._results, *(each for _, pair in self._gradients_set for each in pair))
        self._fresh = list(
            dict.fromkeys(
                plane.memory for each in given if each for plane in each.planes if plane.memory.is_new
            )
        )
        self._slots = {
            memory: slot
            for slot, memory in enumerate([*(each.memory for each in self._inputs), *self._fresh])
        }
        others = [each for each in recorder.memories if each not in self._slots and each.nbytes]
        self._lasting = [each for each in others if each.alive()]
        self._lost = [each for each in others if not each.alive() and not each.is_new]
        #: Whether the function made a tensor that it kept. If that is state, the next call will not make it
        #: again.
        self.leaves_tensors = any(each.is_new for each in self._lasting)
        self._recorder: Recorder | None = recorder

    def complete(self) -> None:
        """Lay out the memory and make the programs."""
        recorder = self._recorder
        self._recorder = None
        assert recorder
        if any(each.is_read and not each.foreign for each in self._lost):
            raise refusal(
                "puts a new tensor in the place of one that it has read",
                "update state in place, as in x[...] = y, or return it",
            )
        if any(each.is_written and each.foreign for each in self._lost):
            raise refusal(
                "writes to a NumPy array that it has wrapped", "make the tensor outside, or with copy=True"
            )
        self._sizes = [each.device._allocator.size_class(each.nbytes) for each in self._fresh]
        self._written = [each for each in self._lasting if each.is_written]
        self._changes = [
            (storage.version - each.version) if (storage := each.alive()) else 0 for each in self._written
        ]
        self._overlaps = Overlaps([each.memory.is_written for each in self._inputs], self._lasting)
        self._writes_inputs = any(each.memory.is_written for each in self._inputs)
        self._uploads = recorder.uploads
        self._calls = recorder.calls
        # Uploads run between the host's launches and the device's, and checks after them, so they share
        # nothing.
        apart = {
            *(each.flag.memory for each in self._checks),
            *(each.target for each in self._uploads),
            *(each.source.memory for each in self._uploads),
            *(plane.memory for call in self._calls for each in call.places for plane in each.planes),
        }
        kept = {*self._slots, *self._lasting, *(each for each in self._lost if each.foreign)}
        launches = _needed(recorder.launches, kept | apart)
        self._private: dict[Device, list[Storage]] = {}
        self._addresses = {
            each: each.address for each in recorder.memories if each in kept or not each.nbytes
        }
        self._apart = {memory: self._take(memory.device, memory.nbytes) for memory in apart - kept}
        self._addresses |= {memory: storage.address for memory, storage in self._apart.items()}
        devices = sorted(
            dict.fromkeys(each.plan.device for each in launches), key=lambda device: device is not CPU
        )
        self._programs = [dict[Device, Program]() for _ in range(len(self._calls) + 1)]
        for device in devices:
            own = [each for each in launches if each.plan.device is device]
            pairs = zip(own, self._commands(own), strict=True)
            for phase, group in groupby(pairs, lambda pair: pair[0].phase):
                self._programs[phase][device] = program_for(device, [command for _, command in group])
        #: Keeps the arrays that the function wrapped, which the launches read.
        self._foreign = [each.foreign for each in self._lost]
        for plane in self._inputs:  # the first call's arguments are not kept
            plane.memory.foreign = None
        #: Inputs that are seen in a format whose elements an offset need not move by a whole number of.
        widths = {(plane.memory, plane.bits) for each in launches for plane in (*each.reads, *each.writes)}
        odd_widths = defaultdict[Memory, set[int]](set)
        for memory, bits in widths:
            if 128 % bits:
                odd_widths[memory].add(bits)
        self._pinned = [n for n, each in enumerate(self._inputs) if odd_widths[each.memory] - {each.bits}]

    def _take(self, device: Device, nbytes: int) -> Storage:
        self._private.setdefault(device, []).append(device._allocator.size_class(nbytes).take())
        return self._private[device][-1]

    def _commands(self, launches: Sequence[Launch]) -> list[Command]:
        last = {
            plane.memory: number
            for number, each in enumerate(launches)
            for plane in (*each.reads, *each.writes)
        }
        flags = {each.flag.memory: each.flag.offset for each in self._checks}
        spare = _Spare()
        held: dict[Memory, Storage] = {}
        commands = []

        def take(device: Device, nbytes: int) -> Storage:
            return spare.take(nbytes) or self._take(device, nbytes)

        for number, (plan, reads, writes, scalars, _) in enumerate(launches):
            fields = list[Any]()
            patches = []
            for memory, offset, bits in (*reads, *writes):
                if memory in self._slots:
                    patches.append(Patch(len(fields), self._slots[memory], bits))
                elif memory not in self._addresses:
                    held[memory] = take(plan.device, memory.nbytes)
                    self._addresses[memory] = held[memory].address
                fields += (self._addresses[memory], offset)
            workspaces = [take(plan.device, nbytes) for nbytes in plan.workspace_bytes]
            fields += [field for each in workspaces for field in (each.address, 0)]
            flag = next(
                (
                    self._addresses[each.memory] + flags[each.memory]
                    for each in writes
                    if each.memory in flags
                ),
                0,
            )
            commands.append(Command(plan, [*fields, *scalars, *plan.constants], patches, flag))
            ended = dict.fromkeys(each.memory for each in (*reads, *writes) if last[each.memory] == number)
            spare.add([*workspaces, *(held.pop(each) for each in ended if each in held)])
        return commands

    def inputs_for(self, arguments: Sequence[Tensor]) -> list[Tensor] | None:
        """The arguments and the gradients that it reads; or None if what it depends on has changed."""
        inputs = list(arguments)
        for record, signatures in self._gradients_read:
            pair = gradients_of(record)
            if [*map(signature, pair)] != signatures:
                return None
            inputs += [each for each in pair if each is not None]
        is_unchanged = all(each.alive() for each in self._lasting) and all(
            getter() == value for getter, value in self._guards
        )
        offsets = [offset for each in inputs for offset in each._fields[1::2]] if self._pinned else []
        return (
            inputs
            if is_unchanged and all(offsets[n] == self._inputs[n].offset for n in self._pinned)
            else None
        )

    def has_overlap(self, inputs: Sequence[Tensor]) -> bool:
        """Whether memory that is written is also reached in another way, which changes what ops must do."""
        return self._overlaps.among([storage for each in inputs for storage in each._storages])

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        lasting = [each.alive() for each in self._written]
        for effect in self._effects:
            effect()
        for record, (gradient, _) in self._gradients_set:
            if gradient is None or gradient.planes[0].memory.is_new:  # its memory may serve the new one
                record.gradient = record.wide_gradient = None
        storages = [
            *(storage for each in inputs for storage in each._storages),
            *(size.take() for size in self._sizes),
        ]
        offsets = (offset for each in inputs for offset in each._fields[1::2])
        shifts = [
            (offset - plane.offset) * plane.bits for offset, plane in zip(offsets, self._inputs, strict=True)
        ]
        binding = Binding([each.address for each in storages], shifts + [0] * len(self._sizes))

        def tensor(shape: Place) -> Tensor:
            own = []
            fields = list[int]()
            for memory, offset, bits in shape.planes:
                slot = self._slots.get(memory)
                own.append(self._storage(memory) if slot is None else storages[slot])
                fields += (own[-1].address, offset if slot is None else offset + binding.shifts[slot] // bits)
            return wrap(shape.spec, tuple(own), tuple(fields), own[0].rewrites if shape.is_view else None)

        try:
            for phase, call in enumerate(self._calls):
                self._run_programs(phase, binding, storages)
                call.work(*map(tensor, call.places))
            self._run_programs(len(self._calls), binding, storages)
        finally:
            for storage, change in zip(lasting, self._changes, strict=True):
                if storage:
                    storage.version += change
            for storage, plane in zip(storages, self._inputs, strict=False) if self._writes_inputs else ():
                storage.version += plane.memory.is_written

        for record, (gradient, wide) in self._gradients_set:
            record.gradient = made = gradient and tensor(gradient)
            record.wide_gradient = (
                (tensor(wide), made._storages[0].version) if wide and made is not None else None
            )
        for effect in self._late_effects:
            effect()
        return [tensor(each) for each in self._results if each]

    def _storage(self, memory: Memory) -> Storage:
        return (
            self._apart.get(memory)
            or memory.alive()
            or Storage(memory.address, memory.nbytes, memory.foreign, writable=False)
        )

    def _run_programs(self, phase: int, binding: Binding, storages: list[Storage]) -> None:
        programs = self._programs[phase]
        if CPU in programs and (flag := programs[CPU].run(binding, (), ())):
            check = next(
                each for each in self._checks if self._addresses[each.flag.memory] + each.flag.offset == flag
            )
            raise check.error(check.text)
        checked = (each.flag.memory.device for each in self._checks)
        for device in dict.fromkeys((*(each.target.device for each in self._uploads), *programs, *checked)):
            if device is not CPU:
                self._run_on(device, phase, binding, storages)

    def _run_on(self, device: Device, phase: int, binding: Binding, storages: list[Storage]) -> None:
        touched = [
            *zip(self._slots, storages, strict=False),
            *((each, self._storage(each)) for each in self._lasting),
        ]
        reads, writes = (
            [storage for memory, storage in touched if memory.device is device and memory.is_written is flag]
            for flag in (False, True)
        )
        writes += self._private.get(device, [])

        def address(memory: Memory) -> int:
            return (
                binding.addresses[self._slots[memory]] if memory in self._slots else self._addresses[memory]
            )

        def upload() -> None:
            for work, source, target, own_phase in self._uploads:
                if target.device is device and own_phase == phase:
                    work(address(target), address(source.memory))

        if device._queues:
            device._queues.in_order(upload, reads, writes)
        else:
            upload()
        if device in self._programs[phase]:
            self._programs[phase][device].run(binding, reads, writes)
        owners = {each.address: each for each in writes} if self._checks else {}
        for (memory, offset, _), error, text, own_phase in self._checks:
            if memory.device is device and own_phase == phase:
                owner = owners[address(memory)]
                faults.raise_if(
                    copy(view_of(catalogue.bool, (), device, (owner,), (owner.address, offset))), error, text
                )


def _needed(launches: Sequence[Launch], kept: set[Memory]) -> list[Launch]:
    """Without those whose results nothing reads."""
    wanted = set(kept)
    needed = []
    for each in reversed(launches):
        if any(plane.memory in wanted for plane in each.writes):
            wanted.update(plane.memory for plane in each.reads)
            needed.append(each)
    return needed[::-1]
