"""Pytrees: lists, tuples and dicts of leaves, to any depth."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from anyfloat.core.tensor import Tensor

#: These are a tree's nodes. All else is a leaf.
NODES = (list, tuple, dict)


def is_plain_node(given: Any) -> bool:
    """Whether it is a node that has no state but its items. A subclass may have more."""
    kind = type(given)
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make") and not kind.__dictoffset__
    return kind in (list, tuple, dict, OrderedDict) or is_named_tuple


def children(node: Any) -> list[Any]:
    return list(node.values() if isinstance(node, dict) else node)


def rebuilt(node: Any, new: Iterable[Any]) -> Any:
    """Give a node of the same class, with the same keys, and other children."""
    if isinstance(node, tuple):
        return getattr(node, "_make", type(node))(new)
    result = copy.copy(node)
    for key, child in zip(node if isinstance(node, dict) else range(len(node)), new, strict=True):
        result[key] = child
    return result


def map_leaves(function: Callable[[Any], Any], tree: Any, *, copies: bool = False) -> Any:
    """Replace each leaf by `function(leaf)`. A node whose leaves all stay is copied only with `copies`."""
    if not isinstance(tree, NODES):
        return function(tree)
    old = children(tree)
    new = [map_leaves(function, each, copies=copies) for each in old]
    is_same = not copies and all(after is before for after, before in zip(new, old, strict=True))
    return tree if is_same else rebuilt(tree, new)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, NODES):
        for each in children(tree):
            yield from leaves(each)
    else:
        yield tree


def tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in leaves(tree) if isinstance(each, Tensor)]


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """Give a tree of the same structure with other leaves."""
    taken = iter(new)
    return map_leaves(lambda _: next(taken), tree)


def structure(tree: Any) -> Any:
    """Give what two trees have in common if their leaves correspond. A list will do for a tuple."""
    if isinstance(tree, dict):
        return {key: structure(each) for key, each in tree.items()}
    return [*map(structure, tree)] if isinstance(tree, NODES) else tree is None


def leaves_like(model: Any, tree: Any) -> Iterator[Any]:
    """Give the leaves of a tree in the order of another, whose dicts may have their keys in another order."""
    if isinstance(model, NODES):
        for key in model if isinstance(model, dict) else range(len(model)):
            yield from leaves_like(model[key], tree[key])
    else:
        yield tree


def describe(tree: Any) -> str:
    """Give a tree's structure for a message."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {describe(each)}" for key, each in tree.items()) + "}"
    if isinstance(tree, NODES):
        parts = ", ".join(map(describe, tree))
        return f"({parts},)" if len(tree) == 1 else f"({parts})"
    return "None" if tree is None else type(tree).__name__
