"""Layer, RMS, group, batch and instance normalization as modules."""

from collections.abc import Sequence
from typing import ClassVar

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer, as_shape
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import FormatLike, int64
from anyfloat.nn import init
from anyfloat.nn.functional.norm.normalization import group_norm, layer_norm, rms_norm
from anyfloat.nn.functional.norm.running import instance_norm, running_norm
from anyfloat.nn.layer import Layer
from anyfloat.nn.placement import format_for
from anyfloat.ops.creation import ones, zeros
from anyfloat.runtime.devices import DeviceLike


class _Norm(Layer):
    weight: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        shape: int | Sequence[int],
        has_weight: bool,
        has_bias: bool,
        device: DeviceLike,
        dtype: FormatLike | None,
    ) -> None:
        super().__init__()
        self.register_parameter("weight", self._empty_parameter(shape, device, dtype) if has_weight else None)
        has_bias = has_weight and has_bias
        self.register_parameter("bias", self._empty_parameter(shape, device, dtype) if has_bias else None)
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        for each, value in ((self.weight, 1), (self.bias, 0)):
            if each is not None:
                init.constant_(each, value)


class LayerNorm(_Norm):
    """Gives the last axes a mean of 0 and a variance of 1, and then a trained scale and shift.

    >>> import anyfloat as af
    >>> af.nn.LayerNorm(2, dtype="bf16")(af.asarray([1, 5], dtype="bf16")).tolist()
    [-1.0, 1.0]
    """

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape = as_shape("LayerNorm", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Gives the last axes a mean square of 1, and then a trained scale."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(normalized_shape, elementwise_affine, False, device, dtype)
        self.normalized_shape = as_shape("RMSNorm", normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Normalizes each group of channels of each sample, and then scales and shifts each channel."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if as_integer("GroupNorm", "num_groups", num_groups) < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: num_groups must divide the {num_channels} channels, got {num_groups}"
            )
        super().__init__(num_channels, affine, bias, device, dtype)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _RunningNorm(_Norm):
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, affine, bias, device, dtype)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        format = format_for(dtype, 1, is_parameter=False)
        buffers = {
            "running_mean": zeros(num_features, format, device=device),
            "running_var": ones(num_features, format, device=device),
            "num_batches_tracked": zeros((), int64, device=device),
        }
        for name, each in buffers.items():
            self.register_buffer(name, each if track_running_stats else None)

    def reset_running_stats(self) -> None:
        for each, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if each is not None:
                init.constant_(each, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _checked(self, input: Tensor) -> Tensor:
        name = type(self).__name__
        x = as_tensor(name, input)
        if x.ndim not in self._ranks or x.shape[self._channel_axis(x)] != self.num_features:
            raise ShapeError(
                f"{name}: needs {' or '.join(map(str, self._ranks))} axes, with {self.num_features} channels "
                f"after the batch; got shape {x.shape}"
            )
        return x

    def _channel_axis(self, x: Tensor) -> int:
        return 1


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        is_frozen = self.training and not self.track_running_stats
        mean, variance = (None, None) if is_frozen else (self.running_mean, self.running_var)
        return running_norm(
            "batch_norm",
            self._checked(input),
            mean,
            variance,
            self.weight,
            self.bias,
            self.training or mean is None,
            self.momentum,
            self.eps,
            self.num_batches_tracked,
        )


class BatchNorm1d(_BatchNorm):
    """Normalizes each channel of (batch, channels) or (batch, channels, length) over the other axes.

    After `eval()` it uses the running statistics. With `momentum=None` those are the mean of all batches.

    >>> import anyfloat as af
    >>> layer = af.nn.BatchNorm1d(1, momentum=None)
    >>> _ = layer(af.asarray([[1.0], [3.0]]))
    >>> layer.running_mean.tolist(), layer.running_var.tolist()
    ([2.0], [2.0])
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """As `BatchNorm1d`, for (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """As `BatchNorm1d`, for (batch, channels, depth, height, width)."""

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _channel_axis(self, x: Tensor) -> int:
        return 1 if x.ndim == max(self._ranks) else 0

    def forward(self, input: Tensor) -> Tensor:
        x = self._checked(input)
        use_input_stats = self.training or not self.track_running_stats
        is_batched = self._channel_axis(x) == 1
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        batch = x if is_batched else x[None]
        result = instance_norm(batch, *state, use_input_stats, self.momentum or 0.0, self.eps)
        return result if is_batched else owning(result[0])


class InstanceNorm1d(_InstanceNorm):
    """Normalizes each channel of each sample of ([batch,] channels, length).

    By default it has no weights, and uses the input's statistics after `eval()` too.

    >>> import anyfloat as af
    >>> af.nn.InstanceNorm1d(2)(af.asarray([[0, 2], [30, 10]], dtype="bf16")).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """As `InstanceNorm1d`, for ([batch,] channels, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm1d`, for ([batch,] channels, depth, height, width)."""

    _ranks = (4, 5)
