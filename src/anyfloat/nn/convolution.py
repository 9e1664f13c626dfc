"""Layers that convolve."""

import math
from collections.abc import Sequence
from typing import ClassVar

from anyfloat.core.arguments import as_integer, as_integers, check_choice
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import FormatLike
from anyfloat.layout import Shape
from anyfloat.nn.functional.arranging import pad
from anyfloat.nn.functional.conv.convolution import borders, convolve, convolve_transposed
from anyfloat.nn.functional.conv.windows import Sizes, as_signal, per_axis
from anyfloat.nn.layer import Layer
from anyfloat.runtime.devices import DeviceLike


class _Convolution(Layer):
    _rank: ClassVar[int]
    transposed: ClassVar[bool]
    weight: Tensor
    bias: Tensor | None
    padding: Shape | str
    output_padding: Shape
    padding_mode: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
        bias: bool,
        device: DeviceLike,
        dtype: FormatLike | None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        counts = [
            as_integer(op, "a number of channels or groups", each)
            for each in (in_channels, out_channels, groups)
        ]
        if min(counts) < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{op}: in_channels and out_channels must be positive multiples of groups, got {in_channels} "
                f"and {out_channels} with groups={groups}"
            )
        self.in_channels, self.out_channels, self.groups = counts
        self.kernel_size = per_axis(op, "kernel_size", kernel_size, self._rank)
        self.stride = per_axis(op, "stride", stride, self._rank)
        self.dilation = per_axis(op, "dilation", dilation, self._rank)
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = self._empty_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", self._empty_parameter(out_channels, device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._init_uniform(math.prod(self.weight.shape[1:]) ** -0.5, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros = (0,) * self._rank
        ones = (1,) * self._rank
        defaults = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        parts = [
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        ]
        parts += [
            f"{name}={getattr(self, name)}"
            for name, default in defaults.items()
            if getattr(self, name) != default
        ]
        if self.bias is None:
            parts.append("bias=False")
        if self.padding_mode != "zeros":
            parts.append(f"padding_mode={self.padding_mode}")
        return ", ".join(parts)


class _Conv(_Convolution):
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        op = type(self).__name__
        check_choice(op, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        widths = borders(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(before for before, _ in widths)
        self.padding_mode = padding_mode
        self.output_padding = (0,) * self._rank

    def forward(self, input: Tensor) -> Tensor:
        op = type(self).__name__
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = borders(op, padding, self.kernel_size, self.stride, self.dilation)
            last_first = [each for pair in reversed(widths) for each in pair]
            input = pad(as_signal(op, input, self._rank), last_first, self.padding_mode)
            padding = "valid"
        return convolve(
            op, self._rank, input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class _ConvTranspose(_Convolution):
    transposed = True
    padding: Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        op = type(self).__name__
        check_choice(op, "padding_mode", padding_mode, ("zeros",))
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        self.padding = per_axis(op, "padding", padding, self._rank, 0)
        self.padding_mode = padding_mode
        self.output_padding = per_axis(op, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        op = type(self).__name__
        extra = self.output_padding if output_size is None else self._padding_for(op, input, output_size)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve_transposed(op, self._rank, input, self.weight, self.bias, *options)

    def _padding_for(self, op: str, input: Tensor, output_size: Sequence[int]) -> Shape:
        x = as_signal(op, input, self._rank)
        sizes = as_integers(op, "output_size", output_size)
        sizes = sizes[-self._rank :] if len(sizes) == x.ndim else sizes
        ranges = [
            range(least := (positions - 1) * step + (taps - 1) * gap + 1 - 2 * width, least + step)
            for positions, taps, step, gap, width in zip(
                x.shape[-self._rank :],
                self.kernel_size,
                self.stride,
                self.dilation,
                self.padding,
                strict=True,
            )
        ]
        if len(sizes) != self._rank or not all(
            size in each for size, each in zip(sizes, ranges, strict=True)
        ):
            raise ShapeError(
                f"{op}: for an input of shape {x.shape}, output_size must be from "
                f"{[each[0] for each in ranges]} to {[each[-1] for each in ranges]}; got {output_size}"
            )
        return tuple(size - each.start for size, each in zip(sizes, ranges, strict=True))


class Conv1d(_Conv):
    """`conv1d` with a weight and a bias of its own.

    >>> import anyfloat as af
    >>> af.nn.Conv1d(2, 4, 3)(af.ones((1, 2, 5))).shape
    (1, 4, 3)
    """

    _rank = 1


class Conv2d(_Conv):
    """`conv2d` with a weight and a bias of its own."""

    _rank = 2


class Conv3d(_Conv):
    """`conv3d` with a weight and a bias of its own."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with a weight and a bias of its own.

    >>> import anyfloat as af
    >>> af.nn.ConvTranspose1d(2, 4, 3)(af.ones((1, 2, 5))).shape
    (1, 4, 7)
    """

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with a weight and a bias of its own."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` with a weight and a bias of its own."""

    _rank = 3
