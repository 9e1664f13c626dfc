"""Gathering and scattering along one axis."""

from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.interception import assignment, movement, operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import int64, promote
from anyfloat.ops.creation import arange, asarray
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import Selection, as_indices
from anyfloat.ops.indexing.getitem import selection_for
from anyfloat.ops.manipulation.views import as_axis, broadcast_to, expand_dims, reshape, resized, with_axis
from anyfloat.ops.reduction.scans import cumsum
from anyfloat.ops.sorting.searching import searchsorted


@movement
def take(x: Tensor, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices at some indices along an axis, whose axes take its place. With no axis, `x` is flattened.

    >>> import anyfloat as af
    >>> af.take(af.asarray([[1, 2, 3], [4, 6, 0]], dtype="e2m1"), [2, 0, -1], axis=1).tolist()
    [[3.0, 1.0, 3.0], [0.0, 4.0, 0.0]]
    """
    x, axis = with_axis("take", x, axis)
    return gather_scatter.take("take", x, as_indices("take", indices, x.device), axis, checks=True)


def _indices_and_axis(op: str, x: Tensor, indices: Any, axis: int | None) -> tuple[Tensor, int]:
    indices = as_indices(op, indices, x.device)
    if axis is None:
        raise OperandError(f"{op}: needs an axis; reshape the tensor to one axis first")
    if indices.ndim != x.ndim:
        raise ShapeError(
            f"{op}: the indices need as many axes as the tensor, got shapes {indices.shape} and {x.shape}"
        )
    return indices, as_axis(op, axis, x.ndim)


def _selection_along(op: str, x: Tensor, given: Any, given_axis: int | None) -> Selection:
    indices, axis = _indices_and_axis(op, x, given, given_axis)
    gather_scatter.check_range(op, indices, x.shape[axis], axis)
    return Selection(op, lambda each: gather_scatter.axis_first(each, axis), [indices])


@movement
def take_along_axis(x: Tensor, indices: Any, /, axis: int | None = -1) -> Tensor:
    """For each index, the element that it names in its own line along an axis. The other axes broadcast.

    >>> import anyfloat as af
    >>> af.take_along_axis(af.asarray([[1, 2], [3, 4]]), [[1], [0]]).tolist()
    [[2], [3]]
    """
    x, axis = with_axis("take_along_axis", x, axis)
    indices, axis = _indices_and_axis("take_along_axis", x, indices, axis)
    return gather_scatter.checked_gather("take_along_axis", gather_scatter.axis_first(x, axis), indices, axis)


def _target(op: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise OperandError(f"{op}: it writes, so it needs a tensor; got {type(x).__name__}, see asarray")
    return x


@assignment
def put_along_axis(x: Tensor, /, indices: Any, values: Any, axis: int = -1) -> None:
    """Write to the elements that `take_along_axis` would read. Of several writes to one, the last counts.

    >>> import anyfloat as af
    >>> x = af.zeros((2, 2), dtype=af.int4)
    >>> af.put_along_axis(x, [[1], [0]], 7)
    >>> x.tolist()
    [[0, 7], [7, 0]]
    """
    _selection_along("put_along_axis", _target("put_along_axis", x), indices, axis).put(x, values)


@operation
def scatter_add(x: Tensor, indices: Any, values: Any, /, axis: int = -1) -> Tensor:
    """A copy of `x` with values added to the elements that `take_along_axis` would read.

    All that goes to one element is added up wide, in a fixed order, and rounded once. See `add.at` too.

    >>> import anyfloat as af
    >>> af.scatter_add(af.zeros(2, dtype="bf16"), af.ones(600, dtype=af.int32), 1).tolist()
    [0.0, 600.0]
    """
    x = as_tensor("scatter_add", x)
    result = astype(x, promote([x.dtype]))
    _selection_along("scatter_add", result, indices, axis).add(result, values)
    return result


@assignment
def add_at(x: Tensor, key: Any, values: Any, /) -> None:
    """`x[key] += values`, where an element named several times gets all its values, as in `scatter_add`.

    >>> import anyfloat as af
    >>> x = af.zeros(3)
    >>> af.add.at(x, [0, 2, 0], [1.0, 2.0, 3.0])
    >>> x.tolist()
    [4.0, 0.0, 2.0]
    """
    selection_for("add.at", _target("add.at", x), key).add(x, values)


@movement
def repeat(x: Tensor, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each slice along an axis so many times: one number for all, or one each.

    With no axis, `x` is flattened.

    >>> import anyfloat as af
    >>> af.repeat(af.asarray([1.5, 2.0, 3.0]), [2, 0, 1]).tolist()
    [1.5, 1.5, 3.0]
    """
    x, axis = with_axis("repeat", x, axis)
    counts = asarray(repeats)
    size = x.shape[axis]
    if counts.size and counts.dtype.kind not in "iu":
        raise OperandError(f"repeat: repeats must be integers, got {counts.dtype}; use astype")
    if counts.shape not in ((), (1,), (size,)):
        raise ShapeError(
            f"repeat: needs one count, or one for each of {size} slices; got shape {counts.shape}"
        )
    if (counts < 0).any():
        raise ArgumentError(f"repeat: a count cannot be negative, got {counts.min().item()}")
    if counts.size and counts.max().item() * max(x.size, size) >= 1 << 63:
        raise ShapeError(
            f"repeat: a tensor has fewer than 2^63 elements, got a count of {counts.max().item()}"
        )
    if counts.size == 1:
        times = as_integer("repeat", "a count", counts.item())
        spread = broadcast_to(expand_dims(x, axis + 1), (*x.shape[: axis + 1], times, *x.shape[axis + 1 :]))
        return owning(reshape(astype(spread, promote([x.dtype])), resized(x.shape, axis, size * times)))
    ends = cumsum(asarray(counts, int64, device=None if isinstance(repeats, Tensor) else x.device))
    positions = arange(int(ends[-1]) if size else 0, device=x.device)
    return gather_scatter.take("repeat", x, searchsorted(ends, positions, side="right"), axis)
