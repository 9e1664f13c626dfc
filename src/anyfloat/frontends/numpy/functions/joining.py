"""Joining tensors, and splitting them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.numpy.functions.manipulation import ravel, with_depth, with_rank
from anyfloat.frontends.numpy.operands import Array, Arrays, DType, Unsupported, as_tensor, values_for
from anyfloat.frontends.numpy.outputs import check_casting
from anyfloat.frontends.numpy.table import implements
from anyfloat.transforms.pytree import leaves


def _cast(name: str, arrays: list[Tensor], dtype: Format | None, casting: str) -> list[Tensor]:
    for each in arrays:
        check_casting(f"numpy.{name}", each.dtype, dtype or each.dtype, casting)
    return [af.astype(each, dtype, copy=False) for each in arrays] if dtype else arrays


@implements(np.concatenate)
def concatenate(
    arrays: Arrays, axis: int | None = 0, *, dtype: DType = None, casting: str = "same_kind"
) -> Tensor:
    return af.concat(_cast("concatenate", arrays, dtype, casting), axis=axis)


@implements(np.stack)
def stack(arrays: Arrays, axis: int = 0, dtype: DType = None, casting: str = "same_kind") -> Tensor:
    return af.stack(_cast("stack", arrays, dtype, casting), axis)


@implements(np.hstack)
def hstack(tup: Arrays, dtype: DType = None, casting: str = "same_kind") -> Tensor:
    return af.hstack(_cast("hstack", tup, dtype, casting))


@implements(np.vstack)
def vstack(tup: Arrays, dtype: DType = None, casting: str = "same_kind") -> Tensor:
    return af.vstack(_cast("vstack", tup, dtype, casting))


@implements(np.dstack)
def dstack(tup: Arrays) -> Tensor:
    return af.concat([with_depth(each) for each in tup], axis=2)


@implements(np.column_stack)
def column_stack(tup: Arrays) -> Tensor:
    return af.column_stack(tup)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Tensor:
    return af.concat([arr, values], axis=axis)


@implements(np.block)
def block(arrays: Any) -> Tensor:
    depth = _depth(arrays)
    rank = max(depth, *(np.ndim(each) for each in leaves(arrays)))

    def joined(part: Any, levels: int) -> Tensor:
        if not levels:
            return with_rank(as_tensor(part, arrays), rank)
        return af.concat([joined(each, levels - 1) for each in part], axis=-levels)

    return joined(arrays, depth) if depth else as_tensor(arrays, arrays).copy()


def _depth(part: Any) -> int:
    if isinstance(part, tuple):
        raise af.OperandError("numpy.block: blocks are arranged in lists, got a tuple")
    if not isinstance(part, list):
        return 0
    depths = set(map(_depth, part))
    if len(depths) != 1:
        raise af.ShapeError("numpy.block: the lists must be nested equally deep, and none may be empty")
    return depths.pop() + 1


def _register_split(function: Callable[..., Any], op: str, default_axis: Callable[[Tensor], int]) -> None:
    @implements(function)
    def split(ary: Array, indices_or_sections: Any, axis: int | None = None) -> list[Tensor]:
        return list(getattr(af, op)(ary, indices_or_sections, default_axis(ary) if axis is None else axis))


_register_split(np.split, "split", lambda x: 0)
_register_split(np.array_split, "array_split", lambda x: 0)
_register_split(np.hsplit, "split", lambda x: int(x.ndim > 1))
_register_split(np.vsplit, "split", lambda x: -x.ndim if x.ndim > 1 else -2)
_register_split(np.dsplit, "split", lambda x: 2)


def _on_host(indices: Any) -> Any:
    """The shape of a result depends on these indices, so their values are needed here."""
    return indices.tolist() if isinstance(indices, Tensor) else indices


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (ravel(x), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def _taken(x: Tensor, places: Any, axis: int) -> Tensor:
    return af.take(x, af.asarray(places.tolist(), af.int64, device=x.device), axis)


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Tensor:
    x, axis = _along(arr, axis)
    return _taken(x, np.delete(np.arange(x.shape[axis]), _on_host(obj)), axis)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """NumPy's own `insert`, run on the numbers of the slices, says where each of them goes."""
    x, axis = _along(arr, axis)
    size = x.shape[axis]
    places = np.arange(*obj.indices(size)) if isinstance(obj, slice) else np.asarray(_on_host(obj))
    new = with_rank(af.astype(values_for(x, values), x.dtype, copy=False), x.ndim)
    if not places.ndim:
        new = af.moveaxis(new, 0, axis)
    count = int(np.count_nonzero(places)) if places.dtype == bool else places.size
    count = new.shape[axis] if count == 1 else count
    new = af.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(size), places if places.size else [], size + np.arange(count))
    return _taken(af.concat([x, new], axis=axis), order, axis)


@implements(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb") -> Tensor:
    if filt.ndim != 1 or trim not in ("f", "b", "fb"):
        raise Unsupported("several axes" if filt.ndim != 1 else f"trim={trim!r}")
    places = af.flatnonzero(filt)
    if not places.size:
        return filt[:0]
    return filt[int(places[0]) if "f" in trim else None : int(places[-1]) + 1 if "b" in trim else None]
