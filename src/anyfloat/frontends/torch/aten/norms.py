"""Layer, RMS, group and batch normalization, with their backward ops."""

from collections.abc import Sequence

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Fused, Ints, Thunk, wanted_only, widened
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.nn import functional

Axes = tuple[int, ...]
Normalized = tuple[Tensor, Thunk, Thunk]
Gradients = tuple[Thunk | None, ...]


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return af.mean(widened(x), axes, keepdims=True)


def _rstd(x: Tensor, axes: Axes, eps: float) -> Tensor:
    return af.rsqrt(af.var(widened(x), axes, keepdims=True) + eps)


def _last_axes(x: Tensor, shape: Ints) -> Axes:
    return tuple(range(x.ndim - len(shape), x.ndim))


_standardized: Fused = af.fuse(lambda x, mean, rstd: (widened(x) - mean) * rstd)
_through_moments: Fused = af.fuse(
    lambda gradient, unit, rstd, mean, slope: (gradient - mean - unit * slope) * rstd
)


def _input_gradient(
    gradient: Tensor, weight: Tensor | None, unit: Tensor, rstd: Tensor, axes: Axes
) -> Tensor:
    """The gradient of the input, where `unit` is the input standardized over `axes`."""
    scaled = widened(gradient) if weight is None else widened(gradient) * weight
    return _through_moments(scaled, unit, rstd, _mean(scaled, axes), _mean(scaled * unit, axes))


@preserved("layer_norm")
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return functional.layer_norm(input, tuple(normalized_shape), weight, bias, eps)


@op("native_layer_norm")
def native_layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Normalized:
    axes = _last_axes(input, normalized_shape)
    result = layer_norm(input, normalized_shape, weight, bias, eps)
    return result, lambda: _mean(input, axes), lambda: _rstd(input, axes, eps)


@op("native_layer_norm_backward")
def native_layer_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> Gradients:
    axes = _last_axes(input, normalized_shape)
    batch_axes = tuple(range(axes[0]))
    unit = _standardized(input, mean, rstd)
    thunks = (
        lambda: _input_gradient(grad_out, weight, unit, rstd, axes),
        lambda: af.sum(grad_out * unit, batch_axes),
        lambda: af.sum(grad_out, batch_axes),
    )
    return wanted_only(thunks, output_mask)


@preserved("rms_norm")
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return functional.rms_norm(input, tuple(normalized_shape), weight, eps)


@preserved("group_norm")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return functional.group_norm(input, num_groups, weight, bias, eps)


@op("native_group_norm")
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> Normalized:
    shape = (N, group, C // group * HxW)
    return (
        functional.group_norm(input, group, weight, bias, eps),
        lambda: _mean(input.reshape(shape), (2,))[..., 0],
        lambda: _rstd(input.reshape(shape), (2,), eps)[..., 0],
    )


@op("native_group_norm_backward")
def native_group_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: Sequence[bool],
) -> Gradients:
    shape = (N, group, C // group, HxW)
    gradient = grad_out.reshape(shape)
    rstd = rstd.reshape(N, group, 1, 1)
    scales = None if weight is None else weight.reshape(group, C // group, 1)
    unit = _standardized(input.reshape(shape), mean.reshape(rstd.shape), rstd)
    thunks = (
        lambda: _input_gradient(gradient, scales, unit, rstd, (2, 3)).reshape(input.shape),
        lambda: af.sum(gradient * unit, (0, 3)).reshape(C),
        lambda: af.sum(gradient, (0, 3)).reshape(C),
    )
    return wanted_only(thunks, output_mask)


def _all_but_channels(x: Tensor) -> Axes:
    return (0, *range(2, x.ndim))


@op("_native_batch_norm_legit_no_training")
def batch_norm_no_training(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
) -> Normalized:
    def nothing() -> Tensor:
        return af.zeros(0, device=input.device)

    return functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps), nothing, nothing


@op("_native_batch_norm_legit.no_stats")
def batch_norm_no_stats(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Normalized:
    axes = _all_but_channels(input)
    result = functional.batch_norm(input, None, None, weight, bias, training, eps=eps)
    return result, lambda: _mean(input, axes).reshape(-1), lambda: _rstd(input, axes, eps).reshape(-1)


@op("_native_batch_norm_legit_functional")
def batch_norm_functional(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor | Thunk, ...]:
    """The last two results are the new running statistics."""
    if not training:
        results = batch_norm_no_training(input, weight, bias, running_mean, running_var, momentum, eps)
        return *results, running_mean, running_var
    x = widened(input.detach())
    axes = _all_but_channels(input)
    return (
        *batch_norm_no_stats(input, weight, bias, training, momentum, eps),
        lambda: running_mean * (1 - momentum) + af.mean(x, axes) * momentum,
        lambda: running_var * (1 - momentum) + af.var(x, axes, correction=1) * momentum,
    )


@op("_native_batch_norm_legit", "native_batch_norm")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Normalized:
    if not training:
        return batch_norm_no_training(input, weight, bias, running_mean, running_var, momentum, eps)
    if running_mean is not None or running_var is not None:
        raise af.ArgumentError(
            "batch_norm: in training this overload writes into the running statistics; functionalize the "
            "graph, as run_decompositions() does"
        )
    return batch_norm_no_stats(input, weight, bias, training, momentum, eps)


@preserved("native_batch_norm_backward")
def native_batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    save_mean: Tensor,
    save_invstd: Tensor,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> Gradients:
    axes = _all_but_channels(input)
    view = (input.shape[1], *[1] * (input.ndim - 2))
    rstd = (save_invstd if train else af.rsqrt(widened(running_var) + eps)).reshape(view)
    unit = _standardized(input, (save_mean if train else running_mean).reshape(view), rstd)
    scale = rstd if weight is None else rstd * weight.reshape(view)
    thunks = (
        lambda: _input_gradient(grad_out, None, unit, scale, axes) if train else grad_out * scale,
        lambda: af.sum(grad_out * unit, axes),
        lambda: af.sum(grad_out, axes),
    )
    return wanted_only(thunks, output_mask)


@preserved("_weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    others = tuple(axis for axis in range(v.ndim) if axis != dim % v.ndim)
    norms = af.linalg.vector_norm(widened(v), axis=others, keepdims=True)
    return v * (g / norms), norms
