"""Pooling over windows of a fixed size, or over as many as give an output of a fixed size."""

from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.pool_arguments import (
    OutputSize,
    adaptive_average_pool,
    adaptive_extreme_pool,
    average_pool,
    extreme_pool,
)
from anyfloat.nn.functional.windows import Sizes


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of ([batch,] channels, length).

    >>> import anyfloat as af
    >>> af.nn.functional.max_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[4.0, 3.0]]
    """
    return extreme_pool(
        "max_pool1d",
        1,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=True,
    )


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool1d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_max_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[4.0, 3.0]]
    """
    return adaptive_extreme_pool("adaptive_max_pool1d", 1, input, output_size, return_indices, largest=True)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of ([batch,] channels, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.max_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[4.0, 3.0]]]
    """
    return extreme_pool(
        "max_pool2d",
        2,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=True,
    )


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool2d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_max_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[4.0, 3.0]]]
    """
    return adaptive_extreme_pool("adaptive_max_pool2d", 2, input, output_size, return_indices, largest=True)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window of ([batch,] channels, depth, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.max_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[4.0, 3.0]]]]
    """
    return extreme_pool(
        "max_pool3d",
        3,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=True,
    )


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool3d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_max_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[4.0, 3.0]]]]
    """
    return adaptive_extreme_pool("adaptive_max_pool3d", 3, input, output_size, return_indices, largest=True)


def min_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The smallest element of each window of ([batch,] channels, length).

    >>> import anyfloat as af
    >>> af.nn.functional.min_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[1.0, 2.0]]
    """
    return extreme_pool(
        "min_pool1d",
        1,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=False,
    )


def adaptive_min_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`min_pool1d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_min_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[1.0, 2.0]]
    """
    return adaptive_extreme_pool("adaptive_min_pool1d", 1, input, output_size, return_indices, largest=False)


def min_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The smallest element of each window of ([batch,] channels, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.min_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[1.0, 2.0]]]
    """
    return extreme_pool(
        "min_pool2d",
        2,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=False,
    )


def adaptive_min_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`min_pool2d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_min_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[1.0, 2.0]]]
    """
    return adaptive_extreme_pool("adaptive_min_pool2d", 2, input, output_size, return_indices, largest=False)


def min_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The smallest element of each window of ([batch,] channels, depth, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.min_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[1.0, 2.0]]]]
    """
    return extreme_pool(
        "min_pool3d",
        3,
        input,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        return_indices,
        largest=False,
    )


def adaptive_min_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`min_pool3d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_min_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[1.0, 2.0]]]]
    """
    return adaptive_extreme_pool("adaptive_min_pool3d", 3, input, output_size, return_indices, largest=False)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of ([batch,] channels, length).

    >>> import anyfloat as af
    >>> af.nn.functional.avg_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[2.5, 2.5]]
    """
    return average_pool(
        "avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None
    )


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool1d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_avg_pool1d(af.asarray([[1.0, 4.0, 3.0, 2.0]]), 2).tolist()
    [[2.5, 2.5]]
    """
    return adaptive_average_pool("adaptive_avg_pool1d", 1, input, output_size)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.avg_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[2.5, 2.5]]]
    """
    return average_pool(
        "avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool2d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_avg_pool2d(af.asarray([[[1.0, 4.0, 3.0, 2.0]]]), (1, 2)).tolist()
    [[[2.5, 2.5]]]
    """
    return adaptive_average_pool("adaptive_avg_pool2d", 2, input, output_size)


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ([batch,] channels, depth, height, width).

    >>> import anyfloat as af
    >>> af.nn.functional.avg_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[2.5, 2.5]]]]
    """
    return average_pool(
        "avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool3d` with windows that give `output_size`.

    >>> import anyfloat as af
    >>> af.nn.functional.adaptive_avg_pool3d(af.asarray([[[[1.0, 4.0, 3.0, 2.0]]]]), (1, 1, 2)).tolist()
    [[[[2.5, 2.5]]]]
    """
    return adaptive_average_pool("adaptive_avg_pool3d", 3, input, output_size)
