"""A copy of a function that keeps the present values of its variables, for running it again later.

Otherwise a function that is defined in a loop over layers would find the last layer each time.
"""

from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from anyfloat.transforms.jit.state import trust
from anyfloat.transforms.jit.state.bytecode import nested


def frozen(given: Any, copies: dict[FunctionType, FunctionType] | None = None) -> Any:
    """Copy a function, and the functions that its variables hold. Other objects are shared with the copy."""
    if not isinstance(given, FunctionType):
        return given
    copies = {} if copies is None else copies
    is_trusted = trust.is_trusted(str(given.__globals__.get("__name__")))
    if given in copies or (is_trusted and "<locals>" not in given.__code__.co_qualname):
        return copies.get(given, given)
    scope = given.__globals__
    own = scope if is_trusted else {name: scope[name] for name in scope if name.startswith("__")}
    cells = [CellType() for _ in given.__closure__ or ()]
    copy = FunctionType(given.__code__, own, given.__name__, given.__defaults__, tuple(cells))
    copy.__kwdefaults__ = given.__kwdefaults__
    copy.__qualname__ = given.__qualname__
    copies[given] = copy
    vars(copy).update({name: frozen(each, copies) for name, each in vars(given).items()})
    for cell, original in zip(cells, given.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            cell.cell_contents = frozen(original.cell_contents, copies)
    names = () if is_trusted else {name for code in nested(given.__code__) for name in code.co_names}
    own.update({name: frozen(scope[name], copies) for name in names if name in scope})
    return copy
