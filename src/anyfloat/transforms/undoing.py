"""Noting what a function does to tensors, gradients and modules, so that it can be undone."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from anyfloat.core import copies, tape
from anyfloat.core.tensor import Tensor
from anyfloat.runtime.plans import Listener, Plan, current_listener, listening
from anyfloat.runtime.views import View

Result = TypeVar("Result")


class _Backup:
    """A tensor that a launch is about to write to, with its contents and versions before that."""

    def __init__(self, out: Tensor) -> None:
        self._out = out.detach()
        self._contents = copies.copy(self._out)
        self.versions = _versions_of(out)

    def restore(self) -> None:
        if not any(_versions_of(self._out)):
            return  # the launch filled a new tensor, which the function may have kept
        copies.copy_planes(self._out, self._contents)
        for storage, version in zip(self._out._storages, self.versions, strict=True):
            storage.version = version


def _versions_of(x: Tensor) -> list[int]:
    return [storage.version for storage in x._storages]


class Journal:
    """The old state of the objects that `is_noted` chooses: tensors, storages, records and modules."""

    def __init__(self, is_noted: Callable[[object], bool] = lambda changed: True) -> None:
        self._is_noted = is_noted
        self._backups: list[_Backup] = []
        #: The last backup of each view. One serves for all later writes, however many there are.
        self._latest: dict[object, _Backup] = {}
        self._addresses: set[int] = set()
        self._attributes: list[tuple[object, str, Any]] = []

    def run(self, work: Callable[[], Result], listener: Listener | None = None) -> Result:
        """Call `work`, and report its launches to `listener`, by default the current one.

        The launches that make backups are always reported to the current one.
        """
        outer = current_listener()
        inner = listener or outer

        def listen(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
            for out in views[len(plan.inputs) :] if plan.outputs else ():
                if isinstance(out, Tensor) and self._is_noted(out):
                    with listening(outer):
                        self._back_up(out)
            if inner:
                inner(plan, views, scalars)

        with listening(listen), tape.journaling(self._note):
            return work()

    def _back_up(self, out: Tensor) -> None:
        view = (out._spec, out._fields)
        latest = self._latest.get(view)
        if latest is None or latest.versions == _versions_of(out):  # a fill leaves the version as it is
            self._latest[view] = _Backup(out)
            self._backups.append(self._latest[view])
            self._addresses.update(storage.address for storage in out._storages)

    def _note(self, owner: object, names: Sequence[str]) -> None:
        if self._is_noted(owner):
            self._attributes += [(owner, name, getattr(owner, name)) for name in names]

    def has_written(self, x: Tensor) -> bool:
        return any(storage.address in self._addresses for storage in x._storages)

    def undo(self) -> None:
        for owner, name, value in reversed(self._attributes):
            tape.remember(owner, name)
            setattr(owner, name, value)
        for backup in reversed(self._backups):
            backup.restore()
