"""What NumPy asks about a tensor without reading its values."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core import writes
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import NUMBERS, Array, DType, Unsupported, as_format
from anyfloat.frontends.numpy.table import implements


@implements(np.shape)
def shape(a: Array) -> tuple[int, ...]:
    return a.shape


@implements(np.ndim)
def ndim(a: Array) -> int:
    return a.ndim


@implements(np.size)
def size(a: Array, axis: Any = None) -> int:
    return np.size(_stand_in(a), axis)


def _stand_in(a: Tensor) -> Any:
    """An array of the same shape that takes no memory."""
    return np.broadcast_to(False, a.shape)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Array) -> Any:
    return np.diag_indices_from(_stand_in(arr))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Array, k: int = 0) -> Any:
    return np.tril_indices_from(_stand_in(arr), k)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Array, k: int = 0) -> Any:
    return np.triu_indices_from(_stand_in(arr), k)


@implements(np.iscomplexobj)
def iscomplexobj(x: Array) -> bool:
    return x.dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Array) -> bool:
    return x.dtype.kind != "c"


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    """A NumPy dtype where there is one, since the caller may well hand it to `np.zeros`. Else the format."""
    format = af.result_type(*map(_operand_or_format, arrays_and_dtypes))
    return getattr(format, "__numpy_dtype__", format)


def _operand_or_format(given: Any) -> Any:
    if isinstance(given, (Tensor, np.generic, *NUMBERS)):
        return given
    return as_format(given.dtype if isinstance(given, np.ndarray) else given)


@implements(np.can_cast)
def can_cast(from_: Array, to: DType, casting: Any = "safe") -> bool:
    dtypes: list[Any] = [getattr(each, "__numpy_dtype__", None) for each in (from_.dtype, to)]
    if any(each is None for each in dtypes):
        raise Unsupported("a format that NumPy lacks")
    return np.can_cast(dtypes[0], dtypes[1], casting)


@implements(np.may_share_memory)
def may_share_memory(a: Array, b: Array) -> bool:
    return bool(a.size and b.size) and a.device is b.device and writes.overlaps(a, b)


@implements(np.shares_memory)
def shares_memory(a: Array, b: Array) -> bool:
    if not may_share_memory(a, b):
        return False
    if len(a._storages) > 1 or len(b._storages) > 1:
        return True
    return np.shares_memory(_bit_addresses(a, b), _bit_addresses(b, a))


class _Addresses:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def _bit_addresses(x: Tensor, other: Tensor) -> Any:
    """An array, never to be read, with a byte for each bit of a tensor. NumPy can solve for its overlaps."""
    bits = x.dtype.storage_bits
    address, offset = x._fields
    origin = min(each._storages[0].address for each in (x, other)) - 1
    interface = {
        "version": 3,
        "shape": x.shape,
        "typestr": f"|S{bits}",
        "strides": tuple(axis.stride * bits for axis in x._spec.layout),
        "data": (8 * (address - origin) + offset * bits, True),
    }
    return np.asarray(_Addresses(interface))
