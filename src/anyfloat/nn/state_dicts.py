"""Putting a state dict into a module's tensors, wholly or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from anyfloat.core import tape, writes
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.nn.parameter import Parameter, parameter
from anyfloat.nn.placement import moved
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.closeness import array_equal

State = dict[str, Tensor]


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def saved_value(given: Any) -> Tensor:
    """An entry of a state dict as a tensor. It is detached first, or PyTorch would refuse to share it."""
    return asarray(given.detach() if hasattr(given, "detach") else given)


def _listed(names: list[str]) -> str:
    return ", ".join(map(str, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def checked(
    module: str, own: State, state_dict: Mapping[str, Any], *, strict: bool, assign: bool
) -> tuple[IncompatibleKeys, State]:
    """The keys that do not match, and the values of those that do."""
    if not isinstance(state_dict, Mapping):
        raise OperandError(
            f"load_state_dict: expected a dict of tensors, got {type(state_dict).__name__}; see anyfloat.load"
        )
    keys = IncompatibleKeys(
        [name for name in own if name not in state_dict], [name for name in state_dict if name not in own]
    )
    given = {name: saved_value(state_dict[name]) for name in own if name in state_dict}
    faults = [
        f"{what} {_listed(names)}"
        for what, names in zip(("missing", "unexpected"), keys, strict=True)
        if names and strict
    ]
    for name, x in given.items():
        if x.shape != own[name].shape:
            faults.append(f"{name} has shape {x.shape}, and the module's {own[name].shape}")
        if assign and own[name].requires_grad and x.dtype.kind not in "fc":
            faults.append(f"{name} is {x.dtype}, which cannot be trained")
        if not assign and x.dtype.kind == "c" and own[name].dtype.kind != "c":
            faults.append(f"{name} is {x.dtype}, and the module's {own[name].dtype}")
    if strict and not assign:
        faults += [
            f"{first} and {name} are tied, and are given different values"
            for name, first in _first_names(own, given).items()
            if name in given and not _are_equal(given[name], given[first])
        ]
    if faults:
        raise ArgumentError(f"load_state_dict: {module} is unchanged, since: {'; '.join(faults[:12])}")
    return keys, given


def copy_into(own: State, given: State) -> None:
    for name in given:
        writes.check_writable(f"load_state_dict: {name}", own[name])
    # A value on the module's own memory might be written over before it is read.
    storages = {id(each._storages[0]) for each in own.values()}
    given = {name: x.copy() if id(x._storages[0]) in storages else x for name, x in given.items()}
    with tape.recording(False):
        for name, x in given.items():
            own[name][...] = moved(x, own[name].dtype, own[name].device)


def replacements(own: State, given: State) -> State:
    """The tensors that `assign=True` puts into the module.

    Tied names stay tied, unless they are given different values. One that is left out follows.
    """
    first = _first_names(own, given)
    made: State = {}
    for name, x in given.items():
        if first[name] == name or not _are_equal(x, given[first[name]]):
            made[name] = parameter(x, own[name].requires_grad) if isinstance(own[name], Parameter) else x
    return {name: made[name if name in made else first[name]] for name in first}


def _first_names(own: State, given: State) -> dict[str, str]:
    """For each name of a tensor that is given, the first name that it is given under."""
    by_tensor: dict[int, str] = {}
    for name in given:
        by_tensor.setdefault(id(own[name]), name)
    return {name: by_tensor[id(x)] for name, x in own.items() if id(x) in by_tensor}


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if first.device is second.device and writes.is_same_view(first, second):
        return True
    return array_equal(first, second.to_device(first.device), equal_nan=True)
