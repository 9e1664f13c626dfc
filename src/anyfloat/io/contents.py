"""Tensors as bytes in a file: each plane row-major and packed, one plane after another."""

from collections.abc import Callable
from typing import TypeAlias

from anyfloat.core import arrays, copies, foreign
from anyfloat.core.dispatch import run
from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor, planes, wrap
from anyfloat.formats import dtype, uint8
from anyfloat.io.host_memory import allocate_uncached
from anyfloat.io.lazy import LazyTensor
from anyfloat.layout import is_dense
from anyfloat.ops.elementwise.casts import to_device
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec

#: An array stays one until its turn to be written, since making a tensor of it may copy it.
Value: TypeAlias = Tensor | Array | LazyTensor
Write: TypeAlias = Callable[[bytes | memoryview], object]


def spec_of(value: Value) -> Spec:
    if isinstance(value, LazyTensor) and value.dtype.is_block:  # for the axes of its blocks
        value = value.read(allocate_uncached)
    return value._spec if isinstance(value, Tensor) else dense_spec(dtype(value.dtype), value.shape, CPU)


def bytes_of(plane: Tensor) -> Array:
    """The memory of a row-major plain tensor that begins on a byte, with no copy."""
    address, offset = plane._fields
    first = address + offset * plane.dtype.storage_bits // 8
    return arrays.to_numpy(wrap(dense_spec(uint8, (plane.nbytes,), CPU), plane._storages, (first, 0)))


def write_value(write: Write, value: Value) -> None:
    if isinstance(value, LazyTensor):
        value = value.read(allocate_uncached)
    x = to_device(value, CPU) if isinstance(value, Tensor) else foreign.from_numpy(value)
    for plane in planes(x):
        if plane.size:
            _write_plane(write, plane)


def _write_plane(write: Write, plane: Tensor) -> None:
    if not (plane._spec.placement.alignment and is_dense(plane._spec.layout)):
        (plane,) = run(copies.COPY, (plane,))
    data = bytes_of(plane).data
    used = plane.size * plane.dtype.storage_bits % 8
    if used:  # the rest of the last byte is a neighbour's, or was never written
        write(data[:-1])
        write(bytes([data[-1] & ((1 << used) - 1)]))
    else:
        write(data)
