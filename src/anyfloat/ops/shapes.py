"""Views that rearrange a tensor's axes."""

import math
from collections.abc import Callable, Sequence

from anyfloat import layout as layouts
from anyfloat.core import copies, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor, as_integer, as_integers, as_shape, view_of
from anyfloat.errors import ArgumentError, AxisError, ShapeError
from anyfloat.formats import BlockFormat, arithmetic_format
from anyfloat.layout import Layout, Shape, normalize_axes
from anyfloat.ops.casts import astype

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "squeeze",
    "swapaxes",
    "transpose",
]


def as_axis(op: str, axis: int, rank: int) -> int:
    """One axis, counted from 0."""
    return normalize_axes(op, (as_integer(op, "an axis", axis),), rank)[0]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def along(x: Tensor, axis: int, entry: slice | int) -> Tensor:
    """`x` indexed along one axis, which is counted from 0."""
    return x[(*[slice(None)] * axis, entry)]


def _rearranged(name: str, x: Tensor, layout: Layout, backward: Callable[[Tensor], Tensor]) -> Tensor:
    spec = x._spec
    result = view_of(spec.format, layout, spec.device, x._storages, x._fields, whole_blocks=spec.whole_blocks)
    return tape.link(name, result, (x,), lambda gradient: (backward(gradient),))


def reshape(x: Tensor, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order under another shape, in which one size may be -1.

    It is a view if it can be, unless `copy` is True. If the new shape cuts across a block tensor's blocks,
    the result holds the same values in float32.

    >>> import anyfloat as af
    >>> af.arange(6).reshape(2, -1).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    x, sizes = as_tensor("reshape", x), as_integers("reshape", "a shape", shape)
    old, known = x.shape, math.prod(size for size in sizes if size != -1)
    new = tuple(x.size // max(known, 1) if size == -1 else size for size in sizes)
    if sizes.count(-1) > (known > 0) or min(new, default=0) < 0 or math.prod(new) != x.size:
        raise ShapeError(f"reshape: cannot give the {x.size} elements of shape {old} the shape {sizes}")
    layout = None if copy else layouts.reshape(x._spec.layout, new)
    if layout is not None:
        return _rearranged("reshape", x, layout, lambda gradient: reshape(gradient, old))
    if copy is False:
        raise ArgumentError(f"reshape: this view of shape {old} cannot take the shape {new} without a copy")
    source = copies.copy(x)
    if isinstance(x.dtype, BlockFormat) and layouts.reshape(source._spec.layout, new) is None:
        source = astype(x, arithmetic_format(x.dtype))
    result = reshape(source, new)
    result._rewrites = None  # it is the only tensor on its memory
    return result


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """A view whose axis i is `axes[i]` of `x`.

    >>> import anyfloat as af
    >>> af.permute_dims(af.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = as_tensor("permute_dims", x)
    order = normalize_axes("permute_dims", as_integers("permute_dims", "axes", axes), x.ndim)
    if len(order) != x.ndim:
        raise AxisError(f"permute_dims: axes must name each of the {x.ndim} axes once, got {axes}")
    layout = tuple([x._spec.layout[axis] for axis in order])
    return _rearranged(
        "permute_dims",
        x,
        layout,
        lambda gradient: permute_dims(gradient, [*map(order.index, range(len(order)))]),
    )


def transpose(x: Tensor, /, axes: Sequence[int] | None = None) -> Tensor:
    """`permute_dims`, which by default reverses the axes.

    >>> import anyfloat as af
    >>> af.transpose(af.zeros((2, 3, 4))).shape
    (4, 3, 2)
    """
    x = as_tensor("transpose", x)
    return permute_dims(x, tuple(reversed(range(x.ndim))) if axes is None else axes)


def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged.

    >>> import anyfloat as af
    >>> af.swapaxes(af.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    x = as_tensor("swapaxes", x)
    first, second = (as_axis("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    return permute_dims(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes exchanged; also `x.mT`.

    >>> import anyfloat as af
    >>> af.zeros((2, 3, 4)).mT.shape
    (2, 4, 3)
    """
    x = as_tensor("matrix_transpose", x)
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose: needs at least 2 axes, got shape {x.shape}")
    return permute_dims(x, (*range(x.ndim - 2), -1, -2))


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """A view with axes of size 1 added, at positions counted in the result.

    >>> import anyfloat as af
    >>> af.expand_dims(af.zeros(3), axis=(0, -1)).shape
    (1, 3, 1)
    """
    x, given = as_tensor("expand_dims", x), as_integers("expand_dims", "axis", axis)
    rank, old = x.ndim + len(given), iter(x._spec.layout)
    added = normalize_axes("expand_dims", given, rank)
    layout = tuple([layouts.Axis(1, 0) if position in added else next(old) for position in range(rank)])
    return _rearranged("expand_dims", x, layout, lambda gradient: squeeze(gradient, added))


def squeeze(x: Tensor, /, axis: int | tuple[int, ...] | None = None) -> Tensor:
    """A view without some axes of size 1; by default, without all of them.

    >>> import anyfloat as af
    >>> af.squeeze(af.zeros((1, 3, 1)), axis=0).shape
    (3, 1)
    """
    x = as_tensor("squeeze", x)
    ones = [position for position, size in enumerate(x.shape) if size == 1]
    gone = (
        tuple(ones)
        if axis is None
        else normalize_axes("squeeze", as_integers("squeeze", "axis", axis), x.ndim)
    )
    if not set(gone) <= set(ones):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    layout = tuple([each for position, each in enumerate(x._spec.layout) if position not in gone])
    return _rearranged("squeeze", x, layout, lambda gradient: expand_dims(gradient, gone))


def broadcast_to(x: Tensor, /, shape: int | Sequence[int]) -> Tensor:
    """A view that repeats `x` along new axes and axes of size 1. It cannot be written to.

    >>> import anyfloat as af
    >>> af.broadcast_to(af.arange(2), (2, 2)).tolist()
    [[0, 1], [0, 1]]
    """
    x, sizes = as_tensor("broadcast_to", x), as_shape("broadcast_to", shape)
    if math.prod(sizes) >= 1 << 63:
        raise ShapeError(f"broadcast_to: a tensor has fewer than 2^63 elements, got shape {sizes}")
    layout = layouts.broadcast("broadcast_to", x._spec.layout, sizes)
    return _rearranged("broadcast_to", x, layout, lambda gradient: gradient)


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


def moveaxis(x: Tensor, /, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some axes moved to new positions. The others keep their order.

    >>> import anyfloat as af
    >>> af.moveaxis(af.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor("moveaxis", x)
    old, new = (
        normalize_axes("moveaxis", as_integers("moveaxis", "axes", each), x.ndim)
        for each in (source, destination)
    )
    if len(old) != len(new):
        raise AxisError(f"moveaxis: each source needs one destination, got {source} and {destination}")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(x.ndim) if axis not in old)
    return permute_dims(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])
