"""Putting back what a run has changed. Each function notes how things are, and has a stack undo the rest."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.transforms import pytree

_ABSENT = object()
_TENSOR_SLOTS = ("_spec", "_storages", "_fields", "_record", "_rewrites")


def refill(container: Any, contents: Any) -> None:
    """Replace the contents of a list, a deque, a set or a dict."""
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def keep_contents(undo: ExitStack, container: Any) -> None:
    undo.callback(refill, container, container.copy())


def keep_entry(undo: ExitStack, members: dict[str, Any], name: str) -> None:
    undo.callback(_put_back, members, name, members.get(name, _ABSENT))


def keep_out_arrays(undo: ExitStack, owner: Any) -> None:
    """Take a run's arrays out of a dict or a class, which as a cache would serve them to the next format."""
    members: Mapping[Any, Any] = vars(owner) if isinstance(owner, type) else owner
    before = dict(members)

    def clean() -> None:
        for key, value in list(members.items()):
            old = before.get(key, _ABSENT)
            if value is not old and any(
                isinstance(each, Tensor | np.ndarray) for each in pytree.leaves(value)
            ):
                _put_back(owner, key, old)

    undo.callback(clean)


def _put_back(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, type):
        if value is _ABSENT:
            delattr(owner, key)
        else:
            setattr(owner, key, value)
    elif value is _ABSENT:
        owner.pop(key, None)
    else:
        owner[key] = value


def lend_memory(undo: ExitStack, x: Tensor, copy: Tensor) -> None:
    """Let a tensor stay the same object, with a copy's memory."""
    for name in _TENSOR_SLOTS:
        undo.callback(setattr, x, name, getattr(x, name))
        setattr(x, name, getattr(copy, name))


def protect_torch(undo: ExitStack, value: Any) -> None:
    """Give a tensor of PyTorch's, or those of a module, a copy's memory and no gradient."""
    modules = list(value.modules()) if hasattr(value, "modules") else []
    for module in modules:
        for members in (vars(module), module._parameters, module._buffers):
            keep_contents(undo, members)
    for x in (*value.parameters(), *value.buffers()) if modules else (value,):
        if x.is_leaf:
            undo.callback(setattr, x, "grad", x.grad)
            undo.callback(setattr, x, "data", x.data)
            x.grad = None
            x.data = x.data.clone()
