"""Reading the operands of ops that take a list of numbers in place of a tensor, such as weights and edges."""

from typing import Any

import numpy as np

from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError
from anyfloat.formats import Format, promote, real_part, widest_arithmetic
from anyfloat.ops.creation import asarray
from anyfloat.ops.interop.host import check_one_device, operand
from anyfloat.ops.interop.nested import survey

_PYTHON = (list, tuple, range, bool, int, float, complex)


def real_tensor(op: str, given: Any) -> Tensor:
    x = operand(op, given)
    if x.dtype.kind == "c":
        raise OperandError(f"{op}: needs real numbers, got {x.dtype}; take .real or abs() first")
    return x


def listed_numbers(op: str, name: str, given: Any) -> Array:
    """A new float64 array of options that are given on the host."""
    try:
        return np.asarray(given).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise OperandError(f"{op}: {name} must be real numbers, got {given!r}") from None


def float_result(*given: Any) -> Format:
    """The format of a float result. As with a Python number, a list does not change that of the tensors."""
    formats = [operand("result_type", each).dtype for each in given if hasattr(each, "dtype")]
    is_complex = any(type(each) in _PYTHON and survey(each).format.kind == "c" for each in given)
    return promote(formats, [complex if is_complex else float])


def beside(op: str, given: Any, x: Tensor) -> Tensor:
    """A tensor on the device of `x`. Python floats enter in its arithmetic type, and integers exactly."""
    if type(given) not in _PYTHON:
        result = operand(op, given)
        check_one_device(op, x, result)
        return result
    format = survey(given).format
    wide = widest_arithmetic([real_part(x.dtype), format]) if format.kind in "fc" else format
    return asarray(given, wide, device=x.device)
