"""The distinct elements of a tensor. Their number is read, which waits for the device."""

from typing import Any, NamedTuple

from anyfloat.core.apply import as_tensor
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement
from anyfloat.core.tensor import Tensor
from anyfloat.formats import catalogue, int64
from anyfloat.ops import creation
from anyfloat.ops.elementwise.comparisons import isnan
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import nonzero_indices
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.reduction.scans import cumsum
from anyfloat.ops.sorting.sort import argsort, sort


class _Distinct:
    """The runs of equal elements once they are sorted. Each NaN is a run of its own, unless `equal_nan`."""

    def __init__(self, op: str, x: Tensor, *, with_order: bool, equal_nan: bool = False) -> None:
        self._op = op
        self._x = as_tensor(op, x)
        flat = reshape(self._x, -1)
        self._order = argsort(flat) if with_order else None
        self._sorted = sort(flat) if self._order is None else gather_scatter.gather(op, flat, [self._order])
        first = creation.ones(min(flat.size, 1), catalogue.bool, device=flat.device)
        differs = evaluate(
            lambda old, new: (old != new) & ~isnan(old) if equal_nan else old != new,
            self._sorted[:-1],
            self._sorted[1:],
        )
        self._begins = join(op, [first, differs], 0)
        (self._starts,) = nonzero_indices(self._begins)

    def values(self) -> Tensor:
        return gather_scatter.gather(self._op, self._sorted, [self._starts])

    def indices(self) -> Tensor:
        assert self._order is not None
        return gather_scatter.gather(self._op, self._order, [self._starts])

    def inverse(self) -> Tensor:
        assert self._order is not None
        result = creation.empty_like(self._order)
        gather_scatter.put_distinct(self._op, result, [self._order], cumsum(self._begins) - 1)
        return reshape(result, self._x.shape)

    def counts(self) -> Tensor:
        end = creation.full(1, self._x.size, int64, device=self._x.device)
        return join(self._op, [self._starts, end], 0)[1:] - self._starts


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@movement
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, sorted. The two zeros are one, and every NaN is distinct.

    >>> import anyfloat as af
    >>> af.unique_values(af.linspace(0, 3, 100).astype("e2m1")).tolist()
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0]
    """
    return _Distinct("unique_values", x, with_order=False).values()


@movement
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs.

    >>> import anyfloat as af
    >>> af.unique_counts(af.asarray([5, 2, 5])).counts.tolist()
    [1, 2]
    """
    found = _Distinct("unique_counts", x, with_order=False)
    return UniqueCounts(found.values(), found.counts())


@movement
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """`unique_values`, and for each element of `x` its index among them.

    >>> import anyfloat as af
    >>> af.unique_inverse(af.asarray([5, 2, 5])).inverse_indices.tolist()
    [1, 0, 1]
    """
    found = _Distinct("unique_inverse", x, with_order=True)
    return UniqueInverse(found.values(), found.inverse())


@movement
def unique_all(x: Tensor, /) -> UniqueAll:
    """`unique_values`, where each first occurs in the flattened `x`, the inverse indices, and the counts.

    >>> import anyfloat as af
    >>> [each.tolist() for each in af.unique_all(af.asarray([5, 2, 5]))]
    [[2, 5], [1, 0], [1, 0, 1], [1, 2]]
    """
    found = _Distinct("unique_all", x, with_order=True)
    return UniqueAll(found.values(), found.indices(), found.inverse(), found.counts())


@movement
def unique(
    x: Tensor,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """NumPy's `unique`: the values of `unique_all`, and whichever other results are asked for. NaNs are one.

    >>> import anyfloat as af
    >>> [each.tolist() for each in af.unique(af.asarray([5, af.nan, 2, af.nan]), return_counts=True)]
    [[2.0, 5.0, nan], [1, 1, 2]]
    """
    found = _Distinct("unique", x, with_order=return_index or return_inverse, equal_nan=equal_nan)
    optional = ((return_index, found.indices), (return_inverse, found.inverse), (return_counts, found.counts))
    extras = [result() for is_wanted, result in optional if is_wanted]
    return (found.values(), *extras) if extras else found.values()
