"""Buffer reuse: intermediates and workspaces take turns in a few buffers."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from anyfloat.graph.graph import Graph, Memory
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import Device


class Buffers(NamedTuple):
    #: Where each memory lies that the graph does not keep.
    places: dict[Memory, Storage]
    #: The workspaces of each node.
    workspaces: list[list[Storage]]
    #: All the buffers of each device.
    owned: dict[Device, list[Storage]]


class _Spare:
    """The buffers of one device that no later launch reads."""

    def __init__(self) -> None:
        self._by_size: dict[int, list[Storage]] = {}
        self._sizes: list[int] = []

    def add(self, storages: Iterable[Storage]) -> None:
        for each in storages:
            if each.nbytes not in self._by_size:
                bisect.insort(self._sizes, each.nbytes)
            self._by_size.setdefault(each.nbytes, []).append(each)

    def take(self, nbytes: int) -> Storage | None:
        """Take the smallest that fits without much waste, and of those the last that was used."""
        place = bisect.bisect_left(self._sizes, nbytes)
        if place == len(self._sizes) or (size := self._sizes[place]) > 4 * nbytes + 4096:
            return None
        found = self._by_size[size].pop()
        if not self._by_size[size]:
            del self._by_size[size], self._sizes[place]
        return found


def assign_buffers(graph: Graph) -> Buffers:
    """Allocate the intermediates. A buffer is free again after the last node that uses its memory."""
    used = [
        dict.fromkeys(each.memory for each in (*node.reads, *node.writes) if each.memory not in graph.kept)
        for node in graph.nodes
    ]
    last_use = {memory: number for number, memories in enumerate(used) for memory in memories}
    buffers = Buffers({}, [], defaultdict(list))
    spares = defaultdict[Device, _Spare](_Spare)

    def take(device: Device, nbytes: int) -> Storage:
        if (storage := spares[device].take(nbytes)) is None:
            storage = device._allocator.size_class(nbytes).take()
            buffers.owned[device].append(storage)
        return storage

    for number, (node, memories) in enumerate(zip(graph.nodes, used, strict=True)):
        for memory in memories:
            if memory not in buffers.places:
                buffers.places[memory] = take(memory.device, memory.nbytes)
        workspaces = []
        if plan := node.plan:
            workspaces = [take(plan.device, nbytes) for nbytes in plan.workspace_bytes]
            spares[plan.device].add(workspaces)
        buffers.workspaces.append(workspaces)
        for memory in memories:
            if last_use[memory] == number:
                spares[memory.device].add([buffers.places[memory]])
    return buffers
