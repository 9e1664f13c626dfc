"""Ops that speak of a tensor's memory.

A tensor here has strides of its own, so these ops work from the layout that PyTorch recorded for it.
"""

import math

import numpy as np
from numpy.typing import NDArray

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints, working_format
from anyfloat.frontends.torch.aten.scatters import put
from anyfloat.frontends.torch.aten.table import full_name, op
from anyfloat.nn.functional.conv.windows import table

#: PyTorch's strides and storage offset.
Recorded = tuple[Ints, int] | None

#: The overloads that take the keyword `recorded`.
STRIDED = frozenset(
    map(
        full_name,
        (
            *("as_strided", "as_strided_copy", "as_strided_scatter"),
            *("sym_is_contiguous", "sym_storage_offset", "sym_stride.int"),
        ),
    )
)


def _row_major(shape: Ints) -> list[int]:
    return [math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))]


def _layout(x: Tensor, recorded: Recorded) -> tuple[Ints, int]:
    return recorded or (_row_major(x.shape), 0)


def _moving_axes(shape: Ints, strides: Ints) -> list[tuple[int, int]]:
    return [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]


def _addresses(shape: Ints, strides: Ints, offset: int) -> NDArray[np.int64]:
    addresses = np.array(offset, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        addresses = np.add.outer(addresses, np.arange(size) * stride)
    return addresses


def _indices(x: Tensor, size: Ints, stride: Ints, offset: int | None, recorded: Recorded) -> Tensor:
    """The row-major index in `x` of each element of a view of its memory."""
    own_strides, own_offset = _layout(x, recorded)
    own = _addresses(x.shape, own_strides, own_offset).ravel()
    wanted = _addresses(size, stride, own_offset if offset is None else offset)
    indices = np.full(max(own.max(initial=0), wanted.max(initial=0)) + 1, -1)
    indices[own] = np.arange(own.size)
    if (indices[wanted] < 0).any():
        raise af.ShapeError(
            f"as_strided: shape {tuple(size)} with strides {tuple(stride)} reaches memory outside the "
            f"operand, of shape {x.shape}; take the view of the operand's base"
        )
    return table(indices[wanted], af.int64, x.device)


@op("as_strided", "as_strided_copy")
def as_strided(
    self: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None, *, recorded: Recorded = None
) -> Tensor:
    strides, offset = _layout(self, recorded)
    if storage_offset in (None, offset) and _moving_axes(size, stride) == _moving_axes(self.shape, strides):
        return self.reshape(tuple(size))
    return af.take(self, _indices(self, size, stride, storage_offset, recorded))


@op("as_strided_scatter")
def as_strided_scatter(
    self: Tensor,
    src: Tensor,
    size: Ints,
    stride: Ints,
    storage_offset: int | None = None,
    *,
    recorded: Recorded = None,
) -> Tensor:
    return put(self, _indices(self, size, stride, storage_offset, recorded), src)


@op("resize_", "resize")
def resize(self: Tensor, size: Ints) -> Tensor:
    """The value that the tensor is to have. New elements are 0."""
    count = math.prod(size)
    flat = self.reshape(-1)[:count]
    if count > self.size:
        flat = af.concat([flat, af.zeros(count - self.size, working_format(self), device=self.device)])
    return flat.reshape(tuple(size))


@op("sym_stride.int")
def sym_stride(self: Tensor, dim: int, *, recorded: Recorded = None) -> int:
    return _layout(self, recorded)[0][dim]


@op("sym_storage_offset")
def sym_storage_offset(self: Tensor, *, recorded: Recorded = None) -> int:
    return _layout(self, recorded)[1]


@op("sym_is_contiguous")
def sym_is_contiguous(self: Tensor, *, recorded: Recorded = None) -> bool:
    strides = _layout(self, recorded)[0]
    return not self.size or _moving_axes(self.shape, strides) == _moving_axes(
        self.shape, _row_major(self.shape)
    )
