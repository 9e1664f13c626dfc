"""Running a function for its results alone, with what it did to existing tensors undone afterwards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from anyfloat.core import copies, tape
from anyfloat.core.tensor import Tensor
from anyfloat.runtime.plans import Listener, Plan, current_listener, listening
from anyfloat.runtime.views import View


class _Backup:
    """The tensors that a launch is about to write to, as they are."""

    def __init__(self, outs: Sequence[Tensor]) -> None:
        self._contents = [(out, copies.copy(out)) for out in outs]
        self._versions = {storage: storage.version for out in outs for storage in out._storages}

    def restore(self) -> None:
        if all(storage.version == version for storage, version in self._versions.items()):
            return  # the launch filled a new tensor, which the function may have kept
        for out, old in self._contents:
            copies.copy_planes(out, old)
        for storage, version in self._versions.items():
            storage.version = version


def written_by(plan: Plan, views: Sequence[View]) -> list[Tensor]:
    """The tensors that a launch was given to write to."""
    return [view for view in views[len(plan.inputs) :] if isinstance(view, Tensor)] if plan.outputs else []


@contextmanager
def undoing(is_undone: Callable[[Tensor], bool], listener: Listener | None = None) -> Iterator[None]:
    """At the end, undo the writes to the chosen tensors, and all changes to gradients and modules.

    `listener` hears the block's own launches, in place of the present one, which hears the backups too.
    """
    outer = current_listener()
    listener = listener or outer
    backups: list[_Backup] = []

    def listen(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
        if outs := [*filter(is_undone, written_by(plan, views))]:
            with listening(outer), tape.recording(False):
                backups.append(_Backup(outs))
        if listener:
            listener(plan, views, scalars)

    try:
        with listening(listen), tape.undoing():
            yield
    finally:
        for backup in reversed(backups):
            backup.restore()
