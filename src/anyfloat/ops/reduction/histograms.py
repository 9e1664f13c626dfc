"""Counting elements in bins. The number or the edges of the bins are read, which waits for the device."""

import builtins
import math
from typing import Any

from anyfloat.core.arguments import as_integer
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import Format, arithmetic_format, int64, is_inexact, promote, widest_arithmetic
from anyfloat.ops.creation import linspace, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing.take import scatter_add
from anyfloat.ops.manipulation.rearrange import flip, plain_copy
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.manipulation.windows import diff
from anyfloat.ops.operands import beside, float_result, listed_numbers, real_tensor
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.sorting.searching import searchsorted


def _bin_sums(op: str, bins: Tensor, count: int, weights: Tensor | None) -> tuple[Tensor, Format]:
    """Each bin's wide sum, and the format that it is to have."""
    if weights is None:
        return scatter_add(zeros(count, int64, device=bins.device), reshape(bins, -1), 1), int64
    if weights.shape != bins.shape:
        raise ShapeError(f"{op}: the weights must have shape {bins.shape}, got {weights.shape}")
    format = promote([weights.dtype]) if is_inexact(weights.dtype) else int64
    start = zeros(count, arithmetic_format(format), device=bins.device)
    values = weights if is_inexact(format) else astype(weights, int64, copy=False)
    return scatter_add(start, reshape(bins, -1), reshape(values, -1)), format


@operation
def bincount(x: Tensor, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights.

    Counts and integer weights give int64. Other weights are added wide, and rounded to their format once.

    >>> import anyfloat as af
    >>> af.bincount(af.asarray([1, 3, 1], dtype=af.int4)).tolist()
    [0, 2, 0, 1]
    """
    x = real_tensor("bincount", x)
    count = as_integer("bincount", "minlength", minlength)
    if x.dtype.kind == "f":
        raise OperandError(f"bincount: needs integers, got {x.dtype}; for real numbers, see histogram")
    if x.ndim != 1:
        raise ShapeError(f"bincount: needs a vector, got shape {x.shape}; see ravel")
    least = int(reductions.min(x)) if x.size else 0
    largest = int(reductions.max(x)) if x.size else -1
    if min(least, count) < 0:
        raise ArgumentError(f"bincount: x and minlength cannot be negative, got {min(least, count)}")
    bins = astype(x, int64) if x.dtype.kind == "b" else x
    weights = None if weights is None else beside("bincount", weights, x)
    sums, format = _bin_sums("bincount", bins, max(count, largest + 1), weights)
    return astype(sums, format, copy=False)


def _given_edges(op: str, bins: Any, x: Tensor) -> Tensor:
    edges = real_tensor(op, beside(op, bins, x)).detach()
    if edges.ndim != 1:
        raise ShapeError(f"{op}: the edges of the bins must be a vector, got shape {edges.shape}")
    return edges


def _ascends(edges: Tensor) -> bool:
    return bool(reductions.all(edges[:-1] <= edges[1:]))


def digitize(x: Tensor, /, bins: Any, right: bool = False) -> Tensor:
    """The bin that each element is in, between edges that ascend or descend. Bin 0 is before the first.

    A bin has its lower edge, or with `right` its upper one.

    >>> import anyfloat as af
    >>> af.digitize(af.asarray([-1.0, 0.0, 1.5]), [0, 1, 2]).tolist()
    [0, 1, 2]
    """
    x = real_tensor("digitize", x).detach()
    edges = _given_edges("digitize", bins, x)
    side = "left" if right else "right"
    if _ascends(edges):
        return searchsorted(edges, x, side)
    if not _ascends(flip(edges)):
        raise ArgumentError("digitize: the edges of the bins must ascend or descend; sort them first")
    return edges.size - searchsorted(flip(edges), x, side)


def _even_edges(x: Tensor, count: int, span: Any) -> Tensor:
    wide = arithmetic_format(float_result(x))
    if span is not None:
        ends = listed_numbers("histogram", "range", span).ravel().tolist()
    elif x.size:  # rounded outwards, so that no large integer is left out
        extremes = ((reductions.min(x), "down"), (reductions.max(x), "up"))
        ends = [astype(each, wide, rounding=rounding).item() for each, rounding in extremes]
    else:
        ends = [0, 1]
    if count < 1 or len(ends) != 2 or not -math.inf < ends[0] <= ends[1] < math.inf:
        raise ArgumentError(
            f"histogram: needs at least one bin and a finite range (low, high), got {count} and {tuple(ends)}"
        )
    margin = 0.5 if ends[0] == ends[1] else 0
    edges = linspace(ends[0] - margin, ends[1] + margin, count + 1, dtype=wide, device=x.device)
    if not reductions.all(edges[:-1] < edges[1:]):
        raise ArgumentError(
            f"histogram: {wide} cannot tell {count} bins apart in the range {tuple(ends)}; use fewer, or "
            "subtract an offset first"
        )
    return edges


@operation
def histogram(
    x: Tensor, /, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """How many elements lie in each bin, or the sum of their weights as in `bincount`; and the edges.

    `bins` are the edges, or a number of equal bins over `range`, by default that of `x`. Their edges then
    have the arithmetic type of `x`. A bin has its lower edge, and the last one its upper edge too.
    `density` divides by the widths and by the sum over all bins.

    >>> import anyfloat as af
    >>> [each.tolist() for each in af.histogram(af.asarray([0, 1, 1, 4], dtype="e2m1"), 2)]
    [[3, 1], [0.0, 2.0, 4.0]]
    """
    x = real_tensor("histogram", x).detach()
    if not isinstance(bins, list | tuple | builtins.range) and not getattr(bins, "ndim", 0):
        edges = _even_edges(x, as_integer("histogram", "the number of bins", bins), range)
    else:
        edges = plain_copy(_given_edges("histogram", bins, x))
        if edges.size < 2 or not _ascends(edges):
            raise ArgumentError("histogram: needs two edges or more, which ascend; sort them first")
    # The first and the last sum are those of the elements outside.
    indices = evaluate(
        lambda x, end, index: where(x == end, index - 1, index), x, edges[-1], searchsorted(edges, x, "right")
    )
    weights = None if weights is None else beside("histogram", weights, x)
    sums, format = _bin_sums("histogram", indices, edges.size + 1, weights)
    sums = sums[1:-1]
    if not density:
        return astype(sums, format), edges
    wide = widest_arithmetic([float_result(edges), format])
    widths = diff(astype(edges, wide) if is_inexact(edges.dtype) else astype(edges, int64))
    return astype(sums, wide) / reductions.sum(sums) / widths, edges
