"""Ops that make a tensor from numbers alone."""

from collections.abc import Callable
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import Ints, cast, working_format
from anyfloat.frontends.torch.aten.table import op, preserved


@op("full")
def full(size: Ints, fill_value: Any, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    """The result is one element that is broadcast. An integer wraps around, as in ATen."""
    if dtype and dtype.is_integer:
        fill_value = (int(fill_value) - dtype.min) % (1 << dtype.bits) + dtype.min
    return af.broadcast_to(af.full((), fill_value, dtype, device=device), tuple(size))


@op("scalar_tensor")
def scalar_tensor(s: Any, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return full((), s, dtype=dtype or af.float32, device=device)


@op("full_like")
def full_like(self: Tensor, fill_value: Any, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return full(self.shape, fill_value, dtype=dtype or working_format(self), device=self.device)


@op("fill.Scalar")
def fill(self: Tensor, value: Any) -> Tensor:
    return full_like(self, value)


@op("fill.Tensor")
def fill_with_tensor(self: Tensor, value: Tensor) -> Tensor:
    return af.broadcast_to(cast(value, working_format(self)), self.shape)


def _constant(value: int) -> Callable[..., Tensor]:
    def make(size: Ints, *, dtype: Format | None = None, device: Any = None) -> Tensor:
        return full(size, value, dtype=dtype or af.float32, device=device)

    return make


def _constant_like(value: int) -> Callable[..., Tensor]:
    def make(self: Tensor, *, dtype: Format | None = None, device: Any = None) -> Tensor:
        return full_like(self, value, dtype=dtype)

    return make


# An empty tensor holds zeros, so that a graph is repeatable.
op("zeros", "empty.memory_format", "_efficientzerotensor")(_constant(0))
op("ones")(_constant(1))
op("zeros_like", "empty_like")(_constant_like(0))
op("ones_like")(_constant_like(1))


@op("empty_strided")
def empty_strided(size: Ints, stride: Ints, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return full(size, 0, dtype=dtype or af.float32, device=device)


@op("empty_permuted")
def empty_permuted(
    size: Ints, physical_layout: Ints, *, dtype: Format | None = None, device: Any = None
) -> Tensor:
    return full(size, 0, dtype=dtype or af.float32, device=device)


@op("new_empty_strided")
def new_empty_strided(
    self: Tensor, size: Ints, stride: Ints, *, dtype: Format | None = None, device: Any = None
) -> Tensor:
    return full(size, 0, dtype=dtype or working_format(self), device=self.device)


@op("arange.start_step", "arange.start")
def arange(
    start: float, end: float, step: float = 1, *, dtype: Format | None = None, device: Any = None
) -> Tensor:
    return af.arange(start, end, step, dtype, device=device)


@op("arange")
def arange_from_zero(end: float, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return af.arange(0, end, 1, dtype, device=device)


@op("prims::iota")
def iota(length: int, *, start: int, step: int, dtype: Format, device: Any, requires_grad: bool) -> Tensor:
    return af.arange(start, start + length * step, step, dtype, device=device)


@preserved("linspace")
def linspace(
    start: float, end: float, steps: int, *, dtype: Format | None = None, device: Any = None
) -> Tensor:
    return af.linspace(start, end, steps, dtype=dtype, device=device)


@preserved("eye", "eye.m")
def eye(n: int, m: int | None = None, *, dtype: Format | None = None, device: Any = None) -> Tensor:
    return af.eye(n, m, dtype=dtype, device=device)
