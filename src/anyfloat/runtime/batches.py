"""What the layers below `vmap` know of it: which memory stands for a whole batch.

The mapped function sees stand-ins, which have the spec of one example. Their storages hold nothing. Each is
backed by a plane of a real tensor with all the examples, and a launch on any of them goes to its batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from anyfloat.errors import MappingError
from anyfloat.process.scopes import changing
from anyfloat.process.weak import WeakMap
from anyfloat.runtime.allocator import Storage, clock
from anyfloat.runtime.views import Spec, View

ESCAPED = (
    "vmap: a tensor of one example is used after the mapped function has returned; "
    "return it from the function, and do not store it elsewhere"
)


class Batch(Protocol):
    """One call of a mapped function."""

    size: int
    #: The tick of the storages' clock at which the call began.
    started_at: int
    #: The tick at which it was last entered, as a backward pass does again. A later batch lies further in.
    entered_at: int
    is_open: bool

    def launch(self, plan: Any, views: Sequence[Any], scalars: Sequence[Any]) -> None: ...

    def whole(self, x: Any) -> Any:
        """Give a view of a tensor's examples along a new first axis. No gradient flows through it."""

    def joined(self, x: Any) -> Any:
        """Give the view that `whole` gives, but with gradients."""

    def split(self, x: Any) -> Any:
        """Give the stand-in for the examples along a tensor's first axis."""

    def any(self, flag: Any) -> Any: ...

    def move(self, into: Any, plane: Any) -> None: ...

    def call_on_host(
        self, op: str, work: Callable[..., Sequence[Any]], reads: Sequence[Any], *, takes_batches: bool
    ) -> Sequence[Any]: ...

    def keys(self, key: Any) -> Any:
        """Give each example a random key of its own."""


#: For each operand of an op, the batches whose examples share it.
Summed: TypeAlias = Sequence[frozenset[Batch]]


class Backing(NamedTuple):
    batch: Batch
    #: The real tensor, and the number of its plane.
    base: Any
    plane: int
    #: How many bits lie between one example and the next.
    stride: int


class Allocation(NamedTuple):
    """What a storage was allocated for, while it may yet become a stand-in: a plane of some spec."""

    spec: Spec
    plane: int
    #: Whether nothing has been written to it.
    is_blank: bool

    @property
    def bits(self) -> int:
        return self.spec.plane_sizes[self.plane] * self.spec.format.planes[self.plane].format.storage_bits


_alive = WeakMap[Batch, None]()
#: It is true while any batch or stand-in exists, and costs next to nothing to ask.
in_use = _alive.entries

_entered: ContextVar[tuple[Batch, ...]] = ContextVar("batches", default=())
#: The batches that the running code is mapped over, from the outermost in.
entered = _entered.get
entering = partial(changing, _entered)


def register(batch: Batch) -> None:
    _alive[batch] = None


def backing_of(storage: Storage) -> Backing | None:
    return getattr(storage, "backing", None)


def innermost(views: Iterable[View]) -> Batch | None:
    """Give the batch that is to take some views, if any of them is a stand-in."""
    found = None
    for view in views:
        for storage in view._storages:
            backing = getattr(storage, "backing", None)
            if backing is not None and (batch := backing.batch) is not found:
                if not batch.is_open:
                    raise MappingError(ESCAPED)
                if found is None or batch.entered_at > found.entered_at:
                    found = batch
    return found


def of(view: View) -> Batch | None:
    return innermost((view,)) if in_use else None


def all_of(view: View) -> frozenset[Batch]:
    """Give every batch whose examples a view differs by."""
    found = set()
    for storage in view._storages:
        while backing := backing_of(storage):
            found.add(backing.batch)
            storage = backing.base._storages[backing.plane]
    return frozenset(found)


def underlying(*tensors: Any) -> Sequence[Any]:
    """Give some tensors themselves, or real ones that have all the examples along their first axes."""
    while in_use and (batch := innermost(tensors)):
        tensors = tuple(map(batch.whole, tensors))
    return tensors


@contextmanager
def opened(closed: Sequence[Batch]) -> Iterator[None]:
    """Let the stand-ins of some batches be used. Each lies within the last, and all that are open."""
    try:
        for batch in closed:
            batch.entered_at = next(clock)
            batch.is_open = True
        yield
    finally:
        for batch in closed:
            batch.is_open = False


def diverted(plan: Any, views: Sequence[View], scalars: Sequence[Any]) -> bool:
    """Hand a launch to the batch that is to take it, and give whether there is one."""
    if batch := innermost(views):
        batch.launch(plan, views, scalars)
        return True
    for out in views[len(plan.inputs) :]:
        if plan.outputs:
            note_write(out)
        else:
            note_allocation(out, is_blank=False)
    return False


def note_allocation(view: View, *, is_blank: bool) -> None:
    for plane, storage in enumerate(view._storages):
        storage.allocation = Allocation(view._spec, plane, is_blank)


def note_write(view: View) -> None:
    for storage in view._storages:
        if (allocation := getattr(storage, "allocation", None)) and allocation.is_blank:
            storage.allocation = allocation._replace(is_blank=False)


def refuse_reading(view: View) -> None:
    if of(view):
        raise MappingError(
            "vmap: the function reads a tensor on the host, and that has another value in each example. "
            "Use `where` in place of `if` and of masks, or return the tensor and read it outside"
        )
