"""Sorting along an axis. Every sort is stable, and NaN comes last in either direction."""

from typing import NamedTuple

from anyfloat.core import tape
from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.formats import uint8
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isnan
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.manipulation.views import along, with_axis
from anyfloat.ops.sorting.radix import order_of_keys, sorted_order, sorted_values


def _in_order(x: Tensor, order: Tensor, axis: int) -> Tensor:
    return gather_scatter.gather("sort", gather_scatter.axis_first(x, axis), [order])


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    if x.dtype.kind != "c":
        return sorted_order(x, axis, descending=descending)
    x = x.detach()
    order = sorted_order(x.imag, axis, descending=descending)
    order = _in_order(order, sorted_order(_in_order(x.real, order, axis), axis, descending=descending), axis)
    nans = evaluate(lambda x: astype(isnan(x.real), uint8) * 2 + astype(isnan(x.imag), uint8), x)
    return _in_order(order, order_of_keys(_in_order(nans, order, axis), axis, 2), axis)


def argsort(x: Tensor, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x` along an axis. Equal elements keep their order, whatever `stable` is.

    >>> import anyfloat as af
    >>> af.argsort(af.asarray([2, af.nan, 3, 2], dtype="e4m3"), descending=True).tolist()
    [2, 0, 3, 1]
    """
    return _order(*with_axis("argsort", x, axis), bool(descending))


@movement
def sort(x: Tensor, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A sorted copy. Complex numbers go by their real parts first. With no axis, `x` is flattened.

    >>> import anyfloat as af
    >>> af.sort(af.asarray([3, af.nan, 1, 2], dtype="bf16")).tolist()
    [1.0, 2.0, 3.0, nan]
    """
    x, axis = with_axis("sort", x, axis)
    if x.dtype.kind == "c" or tape.record_of("sort", x):
        return _in_order(x, _order(x, axis, bool(descending)), axis)
    return sorted_values(x, axis, descending=bool(descending))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@movement
def top_k(x: Tensor, k: int, /, axis: int | None = -1, *, mode: str = "largest") -> TopK:
    """The `k` largest or smallest elements along an axis, the best first, and their indices.

    >>> import anyfloat as af
    >>> [each.tolist() for each in af.top_k(af.asarray([1, 6, 3, 6], dtype="e2m1"), 3)]
    [[6.0, 6.0, 3.0], [1, 3, 2]]
    """
    x, axis = with_axis("top_k", x, axis)
    count = as_integer("top_k", "k", k)
    check_choice("top_k", "mode", mode, ("largest", "smallest"))
    if not 0 <= count <= x.shape[axis]:
        raise ArgumentError(
            f"top_k: k must be from 0 to {x.shape[axis]}, the size of axis {axis}; got {count}"
        )
    indices = along(_order(x, axis, mode == "largest"), axis, slice(count)).copy()
    return TopK(_in_order(x, indices, axis), indices)
