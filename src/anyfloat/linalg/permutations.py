"""LAPACK's pivots as permutations, found on the device. Step k swaps row k with row `pivots[..., k]`."""

from anyfloat.core.formulas import evaluate
from anyfloat.core.tensor import Tensor
from anyfloat.formats.catalogue import int32
from anyfloat.ops.creation import arange
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.manipulation.concat_split import concat, stack
from anyfloat.ops.manipulation.views import broadcast_to, reshape


def gathered(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis` for indices that are in range, and a negative axis. The batches broadcast."""
    if x.ndim < indices.ndim:
        x = x[(None,) * (indices.ndim - x.ndim)]
    view = x[:, None] if x.ndim == -axis else gather_scatter.axis_first(x, x.ndim + axis)
    return gather_scatter.gather("take_along_axis", view, (indices,))


def permuted_rows(x: Tensor, order: Tensor) -> Tensor:
    return gathered(x, order[..., None], -2)


def _swaps(pivots: Tensor, size: int) -> Tensor:
    """Each step's permutation of so many rows, as a row of a matrix."""
    rows = arange(size, dtype=int32, device=pivots.device)
    return evaluate(
        lambda row, step, pivot: where(row == step, pivot, where(row == pivot, step, row)),
        rows,
        rows[: pivots.shape[-1], None],
        astype(pivots, int32, copy=False)[..., None],
    )


def _paired(orders: Tensor) -> Tensor:
    """Compose each even permutation with the next. An odd one out stays."""
    count = orders.shape[-2]
    pairs = gathered(orders[..., : count - 1 : 2, :], orders[..., 1::2, :], -1)
    return concat([pairs, orders[..., -1:, :]], axis=-2) if count % 2 else pairs


def row_order(pivots: Tensor, size: int, *, inverse: bool = False) -> Tensor:
    """For each row after all the swaps, where it was before. With `inverse`, it is the other way round."""
    if not pivots.shape[-1]:
        return broadcast_to(arange(size, dtype=int32, device=pivots.device), (*pivots.shape[:-1], size))
    orders = _swaps(pivots, size)
    if inverse:
        orders = orders[..., ::-1, :]
    while orders.shape[-2] > 1:
        orders = _paired(orders)
    return orders[..., 0, :]


def before_later_swaps(pivots: Tensor, size: int) -> Tensor:
    """Element (k, i) is where the row that ends at i was just after step k."""
    unswapped = broadcast_to(arange(size, dtype=int32, device=pivots.device), (*pivots.shape[:-1], 1, size))
    return _suffixes(concat([_swaps(pivots, size)[..., 1:, :], unswapped], axis=-2))


def _suffixes(orders: Tensor) -> Tensor:
    """Compose each permutation with all that follow it, as a work-efficient scan does."""
    *batch, count, size = orders.shape
    if count <= 1:
        return orders
    evens = _suffixes(_paired(orders))
    inner = evens.shape[-2] - 1
    odds = gathered(orders[..., 1 : 2 * inner : 2, :], evens[..., 1:, :], -1)
    woven = reshape(stack([evens[..., :-1, :], odds], axis=-2), (*batch, 2 * inner, size))
    return concat([woven, evens[..., -1:, :], orders[..., 2 * inner + 1 :, :]], axis=-2)
