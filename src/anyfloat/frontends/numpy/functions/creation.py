"""New tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.numpy.operands import (
    Array,
    DType,
    Operand,
    Unsupported,
    as_format,
    as_tensor,
    float_format,
    is_inexact,
    widened,
)
from anyfloat.frontends.numpy.table import implements
from anyfloat.transforms.pytree import tensors_in


def check_order(order: str | None) -> None:
    """New tensors are row-major. "K" and "A" ask for no layout in particular."""
    if order not in ("C", "K", "A", None):
        raise Unsupported(f"order={order!r}")


def _like(name: str, a: Tensor, dtype: Format | None, order: str, shape: Any, *value: Any) -> Tensor:
    make: Callable[..., Tensor] = getattr(af, name)
    format = dtype or a.dtype
    if order == "F":
        sizes = np.broadcast_shapes(a.shape if shape is None else shape)
        return copy(make(sizes, *value, format, device=a.device), "F")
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


def _register_filled(name: str) -> None:
    @implements(getattr(np, name))
    def filled(shape: Any, dtype: DType = None, *, like: Tensor) -> Tensor:
        made: Tensor = getattr(af, name)(shape, dtype or af.float64, device=like.device)
        return made


for _name in ("empty", "zeros", "ones"):
    _register_filled(_name)


def _default_format(*given: Any) -> Format:
    """What NumPy gives for some numbers, where `like=` has no say."""
    return as_format(np.result_type(*given))


@implements(np.full)
def full(shape: Any, fill_value: Operand, dtype: DType = None, *, like: Tensor) -> Tensor:
    return af.full(shape, fill_value, dtype or _default_format(fill_value), device=like.device)


@implements(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = None, *, like: Tensor) -> Tensor:
    return af.eye(N, M, k=k, dtype=dtype or af.float64, device=like.device)


@implements(np.identity)
def identity(n: int, dtype: DType = None, *, like: Tensor) -> Tensor:
    return eye(n, dtype=dtype, like=like)


@implements(np.arange)
def arange(
    start_or_stop: Any = 0, stop: Any = None, step: Any = 1, dtype: DType = None, *, like: Tensor
) -> Tensor:
    format = dtype or _default_format(start_or_stop, stop or 0, step)
    return af.arange(start_or_stop, stop, step, format, device=like.device)


@implements(np.asarray)
def asarray(a: Any, dtype: DType = None, *, copy: bool | None = None, like: Tensor) -> Tensor:
    values = as_tensor(a, a) if tensors_in(a) else as_tensor(np.asarray(a), like)
    return af.asarray(values, dtype, device=like.device, copy=copy)


@implements(np.array)
def array(object: Any, dtype: DType = None, *, copy: bool | None = True, like: Tensor) -> Tensor:
    return asarray(object, dtype, copy=copy, like=like)


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Tensor:
    if order == "F":
        return a.T.copy().T
    check_order(order)
    return a.copy()


@implements(np.astype)
def astype(x: Array, dtype: Any, copy: bool = True, device: Any = None) -> Tensor:
    return af.astype(x, as_format(dtype), copy=copy, device=device)


@implements(np.linspace)
@operation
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
    ends = tensors_in((start, stop))
    device = ends[0].device
    # Integers need more digits than float32 has, if the result is to keep them.
    is_double = not any(map(is_inexact, ends)) and device._holds(af.float64)
    wide = af.result_type(format, af.float64 if is_double else af.float32)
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
@operation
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
    exponents = linspace(widened(start), widened(stop), num, endpoint, axis=axis)
    return af.astype(af.pow(base, exponents), dtype or format)


@implements(np.geomspace)
@operation
def geomspace(
    start: Operand, stop: Operand, num: int = 50, endpoint: bool = True, dtype: DType = None, axis: int = 0
) -> Tensor:
    format = float_format(start, stop)
    if format.kind == "c":
        raise Unsupported("complex ends")
    first = widened(start)
    last = widened(stop)
    ratio = last / first
    if not af.all(af.isfinite(ratio) & (ratio != 0)):
        raise af.ArgumentError("numpy.geomspace: the ends must be finite and not zero")
    shares = linspace(af.zeros_like(ratio), 1, num, endpoint)
    values = af.where(shares == 1, last, first * af.pow(ratio, shares))
    return af.astype(af.moveaxis(values, 0, axis), dtype or format)
