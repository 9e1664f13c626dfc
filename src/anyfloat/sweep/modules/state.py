"""What a module's calls may change in it, such as running statistics or a recurrent state."""

from __future__ import annotations

from collections import deque
from typing import Any

from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import Parameter
from anyfloat.sweep.programs.restoring import refill

_Container = list[Any] | deque[Any] | set[Any] | dict[Any, Any]


class InitialState:
    """The attributes and buffers that a module has now, with what their containers hold.

    Its parameters keep whatever values they get.
    """

    def __init__(self, module: Module, *, is_imported: bool) -> None:
        """The containers of an imported module hold only its exported graphs, which are worth keeping."""
        self._contents: dict[int, tuple[_Container, _Container]] = {}
        self._tensors: dict[int, Tensor] = {}
        for each in module.modules():
            for members in (vars(each), each._buffers):
                self._note(members, goes_deeper=not is_imported)
        self._values = {key: x.detach().copy() for key, x in self._tensors.items()}
        self._versions = {key: x._storages[0].version for key, x in self._tensors.items()}

    def _note(self, container: _Container | tuple[Any, ...], *, goes_deeper: bool) -> None:
        if not isinstance(container, tuple):
            self._contents[id(container)] = container, container.copy()
        for each in container.values() if isinstance(container, dict) else container:
            if isinstance(each, Tensor) and not isinstance(each, Parameter):
                self._tensors[id(each)] = each
            elif (
                goes_deeper
                and isinstance(each, list | deque | set | dict | tuple)
                and id(each) not in self._contents
            ):
                self._note(each, goes_deeper=True)

    def restore(self) -> None:
        for container, contents in self._contents.values():
            refill(container, contents)
        with tape.recording(False), interception.suspended():
            for key, x in self._tensors.items():
                if x._storages[0].version != self._versions[key]:
                    x[...] = self._values[key]
                    self._versions[key] = x._storages[0].version
