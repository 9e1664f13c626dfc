"""Embedding bags: sums, means and maxima of rows of a table, with their backward ops."""

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.indexing import embedding, embedding_dense_backward
from anyfloat.frontends.torch.aten.operands import Thunk, positions, widened
from anyfloat.frontends.torch.aten.scatters import index_add, index_reduce
from anyfloat.frontends.torch.aten.table import op

# ATen's numbers for the modes.
_SUM, _MEAN, _MAX = range(3)


def _bags(indices: Tensor, offsets: Tensor) -> Tensor:
    """The bag that each index belongs to."""
    return af.searchsorted(offsets, positions(indices.size, indices), side="right") - 1


def _targets(indices: Tensor, offsets: Tensor, count: int, padding_idx: int) -> Tensor:
    """As `_bags`, with what is left out sent to a spare bag after the others."""
    return af.where(indices == padding_idx, count, _bags(indices, offsets))


def _sizes(targets: Tensor, count: int) -> Tensor:
    return af.scatter_add(af.zeros(count + 1, af.int64, device=targets.device), targets, 1)[:count]


def _with_spare_bag(x: Tensor) -> Tensor:
    return af.pad(widened(x), ((0, 1), (0, 0)))


@op("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, Thunk, Tensor, Tensor | Thunk]:
    count = offsets.size - include_last_offset
    targets = _targets(indices, offsets, count, padding_idx)
    sizes = _sizes(targets, count)
    rows = widened(embedding(weight, indices, scale_grad_by_freq=scale_grad_by_freq))
    zeros = af.zeros((count + 1, weight.shape[1]), rows.dtype, device=rows.device)
    if mode != _MAX or not indices.size:
        terms = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
        sums = index_add(zeros, 0, targets, terms)[:count]
        result = sums / af.clip(sizes, 1)[:, None] if mode == _MEAN else sums
        return result, lambda: _bags(indices, offsets), sizes, sizes
    # The first row that reaches a maximum gets its whole gradient.
    maxima = index_reduce(zeros, 0, targets, rows.detach(), "amax", include_self=False)
    is_winner = (rows == af.take(maxima, targets, 0)) | af.isnan(rows)
    candidates = af.where(is_winner, positions(indices.size, indices, 1), indices.size - 1)
    firsts = index_reduce(af.astype(zeros, af.int64), 0, targets, candidates, "amin", include_self=False)
    winners = firsts[:count]
    is_filled = sizes[:, None] > 0
    result = af.where(is_filled, af.take_along_axis(rows, winners, 0), 0)
    return (
        result,
        lambda: _bags(indices, offsets),
        sizes,
        lambda: af.where(is_filled, af.take(indices, winners), 0),
    )


@op("_embedding_bag_backward")
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    count, width = grad.shape
    targets = _targets(indices, offsets, count, padding_idx)
    sizes = _sizes(targets, count)[:, None]
    if mode == _MAX and indices.size:
        zeros = af.zeros((num_weights, width), widened(grad).dtype, device=grad.device)
        return af.scatter_add(zeros, maximum_indices, af.where(sizes > 0, grad, 0), 0)
    rows = af.take(_with_spare_bag(grad / af.clip(sizes, 1) if mode == _MEAN else grad), targets, 0)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    return embedding_dense_backward(rows, indices, num_weights, -1, scale_grad_by_freq)


@op("_embedding_bag_per_sample_weights_backward")
def per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    targets = _targets(indices, offsets, grad.shape[0], padding_idx)
    return af.vecdot(af.take(_with_spare_bag(grad), targets, 0), embedding(weight, indices))
