"""The kernels of `interpolate`. Each is a sparse linear map along each spatial axis."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints, pull_back, widened, working_format
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional
from anyfloat.nn.functional import resampling
from anyfloat.nn.functional.resampling import Map

Distances = NDArray[np.float64]
Scales = Sequence[float | None]


def cubic_near(distance: Any, slope: float) -> Any:
    """Keys' cubic convolution kernel, at distances up to 1."""
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def cubic_far(distance: Any, slope: float) -> Any:
    """Keys' cubic convolution kernel, at distances from 1 to 2."""
    return slope * (distance - 1) * (distance - 2) * (distance - 2)


def _cubic_kernel(distance: Distances, slope: float = -0.5) -> Distances:
    far: Distances = cubic_far(np.minimum(distance, 2), slope)
    near: Distances = cubic_near(distance, slope)
    return np.where(distance <= 1, near, far)


def _triangle_kernel(distance: Distances) -> Distances:
    return np.where(distance < 1, 1 - distance, 0)


@lru_cache(maxsize=256)
def _cubic(length: int, count: int, step: float, shift: float) -> Map:
    coordinates = (np.arange(count) + shift) * step - shift
    sources = np.add.outer(np.arange(-1, 3), np.floor(coordinates).astype(np.int64))
    return Map(length, np.clip(sources, 0, length - 1), _cubic_kernel(abs(sources - coordinates), -0.75))


@lru_cache(maxsize=256)
def _antialiased(
    kernel: Callable[[Distances], Distances], radius: int, length: int, count: int, step: float, shift: float
) -> Map:
    """The kernel widens by the factor that the axis shrinks by. It is centred whatever the alignment."""
    width = max(step, 1)
    centres = (np.arange(count) + 0.5) * step
    reach = math.ceil(radius * width)
    sources = np.add.outer(np.arange(-reach, reach + 1), np.floor(centres).astype(np.int64))
    weights = kernel(abs(sources + 0.5 - centres) / width) * ((sources >= 0) & (sources < length))
    return Map(length, np.clip(sources, 0, length - 1), weights / weights.sum(0))


class _Mode(NamedTuple):
    """A way to resample. `make` takes the two lengths, the step and the place of an element's centre."""

    make: Callable[[int, int, float, float], Map]
    shift: float = 0.5

    def resize(self, x: Tensor, sizes: Ints, scales: Scales, align_corners: bool = False) -> Tensor:
        axes = [
            (
                length,
                count,
                (length - 1) / max(count - 1, 1) if align_corners else 1 / (scale or count / length),
            )
            for length, count, scale in zip(x.shape[2:], sizes, scales, strict=True)
        ]
        is_nearest = self.make is resampling.nearest
        if is_nearest and all(count % length == 0 and step == length / count for length, count, step in axes):
            return functional.interpolate(x, tuple(sizes))
        maps = [
            None
            if length == count and (step == 1 or self.make is resampling.linear)
            else self.make(length, count, step, 0 if align_corners else self.shift)
            for length, count, step in axes
        ]
        if is_nearest or x.dtype.kind == "f":
            return resampling.resampled("interpolate", x, maps, working_format(x))
        return af.round(resampling.resampled("interpolate", x, maps, af.float32))

    def resize_by(
        self, x: Tensor, sizes: Ints | None, factors: Sequence[float] | None, align: bool
    ) -> Tensor:
        if factors is None:
            return self.resize(x, sizes or (), [None] * (x.ndim - 2), align)
        sizes = [math.floor(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
        return self.resize(x, sizes, factors, align)

    def gradient(self, gradient: Tensor, shape: Ints, scales: Scales, align_corners: bool = False) -> Tensor:
        zeros = af.zeros(tuple(shape), widened(gradient).dtype, device=gradient.device)
        return pull_back(
            lambda x: self.resize(x, gradient.shape[2:], scales, align_corners), gradient, zeros
        )[0]


def _scales(rank: int, given: Scales, named: dict[str, float | None]) -> Scales:
    """The schemas have one argument for each axis, whose names depend on the rank."""
    names = ["scales"] if rank == 1 else ["scales_d", "scales_h", "scales_w"][-rank:]
    return [*given, *[named.get(name) for name in names[len(given) :]]]


def _enter_nearest(name: str, rank: int, mode: _Mode) -> None:
    @(op if name == "upsample_nearest2d" else preserved)(f"{name}.vec")
    def by_vector(input: Tensor, output_size: Ints | None, scale_factors: Sequence[float] | None) -> Tensor:
        return mode.resize_by(input, output_size, scale_factors, False)

    @preserved(name)
    def forward(self: Tensor, output_size: Ints, *scales: float | None, **named: float | None) -> Tensor:
        return mode.resize(self, output_size, _scales(rank, scales, named))

    @preserved(f"{name}_backward")
    def backward(
        grad_output: Tensor, output_size: Ints, input_size: Ints, *scales: float | None, **named: float | None
    ) -> Tensor:
        return mode.gradient(grad_output, input_size, _scales(rank, scales, named))


def _enter_weighted(name: str, rank: int, mode: _Mode) -> None:
    @(op if name == "upsample_bilinear2d" else preserved)(f"{name}.vec")
    def by_vector(
        input: Tensor, output_size: Ints | None, align_corners: bool, scale_factors: Sequence[float] | None
    ) -> Tensor:
        return mode.resize_by(input, output_size, scale_factors, align_corners)

    @preserved(name)
    def forward(
        self: Tensor, output_size: Ints, align_corners: bool, *scales: float | None, **named: float | None
    ) -> Tensor:
        return mode.resize(self, output_size, _scales(rank, scales, named), align_corners)

    @preserved(f"{name}_backward")
    def backward(
        grad_output: Tensor,
        output_size: Ints,
        input_size: Ints,
        align_corners: bool,
        *scales: float | None,
        **named: float | None,
    ) -> Tensor:
        return mode.gradient(grad_output, input_size, _scales(rank, scales, named), align_corners)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _enter_nearest(f"upsample_nearest{_rank}d", _rank, _Mode(resampling.nearest, 0))
    _enter_nearest(f"_upsample_nearest_exact{_rank}d", _rank, _Mode(resampling.nearest))
    _enter_weighted(f"upsample_{_linear}{_rank}d", _rank, _Mode(resampling.linear))
_enter_weighted("upsample_bicubic2d", 2, _Mode(_cubic))
_enter_weighted("_upsample_bilinear2d_aa", 2, _Mode(partial(_antialiased, _triangle_kernel, 1)))
_enter_weighted("_upsample_bicubic2d_aa", 2, _Mode(partial(_antialiased, _cubic_kernel, 2)))
