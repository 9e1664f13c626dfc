"""Layers that pool."""

from typing import Any, ClassVar

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.conv.windows import Sizes
from anyfloat.nn.functional.pooling.functions import (
    MAX,
    MIN,
    Extreme,
    OutputSize,
    adaptive_average_pool,
    average_pool,
)
from anyfloat.nn.layer import Layer


class _ExtremePool(Layer):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _rank: ClassVar[int]
    _extreme: ClassVar[Extreme]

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
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.stride, self.padding, self.dilation
        return self._extreme.pool(
            type(self).__name__, self._rank, input, *sizes, self.ceil_mode, self.return_indices
        )


class _AveragePool(Layer):
    _shown = ("kernel_size", "stride", "padding")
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
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        sizes = self.kernel_size, self.stride, self.padding
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return average_pool(type(self).__name__, self._rank, input, *sizes, *options)


class _AdaptiveExtremePool(Layer):
    _shown = ("output_size",)
    _rank: ClassVar[int]
    _extreme: ClassVar[Extreme]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        op = type(self).__name__
        return self._extreme.adaptive_pool(op, self._rank, input, self.output_size, self.return_indices)


class _AdaptiveAveragePool(Layer):
    _shown = ("output_size",)
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_average_pool(type(self).__name__, self._rank, input, self.output_size)


class MaxPool1d(_ExtremePool):
    """`max_pool1d` as a layer."""

    _rank = 1
    _extreme = MAX


class MaxPool2d(_ExtremePool):
    """`max_pool2d` as a layer."""

    _rank = 2
    _extreme = MAX


class MaxPool3d(_ExtremePool):
    """`max_pool3d` as a layer."""

    _rank = 3
    _extreme = MAX


class MinPool1d(_ExtremePool):
    """`min_pool1d` as a layer."""

    _rank = 1
    _extreme = MIN


class MinPool2d(_ExtremePool):
    """`min_pool2d` as a layer."""

    _rank = 2
    _extreme = MIN


class MinPool3d(_ExtremePool):
    """`min_pool3d` as a layer."""

    _rank = 3
    _extreme = MIN


class AvgPool1d(_AveragePool):
    """`avg_pool1d` as a layer."""

    _rank = 1


class AvgPool2d(_AveragePool):
    """`avg_pool2d` as a layer."""

    _rank = 2


class AvgPool3d(_AveragePool):
    """`avg_pool3d` as a layer."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveExtremePool):
    """`adaptive_max_pool1d` as a layer."""

    _rank = 1
    _extreme = MAX


class AdaptiveMaxPool2d(_AdaptiveExtremePool):
    """`adaptive_max_pool2d` as a layer."""

    _rank = 2
    _extreme = MAX


class AdaptiveMaxPool3d(_AdaptiveExtremePool):
    """`adaptive_max_pool3d` as a layer."""

    _rank = 3
    _extreme = MAX


class AdaptiveMinPool1d(_AdaptiveExtremePool):
    """`adaptive_min_pool1d` as a layer."""

    _rank = 1
    _extreme = MIN


class AdaptiveMinPool2d(_AdaptiveExtremePool):
    """`adaptive_min_pool2d` as a layer."""

    _rank = 2
    _extreme = MIN


class AdaptiveMinPool3d(_AdaptiveExtremePool):
    """`adaptive_min_pool3d` as a layer."""

    _rank = 3
    _extreme = MIN


class AdaptiveAvgPool1d(_AdaptiveAveragePool):
    """`adaptive_avg_pool1d` as a layer."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAveragePool):
    """`adaptive_avg_pool2d` as a layer."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAveragePool):
    """`adaptive_avg_pool3d` as a layer."""

    _rank = 3
