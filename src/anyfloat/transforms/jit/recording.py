"""A capture under way: the graph, and all that a replay must do or check besides."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor
from anyfloat.errors import CaptureError
from anyfloat.graph.graph import Memory, Plane, Value
from anyfloat.graph.tracing import Tracer, flowed
from anyfloat.process.weak import WeakMap
from anyfloat.runtime.allocator import Storage, clock
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import View
from anyfloat.transforms.jit.keys import is_skewed
from anyfloat.transforms.jit.state.obstacles import Obstacle
from anyfloat.transforms.jit.state.reachable import Reachable


class Upload(NamedTuple):
    """A copy from the host to a device. `work` takes the addresses of the target and of the source."""

    work: Callable[[int, int], object]
    source: Plane
    target: Memory


class Check(NamedTuple):
    """An error that a replay raises if a flag in memory is set."""

    flag: Plane
    error: type[Exception]
    text: str
    #: How many changes of gradients have been made when it raises.
    gradient_changes: int


class Output(NamedTuple):
    """A tensor that a replay makes again."""

    value: Value
    is_view: bool = False
    #: The op that made it, if gradients flowed through it until a backward pass freed what they need.
    spent_by: str | None = None


class Gradient(NamedTuple):
    """What a leaf's gradient and its wide twin were set to."""

    leaf: Record
    gradient: Output | None
    wide: Output | None


@dataclass
class Phase:
    """What a replay does around the launches of a phase: first the effects, and last the checks."""

    effects: list[Callable[[], object]] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    #: How many changes of gradients have been made when it begins.
    gradient_changes: int = 0


def gradients_of(record: Record) -> tuple[Tensor | None, Tensor | None]:
    """Give a leaf's gradient, and its wide twin if that is up to date."""
    gradient = record.gradient
    wide = record.wide_gradient
    is_current = gradient is not None and wide and wide[1] == gradient._storages[0].version
    return gradient, wide[0] if wide and is_current else None


def _contents(storage: Storage) -> bytes:
    return ctypes.string_at(storage.address, storage.nbytes)


def _may_change_state(functions: Sequence[object]) -> bool:
    """Whether some functions could, in any call, change what a replay has already compared."""
    obstacle = Obstacle()
    state = Reachable(obstacle.add)
    state.add(*functions)
    state.start_all()
    state.finish()
    return state.may_write or obstacle.reason is not None


class Recorder(Tracer):
    """The tracer of `jit`, whose methods `core.capture` calls. With `is_strict`, `refuse` raises."""

    def __init__(self, *, is_strict: bool = False, source: Callable[[], str] = str) -> None:
        super().__init__(source)
        self.obstacle = Obstacle()
        self.state = Reachable(self.obstacle.add)
        self.guards: list[tuple[Callable[[], Any], Any]] = []
        self.phases = defaultdict[int, Phase](Phase)
        #: The containers that the effects may change.
        self.changed: list[object] = []
        #: The gradients of the leaves that were read before they were set; and the leaves that were set.
        self.gradients_read = WeakMap[Record, tuple[Tensor | None, Tensor | None]]()
        self.gradients_set = WeakMap[Record, bool]()
        #: An error in a replay leaves the gradients as they were at that place, so each change is kept.
        self.gradient_changes: list[Gradient] = []
        self._changed_leaves: dict[Record, None] = {}
        #: The arrays that the function itself has wrapped as tensors, with the contents that were first read.
        self.wrapped: dict[Memory, tuple[Storage, bytes]] = {}
        #: How often a leaf's gradient has been read or set.
        self.gradient_uses = 0
        self._is_strict = is_strict
        self._has_gpu_checks = False
        self._started_at = next(clock)

    def give_up(self, reason: str) -> None:
        self.obstacle.add(reason)

    def refuse(self, reason: str, way_out: str) -> None:
        if self._is_strict:
            raise CaptureError(f"jit: the function {reason}, which a replay cannot do. {way_out}")
        self.give_up(reason)

    def depends_on(self, state: Any) -> None:
        self.state.add(state)

    def value(self, view: View) -> Value:
        value = super().value(view)
        if is_skewed(view):
            self.give_up("uses a view that begins at no multiple of its format's width")
        for number, storage in enumerate(view._storages):
            is_foreign = not storage.is_pooled and storage.exposure is not None
            if is_foreign and storage.made_at > self._started_at and not self.obstacle.reason:
                self._note_wrapped(value.planes[number].memory, storage)
        return value

    def _note_wrapped(self, memory: Memory, storage: Storage) -> None:
        if memory.device is not CPU:
            self.give_up("takes memory on a GPU from another library")
        elif memory not in self.wrapped:
            self.wrapped[memory] = (storage, _contents(storage))
        else:
            self.check_wrapped(memory)

    def check_wrapped(self, memory: Memory) -> None:
        storage, contents = self.wrapped[memory]
        if memory.is_written or _contents(storage) != contents:
            self.give_up("changes a NumPy array that it also uses as a tensor")

    def begin_phase(self) -> None:
        super().begin_phase()
        self.phases[self.phase].gradient_changes = self._note_gradients()

    def add_effect(
        self, effect: Callable[[], object], changed: Sequence[object], calls: Sequence[object]
    ) -> None:
        """An effect runs ahead of earlier launches, unless it or one of those may stop the replay."""
        if calls or any(each.flag.memory.device is CPU for each in self.phases[self.phase].checks):
            self.begin_phase()
        self.phases[self.phase].effects.append(effect)
        self.changed += changed
        self.state.add(*calls)  # their owners, as they are before the effect
        if calls and _may_change_state(calls):
            self.give_up("steps a schedule whose Python may change state")

    def output(self, x: Tensor | None, spent_by: str | None = None) -> Output | None:
        return None if x is None else Output(self.value(x), x._rewrites is not None, spent_by)

    def _note_gradients(self) -> int:
        """Note the gradients that have been set since the last place where a replay may stop, and count."""
        for leaf in self._changed_leaves:
            gradient, wide = map(self.output, gradients_of(leaf))
            self.gradient_changes.append(Gradient(leaf, gradient, wide))
        self._changed_leaves.clear()
        return len(self.gradient_changes)

    def finish(self) -> None:
        self._note_gradients()
        self.state.finish()

    def constant(self, x: Tensor) -> None:
        self.value(x).planes[0].memory.is_constant = True

    def is_constant(self, x: Tensor) -> bool:
        return all(each.memory.is_constant for each in self.value(x).planes)

    def has_written(self, x: Tensor) -> bool:
        return any(each.memory.is_written for each in self.value(x).planes)

    def uploaded(self, work: Callable[[int, int], object], source: Tensor, target: Tensor) -> None:
        (read,) = self.value(source).planes
        (written,) = self.value(target).planes
        flowed([read], [written])
        self.phases[self.phase].uploads.append(Upload(work, read, written.memory))

    def checked(self, flag: Tensor, error: type[Exception], text: str) -> None:
        if not self.is_constant(flag):
            self.phases[self.phase].checks.append(
                Check(self.value(flag).planes[0], error, text, self._note_gradients())
            )
            self._has_gpu_checks |= flag.device is not CPU

    def close_checks(self) -> bool:
        had_checks = self._has_gpu_checks
        self._has_gpu_checks = False
        return had_checks

    def rewrote(self, x: Tensor) -> None:
        if not self.value(x).planes[0].memory.is_new:
            self.give_up("makes gradients flow through a write to a tensor from outside")

    def touches_gradient(self, record: Record, *, reads: bool, sets: bool) -> None:
        self.gradient_uses += 1
        if reads and record not in self.gradients_set and record not in self.gradients_read:
            self.gradients_read[record] = gradients_of(record)
        if sets:
            self.gradients_set[record] = True
            self._changed_leaves[record] = None
