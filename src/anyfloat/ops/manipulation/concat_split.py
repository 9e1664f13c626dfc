"""Joining tensors along an axis, and cutting one into views. Each is the other's derivative."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

from anyfloat.core import copies
from anyfloat.core.apply import apply, apply_many, as_tensor
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import mapped, single
from anyfloat.core.expressions import cast
from anyfloat.core.interception import movement
from anyfloat.core.primitives import (
    Composite,
    Derivative,
    KernelPrimitive,
    Kind,
    Vjp,
    Wanted,
)
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import promote
from anyfloat.layout import Shape, shape_of
from anyfloat.ops.interop.host import check_one_device, operand
from anyfloat.ops.manipulation.views import along, as_axis, broadcast_to, expand_dims, reshape, resized
from anyfloat.runtime.plans import Plan
from anyfloat.runtime.views import Spec, dense_spec

#: More parts than this are copied one by one, so that those of one shape share a plan.
_MAX_PARTS_IN_PLAN = 8


def copy_into(target: Tensor, source: Tensor) -> None:
    """Fill part of a new tensor, with the same bits if the formats are equal. Nothing is recorded."""
    if target.size:
        run(copies.COPY if source.dtype is target.dtype else single(cast(target.dtype)), (source,), (target,))


def as_tensors(op: str, arrays: Any) -> list[Tensor]:
    """The tensors to join. One tensor stands for its slices along the first axis."""
    if isinstance(arrays, Tensor) and arrays.ndim:
        arrays = unstack(arrays)
    if not isinstance(arrays, list | tuple):
        raise OperandError(f"{op}: expected a list or tuple of tensors, got {type(arrays).__name__}")
    if not arrays:
        raise ArgumentError(f"{op}: needs at least one tensor, got none")
    return [operand(op, each) for each in arrays]


def _joined_shape(op: str, shapes: Sequence[Shape], axis: int) -> Shape:
    first = shapes[0]
    for shape in shapes:
        if len(shape) != len(first) or resized(shape, axis, 0) != resized(first, axis, 0):
            raise ShapeError(f"{op}: shapes must be equal except along axis {axis}, got {first} and {shape}")
    return resized(first, axis, sum(shape[axis] for shape in shapes))


def _spans(shapes: Sequence[Shape], axis: int) -> list[slice]:
    return [slice(*pair) for pair in pairwise([0, *accumulate(shape[axis] for shape in shapes)])]


@dataclass(frozen=True, eq=False)
class _Join(KernelPrimitive):
    name: str
    axis: int

    def plan(self, plan: Plan, kinds: Sequence[Kind]) -> None:
        shapes = [shape_of(each.layout) for each in plan.inputs]
        format = promote(each.format for each in plan.inputs)
        result = plan.result(format, _joined_shape(self.name, shapes, self.axis))
        for part, span in zip(plan.inputs, _spans(shapes, self.axis), strict=True):
            target = result.sliced(self.axis, span.start, span.stop - span.start)
            plan.problems.append(
                copies.copying(part, target) if part.format is format else mapped(cast(format), part, target)
            )

    def derivative(self, kinds: Sequence[Kind], wanted: Sequence[bool], result: int) -> Derivative:
        spans = _spans([kind.shape for kind in kinds if isinstance(kind, Spec)], self.axis)
        return Derivative((), lambda gradient: _split_views(self.name, gradient, self.axis, spans))


_join = cache(_Join)


def join(op: str, parts: Sequence[Tensor], axis: int) -> Tensor:
    """`concat`, along an axis that is counted from 0."""
    if len(parts) <= _MAX_PARTS_IN_PLAN:
        return apply(_join(op, axis), parts)
    check_one_device(op, *parts)
    return apply(Composite(op, partial(_joined_one_by_one, op, axis)), parts)


def _joined_one_by_one(op: str, axis: int, wanted: Wanted, *parts: Tensor) -> tuple[Tensor, Vjp]:
    shapes = [part.shape for part in parts]
    format = promote(part.dtype for part in parts)
    result = allocate(dense_spec(format, _joined_shape(op, shapes, axis), parts[0].device))
    spans = _spans(shapes, axis)
    for part, span in zip(parts, spans, strict=True):
        copy_into(along(result, axis, span), part)
    return result, Vjp(lambda gradient: _split_views(op, gradient, axis, spans))


def _split_views(op: str, x: Tensor, axis: int, spans: Sequence[slice | int]) -> list[Tensor]:
    """Views of `x` at indices or slices along an axis, which are counted from 0 and do not overlap."""
    return list(apply_many(Composite(op, _parts_of), (x,), (op, axis, spans)))


def _parts_of(
    wanted: Wanted, x: Tensor, op: str, axis: int, spans: Sequence[slice | int]
) -> tuple[list[Tensor], Vjp | None]:
    vjp = Vjp(partial(_assembled, op, x.shape, axis, spans)) if wanted[0] else None
    return [along(x, axis, span) for span in spans], vjp


def _assembled(
    op: str, shape: Shape, axis: int, spans: Sequence[slice | int], gradients: Sequence[Tensor | None]
) -> tuple[Tensor]:
    """The gradient of the whole is put together once, from all parts'."""
    some = next(each for each in gradients if each is not None)
    zero = allocate(dense_spec(promote([some.dtype]), (), some.device))
    run(single(cast(zero.dtype, name="full")), (0,), (zero,))
    parts = []
    end = 0
    for span, gradient in zip(spans, gradients, strict=True):
        if gradient is not None and gradient.size:
            start = span if isinstance(span, int) else span.start
            if start > end:
                parts.append(broadcast_to(zero, resized(shape, axis, start - end)))
            parts.append(expand_dims(gradient, axis) if isinstance(span, int) else gradient)
            end = start + parts[-1].shape[axis]
    return (join(op, [*parts, broadcast_to(zero, resized(shape, axis, shape[axis] - end))], axis),)


def _concat(op: str, arrays: Any, axis: int | None) -> Tensor:
    parts = as_tensors(op, arrays)
    if axis is None:
        return join(op, [reshape(part, -1) for part in parts], 0)
    if not parts[0].ndim:
        raise ShapeError(f"{op}: a tensor with no axes has none to be joined along; use stack")
    return join(op, parts, as_axis(op, axis, parts[0].ndim))


@movement
def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Tensors end to end along an axis, or flattened if it is None, in the format that they promote to.

    >>> import anyfloat as af
    >>> af.concat([af.arange(2), af.arange(3)]).tolist()
    [0, 1, 0, 1, 2]
    """
    return _concat("concat", arrays, axis)


@movement
def concatenate(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """NumPy's name for `concat`.

    >>> import anyfloat as af
    >>> af.concatenate([af.eye(2), af.ones((2, 1))], 1).shape
    (2, 3)
    """
    return _concat("concatenate", arrays, axis)


@movement
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis.

    >>> import anyfloat as af
    >>> af.stack([af.arange(2), af.arange(2) + 5], axis=1).tolist()
    [[0, 5], [1, 6]]
    """
    parts = as_tensors("stack", arrays)
    position = as_axis("stack", axis, parts[0].ndim + 1)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(
                f"stack: shapes must be equal, got {parts[0].shape} and {part.shape}; see concat"
            )
    return join("stack", [expand_dims(part, position) for part in parts], position)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each index along an axis, without that axis.

    >>> import anyfloat as af
    >>> [column.tolist() for column in af.unstack(af.arange(4).reshape(2, 2), axis=1)]
    [[0, 2], [1, 3]]
    """
    x = as_tensor("unstack", x)
    position = as_axis("unstack", axis, x.ndim)
    return tuple(_split_views("unstack", x, position, range(x.shape[position])))


def _split(op: str, x: Tensor, where: Any, axis: int) -> list[Tensor]:
    x = as_tensor(op, x)
    position = as_axis(op, axis, x.ndim)
    size = x.shape[position]
    if isinstance(where, list | tuple | range) or getattr(where, "shape", None):
        indices = as_integers(op, "indices_or_sections", where.tolist() if hasattr(where, "ndim") else where)
        ends = [0, *(slice(index).indices(size)[1] for index in indices), size]
    else:
        count = as_integer(op, "a number of sections", where)
        if count < 1:
            raise ArgumentError(f"{op}: the number of sections must be at least 1, got {count}")
        if op == "split" and size % count:
            raise ShapeError(f"split: {size} does not divide into {count} equal sections; use array_split")
        ends = [number * (size // count) + min(number, size % count) for number in range(count + 1)]
    spans = [slice(*pair) for pair in pairwise(ends)]
    if ends != sorted(ends):  # the parts overlap, so their gradients must be added
        return [along(x, position, span) for span in spans]
    return _split_views(op, x, position, spans)


def split(x: Tensor, /, indices_or_sections: int | Sequence[int] | Tensor, axis: int = 0) -> list[Tensor]:
    """Views of so many equal sections along an axis, or of the stretches between some indices.

    >>> import anyfloat as af
    >>> [part.tolist() for part in af.split(af.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    return _split("split", x, indices_or_sections, axis)


def array_split(
    x: Tensor, /, indices_or_sections: int | Sequence[int] | Tensor, axis: int = 0
) -> list[Tensor]:
    """`split`, but if the sections cannot be equal, the first ones are longer by one.

    >>> import anyfloat as af
    >>> [part.tolist() for part in af.array_split(af.arange(5), 3)]
    [[0, 1], [2, 3], [4]]
    """
    return _split("array_split", x, indices_or_sections, axis)
