"""Activations and softmax, with their backward ops."""

from collections.abc import Callable

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.frontends.torch.aten.operands import (
    Fused,
    axis_of,
    cast,
    pull_back,
    ranked,
    widened,
)
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.linalg.common import conjugate
from anyfloat.nn import functional
from anyfloat.nn.functional.formulas import formula


def _forward(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: function(self)


def _backward(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda grad_output, self: pull_back(function, grad_output, self)[0]


op("relu")(_forward(functional.relu))
preserved("relu6")(_forward(functional.relu6))
preserved("selu")(_forward(functional.selu))
preserved("log_sigmoid")(_forward(functional.logsigmoid))
for _name in ("hardsigmoid", "hardswish", "mish", "silu"):
    preserved(_name)(_forward(getattr(functional, _name)))
    preserved(f"{_name}_backward")(_backward(getattr(functional, _name)))


@op("gelu")
@operation
def gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    return formula(_gelu_without_tail, (self,), approximate, name="gelu")


def _gelu_without_tail(x: Tensor, approximate: str) -> Tensor:
    """PyTorch's `1 + erf` has cancelled to 0 below -9, even in float64.

    The exact tail holds subnormals, which some CPUs take many times longer to make, and to multiply.
    """
    return functional.gelu(af.where(x < -9, -0.0, x), approximate)


@preserved("gelu_backward")
def gelu_backward(grad_output: Tensor, self: Tensor, *, approximate: str = "none") -> Tensor:
    return pull_back(lambda x: functional.gelu(x, approximate), grad_output, self)[0]


@op("elu")
def elu(self: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if scale == input_scale == 1:
        return functional.elu(self, alpha)
    return _scaled_elu(self, alpha, scale, input_scale)


@af.fuse
def _scaled_elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return af.where(x > 0, x, af.expm1(af.clip(x, None, 0) * input_scale) * alpha) * scale


@preserved("celu")
def celu(self: Tensor, alpha: float = 1.0) -> Tensor:
    return functional.celu(self, alpha)


@op("hardtanh")
def hardtanh(self: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    if self.dtype.kind != "f":
        return af.clip(self, int(min_val), int(max_val))
    return functional.hardtanh(self, min_val, max_val)


@op("leaky_relu")
def leaky_relu(self: Tensor, negative_slope: float = 0.01) -> Tensor:
    return functional.leaky_relu(self, negative_slope)


@preserved("softplus")
def softplus(self: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return functional.softplus(self, beta, threshold)


@preserved("glu")
def glu(self: Tensor, dim: int = -1) -> Tensor:
    return functional.glu(self, dim)


@preserved("prelu")
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    return functional.prelu(self, weight)


@preserved("threshold_backward")
def threshold_backward(grad_output: Tensor, self: Tensor, threshold: float) -> Tensor:
    return af.where(self <= threshold, 0, grad_output)


@op("hardshrink_backward")
def hardshrink_backward(grad_out: Tensor, self: Tensor, lambd: float) -> Tensor:
    return af.where(abs(self) <= lambd, 0, grad_out)


@op("softshrink_backward")
def softshrink_backward(grad_output: Tensor, self: Tensor, lambd: float) -> Tensor:
    return hardshrink_backward(grad_output, self, lambd)


_through_sigmoid: Fused = af.fuse(lambda gradient, y: gradient * conjugate(y * (1 - y)))
_through_tanh: Fused = af.fuse(lambda gradient, y: gradient * conjugate(1 - y * y))


@preserved("sigmoid_backward")
def sigmoid_backward(grad_output: Tensor, output: Tensor) -> Tensor:
    return _through_sigmoid(grad_output, output)


@preserved("tanh_backward")
def tanh_backward(grad_output: Tensor, output: Tensor) -> Tensor:
    return _through_tanh(grad_output, output)


def _along(function: Callable[[Tensor, int], Tensor], x: Tensor, dim: int) -> Tensor:
    return function(x, axis_of(x, dim)) if x.ndim else function(ranked(x), 0).reshape(())


@preserved("softmax.int")
def softmax(self: Tensor, dim: int, dtype: Format | None = None) -> Tensor:
    return _along(af.softmax, cast(self, dtype), dim)


@preserved("log_softmax.int")
def log_softmax(self: Tensor, dim: int, dtype: Format | None = None) -> Tensor:
    return _along(af.log_softmax, cast(self, dtype), dim)


@op("_softmax")
def core_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(widened(self) if half_to_float else self, dim)


@op("_log_softmax")
def core_log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return log_softmax(widened(self) if half_to_float else self, dim)


@preserved("_safe_softmax")
def safe_softmax(self: Tensor, dim: int, dtype: Format | None = None) -> Tensor:
    """A row that is masked all along gives zeros."""
    is_masked = af.all(self == -af.inf, axis_of(self, dim) if self.ndim else None, keepdims=True)
    return af.where(is_masked, 0, softmax(af.where(is_masked, 0, self), dim, dtype))


def _row_sums(x: Tensor, dim: int) -> Tensor:
    return af.sum(widened(x), dim, keepdims=True) if x.ndim else x


_through_softmax: Fused = af.fuse(lambda gradient, y, row_sum: y * (gradient - row_sum))
_through_log_softmax: Fused = af.fuse(lambda gradient, y, row_sum: gradient - af.exp(y) * row_sum)


@preserved("_softmax_backward_data")
def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Format) -> Tensor:
    return _through_softmax(grad_output, output, _row_sums(widened(grad_output) * output, dim))


@preserved("_log_softmax_backward_data")
def log_softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Format) -> Tensor:
    return _through_log_softmax(grad_output, output, _row_sums(grad_output, dim))
