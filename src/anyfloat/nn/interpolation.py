"""`Upsample`."""

from collections.abc import Sequence

from anyfloat.core.tensor import Tensor
from anyfloat.nn.functional.conv.windows import Sizes
from anyfloat.nn.functional.interpolation import interpolate
from anyfloat.nn.layer import Layer


class Upsample(Layer):
    """`interpolate` as a layer.

    >>> import anyfloat as af
    >>> af.nn.Upsample(scale_factor=2)(af.asarray([[[1.0, 2.0]]])).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """

    _shown = ("size", "scale_factor", "mode")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )
