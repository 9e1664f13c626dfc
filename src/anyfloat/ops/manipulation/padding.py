"""Padding: borders around a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyfloat.core import tape
from anyfloat.core.apply import apply, as_operand, as_tensor
from anyfloat.core.arguments import as_integers, as_shape, check_choice
from anyfloat.core.dispatch import run
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.interception import movement
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import promote
from anyfloat.layout import Shape
from anyfloat.ops.manipulation.concat_split import copy_into, join
from anyfloat.ops.manipulation.rearrange import flip, plain_copy, tile
from anyfloat.ops.manipulation.views import along, broadcast_to, resized
from anyfloat.runtime.views import dense_spec


def _pairs(name: str, given: Any, rank: int) -> list[list[Any]]:
    """An argument of `pad`, broadcast to a (before, after) pair for each axis."""
    if isinstance(given, Tensor):
        tape.refuse_gradient("pad", given, "join them on with concat")
        given = given.tolist()
    try:
        pairs: list[list[Any]] = np.broadcast_to(np.array(given, object), (rank, 2)).tolist()
    except ValueError:
        raise ArgumentError(
            f"pad: {name} must be one number, one (before, after), or such a pair for each of {rank} axes; "
            f"got {given!r}"
        ) from None
    return pairs


@composite("pad")
def _constant(
    wanted: Wanted, x: Tensor, widths: Sequence[Shape], values: Sequence[Sequence[Any]]
) -> tuple[Tensor, Vjp]:
    middle = tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    result = allocate(dense_spec(promote([x.dtype]), shape, x.device))
    copy_into(result[(*middle, ...)], x)
    for axis, inner in enumerate(middle):  # in this order, a corner has the value of its last axis
        for border, given in zip((slice(inner.start), slice(inner.stop, None)), values[axis], strict=True):
            value = as_operand("pad", given)
            target = along(result, axis, border)
            tape.refuse_gradient("pad", value, "join them on with concat")
            if target.size:
                run(single(cast(result.dtype, name="pad")), (value,), (target,))
    return result, Vjp(lambda gradient: (gradient[middle],))


def _borders(x: Tensor, axis: int, before: int, after: int, mode: str) -> tuple[Tensor, Tensor]:
    size = x.shape[axis]
    if size == 0:
        raise ShapeError(f"pad: axis {axis} is empty, so mode {mode!r} has nothing to repeat; use 'constant'")
    if mode == "edge" or size == 1:
        return (
            broadcast_to(along(x, axis, slice(1)), resized(x.shape, axis, before)),
            broadcast_to(along(x, axis, slice(-1, None)), resized(x.shape, axis, after)),
        )
    # What lies before `x` is the end of `earlier`, and what lies after it is the start of `later`.
    mirrored = x if mode == "wrap" else flip(x, axis)
    earlier = mirrored
    later = mirrored
    if mode == "reflect":
        earlier = along(mirrored, axis, slice(-1))
        later = along(mirrored, axis, slice(1, None))
    if max(before, after) > later.shape[axis]:
        first = slice(1, None) if mode == "reflect" else slice(None)
        last = slice(-1) if mode == "reflect" else slice(None)
        counts = resized((1,) * x.ndim, axis, -(-max(before, after) // (2 * later.shape[axis])))
        earlier = tile(join("pad", [along(x, axis, last), earlier], axis), counts)
        later = tile(join("pad", [later, along(x, axis, first)], axis), counts)
    return along(earlier, axis, slice(earlier.shape[axis] - before, None)), along(later, axis, slice(after))


@movement
def pad(x: Tensor, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Tensor:
    """`x` with borders. `pad_width` is one width, one (before, after), or such a pair for each axis.

    `"constant"` fills them with `constant_values`, given in the same way and 0 by default. `"edge"` repeats
    the last element, `"reflect"` mirrors about it, `"symmetric"` mirrors it too, and `"wrap"` goes round.

    >>> import anyfloat as af
    >>> af.pad(af.arange(3), 1).tolist(), af.pad(af.arange(3), (0, 3), "reflect").tolist()
    ([0, 0, 1, 2, 0], [0, 1, 2, 1, 0, 1])
    """
    x = as_tensor("pad", x)
    check_choice("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    widths = [
        as_shape("pad", as_integers("pad", "pad_width", pair))
        for pair in _pairs("pad_width", pad_width, x.ndim)
    ]
    if mode == "constant":
        values = _pairs("constant_values", 0 if constant_values is None else constant_values, x.ndim)
        return apply(_constant, (x,), (widths, values))
    if constant_values is not None:
        raise ArgumentError(f"pad: constant_values is for mode 'constant', got mode {mode!r}; leave it out")
    result = x
    for axis, (before, after) in enumerate(widths):
        if before or after:
            first, last = _borders(result, axis, before, after, mode)
            result = join("pad", [first, result, last], axis)
    return plain_copy(x) if result is x else result
