"""Pooling, with its backward ops."""

import math
from collections.abc import Callable
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints, Thunk, per_axis, pull_back, widened
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional

Sizes = int | Ints


def _of_rank(name: str, rank: int) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(functional, f"{name}{rank}d")
    return function


def _window(rank: int, kernel_size: Sizes, stride: Sizes, *others: Sizes) -> list[tuple[int, ...]]:
    return [per_axis(each, rank) for each in (kernel_size, stride or kernel_size, *others)]


def _to_winners(rank: int, gradient: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    """Add each gradient to the element of its plane that its index names."""
    planes = x.shape[:-rank]
    flat = (*planes, math.prod(indices.shape[-rank:]))
    zeros = af.zeros((*planes, math.prod(x.shape[-rank:])), widened(gradient).dtype, device=x.device)
    return af.scatter_add(zeros, indices.reshape(flat), gradient.reshape(flat)).reshape(x.shape)


def _enter_max_pools(rank: int) -> None:
    pool = _of_rank("max_pool", rank)

    @preserved(f"max_pool{rank}d")
    def max_pool(
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Any:
        return pool(self, *_window(rank, kernel_size, stride, padding, dilation), ceil_mode)

    @op(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Thunk]:
        window = _window(rank, kernel_size, stride, padding, dilation)
        return pool(self, *window, ceil_mode), lambda: pool(self.detach(), *window, ceil_mode, True)[1]

    @op(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(self: Tensor, output_size: Sizes) -> tuple[Tensor, Thunk]:
        adaptive = _of_rank("adaptive_max_pool", rank)
        sizes = per_axis(output_size, rank)
        return adaptive(self, sizes), lambda: adaptive(self.detach(), sizes, True)[1]


def _enter_average_pools(rank: int) -> None:
    @op(f"avg_pool{rank}d")
    def avg_pool(
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        window = _window(rank, kernel_size, stride, padding)
        return _of_rank("avg_pool", rank)(self, *window, ceil_mode, count_include_pad, divisor_override)

    def adaptive_avg_pool(self: Tensor, output_size: Sizes) -> Any:
        return _of_rank("adaptive_avg_pool", rank)(self, per_axis(output_size, rank))

    if rank == 1:
        op("adaptive_avg_pool1d")(adaptive_avg_pool)
        return
    op(f"_adaptive_avg_pool{rank}d")(adaptive_avg_pool)
    preserved(f"adaptive_avg_pool{rank}d")(adaptive_avg_pool)

    @op(f"avg_pool{rank}d_backward")
    def avg_pool_backward(
        grad_output: Tensor,
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Tensor:
        options = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        return pull_back(lambda x: avg_pool(x, *options), grad_output, self)[0]

    @op(f"_adaptive_avg_pool{rank}d_backward")
    def adaptive_avg_pool_backward(grad_output: Tensor, self: Tensor) -> Tensor:
        return pull_back(lambda x: adaptive_avg_pool(x, grad_output.shape[-rank:]), grad_output, self)[0]


def _enter_max_pool_gradients(rank: int) -> None:
    @op(f"max_pool{rank}d_with_indices_backward")
    def max_pool_backward(
        grad_output: Tensor,
        self: Tensor,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        indices: Tensor,
    ) -> Tensor:
        """The pool's own VJP finds the winners again, which costs less than sorting them for a scatter."""
        window = _window(rank, kernel_size, stride, padding, dilation)
        return pull_back(lambda x: _of_rank("max_pool", rank)(x, *window, ceil_mode), grad_output, self)[0]

    @op(f"adaptive_max_pool{rank}d_backward")
    def adaptive_max_pool_backward(grad_output: Tensor, self: Tensor, indices: Tensor) -> Tensor:
        return _to_winners(rank, grad_output, self, indices)


for _rank in (1, 2, 3):
    _enter_max_pools(_rank)
    _enter_average_pools(_rank)
for _rank in (2, 3):
    _enter_max_pool_gradients(_rank)
