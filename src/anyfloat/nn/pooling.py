"""Layers that pool and resize."""

from collections.abc import Sequence
from typing import Any, ClassVar

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.interpolation import interpolate
from anyfloat.nn.functional.pool_arguments import (
    OutputSize,
    adaptive_average_pool,
    adaptive_extreme_pool,
    average_pool,
    extreme_pool,
)
from anyfloat.nn.functional.windows import Sizes
from anyfloat.nn.module import Module


class _ExtremePool(Module):
    _rank: ClassVar[int]
    _largest: ClassVar[bool]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return extreme_pool(
            type(self).__name__,
            self._rank,
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
            largest=self._largest,
        )

    def extra_repr(self) -> str:
        return _shown(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _AveragePool(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return average_pool(
            type(self).__name__,
            self._rank,
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
        )

    def extra_repr(self) -> str:
        return _shown(self, "kernel_size", "stride", "padding")


class _AdaptiveExtremePool(Module):
    _rank: ClassVar[int]
    _largest: ClassVar[bool]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return adaptive_extreme_pool(
            type(self).__name__,
            self._rank,
            input,
            self.output_size,
            self.return_indices,
            largest=self._largest,
        )

    def extra_repr(self) -> str:
        return _shown(self, "output_size")


class _AdaptiveAveragePool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_average_pool(type(self).__name__, self._rank, input, self.output_size)

    def extra_repr(self) -> str:
        return _shown(self, "output_size")


def _shown(module: Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)


class Upsample(Module):
    """`interpolate` as a layer.

    >>> import anyfloat as af
    >>> af.nn.Upsample(scale_factor=2)(af.asarray([[[1.0, 2.0]]])).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        return _shown(self, "scale_factor" if self.size is None else "size", "mode")


class MaxPool1d(_ExtremePool):
    """`max_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MaxPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 3)
    """

    _rank, _largest = 1, True


class MaxPool2d(_ExtremePool):
    """`max_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MaxPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 3, 3)
    """

    _rank, _largest = 2, True


class MaxPool3d(_ExtremePool):
    """`max_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MaxPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 3, 3, 3)
    """

    _rank, _largest = 3, True


class MinPool1d(_ExtremePool):
    """`min_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MinPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 3)
    """

    _rank, _largest = 1, False


class MinPool2d(_ExtremePool):
    """`min_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MinPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 3, 3)
    """

    _rank, _largest = 2, False


class MinPool3d(_ExtremePool):
    """`min_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.MinPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 3, 3, 3)
    """

    _rank, _largest = 3, False


class AvgPool1d(_AveragePool):
    """`avg_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AvgPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 3)
    """

    _rank = 1


class AvgPool2d(_AveragePool):
    """`avg_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AvgPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 3, 3)
    """

    _rank = 2


class AvgPool3d(_AveragePool):
    """`avg_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AvgPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 3, 3, 3)
    """

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveExtremePool):
    """`adaptive_max_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMaxPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 2)
    """

    _rank, _largest = 1, True


class AdaptiveMaxPool2d(_AdaptiveExtremePool):
    """`adaptive_max_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMaxPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 2, 2)
    """

    _rank, _largest = 2, True


class AdaptiveMaxPool3d(_AdaptiveExtremePool):
    """`adaptive_max_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMaxPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 2, 2, 2)
    """

    _rank, _largest = 3, True


class AdaptiveMinPool1d(_AdaptiveExtremePool):
    """`adaptive_min_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMinPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 2)
    """

    _rank, _largest = 1, False


class AdaptiveMinPool2d(_AdaptiveExtremePool):
    """`adaptive_min_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMinPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 2, 2)
    """

    _rank, _largest = 2, False


class AdaptiveMinPool3d(_AdaptiveExtremePool):
    """`adaptive_min_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveMinPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 2, 2, 2)
    """

    _rank, _largest = 3, False


class AdaptiveAvgPool1d(_AdaptiveAveragePool):
    """`adaptive_avg_pool1d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveAvgPool1d(2)(af.ones((1, 3, 6))).shape
    (1, 3, 2)
    """

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAveragePool):
    """`adaptive_avg_pool2d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveAvgPool2d(2)(af.ones((1, 3, 6, 6))).shape
    (1, 3, 2, 2)
    """

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAveragePool):
    """`adaptive_avg_pool3d` as a layer.

    >>> import anyfloat as af
    >>> af.nn.AdaptiveAvgPool3d(2)(af.ones((1, 3, 6, 6, 6))).shape
    (1, 3, 2, 2, 2)
    """

    _rank = 3
