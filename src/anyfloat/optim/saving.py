"""Nested states as the flat dicts of tensors that files hold."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FileFormatError, OperandError
from anyfloat.formats import catalogue
from anyfloat.ops.creation import asarray

#: The tensor that holds all but the tensors, as the bytes of JSON.
_STRUCTURE = "__structure__"
_VERSION = 1


def flatten_state(state: Any) -> dict[str, Tensor]:
    """Dicts, lists and tuples of tensors, numbers, text and None, as a dict that `af.save` takes.

    >>> import anyfloat as af
    >>> flat = af.optim.flatten_state({"epoch": 3, "model": {"w": af.ones(1)}})
    >>> list(flat), af.optim.unflatten_state(flat)
    (['model/w', '__structure__'], {'epoch': 3, 'model': {'w': Tensor([1.], dtype=float32)}})
    """
    tensors: dict[str, Tensor] = {}

    def encoded(value: Any, path: str) -> Any:
        prefix = f"{path}/" if path else ""
        if isinstance(value, Tensor | np.ndarray):
            if path in tensors or path == _STRUCTURE:
                raise ArgumentError(f"flatten_state: the name {path!r} would be used twice; rename a key")
            tensors[path] = asarray(value).detach()
            return {"tensor": path}
        if isinstance(value, Mapping):
            return {
                "dict": [[encoded(key, path), encoded(each, f"{prefix}{key}")] for key, each in value.items()]
            }
        if isinstance(value, list | tuple):
            items = [encoded(each, f"{prefix}{n}") for n, each in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | float | str):
            return value
        raise OperandError(
            f"flatten_state: cannot save the {type(value).__name__} at {path!r}; give tensors, numbers and "
            "text, as state_dict() does"
        )

    text = json.dumps({"version": _VERSION, "state": encoded(state, "")})
    return tensors | {_STRUCTURE: asarray(np.frombuffer(text.encode(), np.uint8).copy())}


def unflatten_state(tensors: Mapping[str, Tensor]) -> Any:
    """What `flatten_state` was given, from its result or from `af.load`. No code is run.

    >>> import anyfloat as af
    >>> af.optim.unflatten_state(af.optim.flatten_state({0: (0.9, None)}))
    {0: (0.9, None)}
    """
    if not isinstance(tensors, Mapping):
        raise OperandError(
            f"unflatten_state: expected the dict that af.load gives, got {type(tensors).__name__}"
        )
    unused = dict(tensors)
    structure = unused.pop(_STRUCTURE, None)
    if not isinstance(structure, Tensor) or structure.dtype is not catalogue.uint8:
        raise FileFormatError(
            f"unflatten_state: there is no uint8 {_STRUCTURE}; save what flatten_state gives"
        )

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(each) for each in value]
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return unused.pop(value["tensor"])
        if "tuple" in value:
            return tuple(decoded(value["tuple"]))
        return dict(decoded(value["dict"]))

    try:
        whole = json.loads(structure.to_device("cpu").numpy().tobytes())
        version = whole["version"]
        state = decoded(whole["state"]) if version == _VERSION else None
    except KeyError as error:
        raise FileFormatError(f"unflatten_state: the state lacks {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise FileFormatError(f"unflatten_state: {_STRUCTURE} is broken: {error}") from None
    if version != _VERSION:
        raise FileFormatError(
            f"unflatten_state: the state is of version {version}, and this anyfloat reads {_VERSION}; "
            "upgrade anyfloat"
        )
    if unused:
        raise FileFormatError(f"unflatten_state: the state has unexpected tensors {list(unused)[:8]}")
    return state
