"""Python numbers and nested sequences as arrays, with nothing rounded on the way."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core.apply import as_operand
from anyfloat.core.foreign import Array, format_of
from anyfloat.core.scalars import converter
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import (
    DEFAULTS,
    Format,
    arithmetic_format,
    float64,
    promote,
    real_part,
)
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.views import MAX_RANK

_SEQUENCES = (list, tuple, range)


class Contents(NamedTuple):
    """What nested sequences hold."""

    #: The types of the Python numbers.
    types: set[type]
    #: The formats of the tensors and arrays, and their devices.
    formats: set[Format]
    devices: set[Device]
    has_tensors: bool

    @property
    def format(self) -> Format:
        return promote([*self.formats, *(DEFAULTS[each] for each in self.types)] or [DEFAULTS[float]])


def from_python(obj: Any, contents: Contents, format: Format) -> Array:
    """An array of numbers and arrays, which loses nothing that a cast to the format would keep."""
    types = contents.types
    formats = contents.formats
    if formats:
        obj = _each_array(np.asarray, obj)
    is_uniform = not formats or (len(formats) == 1 and not types)
    array = _array(obj) if is_uniform else None
    if array is None or array.dtype.kind == "O" or (int in types and _may_have_rounded(array)):
        numbers = _each_array(np.ndarray.tolist, obj) if formats else obj
        return _one_by_one(_array(numbers, object), format)
    if int in types and format.is_integer and array.dtype.kind in "iu":
        for number in (array.min(), array.max()):
            converter("asarray", format, arithmetic_format(format))(int(number))
    return array


def survey(obj: Any) -> Contents:
    types: set[type] = set()
    formats: set[Format] = set()
    devices: set[Device] = set()
    has_tensors = False
    level: list[Any] = [[obj]]
    for _ in range(MAX_RANK + 1):
        present = set(map(type, chain.from_iterable(level)))
        types |= present & DEFAULTS.keys()
        if present <= DEFAULTS.keys():
            return Contents(types, formats, devices, has_tensors)
        others = [each for each in chain.from_iterable(level) if type(each) not in DEFAULTS]
        # By identity, so that a list that holds itself twice does not double at each level.
        level = list({id(each): each for each in others if isinstance(each, _SEQUENCES)}.values())
        for each in others:
            if hasattr(each, "__array__"):
                has_tensors |= isinstance(each, Tensor)
                devices.add(each.device if isinstance(each, Tensor) else CPU)
                formats.add(each.dtype if isinstance(each, Tensor) else format_of(np.asanyarray(each)))
            elif isinstance(each, int | float | complex):
                types.add(type(as_operand("asarray", each)))
            elif not isinstance(each, _SEQUENCES):
                raise OperandError(f"asarray: expected numbers, got {type(each).__name__}")
    raise ShapeError(f"asarray: the sequences are nested more than {MAX_RANK} deep")


def _array(obj: Any, element: type | None = None) -> Array:
    try:
        return np.array(obj, element)
    except ValueError as error:
        raise ShapeError(f"asarray: the nested sequences are ragged ({error})") from None


def _may_have_rounded(array: Array) -> bool:
    return array.dtype.kind in "fc" and bool(np.any(np.abs(array.real) >= 2.0**53))


def _each_array(function: Callable[[Any], Any], obj: Any) -> Any:
    if isinstance(obj, _SEQUENCES):
        return [_each_array(function, each) for each in obj]
    return function(obj) if hasattr(obj, "__array__") else obj


def _one_by_one(array: Array, format: Format) -> Array:
    """Convert numbers one at a time, where NumPy would round them or has no common dtype for them."""
    if any(isinstance(each, _SEQUENCES) for each in array.flat):
        raise ShapeError("asarray: the nested sequences are ragged")
    numbers = [as_operand("asarray", each) for each in array.flat]
    types = set(map(type, numbers))
    if format.is_integer and complex not in types:
        wide = arithmetic_format(format)
        convert = converter("asarray", format, wide)
        exact = wide.name
        numbers = [_truncated(each, format) if isinstance(each, float) else each for each in numbers]
    else:
        held = real_part(format) if format.kind in "fc" and not format.is_block else float64
        convert = converter("asarray", held, float64)
        exact = "complex128" if complex in types else "float64"
    values = [convert(number)[0] if isinstance(number, int) else number for number in numbers]
    return np.array(values, exact).reshape(array.shape)


def _truncated(number: float, format: Format) -> int:
    """A float as a cast to an integer format gives it: truncated, saturated, and 0 for NaN."""
    return int(min(max(number, format.min), format.max)) if number == number else 0
