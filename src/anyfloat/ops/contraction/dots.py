"""`tensordot`, `dot` and `vecdot`, as cases of `einsum`."""

from collections.abc import Sequence
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AxisError, ShapeError
from anyfloat.formats import FormatLike
from anyfloat.layout import Shape, broadcast_shapes, normalize_axes
from anyfloat.ops.contraction import logs
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.notation import Spec
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.manipulation.views import permute_dims
from anyfloat.ops.precision.options import Precision
from anyfloat.runtime import log


@operation
def tensordot(
    x1: Tensor,
    x2: Tensor,
    /,
    axes: int | Sequence[int | Sequence[int]] = 2,
    *,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
) -> Tensor:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes.

    The result has the other axes of `x1`, and then those of `x2`. The keywords are those of `matmul`.

    >>> import anyfloat as af
    >>> af.tensordot(af.ones((2, 3, 4)), af.ones((4, 2)), axes=([0, 2], [1, 0])).tolist()
    [8.0, 8.0, 8.0]
    """
    x1 = as_tensor("tensordot", x1)
    x2 = as_tensor("tensordot", x2)
    precision = Precision.of("tensordot", dtype, compute, accumulate)
    first, second = _contracted_axes(axes, x1.ndim, x2.ndim)
    summed = [x1.shape[axis] for axis in first]
    if summed != [x2.shape[axis] for axis in second]:
        raise ShapeError(
            f"tensordot: axes {first} of shape {x1.shape} must have the sizes of axes {second} of {x2.shape}"
        )
    shared = dict(zip(second, first, strict=True))
    right = tuple(shared.get(axis, x1.ndim + axis) for axis in range(x2.ndim))
    return _contract(Spec((tuple(range(x1.ndim)), right), None), (x1, x2), Options(precision))


def _contracted_axes(axes: Any, first_rank: int, second_rank: int) -> tuple[Shape, Shape]:
    axes = axes.tolist() if getattr(axes, "ndim", 0) else axes
    if not isinstance(axes, tuple | list):
        count = as_integer("tensordot", "axes", axes)
        if not 0 <= count <= min(first_rank, second_rank):
            raise AxisError(
                f"tensordot: cannot sum over {count} axes of tensors with {first_rank} and {second_rank}"
            )
        return tuple(range(first_rank - count, first_rank)), tuple(range(count))
    if len(axes) != 2:
        raise AxisError(f"tensordot: axes must be a number, or one list of axes for each tensor; got {axes}")
    return (
        normalize_axes("tensordot", as_integers("tensordot", "axes", axes[0]), first_rank),
        normalize_axes("tensordot", as_integers("tensordot", "axes", axes[1]), second_rank),
    )


def _free_axes(x: Tensor, axes: Shape) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def _contract(spec: Spec, operands: Sequence[Tensor], options: Options) -> Tensor:
    op = options.precision.op
    precision = options.precision
    if log.is_on():
        logs.log_call(
            op, operands, dtype=precision.result, compute=precision.compute, accumulate=precision.accumulate
        )
    return contract(op, spec, operands, options, Epilogue())


@operation
def dot(x1: Tensor, x2: Tensor, /) -> Tensor:
    """NumPy's `dot`, which contracts the last axis of `x1` with the last but one of `x2`, or its only one.

    >>> import anyfloat as af
    >>> af.dot(af.arange(3), af.ones((2, 3, 1))).tolist()
    [[3.0], [3.0]]
    """
    x1 = as_tensor("dot", x1)
    x2 = as_tensor("dot", x2)
    right = tuple(
        x1.ndim - 1 if x1.ndim and axis == max(x2.ndim - 2, 0) else x1.ndim + axis for axis in range(x2.ndim)
    )
    if x1.ndim and x2.ndim and x1.shape[-1] != x2.shape[max(x2.ndim - 2, 0)]:
        raise ShapeError(f"dot: the summed axes of shapes {x1.shape} and {x2.shape} must have one size")
    return _contract(Spec((tuple(range(x1.ndim)), right), None), (x1, x2), Options(Precision.of("dot")))


def with_axis_last(op: str, x: Tensor, axis: int) -> Tensor:
    chosen = normalize_axes(op, (as_integer(op, "axis", axis),), x.ndim)
    return permute_dims(x, (*_free_axes(x, chosen), *chosen))


@operation
def vecdot(
    x1: Tensor,
    x2: Tensor,
    /,
    *,
    axis: int = -1,
    dtype: FormatLike | None = None,
    compute: FormatLike | None = None,
    accumulate: FormatLike | None = None,
) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast. The keywords are those of `matmul`.

    >>> import anyfloat as af
    >>> af.vecdot(af.asarray([[1, 2], [3, 4]]), af.asarray([10, 1])).tolist()
    [12, 34]
    """
    x1 = as_tensor("vecdot", x1)
    x2 = as_tensor("vecdot", x2)
    precision = Precision.of("vecdot", dtype, compute, accumulate)
    left = with_axis_last("vecdot", x1, axis)
    right = with_axis_last("vecdot", x2, axis)
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(f"vecdot: axis {axis} must have one size in shapes {x1.shape} and {x2.shape}")
    broadcast_shapes("vecdot", [left.shape[:-1], right.shape[:-1]])
    return _contract(
        Spec(((..., 0), (..., 0)), None), (left, right), Options(precision, functions=(conj, None))
    )
