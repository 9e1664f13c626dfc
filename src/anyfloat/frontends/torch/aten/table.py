"""The table of overloads, and the decorators that fill it."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, Callable[..., Any]] = {}
PRESERVED_NAMES: list[str] = []


def full_name(name: str) -> str:
    """Spell a schema's name, such as `relu`, `add.Tensor` or `prims::iota`, as `str(overload)` does."""
    namespace, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    return f"{namespace or 'aten'}.{packet}.{overload or 'default'}"


def op(*names: str) -> Callable[[Function], Function]:
    """Enter a function under some overloads that decompositions leave in a graph."""

    def enter(function: Function) -> Function:
        OPS.update(dict.fromkeys(map(full_name, names), function))
        return function

    return enter


def preserved(*names: str) -> Callable[[Function], Function]:
    """Enter a function under some overloads outside the core set, and ask that they be not decomposed."""
    PRESERVED_NAMES.extend(map(full_name, names))
    return op(*names)
