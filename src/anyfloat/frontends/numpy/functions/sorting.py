"""Sorting, searching and sets."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.functions.manipulation import ravel
from anyfloat.frontends.numpy.operands import Array, Arrays, Exact, Mask, Unsupported
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np, af, "unique_all unique_counts unique_inverse unique_values")


def _ordered(op: str, a: Tensor, axis: int | None, kind: Any = None) -> Tensor:
    """Our sort is stable, which each of NumPy's kinds allows."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise Unsupported(f"kind={kind!r}")
    result: Tensor = getattr(af, op)(ravel(a)) if axis is None else getattr(af, op)(a, axis)
    return result


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: Any = None, stable: bool | None = None) -> Tensor:
    return _ordered("sort", a, axis, kind)


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: Any = None, stable: bool | None = None) -> Tensor:
    return _ordered("argsort", a, axis, kind)


def _partitioned(op: str, a: Tensor, kth: Any, axis: int | None) -> Tensor:
    """What is sorted is partitioned at every place."""
    size = np.size(a, axis)
    if not all(-size <= int(each) < size for each in np.ravel(kth)):
        raise af.ArgumentError(f"numpy.partition: kth is {kth}, which is out of range for {size} elements")
    return _ordered(op, a, axis)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1) -> Tensor:
    return _partitioned("sort", a, kth, axis)


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1) -> Tensor:
    return _partitioned("argsort", a, kth, axis)


@implements(np.lexsort)
def lexsort(keys: Arrays, axis: int = -1) -> Tensor:
    order = _ordered("argsort", keys[0], axis)
    for key in keys[1:]:
        order = af.take_along_axis(
            order, _ordered("argsort", af.take_along_axis(key, order, axis), axis), axis
        )
    return order


@implements(np.searchsorted)
def searchsorted(a: Array, v: Exact, side: str = "left", sorter: Mask = None) -> Tensor:
    return af.searchsorted(a, v, side, sorter)


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    return af.unique(ar, return_index, return_inverse, return_counts, equal_nan=equal_nan)


@implements(np.isin)
def isin(element: Exact, test_elements: Exact, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return af.isin(element, test_elements, invert=invert)


@implements(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Any:
    return af.unique(af.concat([ar1, ar2], axis=None))


@implements(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Tensor:
    values: Tensor = af.unique(af.astype(ar1, af.result_type(ar1, ar2), copy=False))
    return values[af.isin(values, ar2)]


@implements(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Tensor:
    values: Tensor = ravel(ar1) if assume_unique else af.unique(ar1)
    return values[af.isin(values, ar2, invert=True)]
