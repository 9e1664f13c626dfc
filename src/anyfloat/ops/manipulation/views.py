"""Views that rearrange a tensor's axes."""

import math
from collections.abc import Sequence
from functools import lru_cache

from anyfloat import layout as layouts
from anyfloat.core import copies
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer, as_integers, as_shape
from anyfloat.core.interception import movement
from anyfloat.core.primitives import View
from anyfloat.core.tensor import Tensor, owning, view_of
from anyfloat.errors import ArgumentError, AxisError, ShapeError
from anyfloat.formats import arithmetic_format
from anyfloat.layout import Layout, Shape, normalize_axes
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.views import Spec

#: Each view's spec is worked out once, since that takes longer than a small kernel runs.
_cached = lru_cache(maxsize=1 << 11)


def as_axis(op: str, axis: int, rank: int) -> int:
    """One axis, counted from 0."""
    if type(axis) is int and -rank <= axis < rank:
        return axis % rank
    return normalize_axes(op, (as_integer(op, "an axis", axis),), rank)[0]


def with_axis(op: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """An operand and one of its axes. With none, it is flattened."""
    x = as_tensor(op, x)
    return (reshape(x, -1), 0) if axis is None else (x, as_axis(op, axis, x.ndim))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def along(x: Tensor, axis: int, entry: slice | int) -> Tensor:
    """A view of `x` indexed along one axis, which is counted from 0."""
    return x[(*[slice(None)] * axis, entry, ...)]


def laid_out(x: Tensor, layout: Layout) -> Tensor:
    """The memory of `x` under another layout, with no record. Its blocks no longer count as whole."""
    return view_of(x.dtype, layout, x.device, x._storages, x._fields, whole_blocks=not x.dtype.is_block)


@_cached
def _reshaped(spec: Spec, sizes: Shape) -> tuple[Shape, Spec | None]:
    known = math.prod(size for size in sizes if size != -1)
    new = tuple(spec.size // max(known, 1) if size == -1 else size for size in sizes)
    most_unknown = 1 if known > 0 else 0
    if sizes.count(-1) > most_unknown or min(new, default=0) < 0 or math.prod(new) != spec.size:
        raise ShapeError(
            f"reshape: cannot give the {spec.size} elements of shape {spec.shape} the shape {sizes}"
        )
    layout = layouts.reshape(spec.layout, new)
    return new, None if layout is None else spec.arranged(layout)


def is_reshaped_view(x: Tensor, shape: Shape) -> bool:
    """Whether `reshape` needs no copy."""
    return _reshaped(x._spec, shape)[1] is not None


def reshape(x: Tensor, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order under another shape, in which one size may be -1.

    It is a view if it can be, unless `copy` is True. If the new shape cuts across a block tensor's blocks,
    the result holds the same values in float32.

    >>> import anyfloat as af
    >>> af.arange(6).reshape(2, -1).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    x = as_tensor("reshape", x)
    old = x._spec.shape
    new, spec = _reshaped(x._spec, as_integers("reshape", "a shape", shape))
    if spec and not copy:
        return apply(_RESHAPE, (x,), (spec, x._fields, old))
    if copy is False:
        raise ArgumentError(f"reshape: this view of shape {old} cannot take the shape {new} without a copy")
    source = copies.copy(x)
    if x.dtype.is_block and layouts.reshape(source._spec.layout, new) is None:
        return _reshape_across_blocks(x, new, stands_for_view=not copy and layouts.is_dense(x._spec.layout))
    return owning(reshape(source, new))


@movement
def _reshape_across_blocks(x: Tensor, shape: Shape, *, stands_for_view: bool) -> Tensor:
    """An interceptor reads `stands_for_view`, which says that a plain format would have given a view."""
    return owning(reshape(astype(x, arithmetic_format(x.dtype)), shape))


@_cached
def _permuted(op: str, spec: Spec, axes: tuple[int, ...] | None) -> tuple[Spec, tuple[int, ...]]:
    """A permuted spec, and the inverse permutation. None reverses the axes."""
    rank = len(spec.shape)
    order = tuple(reversed(range(rank))) if axes is None else normalize_axes(op, axes, rank)
    if len(order) != rank:
        raise AxisError(f"{op}: axes must name each of the {rank} axes once, got {axes}; see swapaxes")
    return spec.arranged(tuple([spec.layout[axis] for axis in order])), tuple(map(order.index, range(rank)))


def _permute(x: Tensor, axes: tuple[int, ...] | None, op: str = "permute_dims") -> Tensor:
    spec, inverse = _permuted(op, x._spec, axes)
    return apply(_PERMUTE, (x,), (spec, x._fields, inverse))


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """A view whose axis i is `axes[i]` of `x`.

    >>> import anyfloat as af
    >>> af.permute_dims(af.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    return _permute(as_tensor("permute_dims", x), as_integers("permute_dims", "axes", axes))


def transpose(x: Tensor, /, axes: Sequence[int] | None = None) -> Tensor:
    """`permute_dims`, which by default reverses the axes.

    >>> import anyfloat as af
    >>> af.transpose(af.zeros((2, 3, 4))).shape
    (4, 3, 2)
    """
    order = None if axes is None else as_integers("transpose", "axes", axes)
    return _permute(as_tensor("transpose", x), order, "transpose")


def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged.

    >>> import anyfloat as af
    >>> af.swapaxes(af.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    x = as_tensor("swapaxes", x)
    order = [*range(x.ndim)]
    first = as_axis("swapaxes", axis1, len(order))
    second = as_axis("swapaxes", axis2, len(order))
    order[first] = second
    order[second] = first
    return _permute(x, tuple(order))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes exchanged; also `x.mT`.

    >>> import anyfloat as af
    >>> af.zeros((2, 3, 4)).mT.shape
    (2, 4, 3)
    """
    x = as_tensor("matrix_transpose", x)
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose: needs at least 2 axes, got shape {x.shape}")
    return _permute(x, (*range(x.ndim - 2), -1, -2))


@_cached
def _expanded(spec: Spec, axes: tuple[int, ...]) -> Spec:
    rank = len(spec.shape) + len(axes)
    old = iter(spec.layout)
    added = normalize_axes("expand_dims", axes, rank)
    return spec.arranged(tuple([layouts.Axis(1, 0) if axis in added else next(old) for axis in range(rank)]))


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """A view with axes of size 1 added, at positions counted in the result.

    >>> import anyfloat as af
    >>> af.expand_dims(af.zeros(3), axis=(0, -1)).shape
    (1, 3, 1)
    """
    x = as_tensor("expand_dims", x)
    given = as_integers("expand_dims", "axis", axis)
    return apply(_EXPAND, (x,), (_expanded(x._spec, given), x._fields, given))


@_cached
def _squeezed(spec: Spec, axes: tuple[int, ...] | None) -> tuple[Spec, tuple[int, ...]]:
    ones = tuple(axis for axis, size in enumerate(spec.shape) if size == 1)
    gone = ones if axes is None else normalize_axes("squeeze", axes, len(spec.shape))
    if wrong := [axis for axis in gone if axis not in ones]:
        raise ShapeError(f"squeeze: axis {wrong[0]} of shape {spec.shape} does not have size 1")
    return spec.arranged(tuple([each for axis, each in enumerate(spec.layout) if axis not in gone])), gone


def squeeze(x: Tensor, /, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """A view without some axes of size 1; by default, without all of them.

    >>> import anyfloat as af
    >>> af.squeeze(af.zeros((1, 3, 1)), axis=0).shape
    (3, 1)
    """
    x = as_tensor("squeeze", x)
    spec, gone = _squeezed(x._spec, None if axis is None else as_integers("squeeze", "axis", axis))
    return apply(_SQUEEZE, (x,), (spec, x._fields, gone))


@_cached
def _broadcast(spec: Spec, shape: Shape) -> Spec:
    if math.prod(shape) >= 1 << 63:
        raise ShapeError(f"broadcast_to: a tensor has fewer than 2^63 elements, got shape {shape}")
    return spec.arranged(layouts.broadcast("broadcast_to", spec.layout, shape))


def broadcast_to(x: Tensor, /, shape: int | Sequence[int]) -> Tensor:
    """A view that repeats `x` along new axes and axes of size 1. It cannot be written to.

    >>> import anyfloat as af
    >>> af.broadcast_to(af.arange(2), (2, 2)).tolist()
    [[0, 1], [0, 1]]
    """
    x = as_tensor("broadcast_to", x)
    sizes = as_shape("broadcast_to", shape)
    return apply(_BROADCAST, (x,), (_broadcast(x._spec, sizes), x._fields, None))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape that some shapes broadcast to.

    >>> import anyfloat as af
    >>> af.broadcast_shapes((3, 1), (4,))
    (3, 4)
    """
    return layouts.broadcast_shapes(
        "broadcast_shapes", [as_shape("broadcast_shapes", each) for each in shapes]
    )


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of some tensors in the shape that they broadcast to. Each keeps its format.

    >>> import anyfloat as af
    >>> [x.shape for x in af.broadcast_arrays(af.zeros((3, 1)), af.arange(4))]
    [(3, 4), (3, 4)]
    """
    tensors = [as_tensor("broadcast_arrays", each) for each in arrays]
    shape = layouts.broadcast_shapes("broadcast_arrays", [each.shape for each in tensors])
    return tuple(broadcast_to(each, shape) for each in tensors)


@_cached
def _order_after_moving(rank: int, source: tuple[int, ...], destination: tuple[int, ...]) -> tuple[int, ...]:
    old = normalize_axes("moveaxis", source, rank)
    new = normalize_axes("moveaxis", destination, rank)
    if len(old) != len(new):
        raise AxisError(f"moveaxis: each source needs one destination, got {source} and {destination}")
    moved = dict(zip(new, old, strict=True))
    others = (axis for axis in range(rank) if axis not in old)
    return tuple(moved[axis] if axis in moved else next(others) for axis in range(rank))


def moveaxis(x: Tensor, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some axes moved to new positions. The others keep their order.

    >>> import anyfloat as af
    >>> af.moveaxis(af.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor("moveaxis", x)
    old = as_integers("moveaxis", "axes", source)
    new = as_integers("moveaxis", "axes", destination)
    return _permute(x, _order_after_moving(x.ndim, old, new))


_RESHAPE = View("reshape", reshape)
_PERMUTE = View("permute_dims", _permute)
_EXPAND = View("expand_dims", squeeze)
_SQUEEZE = View("squeeze", expand_dims)
#: The backward pass sums a gradient over the axes that its tensor lacks.
_BROADCAST = View("broadcast_to", lambda gradient, _: gradient)
