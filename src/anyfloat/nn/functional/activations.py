"""Activations. Each elementwise one is a kernel forwards and a kernel backwards, and can be fused."""

import math
from collections.abc import Callable, Hashable

from anyfloat import random
from anyfloat.core.apply import apply
from anyfloat.core.arguments import check_choice
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, positions
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import FormatLike
from anyfloat.nn.functional.checks import real_number, real_tensor
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.nn.functional.overwriting import overwritten
from anyfloat.numerics.elementary.gaussian import normal_cdf
from anyfloat.ops.elementwise import exp_log, rules
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp, expm1, log, log1p
from anyfloat.ops.elementwise.masking import weighted
from anyfloat.ops.manipulation.concat_split import split
from anyfloat.ops.manipulation.views import as_axis, reshape
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction import softmax as softmaxes

_NORMAL_CDF = single(
    ScalarOp(
        "normal_cdf",
        rules.real_inexact,
        normal_cdf,
        lambda g, y, x: (g * exp(x * x * -0.5) * (2 * math.pi) ** -0.5,),
        cost=55,
    )
)
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _rounded_once(x: Tensor, function: Callable[..., Tensor], *settings: Hashable) -> Tensor:
    return astype(function(widened(x), *settings), float_format(x))


def _activated(
    op: str, function: Callable[..., Tensor], input: Tensor, *settings: Hashable, inplace: bool = False
) -> Tensor:
    tensors = (real_tensor(op, input),)
    if inplace:
        return overwritten(op, _rounded_once, tensors, function, *settings)
    return formula(_rounded_once, tensors, function, *settings, name=op)


def _relu(x: Tensor) -> Tensor:
    return where(x <= 0, 0, x)


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """Clamp `x`. A NaN stays, and no gradient passes at the corners."""
    return where(x <= low, low, where(x >= high, high, x))


def _leaky(x: Tensor, slope: float | Tensor) -> Tensor:
    return where(x > 0, x, weighted(slope, x))


def _exponential(x: Tensor, alpha: float, scale: float, rate: float) -> Tensor:
    """ELU, SELU and CELU.

    The branch that is not taken must stay finite, or its gradient of 0 would become NaN.
    """
    return where(x > 0, x, expm1(where(x > 0, 0, x) * rate) * alpha) * scale


def _gelu(x: Tensor) -> Tensor:
    return x * apply(_NORMAL_CDF, (x,))


def _tanh_gelu(x: Tensor) -> Tensor:
    """GELU's tanh form, written as a sigmoid, which does not cancel below 0.

    The sigmoid is flat long before the cube could overflow.
    """
    near = _clamped(x, -30.0, 30.0)
    return x * exp_log.sigmoid(near * (1 + 0.044715 * near * near) * math.sqrt(8 / math.pi))


def _silu(x: Tensor) -> Tensor:
    return x * exp_log.sigmoid(x)


def _log_one_plus_exp(x: Tensor) -> Tensor:
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, _log_one_plus_exp(x * beta) / beta)


def _mish(x: Tensor) -> Tensor:
    return x * exp_log.tanh(_log_one_plus_exp(x))


def log_of_sigmoid(x: Tensor) -> Tensor:
    return -_log_one_plus_exp(-x)


def _hardsigmoid(x: Tensor) -> Tensor:
    return (_clamped(x, -3.0, 3.0) + 3) / 6


def _hardswish(x: Tensor) -> Tensor:
    return where(x <= -3, -0.0, x * _hardsigmoid(x))


def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    format = float_format(x, weight)
    return astype(_leaky(widened(x, format), weight), format)


def _gated(value: Tensor, gate: Tensor) -> Tensor:
    return astype(widened(value) * exp_log.sigmoid(widened(gate)), float_format(value))


def _not_zero(op: str, name: str, given: float) -> float:
    if not real_number(op, name, given):
        raise ArgumentError(f"{op}: {name} cannot be 0, since it divides")
    return float(given)


def _in_format(input: Tensor, dtype: FormatLike | None) -> Tensor:
    return input if dtype is None else astype(input, dtype, copy=False)


@operation
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`. The gradient at 0 is 0.

    >>> import anyfloat as af
    >>> af.nn.functional.relu(af.asarray([-1.0, 2.0], dtype="bf16")).tolist()
    [0.0, 2.0]
    """
    tensors = (real_tensor("relu", input),)
    return overwritten("relu", _relu, tensors) if inplace else formula(_relu, tensors, name="relu")


@operation
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` limited to 0 and 6.

    >>> import anyfloat as af
    >>> af.nn.functional.relu6(af.asarray([-1.0, 7.0], dtype="bf16")).tolist()
    [0.0, 6.0]
    """
    return _activated("relu6", _clamped, input, 0.0, 6.0, inplace=inplace)


@operation
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` limited to `min_val` and `max_val`.

    >>> import anyfloat as af
    >>> af.nn.functional.hardtanh(af.asarray([-2.0, 0.5], dtype="bf16")).tolist()
    [-1.0, 0.5]
    """
    low = real_number("hardtanh", "min_val", min_val)
    high = real_number("hardtanh", "max_val", max_val, low)
    return _activated("hardtanh", _clamped, input, low, high, inplace=inplace)


@operation
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` below 0.

    >>> import anyfloat as af
    >>> af.nn.functional.leaky_relu(af.asarray([-2.0, 2.0], dtype="bf16"), 0.25).tolist()
    [-0.5, 2.0]
    """
    slope = real_number("leaky_relu", "negative_slope", negative_slope)
    return _activated("leaky_relu", _leaky, input, slope, inplace=inplace)


@operation
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a slope that is trained: one for all, or one for each channel (axis 1).

    >>> import anyfloat as af
    >>> af.nn.functional.prelu(af.asarray([-2.0, 2.0], dtype="bf16"), af.asarray([0.25])).tolist()
    [-0.5, 2.0]
    """
    x = real_tensor("prelu", input)
    weight = real_tensor("prelu", weight)
    if weight.ndim > 1 or (weight.size != 1 and weight.shape != x.shape[1:2]):
        raise ShapeError(
            f"prelu: the weight needs one element, or one for each channel of {x.shape}; got shape "
            f"{weight.shape}"
        )
    shape = () if weight.size == 1 else (weight.size, *[1] * (x.ndim - 2))
    return formula(_prelu, (x, weight if weight.shape == shape else reshape(weight, shape)))


@operation
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and `alpha * expm1(input)` below.

    >>> import anyfloat as af
    >>> af.nn.functional.elu(af.asarray([-100.0, 2.0], dtype="bf16")).tolist()
    [-1.0, 2.0]
    """
    return _activated(
        "elu", _exponential, input, real_number("elu", "alpha", alpha), 1.0, 1.0, inplace=inplace
    )


@operation
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu` with the constants that keep a mean of 0 and a variance of 1.

    >>> import anyfloat as af
    >>> af.nn.functional.selu(af.asarray([-100.0, 1.0], dtype="bf16")).tolist()
    [-1.7578125, 1.046875]
    """
    return _activated("selu", _exponential, input, _SELU_ALPHA, _SELU_SCALE, 1.0, inplace=inplace)


@operation
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` above 0, and `alpha * expm1(input / alpha)` below.

    >>> import anyfloat as af
    >>> af.nn.functional.celu(af.asarray([-100.0, 2.0], dtype="bf16"), 2).tolist()
    [-2.0, 2.0]
    """
    alpha = _not_zero("celu", "alpha", alpha)
    return _activated("celu", _exponential, input, alpha, 1.0, 1 / alpha, inplace=inplace)


@operation
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, which `approximate="tanh"` approximates.

    >>> import anyfloat as af
    >>> af.nn.functional.gelu(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 0.83984375]
    """
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return _activated("gelu", _gelu if approximate == "none" else _tanh_gelu, input)


@operation
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`.

    >>> import anyfloat as af
    >>> af.nn.functional.silu(af.asarray([0.0, 1.0], dtype="bf16")).tolist()
    [0.0, 0.73046875]
    """
    return _activated("silu", _silu, input, inplace=inplace)


@operation
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`.

    >>> import anyfloat as af
    >>> af.nn.functional.mish(af.asarray([0.0, 100.0], dtype="bf16")).tolist()
    [0.0, 100.0]
    """
    return _activated("mish", _mish, input, inplace=inplace)


@operation
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`.

    >>> import anyfloat as af
    >>> af.nn.functional.sigmoid(af.asarray([0.0, 100.0], dtype="bf16")).tolist()
    [0.5, 1.0]
    """
    return exp_log.sigmoid(input)


@operation
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent.

    >>> import anyfloat as af
    >>> af.nn.functional.tanh(af.asarray([0.0, 100.0], dtype="bf16")).tolist()
    [0.0, 1.0]
    """
    return exp_log.tanh(input)


@operation
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`input / 6 + 1 / 2`, limited to 0 and 1.

    >>> import anyfloat as af
    >>> af.nn.functional.hardsigmoid(af.asarray([0.0, 4.0], dtype="bf16")).tolist()
    [0.5, 1.0]
    """
    return _activated("hardsigmoid", _hardsigmoid, input, inplace=inplace)


@operation
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`.

    >>> import anyfloat as af
    >>> af.nn.functional.hardswish(af.asarray([1.5, 4.0], dtype="bf16")).tolist()
    [1.125, 4.0]
    """
    return _activated("hardswish", _hardswish, input, inplace=inplace)


@operation
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input` is above `threshold`.

    >>> import anyfloat as af
    >>> af.nn.functional.softplus(af.asarray([0.0, 100.0], dtype="bf16")).tolist()
    [0.69140625, 100.0]
    """
    settings = _not_zero("softplus", "beta", beta), real_number("softplus", "threshold", threshold)
    return _activated("softplus", _softplus, input, *settings)


@operation
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, which is right in both tails.

    >>> import anyfloat as af
    >>> af.nn.functional.logsigmoid(af.asarray([-200.0, 0.0], dtype="bf16")).tolist()
    [-200.0, -0.69140625]
    """
    return _activated("logsigmoid", log_of_sigmoid, input)


@operation
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along an axis, times the `sigmoid` of the second.

    >>> import anyfloat as af
    >>> af.nn.functional.glu(af.asarray([3.0, 0.0], dtype="bf16")).tolist()
    [1.5]
    """
    x = real_tensor("glu", input)
    axis = as_axis("glu", dim, x.ndim)
    if x.shape[axis] % 2:
        raise ShapeError(f"glu: axis {dim} must have an even size, got shape {x.shape}")
    first, second = split(x, 2, axis)
    return formula(_gated, (first, second))


@operation
def softmax(input: Tensor, dim: int | None = -1, *, dtype: FormatLike | None = None) -> Tensor:
    """`anyfloat.softmax` along `dim`, of `input` cast to `dtype`.

    >>> import anyfloat as af
    >>> af.nn.functional.softmax(af.asarray([1.0, 1.0], dtype="bf16"), dim=0).tolist()
    [0.5, 0.5]
    """
    return softmaxes.softmax(_in_format(input, dtype), -1 if dim is None else dim)


@operation
def log_softmax(input: Tensor, dim: int | None = -1, *, dtype: FormatLike | None = None) -> Tensor:
    """`anyfloat.log_softmax` along `dim`, of `input` cast to `dtype`.

    >>> import anyfloat as af
    >>> af.nn.functional.log_softmax(af.asarray([0.0, -200.0], dtype="bf16"), dim=0).tolist()
    [0.0, -200.0]
    """
    return softmaxes.log_softmax(_in_format(input, dtype), -1 if dim is None else dim)


@operation
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1) -> Tensor:
    """`softmax((logits + noise) / tau)`, whose largest entry is a sample of `softmax(logits)`.

    With `hard`, that entry is 1 and the others are 0, and the gradient is the same as without.

    >>> import anyfloat as af
    >>> af.nn.functional.gumbel_softmax(af.asarray([0.0, 100.0], dtype="bf16"), hard=True).tolist()
    [0.0, 1.0]
    """
    op = "gumbel_softmax"
    x = real_tensor(op, logits)
    tau = _not_zero(op, "tau", real_number(op, "tau", tau, 0))
    axis = as_axis(op, dim, x.ndim)
    wide = widened(x)
    noisy = wide - log(random.standard_exponential(x.shape, wide.dtype, device=x.device))
    result = softmaxes.softmax(noisy / tau, axis)
    if hard:
        indices = positions((x.shape[axis], *[1] * (x.ndim - 1 - axis)), x.device)
        chosen = reductions.argmax(noisy.detach(), axis=axis, keepdims=True)
        result = (result - result.detach()) + (astype(indices, chosen.dtype) == chosen)
    return astype(result, float_format(x), copy=False)
