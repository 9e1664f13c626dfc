"""Sums of products over chosen axes, as matrix products of views."""

import math
from collections.abc import Sequence
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor, as_integer, as_integers
from anyfloat.errors import AxisError, ShapeError
from anyfloat.formats import BlockFormat, FormatLike, promote
from anyfloat.layout import Shape, broadcast_shapes, normalize_axes
from anyfloat.ops import blocks
from anyfloat.ops.host import check_one_device
from anyfloat.ops.parts import conj
from anyfloat.ops.precision import Precision
from anyfloat.ops.products import matmul
from anyfloat.ops.results import plain_format
from anyfloat.ops.shapes import expand_dims, permute_dims, reshape

__all__ = ["tensordot", "vecdot"]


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
    x1, x2 = as_tensor("tensordot", x1), as_tensor("tensordot", x2)
    precision = Precision.of("tensordot", dtype, compute, accumulate)
    first, second = _summed_axes(axes, x1.ndim, x2.ndim)
    summed = [x1.shape[axis] for axis in first]
    if summed != [x2.shape[axis] for axis in second]:
        raise ShapeError(
            f"tensordot: axes {first} of shape {x1.shape} must have the sizes of axes {second} of {x2.shape}"
        )
    # Reshaping a block tensor may change its format.
    precision = precision._replace(result=precision.result or promote([x1.dtype, x2.dtype]))
    left = permute_dims(x1, (*_others(x1, first), *first))
    right = permute_dims(x2, (*second, *_others(x2, second)))
    rows, columns, depth = left.shape[: x1.ndim - len(first)], right.shape[len(second) :], math.prod(summed)
    left, right = reshape(left, (math.prod(rows), depth)), reshape(right, (depth, math.prod(columns)))
    return _product(left, right, (*rows, *columns), precision)


def _summed_axes(axes: Any, first_rank: int, second_rank: int) -> tuple[Shape, Shape]:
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


def _others(x: Tensor, axes: Shape) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes]


def _product(left: Tensor, right: Tensor, shape: Shape, precision: Precision) -> Tensor:
    format = precision.result
    plain = format and plain_format(format)
    # Refused here, so that the errors name this op and not matmul.
    check_one_device(precision.op, left, right)
    precision.total((left.dtype, right.dtype), precision.output(promote([left.dtype, right.dtype])))
    result = reshape(
        matmul(left, right, dtype=plain, compute=precision.compute, accumulate=precision.accumulate), shape
    )
    result._rewrites = None  # it is the only tensor on its memory
    return blocks.quantize(result, format) if isinstance(format, BlockFormat) else result


def with_axis_last(op: str, x: Tensor, axis: int) -> Tensor:
    chosen = normalize_axes(op, (as_integer(op, "axis", axis),), x.ndim)
    return permute_dims(x, (*_others(x, chosen), *chosen))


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
    x1, x2 = as_tensor("vecdot", x1), as_tensor("vecdot", x2)
    precision = Precision.of("vecdot", dtype, compute, accumulate)
    left, right = with_axis_last("vecdot", x1, axis), with_axis_last("vecdot", x2, axis)
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(f"vecdot: axis {axis} must have one size in shapes {x1.shape} and {x2.shape}")
    shape = broadcast_shapes("vecdot", [left.shape[:-1], right.shape[:-1]])
    left = conj(left) if left.dtype.kind == "c" else left
    return _product(expand_dims(left, -2), expand_dims(right, -1), shape, precision)
