"""New tensors, and what NumPy asks about a tensor without reading its values."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core import writes
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.numpy.operands import (
    NUMBERS,
    Array,
    DType,
    Operand,
    Unsupported,
    as_format,
    float_format,
    tensors_in,
)
from anyfloat.frontends.numpy.table import implements


def check_order(order: str | None) -> None:
    """New tensors are row-major. "K" and "A" ask for no layout in particular."""
    if order not in ("C", "K", "A", None):
        raise Unsupported(f"order={order!r}")


def _like(name: str, a: Tensor, dtype: Format | None, order: str, shape: Any, *value: Any) -> Tensor:
    make: Callable[..., Tensor] = getattr(af, name)
    format = dtype or a.dtype
    if order == "F":
        return (
            make(np.broadcast_shapes(a.shape if shape is None else shape), *value, format, device=a.device)
            .T.copy()
            .T
        )
    check_order(order)
    if shape is not None:
        return make(shape, *value, format, device=a.device)
    made: Tensor = getattr(af, f"{name}_like")(a, *value, dtype)
    return made


@implements(np.empty_like)
def empty_like(
    prototype: Array, dtype: DType = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    return _like("empty", prototype, dtype, order, shape)


@implements(np.zeros_like)
def zeros_like(
    a: Array, dtype: DType = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    return _like("zeros", a, dtype, order, shape)


@implements(np.ones_like)
def ones_like(
    a: Array, dtype: DType = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tensor:
    return _like("ones", a, dtype, order, shape)


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Operand,
    dtype: DType = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Tensor:
    return _like("full", a, dtype, order, shape, fill_value)


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Tensor:
    if order == "F":
        return a.T.copy().T
    check_order(order)
    return a.copy()


@implements(np.astype)
def astype(x: Array, dtype: DType, copy: bool = True, device: Any = None) -> Tensor:
    return af.astype(x, dtype or af.float64, copy=copy, device=device)


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Any:
    format = float_format(start, stop)
    wide = af.result_type(format, af.float32)
    device = tensors_in((start, stop))[0].device
    first, last = af.broadcast_arrays(*(af.asarray(each, wide, device=device) for each in (start, stop)))
    count = af.arange(num, device=device).size
    intervals = count - 1 if endpoint else count
    index = af.reshape(af.arange(count, device=device), (count,) + (1,) * first.ndim)
    step = (last - first) / (intervals if intervals > 0 else af.nan)
    values = af.where(
        index == max(intervals, 1), last, index * (step if intervals > 0 else first * 0) + first
    )
    if dtype and dtype.kind in "iu":
        values = af.floor(values)
    result = af.astype(af.moveaxis(values, 0, axis), dtype or format)
    return (result, af.astype(step, format)) if retstep else result


@implements(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Tensor:
    if not tensors_in((start, stop)) or np.ndim(base):
        raise Unsupported("a tensor as its base")
    format = float_format(start, stop)
    exponents = linspace(*(_widened(each) for each in (start, stop)), num, endpoint, axis=axis)
    return af.astype(af.pow(base, exponents), dtype or format)


@implements(np.geomspace)
def geomspace(
    start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Tensor:
    format = float_format(start, stop)
    if format.kind == "c":
        raise Unsupported("complex ends")
    first = _widened(start)
    last = _widened(stop)
    ratio = last / first
    if not af.all(af.isfinite(ratio) & (ratio != 0)):
        raise af.ArgumentError("numpy.geomspace: the ends must be finite and not zero")
    shares = linspace(af.zeros_like(ratio), 1, num, endpoint)
    values = af.where(shares == 1, last, first * af.pow(ratio, shares))
    return af.astype(af.moveaxis(values, 0, axis), dtype or format)


def _widened(x: Any) -> Any:
    return af.astype(x, af.result_type(x, af.float32)) if isinstance(x, Tensor) else x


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
    format = af.result_type(
        *(
            each if isinstance(each, (Tensor, np.generic, *NUMBERS)) else _format_of(each)
            for each in arrays_and_dtypes
        )
    )
    return getattr(format, "__numpy_dtype__", format)


def _format_of(given: Any) -> Format:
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
