"""Sizes, numbers that the host reads, and a graph's assertions."""

from typing import Any

import anyfloat as af
from anyfloat.core import faults
from anyfloat.core.tensor import Tensor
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
