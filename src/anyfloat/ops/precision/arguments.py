"""The arguments of an intercepted op: finding its tensors, and the format that its caller chose."""

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, float64
from anyfloat.ops.creation import asarray
from anyfloat.ops.elementwise.casts import widest_float

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def mapped(function: Callable[[Any], Any], given: Any) -> Any:
    """Apply a function to each tensor and array in some arguments or results."""
    if isinstance(given, Tensor | np.ndarray):
        return function(given)
    if type(given) is dict:
        return {name: mapped(function, each) for name, each in given.items()}
    if isinstance(given, list | tuple) and (type(given) in (list, tuple) or hasattr(given, "_make")):
        return getattr(given, "_make", type(given))([mapped(function, each) for each in given])
    return given


def is_float(x: Tensor | np.ndarray[Any, Any]) -> bool:
    return x.dtype.kind in "fcV"  # "V" is the kind of most of ml_dtypes' floats


@cache
def _position(function: Callable[..., Any], name: str) -> int:
    """Give a parameter's position, or one that no call reaches if it cannot be given by position."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return positional.index(name) if name in positional else sys.maxsize


def argument(op: Operation, arguments: Arguments, keywords: Keywords, name: str) -> Any:
    """Give what the caller has passed for a parameter, by position or by name, or else None."""
    position = _position(op.function, name)
    return arguments[position] if position < len(arguments) else keywords.get(name)


def with_argument(
    op: Operation, arguments: Arguments, keywords: Keywords, name: str, value: Any
) -> tuple[Arguments, Keywords]:
    position = _position(op.function, name)
    if position < len(arguments):
        return (*arguments[:position], value, *arguments[position + 1 :]), keywords
    return arguments, keywords | {name: value}


def dtype_of(op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
    """The format that the caller has chosen for the result, or None."""
    return op.result if op.name == "fuse" else argument(op, arguments, keywords, "dtype")


def pop_out(op: Operation, keywords: Keywords) -> Any:
    """Take `out=` from the keywords. If `einsum` would read it too, it stays as the addend."""
    out = keywords.pop("out")
    if op.name == "einsum" and keywords.get("addend") is None:
        beta = keywords.get("beta", 0)
        if hasattr(beta, "__len__") or beta != 0:
            keywords["addend"] = out
    return out


def as_floats(values: Any) -> Tensor:
    """Give what is being written as a float or complex tensor, with nothing rounded yet."""
    x = asarray(values)
    if isinstance(values, Tensor) and x.dtype.kind in "fc":
        return x
    wide = widest_float(x.device)
    return asarray(values, ComplexFormat(wide) if x.dtype.kind == "c" else wide)


def as_doubles(op: Operation, operands: Arguments, keywords: Keywords) -> tuple[Arguments, Keywords]:
    """Make float64 tensors of the operands from which an op with no float tensor has made float32."""
    device = next((each.device for each in operands if isinstance(each, Tensor)), None)
    if op.name == "bincount":  # its integers are indices
        weights = as_floats(argument(op, operands, keywords, "weights"))
        return with_argument(op, operands, keywords, "weights", asarray(weights, device=device))
    tests: list[Callable[[Any], bool]] = [
        lambda each: isinstance(each, Tensor | np.ndarray) and each.dtype.kind in "iu",
        lambda each: isinstance(each, float | complex),
        lambda each: each is operands[0],
    ]
    is_chosen = next(test for test in tests if any(map(test, operands)))
    doubles = [
        asarray(each, ComplexFormat(float64) if isinstance(each, complex) else float64, device=device)
        if is_chosen(each)
        else each
        for each in operands
    ]
    return tuple(doubles), keywords
