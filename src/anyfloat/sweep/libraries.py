"""Whose arrays a program works with, and its values as ours and as its own."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from anyfloat.core.foreign import from_numpy
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError, OperandError
from anyfloat.formats import ComplexFormat, Format, dtype, is_inexact
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop.dlpack import from_dlpack
from anyfloat.runtime.devices import CPU
from anyfloat.transforms import pytree

Library = Literal["anyfloat", "numpy", "torch"]


def is_torch(value: Any) -> bool:
    """Whether it is a tensor or a module of PyTorch's, which is not imported to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor | torch.nn.Module)


def library_of(values: Iterable[Any]) -> Library:
    found = list(values)
    if any(map(is_torch, found)):
        return "torch"
    return "anyfloat" if any(isinstance(each, Tensor) for each in found) else "numpy"


def is_swept(value: Any) -> bool:
    """Whether it is one of the float tensors and arrays that are cast to each format."""
    if is_torch(value):
        return (
            hasattr(value, "dtype")
            and callable(getattr(value, "is_complex", None))
            and (value.is_floating_point() or value.is_complex())
        )
    try:
        return isinstance(value, Tensor | np.ndarray) and is_inexact(dtype(value.dtype))
    except FormatError:
        if value.dtype.kind in "fc":  # such as longdouble, which must not pass for having been swept
            raise
        return False


def as_tensor(value: Any) -> Tensor:
    """Give a tensor on the memory of any library's array, or of a number."""
    if isinstance(value, Tensor):
        return value
    if is_torch(value):
        return from_dlpack(value.detach().resolve_conj().resolve_neg())
    return from_numpy(value if isinstance(value, np.ndarray) else np.asarray(value))


def is_array(value: Any) -> bool:
    """Whether it is any library's array of numbers."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "OSUMm"
    return isinstance(value, Tensor) or (is_torch(value) and hasattr(value, "data_ptr"))


def _is_record(value: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type | Format)
    return is_dataclass or type(value) is SimpleNamespace


def _fields(record: Any) -> dict[str, Any]:
    names = vars(record) if type(record) is SimpleNamespace else (f.name for f in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names}


def _mapped(function: Callable[[Any], Any], returned: Any) -> Any:
    """Map the leaves of a result, in which a dataclass is a node too."""

    def leaf(value: Any) -> Any:
        if not _is_record(value):
            return function(value)
        result = copy.copy(value)
        for name, each in _fields(value).items():
            object.__setattr__(result, name, _mapped(function, each))
        return result

    return pytree.map_leaves(leaf, returned, copies=True)


def leaves_of(returned: Any) -> Iterator[Any]:
    for each in pytree.leaves(returned):
        yield from leaves_of(_fields(each)) if _is_record(each) else (each,)


def named_results(returned: Any) -> dict[str, Any]:
    """Give the members of a tuple, a dict or a record that hold numbers. Anything else is one result."""
    if _is_record(returned):
        members = _fields(returned)
    elif isinstance(returned, dict):
        members = {str(key): each for key, each in returned.items()}
    elif isinstance(returned, tuple):
        names = getattr(returned, "_fields", None) or (f"result[{n}]" for n in range(len(returned)))
        members = dict(zip(names, returned, strict=True))
    else:
        members = {"result": returned}
    return {name: each for name, each in members.items() if any(map(_is_number, leaves_of(each)))}


def _is_number(leaf: Any) -> bool:
    is_text = isinstance(leaf, str | bytes)
    return isinstance(leaf, Tensor | np.generic | int | float | complex) and not is_text


def frozen(returned: Any) -> Any:
    """Give a result with a tensor on the CPU for each array, which no later run can change."""

    def kept(value: Any) -> Any:
        return as_tensor(value).detach().to_device(CPU).copy() if is_array(value) else value

    return _mapped(kept, returned)


def numbers_in(returned: Any) -> list[Tensor]:
    """Give all the tensors and numbers of a `frozen` result."""
    results = [as_tensor(each) for each in leaves_of(returned) if _is_number(each)]
    if not results:
        raise OperandError(
            f"sweep: the function returned {type(returned).__name__}, which leaves nothing to compare; "
            "return a tensor or several"
        )
    return results


def handed_over(returned: Any, library: Library, format: Format) -> Any:
    """Give a `frozen` result in a library's own arrays, with its floats in a format that holds them all."""

    def converted(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        wide = {"f": format, "c": ComplexFormat(format)}.get(x.dtype.kind, x.dtype)
        x = astype(x, wide)
        if library == "torch":
            return sys.modules["torch"].from_numpy(x.numpy())
        return x.numpy() if library == "numpy" else x

    return _mapped(converted, returned)
