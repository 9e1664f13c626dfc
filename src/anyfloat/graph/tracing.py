"""Tracing: the ops run as usual, and each launch adds a node."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from anyfloat.graph.graph import Memory, Node, Plane, Value
from anyfloat.kernels.problems import POSITION
from anyfloat.process.weak import WeakMap
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec, View


class Tracer:
    """Builds the nodes and memories of a graph. `source` gives the line that each node is noted with."""

    def __init__(self, source: Callable[[], str] = str) -> None:
        self.nodes: list[Node] = []
        self.memories: list[Memory] = []
        self.phase = 0
        self._source = source
        self._known = WeakMap[Storage, Memory]()
        #: The arguments' memories, by the identity of the tuple of storages that an argument's views share.
        self._of_arguments: dict[int, tuple[tuple[Storage, ...], Sequence[Memory]]] = {}

    def argument(self, x: View) -> Value:
        """Give an argument memory of its own, apart from the same storage when it is reached in another way.

        A view takes over its base's tuple of storages. So the argument gets an equal tuple that nothing else
        has, and that tells its views from all others.
        """
        storages = (*x._storages,)
        x._storages = storages
        self._of_arguments[id(storages)] = (storages, [self._new_memory(x, each) for each in storages])
        return self.value(x)

    def took_planes(self, whole: View, numbers: range, part: View) -> None:
        """Note a view of the codes or the scales of a block tensor, which has a tuple of its own."""
        if found := self._of_arguments.get(id(whole._storages)):
            self._of_arguments[id(part._storages)] = (part._storages, [found[1][n] for n in numbers])

    def value(self, view: View) -> Value:
        found = self._of_arguments.get(id(view._storages))
        spec = view._spec
        planes: tuple[Plane, ...] = ()
        for number, storage in enumerate(view._storages):  # calls are slow under a profiler's hook
            memory = found[1][number] if found else self._known.get(storage) or self._memory(view, storage)
            bits = spec.format.planes[number].format.storage_bits
            planes += (Plane(memory, view._fields[2 * number + 1], bits),)
        return Value(spec, planes)

    def _memory(self, view: View, storage: Storage) -> Memory:
        memory = self._new_memory(view, storage)
        self._known[storage] = memory
        return memory

    def _new_memory(self, view: View, storage: Storage) -> Memory:
        memory = Memory(
            weakref.ref(storage),
            view._spec.device,
            storage.address,
            storage.nbytes,
            storage.version,
            is_shared=storage.exposure is not None or not storage.is_pooled,
            is_constant=view._spec.format is POSITION,
        )
        self.memories.append(memory)
        return memory

    def allocated(self, x: View) -> None:
        _mark_new(self.value(x))

    def launched(self, plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
        count = len(plan.inputs)
        values = [*map(self.value, views)]
        for each in () if plan.outputs else values[count:]:
            _mark_new(each)
        operands = (*values[:count], *scalars)
        if plan.primitive:
            tensors = iter(values)
            numbers = iter(scalars)
            operands = tuple([next(tensors if type(kind) is Spec else numbers) for kind in plan.kinds])
        node = Node(plan.name, operands, tuple(values[count:]), plan, None, self.phase, self._source())
        flowed(node.reads, node.writes)
        if plan.steps:
            self.nodes.append(node)

    def called(
        self, op: str, work: Callable[..., object], reads: Sequence[View], results: Sequence[View]
    ) -> None:
        """Note a call on the host, which begins a phase. Its results are new tensors."""
        outputs = tuple(map(self.value, results))
        for each in outputs:
            _mark_new(each)
        self.add_call(op, work, tuple(map(self.value, reads)), outputs)

    def add_call(
        self, op: str, work: Callable[..., object], operands: tuple[Value, ...], outputs: tuple[Value, ...]
    ) -> None:
        self.begin_phase()
        node = Node(op, operands, outputs, None, work, self.phase, self._source())
        for plane in node.writes:
            plane.memory.is_written = True
            plane.memory.is_constant = False
        self.nodes.append(node)

    def begin_phase(self) -> None:
        self.phase += 1


def _mark_new(value: Value) -> None:
    for plane in value.planes:
        plane.memory.is_new = True
        plane.memory.is_constant = True


def flowed(reads: Sequence[Plane], writes: Sequence[Plane]) -> None:
    """Mark some memory as written. It stays constant only if all that was read for it is."""
    is_constant = all([each.memory.is_constant for each in reads])  # noqa: C419 (a generator wakes the hook)
    for each in writes:
        each.memory.is_written = True
        each.memory.is_constant &= is_constant
