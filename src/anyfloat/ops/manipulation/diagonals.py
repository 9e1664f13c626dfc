"""The diagonals of matrices, and the triangles on either side of one."""

from collections.abc import Sequence
from itertools import pairwise

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.copies import raw_format
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement, operation
from anyfloat.core.primitives import Composite, Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, owning, positions
from anyfloat.errors import AxisError, ShapeError
from anyfloat.formats import FormatLike, promote
from anyfloat.layout import Shape, summed
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.casts import view
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.concat_split import copy_into, join
from anyfloat.ops.manipulation.views import (
    as_axis,
    laid_out,
    moveaxis,
)


def _triangle(op: str, x: Tensor, k: int) -> Tensor:
    x = as_tensor(op, x)
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs at least 2 axes, got shape {x.shape}")
    rows, columns = x.shape[-2:]
    limit = max(-rows, min(as_integer(op, "k", k), columns))
    return apply(Composite(op, _kept_triangle), (x,), (op, limit))


def _kept_triangle(wanted: Wanted, x: Tensor, op: str, limit: int) -> tuple[Tensor, Vjp]:
    rows, columns = x.shape[-2:]

    def kept(element: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return where(column <= row + limit if op == "tril" else column >= row + limit, element, 0)

    # Choosing among codes keeps every bit, where code 0 is what zero is cast to.
    by_value = x.dtype.is_block or x.dtype.zero_code != 0
    source = x if by_value else view(x, raw_format(x.dtype))
    result = evaluate(kept, source, positions((rows, 1), x.device), positions((columns,), x.device))
    result = result if by_value else owning(view(result, x.dtype))
    return result, Vjp(lambda gradient: (_triangle(op, gradient, limit),))


@movement
def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`, which is counted upwards from the main one.

    >>> import anyfloat as af
    >>> af.tril(af.ones((2, 3), dtype=af.int4)).tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    return _triangle("tril", x, k)


@movement
def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`, which is counted upwards from the main one.

    >>> import anyfloat as af
    >>> af.triu(af.ones((2, 3), dtype=af.int4), k=1).tolist()
    [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle("triu", x, k)


def _main_diagonal(square: Tensor) -> Tensor:
    """A view of the main diagonal of the last two axes, neither of which may cross the edge of a block."""
    *rest, rows, columns = square._spec.layout
    rows = rows.simplified()
    columns = columns.simplified()
    return laid_out(square, (*rest, summed(rows.size, (rows, 1), (columns, 1))))


def diagonal(x: Tensor, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view of the elements at (i, i + offset) along two axes, which give way to one new last axis.

    Of a block tensor, it is a copy of the values in float32.

    >>> import anyfloat as af
    >>> af.diagonal(af.arange(9).reshape(3, 3), 1).tolist()
    [1, 5]
    """
    x = as_tensor("diagonal", x)
    offset = as_integer("diagonal", "offset", offset)
    axes = tuple(as_axis("diagonal", each, x.ndim) for each in (axis1, axis2))
    if axes[0] == axes[1]:
        raise AxisError(f"diagonal: needs two different axes, got {axis1} and {axis2}")
    return apply(_diagonal, (x,), (offset, axes))


@composite("diagonal")
def _diagonal(wanted: Wanted, x: Tensor, offset: int, axes: Sequence[int]) -> tuple[Tensor, Vjp]:
    shape = x.shape
    corner = moveaxis(x, axes, (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    size = min(corner.shape[-2:])
    if x.dtype.is_block:
        blocked = [
            axis.at(level) for axis in corner._spec.layout[-2:] for level in (1, 2) if axis.at(level).block
        ]
        edges = [
            index
            for index in range(1, size)
            if any(axis.scale_number(index) != axis.scale_number(index - 1) for axis in blocked)
        ]
        runs = [_main_diagonal(corner[..., low:high, low:high]) for low, high in pairwise([0, *edges, size])]
        result = join("diagonal", runs, x.ndim - 2)
    else:
        result = _main_diagonal(corner[..., :size, :size])
    return result, Vjp(lambda gradient: (apply(_on_diagonal, (gradient,), (shape, offset, axes)),))


@composite("diag")
def _on_diagonal(
    wanted: Wanted, x: Tensor, shape: Shape, offset: int, axes: Sequence[int]
) -> tuple[Tensor, Vjp]:
    """Zeros of a shape, with `x` on one diagonal."""
    result = zeros(shape, promote([x.dtype]), device=x.device)
    copy_into(diagonal(result, offset, *axes), x)
    return result, Vjp(lambda gradient: (diagonal(gradient, offset, *axes),))


@movement
def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, as `diagonal` gives it; or a square matrix with a vector on that diagonal.

    >>> import anyfloat as af
    >>> af.diag(af.asarray([1, 2]), 1).tolist()
    [[0, 1, 0], [0, 0, 2], [0, 0, 0]]
    """
    x = as_tensor("diag", x)
    offset = as_integer("diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, offset)
    if x.ndim != 1:
        raise ShapeError(f"diag: needs a vector or a matrix, got shape {x.shape}; see diagonal")
    return apply(_on_diagonal, (x,), ((x.size + abs(offset),) * 2, offset, (0, 1)))


@operation
def trace(
    x: Tensor, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: FormatLike | None = None
) -> Tensor:
    """The `sum` of a `diagonal`. By default it takes the first two axes, and `linalg.trace` the last two.

    >>> import anyfloat as af
    >>> af.trace(af.arange(4).reshape(2, 2)).item()
    3
    """
    return diagonal(as_tensor("trace", x), offset, axis1, axis2).sum(-1, dtype)
