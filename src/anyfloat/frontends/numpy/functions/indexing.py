"""Reading and writing elements by indices and masks."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.functions.manipulation import ravel, resize
from anyfloat.frontends.numpy.operands import (
    Array,
    Arrays,
    Indices,
    Mask,
    Operand,
    Target,
    Unsupported,
    values_for,
)
from anyfloat.frontends.numpy.outputs import check_casting
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "argwhere flatnonzero nonzero")


def _within(indices: Tensor, size: int, mode: str) -> Tensor:
    if mode not in ("raise", "wrap", "clip"):
        raise Unsupported(f"mode={mode!r}")
    if indices.dtype.kind in "biu" and indices.dtype.bits < 64:  # a narrow format may not hold the size
        indices = af.astype(indices, af.int64)
    if mode == "raise":
        return indices
    return af.astype(indices, af.int64) % size if mode == "wrap" else af.clip(indices, 0, size - 1)


@implements(np.take)
def take(a: Array, indices: Indices, axis: int | None = None, mode: str = "raise") -> Tensor:
    return af.take(a, _within(indices, np.size(a, axis), mode), axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Indices, axis: int | None = -1) -> Tensor:
    return af.take_along_axis(ravel(arr), indices) if axis is None else af.take_along_axis(arr, indices, axis)


@implements(np.compress)
def compress(condition: Indices, a: Array, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise af.ShapeError(f"numpy.compress: the condition must be a vector, got shape {condition.shape}")
    return af.take(a, af.flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Indices, arr: Array) -> Tensor:
    return af.take(arr, af.flatnonzero(condition))


@implements(np.choose)
def choose(a: Indices, choices: Arrays, mode: str = "raise") -> Tensor:
    if mode == "raise" and af.any((a < 0) | (a >= len(choices))):
        raise af.ArgumentError(f"numpy.choose: each index must be from 0 to {len(choices) - 1}; see mode=")
    indices, *options = af.broadcast_arrays(_within(a, len(choices), mode), *choices)
    return af.take_along_axis(af.stack(options), indices[None], 0)[0]


@implements(np.unravel_index)
def unravel_index(indices: Indices, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    sizes = np.broadcast_shapes(shape)
    if order != "C" or indices.dtype.kind not in "iu":
        raise Unsupported(f"order={order!r} and {indices.dtype}")
    if af.any((indices < 0) | (indices >= int(np.prod(sizes)))):
        raise af.ArgumentError(f"numpy.unravel_index: an index is out of range for shape {sizes}")
    rest = af.astype(indices, af.int64)
    coordinates = []
    for size in sizes[::-1]:
        coordinates.append(rest % size)
        rest = rest // size
    return tuple(coordinates[::-1])


@implements(np.put)
def put(a: Target, ind: Indices, v: Any, mode: str = "raise") -> None:
    places = ravel(_within(ind, a.size, mode))
    values = values_for(a, v)
    if not (places.size and values.size):
        return
    if af.any((places < -a.size) | (places >= a.size)):
        raise af.IndexingError(f"numpy.put: an index is out of range for {a.size} elements")
    target = a if a.ndim else a[None]
    target[unravel_index(places % a.size, target.shape)] = resize(values, places.size)


@implements(np.put_along_axis)
def put_along_axis(arr: Target, indices: Indices, values: Operand, axis: int | None) -> None:
    if axis is None:
        raise Unsupported("axis=None")
    af.put_along_axis(arr, indices, values, axis)


@implements(np.putmask)
def putmask(a: Target, mask: Indices, values: Any) -> None:
    chosen = af.astype(af.reshape(mask, a.shape), af.bool, copy=False)
    copyto(a, resize(values_for(a, values), a.shape), "unsafe", chosen)


@implements(np.place)
def place(arr: Target, mask: Indices, vals: Any) -> None:
    places = af.flatnonzero(af.reshape(mask, arr.shape))
    if places.size and not np.size(vals):
        raise af.ArgumentError("numpy.place: there are no values to put")
    put(arr, places, vals)


@implements(np.copyto)
def copyto(dst: Target, src: Operand, casting: str = "same_kind", where: Mask = None) -> None:
    source = src.dtype if isinstance(src, Tensor) else af.result_type(dst, src)
    check_casting("numpy.copyto", source, dst.dtype, casting)
    if where is None:
        dst[...] = src
    else:
        dst[...] = af.where(where, af.asarray(src, dst.dtype, device=dst.device), dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Target, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise af.ShapeError(f"numpy.fill_diagonal: needs a matrix, or axes of one size; got shape {a.shape}")
    places = af.arange(min(a.shape), device=a.device)
    values = values_for(a, val)
    if values.size:
        a[(places,) * a.ndim] = resize(values, places.size)
