"""Tensors on the memory of NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from anyfloat.core.dispatch import run
from anyfloat.core.element_functions import element_function
from anyfloat.core.expressions import leaf, stored_as
from anyfloat.core.primitives import KernelPrimitive, Kind
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import OperandError
from anyfloat.formats import Format, IntegerFormat, dtype
from anyfloat.kernels.problems import Map
from anyfloat.layout import Axis, dense, extent, placement_of, shape_of
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.exposure import Exposure
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import spec_for

Array: TypeAlias = np.ndarray[Any, Any]


def can_share(array: Array) -> bool:
    """Whether a tensor can be a view of an array."""
    steps = (stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1)
    is_packed = dtype(array.dtype).storage_bits < 8
    return array.dtype.isnative and not is_packed and all(step % array.itemsize == 0 for step in steps)


def format_of(array: Array) -> Format:
    if type(array) is not np.ndarray and np.ma.isMaskedArray(array):  # the first test saves importing np.ma
        raise OperandError("asarray: a masked array would lose its mask; pass array.filled(value)")
    return dtype(array.dtype)


@dataclass(frozen=True)
class _Pack(KernelPrimitive):
    """Packs bytes that each hold a code of so many bits."""

    bits: int
    name = "astype"

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        (source,) = plan.inputs
        target = plan.result(IntegerFormat(self.bits, signed=False), shape_of(source.layout))
        byte = leaf(0, source.format)
        function = element_function((stored_as(byte, target.format),), (byte,))
        plan.problems.append(Map(function, (source,), (target,), is_fresh=True))


def from_numpy(array: Array) -> Tensor:
    """A view of the array if it can be, else a copy."""
    format = format_of(array)
    if format.storage_bits < 8:  # ml_dtypes gives each a byte
        (codes,) = run(_Pack(format.storage_bits), (from_numpy(array.view(np.uint8)),))
        return relabelled(codes, format)
    if not can_share(array):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    layout = dense(array.shape)
    if not array.flags.c_contiguous:
        layout = tuple(
            Axis(size, step // array.itemsize) for size, step in zip(array.shape, array.strides, strict=True)
        )
    low, high = extent(layout) if array.size else (0, -1)
    address = array.ctypes.data + low * array.itemsize
    exposure = Exposure(array)
    nbytes = (high - low + 1) * array.itemsize
    storage = Storage(address, nbytes, exposure, writable=array.flags.writeable, exposure=exposure)
    return wrap(
        spec_for(format, layout, CPU, placement_of(-low, format.storage_bits), True),
        (storage,),
        (address, -low),
    )


def relabelled(x: Tensor, format: Format) -> Tensor:
    """The same memory as a format of the same width, with no record."""
    spec = x._spec
    return wrap(spec_for(format, spec.layout, spec.device, spec.placement, True), x._storages, x._fields)
