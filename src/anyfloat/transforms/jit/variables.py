"""The global and enclosing variables that a function reads, which may be given other values between calls."""

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.transforms.jit.keys import PLAIN, plain_key


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names(each, *operations)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has no value yet
        return None


class Variables:
    def __init__(self, function: Callable[..., Any]) -> None:
        while isinstance(function := inspect.unwrap(function), partial):
            function = function.func
        code = getattr(function, "__code__", None)
        self._globals = getattr(function, "__globals__", {})
        self._names = list[str]()
        self._cells = list[CellType]()
        if isinstance(code, CodeType):
            # Those that it assigns to, such as a count of its calls, would never be the same twice.
            self._names = list({*_names(code, "LOAD_GLOBAL")} - {*_names(code, "STORE_GLOBAL")})
            own = {*_names(code, "STORE_DEREF")}
            cells = zip(code.co_freevars, getattr(function, "__closure__", None) or (), strict=False)
            self._cells = [cell for name, cell in cells if name not in own]
        #: The values that were last seen, which are kept so that no other object gets one of their ids.
        self._values: list[Any] = []
        self._identities: list[Any] = []

    def look(self) -> tuple[list[Any], bool]:
        """A key of the numbers, flags and text among them, and whether all the others are as last time."""
        values = [*map(self._globals.get, self._names), *map(_contents, self._cells)]
        key = list[Any]()
        identities = list[Any]()
        for each in values:
            if isinstance(each, PLAIN):
                key.append(plain_key(each))
                identities.append(None)
            else:
                identities.append((id(each), each._record) if isinstance(each, Tensor) else id(each))
        is_same = identities == self._identities
        self._values = values
        self._identities = identities
        return key, is_same
