"""Checks of arguments and of saved states."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import Format
from anyfloat.nn.functional.checks import real_number
from anyfloat.nn.state_dicts import saved_value
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import Device


def number(op: str, name: str, given: Any, low: float = 0, high: float | None = None) -> float:
    """Check a hyperparameter, which by default cannot be negative."""
    return real_number(op, name, given, low, high)


def count(op: str, name: str, given: Any, low: int = 1) -> int:
    if not isinstance(given, Integral) or int(given) < low:
        raise ArgumentError(f"{op}: {name} must be an integer from {low} up, got {given!r}")
    return int(given)


def entries(what: str, given: Any, needed: Collection[Any], allowed: Collection[Any] = ()) -> None:
    """Raise unless a part of a saved state has the keys needed, and no others but those allowed."""
    if not isinstance(given, Mapping):
        raise OperandError(f"load_state_dict: {what} must be a dict, got {type(given).__name__}")
    missing = [key for key in needed if key not in given]
    extra = [key for key in given if key not in needed and key not in allowed]
    faults = [
        f"{fault} {keys[:8]}" for fault, keys in (("lacks", missing), ("has unexpected", extra)) if keys
    ]
    if faults:
        raise ArgumentError(f"load_state_dict: nothing is changed, since {what} {' and '.join(faults)}")


def saved_tensor(what: str, given: Any, like: Tensor) -> Tensor:
    x = saved_value(given)
    if x.shape != like.shape or (x.dtype.kind == "c") != (like.dtype.kind == "c"):
        raise ArgumentError(
            f"load_state_dict: nothing is changed, since {what} is {x.dtype} of shape {x.shape}, and its "
            f"parameter {like.dtype} of shape {like.shape}"
        )
    return x


def converted(x: Tensor, format: Format, device: Device) -> Tensor:
    """A copy of `x` in a format and on a device, which shares no memory with it."""
    result = astype(x.detach(), format, device=device)
    return result if x.device is device else result.copy()
