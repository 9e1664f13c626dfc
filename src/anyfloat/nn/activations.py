"""The activations as modules."""

from anyfloat.core.tensor import Tensor
from anyfloat.formats import FormatLike
from anyfloat.nn import init
from anyfloat.nn.functional import activations
from anyfloat.nn.layer import Layer
from anyfloat.runtime.devices import DeviceLike


class _Plain(Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class ReLU(_Plain):
    """`max(input, 0)`. The gradient at 0 is 0."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.relu(input, self.inplace)


class ReLU6(_Plain):
    """`input` limited to 0 and 6."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.relu6(input, self.inplace)


class Hardtanh(Layer):
    """`input` limited to `min_val` and `max_val`."""

    _shown = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.min_val = min_val
        self.max_val = max_val
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardtanh(input, self.min_val, self.max_val, self.inplace)


class LeakyReLU(Layer):
    """`input`, times `negative_slope` below 0."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(Layer):
    """`input` above 0, and `alpha * expm1(input)` below."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.elu(input, self.alpha, self.inplace)


class SELU(_Plain):
    """`elu` with the constants that keep a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.selu(input, self.inplace)


class CELU(Layer):
    """`input` above 0, and `alpha * expm1(input / alpha)` below."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.celu(input, self.alpha, self.inplace)


class GELU(Layer):
    """`input` times the normal distribution function of it, which `approximate="tanh"` approximates."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return activations.gelu(input, self.approximate)


class SiLU(_Plain):
    """`input * sigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.silu(input, self.inplace)


class Mish(_Plain):
    """`input * tanh(softplus(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.mish(input, self.inplace)


class Sigmoid(Layer):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.sigmoid(input)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.tanh(input)


class Hardsigmoid(_Plain):
    """`input / 6 + 1 / 2`, limited to 0 and 1."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardsigmoid(input, self.inplace)


class Hardswish(_Plain):
    """`input * hardsigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardswish(input, self.inplace)


class Softplus(Layer):
    """`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input` is above `threshold`."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return activations.softplus(input, self.beta, self.threshold)


class LogSigmoid(Layer):
    """`log(sigmoid(input))`, which is right in both tails."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.logsigmoid(input)


class GLU(Layer):
    """The first half along an axis, times the `sigmoid` of the second."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.glu(input, self.dim)


class Softmax(Layer):
    """`anyfloat.softmax` along `dim`."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.softmax(input, self.dim)


class LogSoftmax(Layer):
    """`anyfloat.log_softmax` along `dim`."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.log_softmax(input, self.dim)


class PReLU(Layer):
    """`LeakyReLU` with a slope that is trained: one for all, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = self._empty_parameter(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)
