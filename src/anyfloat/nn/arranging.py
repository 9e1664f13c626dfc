"""Modules that only rearrange their input."""

import math
from collections.abc import Sequence
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError
from anyfloat.nn.functional.arranging import pixel_shuffle, pixel_unshuffle
from anyfloat.nn.layer import Layer
from anyfloat.ops.manipulation.views import as_axis, reshape


class Identity(Layer):
    """Gives its input back. It ignores its arguments, so that it can stand in for any layer."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim`, both included."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        shape = as_tensor("Flatten", input).shape or (1,)
        first, last = (as_axis("Flatten", each, len(shape)) for each in (self.start_dim, self.end_dim))
        if first > last:
            raise ArgumentError(
                f"Flatten: start_dim {self.start_dim} comes after end_dim {self.end_dim} in shape {shape}"
            )
        return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


class Unflatten(Layer):
    """Splits an axis into several, of which one size may be -1."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        shape = as_tensor("Unflatten", input).shape
        axis = as_axis("Unflatten", self.dim, len(shape))
        return reshape(input, (*shape[:axis], *self.unflattened_size, *shape[axis + 1 :]))


class PixelShuffle(Layer):
    """Groups of `upscale_factor ** 2` channels become squares of pixels."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    """The inverse of `PixelShuffle`."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)
