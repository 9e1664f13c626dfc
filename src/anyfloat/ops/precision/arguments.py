"""The arguments of an intercepted op: finding its tensors, and the format that its caller chose."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from anyfloat.core.interception import Operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, float32, float64
from anyfloat.ops.creation import asarray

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
def _dtype_position(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return positional.index("dtype") if "dtype" in positional else 1 << 30


def dtype_of(op: Operation, arguments: Arguments, keywords: Keywords) -> Any:
    """The format that the caller has chosen for the result, or None."""
    if op.name == "fuse":
        return op.result
    position = _dtype_position(op.function)
    return arguments[position] if position < len(arguments) else keywords.get("dtype")


def with_dtype(
    op: Operation, arguments: Arguments, keywords: Keywords, format: Format
) -> tuple[Arguments, Keywords]:
    position = _dtype_position(op.function)
    if position < len(arguments):
        return (*arguments[:position], format, *arguments[position + 1 :]), keywords
    return arguments, keywords | {"dtype": format}


def as_floats(values: Any) -> Tensor:
    """Give what is being written as a float or complex tensor, with nothing rounded yet."""
    x = asarray(values)
    if isinstance(values, Tensor) and x.dtype.kind in "fc":
        return x
    wide = float64 if x.device._holds(float64) else float32
    return asarray(values, ComplexFormat(wide) if x.dtype.kind == "c" else wide)


def as_doubles(operands: Arguments) -> list[Any]:
    """Make float64 tensors of the operands from which an op with no float tensor has made float32."""
    device = next((each.device for each in operands if isinstance(each, Tensor)), None)
    tests: list[Callable[[Any], bool]] = [
        lambda each: isinstance(each, Tensor | np.ndarray) and each.dtype.kind in "iu",
        lambda each: isinstance(each, float | complex),
        lambda each: each is operands[0],
    ]
    is_chosen = next(test for test in tests if any(map(test, operands)))
    return [
        asarray(each, ComplexFormat(float64) if isinstance(each, complex) else float64, device=device)
        if is_chosen(each)
        else each
        for each in operands
    ]
