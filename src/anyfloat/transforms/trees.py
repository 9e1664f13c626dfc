"""Arguments that are lists, tuples and dicts of tensors, to any depth."""

from collections.abc import Callable
from typing import Any


def each_leaf(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers around `function(leaf)`. A container in which nothing changes is not copied."""
    if not isinstance(tree, list | tuple | dict):
        return function(tree)
    old = list(tree.values() if isinstance(tree, dict) else tree)
    new = [each_leaf(function, each) for each in old]
    if all(after is before for after, before in zip(new, old, strict=True)):
        return tree
    if isinstance(tree, dict):
        return dict(zip(tree, new, strict=True))
    if isinstance(tree, list):
        return new
    return getattr(tree, "_make", tuple)(new)  # a named tuple keeps its names
