"""Taking the tensors out of a call's arguments or result, and putting others in their places.

The rest is pickled. So any container works, such as transformers' outputs and caches, and equal structures
give equal keys.
"""

import io
import pickle
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from anyfloat.core.tensor import Tensor

_LEAVES = (Tensor, torch.Tensor, np.ndarray, torch.SymInt, torch.SymFloat, torch.SymBool)
#: These count as the objects that they are.
_REFERENCES = (type, FunctionType, ModuleType, torch.nn.Module)


class Structure(NamedTuple):
    pickled: bytes
    references: tuple[Any, ...]

    def around(self, leaves: Sequence[Any]) -> Any:
        """Give a new value of this structure that holds some leaves."""
        return _Unpickler(self, leaves).load()


def taken_apart(value: Any) -> tuple[Structure, list[Any]]:
    """Give a value's structure and its leaves, of which each is listed once."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Structure(file.getvalue(), tuple(pickler.references)), pickler.leaves


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.leaves: list[Any] = []
        self.references: list[Any] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, given: Any) -> int | None:
        """Leaves count up from 0, and references down from -1."""
        if id(given) not in self._numbers:
            if isinstance(given, _LEAVES):
                self._numbers[id(given)] = len(self.leaves)
                self.leaves.append(given)
            elif isinstance(given, _REFERENCES):
                self._numbers[id(given)] = ~len(self.references)
                self.references.append(given)
        return self._numbers.get(id(given))


class _Unpickler(pickle.Unpickler):
    def __init__(self, structure: Structure, leaves: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(structure.pickled))
        self._references = structure.references
        self._leaves = leaves

    def persistent_load(self, number: int) -> Any:
        return self._leaves[number] if number >= 0 else self._references[~number]
