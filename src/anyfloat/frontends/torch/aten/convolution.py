"""Convolutions, and the ops that cut images into patches and put them together."""

from collections.abc import Callable, Sequence

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Ints, Thunk, per_axis, pull_back, wanted_only, widened
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional

_FORWARD: dict[int, Callable[..., Tensor]] = {
    1: functional.conv1d,
    2: functional.conv2d,
    3: functional.conv3d,
}
_TRANSPOSED: dict[int, Callable[..., Tensor]] = {
    1: functional.conv_transpose1d,
    2: functional.conv_transpose2d,
    3: functional.conv_transpose3d,
}


@preserved("conv1d", "conv2d", "conv3d")
def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Ints = 1,
    padding: int | Ints | str = 0,
    dilation: int | Ints = 1,
    groups: int = 1,
) -> Tensor:
    rank = weight.ndim - 2
    borders = padding if isinstance(padding, str) else per_axis(padding, rank)
    return _FORWARD[rank](
        input, weight, bias, per_axis(stride, rank), borders, per_axis(dilation, rank), groups
    )


@preserved("conv1d.padding", "conv2d.padding", "conv3d.padding")
def conv_with_named_padding(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Ints = 1,
    padding: str = "valid",
    dilation: int | Ints = 1,
    groups: int = 1,
) -> Tensor:
    return conv(input, weight, bias, stride, padding, dilation, groups)


@preserved("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Ints = 1,
    padding: int | Ints = 0,
    output_padding: int | Ints = 0,
    groups: int = 1,
    dilation: int | Ints = 1,
) -> Tensor:
    rank = weight.ndim - 2
    sizes = [per_axis(each, rank) for each in (stride, padding, output_padding)]
    return _TRANSPOSED[rank](input, weight, bias, *sizes, groups, per_axis(dilation, rank))


@op("convolution")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    if transposed:
        return conv_transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(input, weight, bias, stride, padding, dilation, groups)


@op("convolution_backward")
def convolution_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Thunk | None, ...]:
    def forward(x: Tensor, kernel: Tensor) -> Tensor:
        return convolution(x, kernel, None, stride, padding, dilation, transposed, output_padding, groups)

    thunks = (
        lambda: pull_back(lambda x: forward(x, weight), grad_output, input)[0],
        lambda: pull_back(lambda kernel: forward(input, kernel), grad_output, weight)[0],
        lambda: af.sum(grad_output, (0, *range(2, grad_output.ndim))),
    )
    return wanted_only(thunks, output_mask)


@preserved("im2col")
def im2col(self: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    taps = per_axis(kernel_size, 2)
    gaps = per_axis(dilation, 2)
    borders = per_axis(padding, 2)
    steps = per_axis(stride, 2)
    padded = functional.pad(self, (borders[1], borders[1], borders[0], borders[0])) if any(borders) else self
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, gaps, strict=True)]
    windows = af.sliding_window_view(padded, spans, (-2, -1), step=steps)[..., :: gaps[0], :: gaps[1]]
    *batch, channels, rows, columns, _, _ = windows.shape
    patches = af.moveaxis(windows, (-2, -1), (-4, -3))
    return patches.reshape(*batch, channels * taps[0] * taps[1], rows * columns)


@op("col2im")
def col2im(
    self: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    """The transpose of `im2col`."""
    height, width = per_axis(kernel_size, 2)
    shape = (*self.shape[:-2], self.shape[-2] // (height * width), *per_axis(output_size, 2))
    image = af.zeros(shape, widened(self).dtype, device=self.device)
    return pull_back(lambda x: im2col(x, kernel_size, dilation, padding, stride), self, image)[0]
