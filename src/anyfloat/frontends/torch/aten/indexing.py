"""Ops that read a tensor at some indices."""

from collections.abc import Sequence
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import axis_of, ranked, widened
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional


def key_of(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """ATen's indices as a key.

    A 0-d index gains an axis, so that the host need not read it. Bytes are a mask, as in ATen.
    """

    def entry(index: Tensor) -> Tensor:
        return index != 0 if index.dtype is af.uint8 else ranked(index)

    return tuple(slice(None) if each is None else entry(each) for each in indices)


def added_axis(indices: Sequence[Tensor | None]) -> int | None:
    """The axis that `key_of` adds to the result, which it does if every index is a 0-d integer."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.ndim or each.dtype.kind == "b" for each in given.values()):
        return None
    return min(given) if max(given) - min(given) < len(given) else 0


@op("index.Tensor", "_unsafe_index.Tensor")
def index(self: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    key = key_of(indices)
    result = self[key[0] if len(key) == 1 else key]
    axis = added_axis(indices)
    return result if axis is None else af.squeeze(result, axis)


@op("index_select")
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    result = af.take(ranked(self), ranked(index), dim)
    return result if self.ndim else result.reshape(())


def within(x: Tensor, index: Tensor, axis: int | None) -> tuple[slice, ...]:
    """The part of `x` that `index` covers. ATen lets `index` be shorter along each axis."""
    return tuple(slice(None if each == axis else size) for each, size in enumerate(index.shape))


@op("gather")
def gather(self: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if not index.size:
        return af.zeros(index.shape, self.dtype, device=self.device)
    x = ranked(self)
    axis = axis_of(x, dim)
    return af.take_along_axis(x[within(x, ranked(index), axis)], ranked(index), axis).reshape(index.shape)


def frequencies(indices: Tensor, count: int) -> Tensor:
    """How often each index occurs among all, with one more axis."""
    flat = indices.reshape(-1)
    return af.take(af.scatter_add(af.zeros(count, device=indices.device), flat, 1), indices)[..., None]


@op("embedding")
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    rows = functional.embedding(indices, weight, padding_idx if padding_idx >= 0 else None)
    if scale_grad_by_freq and rows.requires_grad:
        # The second term is 0, and carries the gradient.
        return rows.detach() + (rows - rows.detach()) / frequencies(indices, weight.shape[0])
    return rows


@op("embedding_dense_backward")
def embedding_dense_backward(
    grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    width = grad_output.shape[-1]
    rows = widened(grad_output)
    if scale_grad_by_freq:
        rows = rows / frequencies(indices, num_weights)
    if padding_idx >= 0:
        rows = af.where(indices[..., None] == padding_idx, 0, rows)
    table = af.zeros((num_weights, width), rows.dtype, device=rows.device)
    af.add.at(table, indices.reshape(-1), rows.reshape(indices.size, width))  # type: ignore[attr-defined]
    return table


@op("nonzero")
def nonzero(self: Tensor) -> Tensor:
    return af.argwhere(self)


@preserved("masked_select")
def masked_select(self: Tensor, mask: Tensor) -> Tensor:
    x, is_chosen = af.broadcast_arrays(ranked(self), mask)
    return x[is_chosen]
