"""Convolutions and their transposes."""

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, promote
from anyfloat.layout import Shape
from anyfloat.nn.functional.conv.correlation import Correlation
from anyfloat.nn.functional.conv.windows import Sizes, Window, as_signal, check_fit, per_axis
from anyfloat.nn.functional.spatial_ranks import of_rank
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.precision import autocast


def borders(
    op: str, padding: Sizes | str, taps: Shape, strides: Shape, dilations: Shape
) -> list[tuple[int, int]]:
    """The widths before and after each axis."""
    if not isinstance(padding, str):
        return [(each, each) for each in per_axis(op, "padding", padding, len(taps), 0)]
    check_choice(op, "padding", padding, ("same", "valid"))
    if padding == "valid":
        return [(0, 0)] * len(taps)
    if max(strides) > 1:
        raise ArgumentError(
            f"{op}: padding='same' needs a stride of 1, got {strides}; give the widths instead"
        )
    totals = [(size - 1) * dilation for size, dilation in zip(taps, dilations, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _checked(
    op: str, rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, *, is_transposed: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    x = as_signal(op, x, rank)
    weight = as_tensor(op, weight)
    if as_integer(op, "groups", groups) < 1:
        raise ArgumentError(f"{op}: groups must be at least 1, got {groups}")
    if weight.ndim != rank + 2 or weight.shape[0] % groups or 0 in weight.shape:
        raise ShapeError(
            f"{op}: the weight needs {rank + 2} axes that are not empty, the first a multiple of "
            f"groups={groups}; got shape {weight.shape}"
        )
    in_channels = weight.shape[0] if is_transposed else weight.shape[1] * groups
    out_channels = weight.shape[1] * groups if is_transposed else weight.shape[0]
    if x.shape[-rank - 1] != in_channels:
        raise ShapeError(
            f"{op}: a weight of shape {weight.shape} with groups={groups} takes {in_channels} "
            f"channels, and the input of shape {x.shape} has {x.shape[-rank - 1]}; channels come before the "
            "spatial axes"
        )
    check_one_device(op, x, weight)
    if bias is not None:
        bias = as_tensor(op, bias)
        check_one_device(op, x, bias)
        if bias.shape != (out_channels,):
            raise ShapeError(f"{op}: the bias must have shape ({out_channels},), got {bias.shape}")
    return x, weight, bias


def _product(
    correlation: Correlation, x: Tensor, weight: Tensor, bias: Tensor | None, *, is_transposed: bool
) -> Tensor:
    def function(format: Format, x: Tensor, weight: Tensor) -> Tensor:
        method = correlation.signal if is_transposed else correlation.response
        return method(x, weight, format if bias is None else promote([format, bias.dtype]), bias)

    axes = (1, 0 if is_transposed else 1, 1)
    if x.ndim == weight.ndim:
        return autocast.product(function, (x, weight), axes)
    return owning(autocast.product(function, (x[None], weight), axes)[0])


@operation
def convolve(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    x, weight, bias = _checked(op, rank, input, weight, bias, groups, is_transposed=False)
    strides = per_axis(op, "stride", stride, rank)
    dilations = per_axis(op, "dilation", dilation, rank)
    widths = borders(op, padding, weight.shape[2:], strides, dilations)
    windows = tuple(
        Window(length, (length + sum(pair) - (taps - 1) * gap - 1) // step + 1, taps, step, gap, pair[0])
        for length, taps, step, gap, pair in zip(
            x.shape[-rank:], weight.shape[2:], strides, dilations, widths, strict=True
        )
    )
    check_fit(op, windows)
    return _product(Correlation(op, windows, groups), x, weight, bias, is_transposed=False)


@operation
def convolve_transposed(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    x, weight, bias = _checked(op, rank, input, weight, bias, groups, is_transposed=True)
    windows = []
    for positions, taps, step, gap, width, extra in zip(
        x.shape[-rank:],
        weight.shape[2:],
        per_axis(op, "stride", stride, rank),
        per_axis(op, "dilation", dilation, rank),
        per_axis(op, "padding", padding, rank, 0),
        per_axis(op, "output_padding", output_padding, rank, 0),
        strict=True,
    ):
        if extra >= max(step, gap):
            raise ArgumentError(
                f"{op}: output_padding must be less than the stride or the dilation, got {extra} with {step} "
                f"and {gap}"
            )
        length = (positions - 1) * step + (taps - 1) * gap + 1 - 2 * width + extra
        if length < 1:
            raise ShapeError(
                f"{op}: padding={padding} leaves no output for an input of shape {x.shape}; use less"
            )
        windows.append(Window(length, positions, taps, step, gap, width))
    return _product(Correlation(op, tuple(windows), groups), x, weight, bias, is_transposed=True)


_PLAIN = """Correlate ([batch,] channels, {axes}) with a weight of (outputs, channels / groups, *kernel).

    >>> import anyfloat as af
    >>> af.nn.functional.{name}(af.ones((2, {ones}5)), af.ones((4, 2, {ones}3)), stride=2).shape
    (4, {ones}2)
    """
_TRANSPOSED = """The transpose of `conv{rank}d`, with a weight of (channels, outputs / groups, *kernel).

    >>> import anyfloat as af
    >>> af.nn.functional.{name}(af.ones((4, {ones}2)), af.ones((4, 2, {ones}3)), stride=2).shape
    (2, {ones}5)
    """

conv1d = of_rank(1, "conv", convolve, _PLAIN)
conv2d = of_rank(2, "conv", convolve, _PLAIN)
conv3d = of_rank(3, "conv", convolve, _PLAIN)
conv_transpose1d = of_rank(1, "conv_transpose", convolve_transposed, _TRANSPOSED)
conv_transpose2d = of_rank(2, "conv_transpose", convolve_transposed, _TRANSPOSED)
conv_transpose3d = of_rank(3, "conv_transpose", convolve_transposed, _TRANSPOSED)
