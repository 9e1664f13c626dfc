"""The members of `ndarray` that tensors have only for the sake of NumPy's programs.

They are bound when anyfloat is imported, so they reach the tables through NumPy's functions alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError


def _sort(x: Tensor, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
    """Sort `x` in place, as NumPy does. `anyfloat.sort` gives a sorted copy."""
    x[...] = np.sort(x, axis, kind, stable=stable)


def _partition(x: Tensor, kth: Any, axis: int = -1) -> None:
    """NumPy's `partition`, in place."""
    x[...] = np.partition(x, kth, axis)


def _compress(x: Tensor, condition: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices along an axis for which a vector of conditions is true."""
    return np.compress(condition, x, axis, out)


def _argpartition(x: Tensor, kth: Any, axis: int | None = -1) -> Any:
    """NumPy's `argpartition`."""
    return np.argpartition(x, kth, axis)


def _choose(x: Tensor, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    """For each index in `x`, the element in its place of that choice."""
    return np.choose(x, choices, out, mode)


def _put(x: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    """`x.flat[indices] = values`."""
    np.put(x, indices, values, mode)


class NoItemSizeError(OperandError, AttributeError):
    """So that `hasattr(x, "itemsize")` is an answer."""


def _itemsize(x: Tensor) -> int:
    """The bytes of one element, in a format where that is a whole number."""
    if x.dtype.storage_bits % 8 or x.dtype.is_block:
        raise NoItemSizeError(f"itemsize: an element of {x.dtype} has no bytes of its own; see nbytes")
    return x.dtype.storage_bits // 8


class Flat:
    """A tensor's elements in row-major order, to be read and written by one index, whatever its strides."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.base.ravel())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.base.flatten(), dtype)

    def __getitem__(self, key: Any) -> Tensor:
        return self.base.ravel()[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        if isinstance(key, slice):
            key = range(len(self))[key]
        elif key is Ellipsis:
            key = range(len(self))
        elif np.ndim(key) and (key if isinstance(key, Tensor) else np.asarray(key)).dtype.kind == "b":
            key = np.flatnonzero(key)
        self.base.put(key, values)


def _set_flat(x: Tensor, values: Any) -> None:
    Flat(x)[...] = values


def members() -> dict[str, Any]:
    return {
        "argpartition": _argpartition,
        "choose": _choose,
        "compress": _compress,
        "conjugate": Tensor.conj,
        "flat": property(Flat, _set_flat),
        "itemsize": property(_itemsize),
        "partition": _partition,
        "put": _put,
        "sort": _sort,
    }
