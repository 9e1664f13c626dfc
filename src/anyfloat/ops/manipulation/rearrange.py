"""The same elements in another order, or repeated."""

import math
from collections.abc import Sequence

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integers, as_shape, check_choice
from anyfloat.core.interception import movement
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError
from anyfloat.formats import promote
from anyfloat.layout import normalize_axes
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.views import (
    along,
    as_axis,
    broadcast_to,
    expand_dims,
    reshape,
    squeeze,
)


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
    """Each vector spread over the grid of them all.

    With `"xy"`, not `"ij"`, the first two axes change places. `copy=False` gives broadcast views, and
    `sparse=True` leaves the other axes at size 1.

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
