"""Neighbouring elements along an axis: sliding windows, and differences."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from anyfloat.core.apply import apply, as_operand, as_tensor
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, arithmetic_format, promote
from anyfloat.layout import Shape, summed
from anyfloat.ops.creation import full, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.rearrange import plain_copy
from anyfloat.ops.manipulation.views import (
    along,
    as_axis,
    broadcast_to,
    laid_out,
    resized,
)

#: The orders of difference that one kernel takes. It reads its operand once more than that.
_ORDERS_PER_KERNEL = 3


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
    result = laid_out(x, (*layout, old._replace(size=size)))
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
        order -= _ORDERS_PER_KERNEL
    return _differences(x, position, order, format)
