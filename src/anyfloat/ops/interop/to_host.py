"""A tensor's values on the host: as an array, or as Python numbers."""

import ctypes
from typing import Any

import numpy as np

from anyfloat.core import arrays, capture, interception, tape
from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, GradientError, OperandError, ShapeError
from anyfloat.formats import Format, catalogue, float64
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU

#: One number of these formats is read where it lies, which is several times quicker than through an array.
_NATIVE: dict[Format, Any] = {
    catalogue.float64: ctypes.c_double,
    catalogue.float32: ctypes.c_float,
    catalogue.int64: ctypes.c_int64,
    catalogue.int32: ctypes.c_int32,
}


def numpy(x: Tensor) -> Array:
    """An array of the same values: in the format's NumPy or ml_dtypes dtype, else the smallest exact one.

    It shares a CPU tensor's memory where the format has such a dtype and at least 8 bits.

    >>> import anyfloat as af
    >>> af.ones(2, dtype="bf16").numpy().dtype, af.ones(2, dtype="e5m6").numpy().dtype
    (dtype(bfloat16), dtype('float16'))
    """
    interception.note_reading(x, "NumPy")
    return arrays.to_numpy(x)


def array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """NumPy's `__array__` protocol."""
    if x.device is not CPU:
        raise OperandError(
            f"asarray: NumPy cannot read a tensor on {x.device}; copy it with .numpy() or to_device"
        )
    if tape.is_differentiating() and tape.record_of("asarray", x):
        raise GradientError(
            "grad: NumPy is making an array of a tensor that is being differentiated, as in np.array([x, y]) "
            "or array[...] = x, and no gradient would flow; use np.stack and tensors, or x.detach()"
        )
    is_shared = arrays.is_shared_with_numpy(x.dtype)
    if copy is False and not is_shared:
        raise ArgumentError(f"asarray: {x.dtype} cannot become a NumPy array without a copy")
    interception.note_reading(x, "NumPy")
    return np.array(arrays.to_numpy(x), dtype, copy=copy if is_shared else None)


def tolist(x: Tensor) -> Any:
    """The exact values, as nested lists of Python numbers.

    >>> import anyfloat as af
    >>> af.asarray([[0.1]], dtype="e4m3").tolist()
    [[0.1015625]]
    """
    interception.note_reading(x, "Python")
    with tape.recording(False):
        exact = astype(x, float64, device=CPU) if x.dtype.is_block else x
        return arrays.to_plain_numpy(exact).tolist()


def item(x: Tensor) -> Any:
    """The value of a tensor of one element, as a Python number.

    >>> import anyfloat as af
    >>> af.asarray([[3]]).item()
    3
    """
    if x.size != 1:
        raise ShapeError(
            f"a tensor of shape {x.shape} is not one number; index it, or reduce it with sum, any or all"
        )
    spec = x._spec
    if spec.device is CPU and (kind := _NATIVE.get(spec.format)):
        capture.refuse_reading(x)
        interception.note_reading(x, "Python")
        return kind.from_address(x._fields[0] + x._fields[1] * ctypes.sizeof(kind)).value
    value = tolist(x)
    for _ in x.shape:
        value = value[0]
    return value
