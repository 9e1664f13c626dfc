"""What a captured function returns, as a form that each replay fills with its own tensors."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.runtime.devices import Device
from anyfloat.transforms.jit.keys import PLAIN, Arguments
from anyfloat.transforms.jit.recording import Recorder
from anyfloat.transforms.pytree import is_plain_node

#: It makes a part of the result, from a replay's new tensors and the call's tensor arguments.
Filler = Callable[[Sequence[Tensor], Sequence[Tensor]], Any]


class Made(NamedTuple):
    """A tensor that the function has made and returned."""

    tensor: Tensor
    #: The op that made it, if gradients flowed through it until a backward pass freed what they need.
    spent_by: str | None


def _is_spent(record: Record) -> bool:
    """Whether a backward pass from here would meet a record that an earlier one has freed."""
    seen = {record}
    pending = [record]
    while pending:
        each = pending.pop()
        if each.parents and each.function is None:
            return True
        parents = {parent for parent in each.parents if parent} - seen
        seen |= parents
        pending += parents
    return False


def mark_spent(x: Tensor, op: str) -> None:
    """Give a replay's result a record like that of the captured one, so that `backward` raises alike."""
    x._record = Record(op, x._spec, (Record("leaf", x._spec),))


class Results:
    def __init__(self, returned: Any, arguments: Arguments, recorder: Recorder) -> None:
        self.made: list[Made] = []
        self._recorder = recorder
        self._fillers = {id(x): _argument(number) for number, x in enumerate(arguments.tensors)}
        for leaf, _ in (*recorder.gradients_read.items(), *recorder.gradients_set.items()):
            if leaf.gradient is not None:
                self._fillers.setdefault(id(leaf.gradient), _gradient(leaf))
        self._containers = {*map(id, arguments.containers)}
        self.fill = self._filler(returned)

    def _filler(self, given: Any) -> Filler:
        kind = type(given)
        if kind is Tensor and id(given) in self._fillers:
            return self._fillers[id(given)]
        if is_plain_node(given):
            return self._container(given)
        if kind in PLAIN or isinstance(given, Format | Device | Enum) or self._recorder.state.has(given):
            return _constant(given)
        if kind is Tensor:
            return self._tensor(given)
        self._recorder.give_up(f"returns a {kind.__qualname__}")
        return _constant(None)

    def _tensor(self, x: Tensor) -> Filler:
        if x._record and not _is_spent(x._record):
            self._recorder.give_up("returns a tensor that gradients flow through")
        number = len(self.made)
        self.made.append(Made(x, x._record.name if x._record else None))
        self._fillers[id(x)] = lambda made, given: made[number]
        return self._fillers[id(x)]

    def _container(self, container: Any) -> Filler:
        kind = type(container)
        if not isinstance(container, tuple):
            if self._recorder.state.has(container):
                return _constant(container)
            if id(container) in self._containers:
                self._recorder.give_up("returns a list or a dict that it was given, or one twice")
                return _constant(None)
            self._containers.add(id(container))
        items = [*map(self._filler, container.items() if isinstance(container, dict) else container)]
        build = getattr(kind, "_make", kind)
        return lambda made, given: build([each(made, given) for each in items])


def _argument(number: int) -> Filler:
    return lambda made, given: given[number]


def _gradient(leaf: Record) -> Filler:
    return lambda made, given: leaf.gradient


def _constant(value: Any) -> Filler:
    return lambda made, given: value
