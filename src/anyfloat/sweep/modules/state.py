"""What a module's calls may change in it, such as running statistics or a recurrent state."""

from __future__ import annotations

from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.nn.module import Module
from anyfloat.nn.parameter import Parameter


class InitialState:
    """The attributes and buffers that a module has now. Its parameters keep whatever values they get."""

    def __init__(self, module: Module) -> None:
        groups = [group for each in module.modules() for group in (vars(each), each._buffers)]
        self._groups = [(group, dict(group)) for group in groups]
        self._tensors = {
            id(x): x
            for group in groups
            for x in group.values()
            if isinstance(x, Tensor) and not isinstance(x, Parameter)
        }
        self._values = {key: x.detach().copy() for key, x in self._tensors.items()}
        self._versions = {key: x._storages[0].version for key, x in self._tensors.items()}

    def restore(self) -> None:
        for group, members in self._groups:
            group.clear()
            group.update(members)
        with tape.recording(False), interception.suspended():
            for key, x in self._tensors.items():
                if x._storages[0].version != self._versions[key]:
                    x[...] = self._values[key]
                    self._versions[key] = x._storages[0].version
