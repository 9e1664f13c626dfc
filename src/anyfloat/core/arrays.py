"""Exchange with NumPy and ml_dtypes. Memory is shared wherever both sides lay the codes out alike."""

import numpy as np

from anyfloat.core import capture, copies, tape
from anyfloat.core.apply import apply
from anyfloat.core.copies import raw_format
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.foreign import Array, from_numpy, relabelled
from anyfloat.core.saving import expose
from anyfloat.core.tensor import Tensor
from anyfloat.core.transfers import moved
from anyfloat.formats import (
    ComplexFormat,
    Format,
    IntegerFormat,
    arithmetic_format,
    float32,
    float64,
    numpy_dtype,
    real_part,
    uint8,
)
from anyfloat.formats.catalogue import float16
from anyfloat.runtime.devices import CPU


def from_numbers(array: Array) -> Tensor:
    """Make a tensor of an array that has just been made and is nobody else's.

    Under `jit`, each replay begins with its values.
    """
    x = from_numpy(array)
    if recorder := capture.current():
        recorder.constant(x)
        return copies.copy(x)
    x._storages[0].exposure = None
    return x


def _converted(x: Tensor, format: Format) -> Tensor:
    with tape.recording(False):
        return apply(single(cast(format)), (x,))


class _Exported:
    """Keeps a tensor's memory alive for as long as an array looks at it."""

    def __init__(self, x: Tensor) -> None:
        self._storages = x._storages
        self._key = expose(x._storages[0])
        spec = x._spec
        address, offset = x._fields
        size = x.dtype.storage_bits // 8
        self.__array_interface__ = {
            "version": 3,
            "shape": spec.shape,
            "typestr": f"|S{size}",  # any kind of that size will do, but "V" crashes NumPy 2.1.0
            "strides": tuple(axis.stride * size for axis in spec.layout),
            "data": (address + offset * size, spec.repeats or not x._storages[0].writable),
        }


def is_shared_with_numpy(format: Format) -> bool:
    return format.storage_bits >= 8 and numpy_dtype(format) is not None


def to_numpy(x: Tensor) -> Array:
    """An array of the same values: in the format's NumPy or ml_dtypes dtype, else the smallest exact one.

    It shares a CPU tensor's memory if the format has such a dtype and at least 8 bits.
    """
    capture.refuse_reading(x)
    x = moved(x, CPU)
    format = x._spec.format
    wanted = numpy_dtype(format)
    if wanted is None:
        return to_numpy(_converted(x, _smallest_exact(format)))
    if format.storage_bits < 8:
        x = _converted(relabelled(x, raw_format(format)), uint8)
    return np.asarray(_Exported(x)).view(wanted)


def _smallest_exact(format: Format) -> Format:
    if format.kind == "c":
        return ComplexFormat(float32 if float32.holds(real_part(format)) else float64)
    if format.is_float:
        return next(each for each in (float16, float32, float64) if each.holds(format))
    if format.is_block:
        return float64 if format.precision > float32.precision else arithmetic_format(format)
    return IntegerFormat(max(format.storage_bits, 8), signed=format.kind == "i")


def to_plain_numpy(x: Tensor) -> Array:
    """An array of the same values in a dtype that NumPy itself has and that Python's numbers match."""
    x = moved(x, CPU)
    wide = arithmetic_format(x.dtype)
    return to_numpy(x if wide is x.dtype else _converted(x, wide))
