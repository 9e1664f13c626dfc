"""What `jit` hears while a function runs: its launches, and what becomes of each piece of memory."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor
from anyfloat.errors import CaptureError
from anyfloat.kernels.problems import POSITION
from anyfloat.process.weak import WeakMap
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec, View
from anyfloat.transforms.jit.keys import is_skewed


@dataclass(eq=False)
class Memory:
    """A storage, which is not kept alive: whether it outlasts the function says what it is."""

    alive: weakref.ref[Storage]
    device: Device
    address: int
    nbytes: int
    version: int
    #: What keeps memory that is not the allocator's, such as a NumPy array's.
    foreign: object
    is_new: bool = False
    #: Whether its contents follow from Python numbers alone, so that the host may read them.
    is_constant: bool = False
    is_read: bool = False
    is_written: bool = False


class Plane(NamedTuple):
    memory: Memory
    offset: int
    bits: int


class Launch(NamedTuple):
    plan: Plan
    reads: list[Plane]
    writes: list[Plane]
    scalars: list[Any]
    #: How many host calls came before it.
    phase: int


class Upload(NamedTuple):
    work: Callable[[int, int], object]
    source: Plane
    target: Memory
    phase: int


class Check(NamedTuple):
    flag: Plane
    error: type[Exception]
    text: str
    phase: int


class Place(NamedTuple):
    """A tensor that a replay makes again."""

    spec: Spec
    planes: list[Plane]
    is_view: bool


class HostCall(NamedTuple):
    """See `core.host_calls`. `work` takes the tensors that it reads, and then those that it writes."""

    work: Callable[..., object]
    places: list[Place]


def gradients_of(record: Record) -> tuple[Tensor | None, Tensor | None]:
    """A leaf's gradient, and its wide twin if that is up to date."""
    gradient = record.gradient
    wide = record.wide_gradient
    is_current = gradient is not None and wide and wide[1] == gradient._storages[0].version
    return gradient, wide[0] if wide and is_current else None


class Recorder:
    def __init__(self) -> None:
        self.guards: list[tuple[Callable[[], Any], Any]] = []
        self.effects: list[Callable[[], object]] = []
        #: How many effects have come before some work. The others wait until a replay has gone well.
        self.early_effects = 0
        self.launches = list[Launch]()
        self.uploads = list[Upload]()
        self.checks = list[Check]()
        self._settled_checks = 0
        self.calls: list[HostCall] = []
        self.memories: list[Memory] = []
        #: The gradients of the leaves that were read before they were set; and the leaves that were set.
        self.gradients_read = WeakMap[Record, tuple[Tensor | None, Tensor | None]]()
        self.gradients_set = WeakMap[Record, bool]()
        #: The tensors from before the function that it wrote to in a way that gradients flow through.
        self.rewritten: dict[int, weakref.ref[Tensor]] = {}
        #: A `Plane` cannot say where a skewed view lies.
        self.is_replayable = True
        self._known = WeakMap[Storage, Memory]()

    def planes(self, view: View) -> list[Plane]:
        found = []
        self.is_replayable &= not is_skewed(view)
        for storage, offset, (format, _) in zip(
            view._storages, view._fields[1::2], view._spec.planes, strict=True
        ):
            if (memory := self._known.get(storage)) is None:
                foreign = None if storage.is_pooled else (storage.owner,)
                memory = Memory(
                    weakref.ref(storage),
                    view._spec.device,
                    storage.address,
                    storage.nbytes,
                    storage.version,
                    foreign,
                )
                memory.is_constant = format is POSITION
                self._known[storage] = memory
                self.memories.append(memory)
            found.append(Plane(memory, offset, format.storage_bits))
        return found

    def launched(self, plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
        count = len(plan.inputs)
        self.early_effects = len(self.effects)
        reads, writes = (
            [plane for view in part for plane in self.planes(view)] for part in (views[:count], views[count:])
        )
        for each in writes if not plan.outputs else ():
            each.memory.is_new = each.memory.is_constant = True
        self._flowed(reads, writes)
        fields = [
            field
            for convert, scalar in zip(plan.converters, scalars, strict=False)
            for field in convert(scalar)
        ]
        if plan.steps:
            self.launches.append(Launch(plan, reads, writes, fields, len(self.calls)))

    @staticmethod
    def _flowed(reads: Sequence[Plane], writes: Sequence[Plane]) -> None:
        is_constant = all(each.memory.is_constant for each in reads)
        for each in reads:
            each.memory.is_read = True
        for each in writes:
            each.memory.is_written = True
            each.memory.is_constant &= is_constant

    def allocated(self, x: Tensor) -> None:
        for each in self.planes(x):
            each.memory.is_new = each.memory.is_constant = True

    def constant(self, x: Tensor) -> None:
        self.planes(x)[0].memory.is_constant = True

    def is_constant(self, x: Tensor) -> bool:
        return all(each.memory.is_constant for each in self.planes(x))

    def uploaded(self, work: Callable[[int, int], object], source: Tensor, target: Tensor) -> None:
        (read,) = self.planes(source)
        (written,) = self.planes(target)
        self._flowed([read], [written])
        self.early_effects = len(self.effects)
        self.uploads.append(Upload(work, read, written.memory, len(self.calls)))

    def checked(self, flag: Tensor, error: type[Exception], text: str) -> None:
        if not self.is_constant(flag):
            self.checks.append(Check(self.planes(flag)[0], error, text, len(self.calls)))

    def close_checks(self) -> bool:
        opened = self.checks[self._settled_checks :]
        self._settled_checks = len(self.checks)
        return any(each.flag.memory.device is not CPU for each in opened)

    def called(self, work: Callable[..., Any], reads: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        places = [Place(x._spec, self.planes(x), False) for x in (*reads, *results)]
        for plane in (plane for each in places[: len(reads)] for plane in each.planes):
            plane.memory.is_read = True
        for plane in (plane for each in places[len(reads) :] for plane in each.planes):
            plane.memory.is_new = plane.memory.is_written = True
        self.calls.append(HostCall(work, places))
        self.early_effects = len(self.effects)

    def rewrote(self, x: Tensor) -> None:
        if not self.planes(x)[0].memory.is_new:
            self.rewritten[id(x)] = weakref.ref(x)

    def touches_gradient(self, record: Record, *, reads: bool, sets: bool) -> None:
        if reads and record not in self.gradients_set and record not in self.gradients_read:
            self.gradients_read[record] = gradients_of(record)
        if sets:
            self.gradients_set[record] = True


def refusal(what: str, way_out: str) -> CaptureError:
    return CaptureError(f"jit: the function {what}, which a replay cannot do; {way_out}")
