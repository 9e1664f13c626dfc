"""Sizes, numbers that the host reads, and a graph's assertions."""

from typing import Any

import anyfloat as af
from anyfloat.core import faults
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import Ints
from anyfloat.frontends.torch.aten.table import op


@op("sym_size.int")
def sym_size(self: Tensor, dim: int) -> int:
    return self.shape[dim]


@op("sym_size")
def sym_sizes(self: Tensor) -> list[int]:
    return list(self.shape)


@op("sym_numel")
def sym_numel(self: Tensor) -> int:
    return self.size


@op("_local_scalar_dense", "item")
def local_scalar(self: Tensor) -> Any:
    return self.item()


@op("equal")
def equal(self: Tensor, other: Tensor) -> bool:
    return bool(af.array_equal(self, other))


@op("_is_all_true")
def is_all_true(self: Tensor) -> Tensor:
    return af.all(self)


@op("_is_any_true")
def is_any_true(self: Tensor) -> Tensor:
    return af.any(self)


@op("_assert_tensor_metadata")
def assert_tensor_metadata(
    a: Tensor,
    size: Ints | None = None,
    stride: Ints | None = None,
    dtype: Format | None = None,
    *,
    device: Any = None,
) -> None:
    """Only the shape is checked, since formats, strides and the device are anyfloat's to choose."""
    if size is not None and a.shape != tuple(size):
        raise af.ShapeError(f"the graph was traced for shape {tuple(size)}, got {a.shape}; trace it again")


@op("_assert_scalar")
def assert_scalar(self: Any, assert_msg: str) -> None:
    if not self:
        raise af.ArgumentError(f"an assertion of the graph failed: {assert_msg}")


@op("_assert_async", "_assert_async.msg")
def assert_async(self: Tensor, assert_msg: str = "a tensor is 0") -> None:
    """A GPU is not waited for, and a replay of `jit` checks again."""
    faults.raise_if(
        af.any(af.logical_not(self)), af.ArgumentError, f"an assertion of the graph failed: {assert_msg}"
    )


@op("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(size: int, *, min: int | None = None, max: int | None = None) -> None:
    is_inside = (min is None or size >= min) and (max is None or size <= max)
    assert_scalar(is_inside, f"a size must be from {min} to {max}, got {size}")
