"""The same elements in another order, repeated, partly cleared, or seen along diagonals and windows."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from anyfloat.core.apply import apply, as_operand, as_tensor
from anyfloat.core.arguments import as_integer, as_integers, as_shape, check_choice
from anyfloat.core.copies import raw_format
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import movement, operation
from anyfloat.core.primitives import Composite, Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, owning, positions, view_of
from anyfloat.errors import ArgumentError, AxisError, ShapeError
from anyfloat.formats import Format, FormatLike, arithmetic_format, promote
from anyfloat.layout import Layout, Shape, normalize_axes, summed
from anyfloat.ops.creation import full, zeros
from anyfloat.ops.elementwise.casts import astype, view
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.concat_split import copy_into, join
from anyfloat.ops.manipulation.views import (
    along,
    as_axis,
    broadcast_to,
    expand_dims,
    moveaxis,
    reshape,
    resized,
    squeeze,
)

#: The orders of difference that one kernel takes. It reads its operand once more than that.
_ORDERS_PER_KERNEL = 3


def plain_copy(x: Tensor) -> Tensor:
    """A copy with the same bits, or a block tensor's values."""
    return astype(x, promote([x.dtype]))


def flip(x: Tensor, /, axis: int | Sequence[int] | None = None) -> Tensor:
    """A view that runs backwards along some axes, by default all.

    >>> import anyfloat as af
    >>> af.flip(af.arange(4).reshape(2, 2), axis=1).tolist()
    [[1, 0], [3, 2]]
    """
    x = as_tensor("flip", x)
    axes = (
        range(x.ndim) if axis is None else normalize_axes("flip", as_integers("flip", "axis", axis), x.ndim)
    )
    return apply(_flipped, (x,), (axes,))


@composite("flip")
def _flipped(wanted: Wanted, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Vjp]:
    index = tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))
    return x[(*index, ...)], Vjp(lambda gradient: (flip(gradient, axes),))


@movement
def roll(x: Tensor, /, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """The elements moved along some axes, or in row-major order. Those that leave come in at the other end.

    >>> import anyfloat as af
    >>> af.roll(af.arange(4), 1).tolist()
    [3, 0, 1, 2]
    """
    x = as_tensor("roll", x)
    shifts = as_integers("roll", "shift", shift)
    if axis is None:
        return owning(reshape(roll(reshape(x, -1), shifts, 0), x.shape))
    axes = tuple(as_axis("roll", each, x.ndim) for each in as_integers("roll", "axis", axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"roll: give one shift, or one for each axis; got {shifts} for axes {axes}")
    net_shifts = [0] * x.ndim
    for number in range(len(axes) if len(shifts) == 1 else len(shifts)):
        net_shifts[axes[number % len(axes)]] += shifts[number % len(shifts)]
    cuts = {each: -net % max(x.shape[each], 1) for each, net in enumerate(net_shifts)}
    return apply(_rolled, (x,), (cuts,))


@composite("roll")
def _rolled(wanted: Wanted, x: Tensor, cuts: dict[int, int]) -> tuple[Tensor, Vjp]:
    result = x
    for each, cut in cuts.items():
        if cut:
            result = join(
                "roll", [along(result, each, slice(cut, None)), along(result, each, slice(cut))], each
            )
    result = result if any(cuts.values()) else plain_copy(result)
    return result, Vjp(lambda gradient: (roll(gradient, [*cuts.values()], [*cuts]),))


@movement
def tile(x: Tensor, repetitions: int | Sequence[int], /) -> Tensor:
    """`x` repeated whole, so many times along each axis. Missing counts and axes are leading ones.

    >>> import anyfloat as af
    >>> af.tile(af.arange(2), (2, 2)).tolist()
    [[0, 1, 0, 1], [0, 1, 0, 1]]
    """
    x = as_tensor("tile", x)
    counts = as_shape("tile", repetitions)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - x.ndim) + x.shape, strict=True))
    # Each axis becomes two, of which the outer repeats. Those of size 1 are left out, to stay within the
    # rank.
    axes = [
        (size, is_outer)
        for pair in pairs
        for size, is_outer in zip(pair, (True, False), strict=True)
        if size != 1
    ]
    spread = expand_dims(squeeze(x), tuple(number for number, (_, is_outer) in enumerate(axes) if is_outer))
    repeated = plain_copy(broadcast_to(spread, [size for size, _ in axes]))
    return owning(reshape(repeated, [math.prod(pair) for pair in pairs]))


def meshgrid(
    *arrays: Tensor, indexing: str = "xy", copy: bool = True, sparse: bool = False
) -> tuple[Tensor, ...]:
    """Each vector spread over the grid of them all. With `"xy"`, not `"ij"`, the first two axes change
    places.

    `copy=False` gives broadcast views, and `sparse=True` leaves the other axes at size 1.

    >>> import anyfloat as af
    >>> [grid.tolist() for grid in af.meshgrid(af.arange(3), af.arange(2))]
    [[[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]]]
    """
    check_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [reshape(as_tensor("meshgrid", each), -1) for each in arrays]
    order = [*range(len(arrays))]
    if indexing == "xy":
        order[:2] = order[1::-1]
    grids = []
    for vector, axis in zip(vectors, order, strict=True):
        grid = expand_dims(vector, tuple(each for each in order if each != axis))
        grid = grid if sparse else broadcast_to(grid, [vectors[each].size for each in order])
        grids.append(plain_copy(grid) if copy else grid)
    return tuple(grids)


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


def _end(x: Tensor, given: Any, axis: int) -> Tensor:
    """The tensor that `diff` puts before or after `x`. One number stands for a whole layer."""
    end = as_operand("diff", given)
    if not isinstance(end, Tensor):
        end = full((), end, promote([x.dtype], [type(end)]), device=x.device)
    return end if end.ndim else broadcast_to(end, resized(x.shape, axis, 1))


def _differences(x: Tensor, axis: int, order: int, format: Format) -> Tensor:
    def function(*layers: Tensor) -> Tensor:
        while len(layers) > 1:
            layers = tuple(new != old if format.kind == "b" else new - old for old, new in pairwise(layers))
        return astype(layers[0], format)

    size = x.shape[axis] - order
    return evaluate(function, *(along(x, axis, slice(start, start + size)) for start in range(order + 1)))


@operation
def diff(
    x: Tensor,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | complex | None = None,
    append: Tensor | complex | None = None,
) -> Tensor:
    """Each element less the one before it along an axis, `n` times over. For bools, whether they differ.

    `prepend` and `append` are joined to `x` first. Only the last differences are rounded to the format.

    >>> import anyfloat as af
    >>> af.diff(af.asarray([1, 4, 9, 16]), prepend=0).tolist()
    [1, 3, 5, 7]
    """
    x = as_tensor("diff", x)
    order = as_integer("diff", "n", n)
    position = as_axis("diff", axis, x.ndim)
    if order < 0:
        raise ArgumentError(f"diff: n cannot be negative, got {order}")
    parts = [_end(x, each, position) for each in (prepend, x, append) if each is not None]
    x = join("diff", parts, position) if len(parts) > 1 else x
    order = min(order, x.shape[position])
    format = promote([x.dtype])
    while order > _ORDERS_PER_KERNEL:
        x = _differences(x, position, _ORDERS_PER_KERNEL, arithmetic_format(format))
        order = order - _ORDERS_PER_KERNEL
    return _differences(x, position, order, format)


def _laid_out(x: Tensor, layout: Layout) -> Tensor:
    is_plain = not x.dtype.is_block
    return view_of(x.dtype, layout, x.device, x._storages, x._fields, whole_blocks=is_plain)


def _main_diagonal(square: Tensor) -> Tensor:
    """A view of the main diagonal of the last two axes, neither of which may cross the edge of a block."""
    *rest, rows, columns = square._spec.layout
    rows = rows.simplified()
    columns = columns.simplified()
    return _laid_out(square, (*rest, summed(rows.size, (rows, 1), (columns, 1))))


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


def _windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if x._spec.layout[axis].block:
        x = plain_copy(x)
    return apply(_window_view, (x,), (axis, size, step))


@composite("sliding_window_view")
def _window_view(wanted: Wanted, x: Tensor, axis: int, size: int, step: int) -> tuple[Tensor, Vjp]:
    shape = x.shape
    layout = list(x._spec.layout)
    old = layout[axis]
    count = (old.size - size) // step + 1
    step = step if count > 1 else 1
    layout[axis] = summed(count, (old, step))
    result = _laid_out(x, (*layout, old._replace(size=size)))
    return result, Vjp(lambda gradient: (apply(_overlap_add, (gradient,), (shape, axis, step)),))


@composite("sliding_window_view")
def _overlap_add(wanted: Wanted, windows: Tensor, shape: Shape, axis: int, step: int) -> tuple[Tensor, Vjp]:
    """The VJP of `_windows`, an overlap-add: each window is added where it came from."""
    sums = zeros(shape, windows.dtype, device=windows.device)
    size = windows.shape[-1]
    targets = _windows(sums, axis, size, step)
    # Neither a stretch of `step` within all windows overlaps itself, nor does one window.
    if size <= step * windows.shape[axis]:
        cut = len(shape)
        length = step
    else:
        cut = axis
        length = 1
    for start in range(0, windows.shape[cut], length):
        target = along(targets, cut, slice(start, start + length))
        target += along(windows, cut, slice(start, start + length))
    return sums, Vjp(lambda gradient: (_windows(gradient, axis, size, step),))


def sliding_window_view(
    x: Tensor,
    /,
    window_shape: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    step: int | Sequence[int] = 1,
) -> Tensor:
    """A view of every `step`th window along some axes, by default all. A window's own axes come last.

    Windows that overlap cannot be written to. Along a blocked axis, they view a copy in float32.

    >>> import anyfloat as af
    >>> af.sliding_window_view(af.arange(5), 3, step=2).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    op = "sliding_window_view"
    x = as_tensor(op, x)
    sizes = as_integers(op, "window_shape", window_shape)
    steps = as_integers(op, "step", step)
    given = range(x.ndim) if axis is None else as_integers(op, "axis", axis)
    axes = [as_axis(op, each, x.ndim) for each in given]
    steps = steps * len(sizes) if len(steps) == 1 else steps
    if not len(axes) == len(sizes) == len(steps) or min(steps, default=1) < 1:
        raise ArgumentError(
            f"{op}: each axis needs a size and a positive step, got axes {tuple(axes)}, sizes {sizes} "
            f"and steps {steps}"
        )
    for position, size, stride in zip(axes, sizes, steps, strict=True):
        if not 0 <= size <= x.shape[position]:
            raise ShapeError(
                f"{op}: a window of {size} does not fit axis {position}, of size {x.shape[position]}"
            )
        x = _windows(x, position, size, stride)
    return x
