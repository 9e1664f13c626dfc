"""Views, and other arrangements of one tensor's elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.operands import Array, Unsupported, as_tensor
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "diag diagonal expand_dims flip matrix_transpose moveaxis roll squeeze swapaxes transpose")
delegate(np, af, "unstack")


def _is_column_major(a: Tensor, order: Any) -> bool:
    """Whether an `order=` reads the first axis fastest. "K" and "A" go by the layout in memory."""
    if order in ("C", "F", None):
        return bool(order == "F")
    if order in ("K", "A") and af.ascontiguousarray(a) is a:
        return False
    raise Unsupported(f"order={order!r}")


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: Any = "C", copy: bool | None = None) -> Tensor:
    if order == "K":
        raise af.ArgumentError("numpy.reshape: order must be 'C', 'F' or 'A'; got 'K'")
    if _is_column_major(a, order):
        return af.reshape(a.T, tuple(shape)[::-1] if np.ndim(shape) else shape, copy=copy).T
    return af.reshape(a, shape, copy=copy)


@implements(np.ravel)
def ravel(a: Array, order: Any = "C") -> Tensor:
    return af.reshape(a.T if _is_column_major(a, order) else a, -1)


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Tensor:
    shape = np.broadcast_shapes(new_shape)
    size = math.prod(shape)
    if not a.size:
        return af.zeros(shape, a.dtype, device=a.device)
    return af.reshape(af.tile(ravel(a), -(-size // a.size))[:size], shape)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, so that it has at least so many."""
    return x if x.ndim >= rank else af.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def with_depth(x: Tensor) -> Tensor:
    return x if x.ndim > 2 else with_rank(x, 2)[..., None]


def _register_at_least(function: Callable[..., Any], view: Callable[[Tensor], Tensor]) -> None:
    @implements(function)
    def at_least(*arys: Array) -> Any:
        return view(arys[0]) if len(arys) == 1 else tuple(map(view, arys))


_register_at_least(np.atleast_1d, lambda x: with_rank(x, 1))
_register_at_least(np.atleast_2d, lambda x: with_rank(x, 2))
_register_at_least(np.atleast_3d, with_depth)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Tensor:
    return af.broadcast_to(array, shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Tensor, ...]:
    return tuple(af.broadcast_arrays(*args))


@implements(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    return af.meshgrid(*xi, indexing=indexing, copy=copy, sparse=sparse)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Tensor:
    return af.sliding_window_view(x, window_shape, axis)


@implements(np.flipud)
def flipud(m: Array) -> Tensor:
    return af.flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Array) -> Tensor:
    return af.flip(m, 1)


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    first, second = normalize_axis_tuple(axes, m.ndim)
    for _ in range(k % 4):
        m = af.swapaxes(af.flip(m, second), first, second)
    return m[...]


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Tensor:
    source = normalize_axis_index(axis, a.ndim)
    before = a.ndim if start == a.ndim else normalize_axis_index(start, a.ndim)
    return af.moveaxis(a, source, before - (source < before))


@implements(np.tile)
def tile(A: Array, reps: Any) -> Tensor:
    return af.tile(A, reps)


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Tensor:
    return af.repeat(a, repeats, axis)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Tensor:
    return af.tril(_as_matrices(m), k)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Tensor:
    return af.triu(_as_matrices(m), k)


def _as_matrices(m: Tensor) -> Tensor:
    return af.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Tensor:
    return af.diag(ravel(v), k)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any) -> Tensor:
    axis = normalize_axis_index(axis, arr.ndim)
    moved = af.moveaxis(arr, axis, -1)
    others = moved.shape[:-1]
    if not math.prod(others):
        raise af.ShapeError(f"numpy.apply_along_axis: shape {arr.shape} has no slice along axis {axis}")
    results = af.stack(
        [as_tensor(func1d(moved[index], *args, **kwargs), arr) for index in np.ndindex(others)]
    )
    results = af.reshape(results, others + results.shape[1:])
    made = range(len(others), results.ndim)
    return af.moveaxis(results, tuple(made), tuple(range(axis, axis + len(made))))
