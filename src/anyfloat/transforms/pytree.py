"""Arguments that are lists, tuples and dicts of tensors, to any depth."""

import copy
from collections.abc import Callable
from typing import Any


def each_leaf(function: Callable[[Any], Any], tree: Any, *, copies: bool = False) -> Any:
    """The same containers around `function(leaf)`. Unchanged ones are new only with `copies`."""
    if not isinstance(tree, list | tuple | dict):
        return function(tree)
    old = list(tree.values() if isinstance(tree, dict) else tree)
    new = [each_leaf(function, each, copies=copies) for each in old]
    if not copies and all(after is before for after, before in zip(new, old, strict=True)):
        return tree
    if isinstance(tree, dict):
        result = copy.copy(tree)  # a subclass keeps its type
        for name, each in zip(tree, new, strict=True):
            result[name] = each
        return result
    if isinstance(tree, list):
        return new
    return getattr(tree, "_make", tuple)(new)  # a named tuple keeps its names
