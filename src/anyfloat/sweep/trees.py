"""Values nested in lists, tuples and dicts."""

import copy
from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """New containers of the same types, with a function applied to all that is not one."""
    if isinstance(tree, dict | list):
        rebuilt = copy.copy(tree)
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            rebuilt[key] = mapped(function, value)
        return rebuilt
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))([mapped(function, value) for value in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found
