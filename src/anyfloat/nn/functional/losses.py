"""Losses that compare each element with its target. They are computed and summed wide, and rounded once."""

import math
from collections.abc import Callable, Hashable

from anyfloat.core import faults
from anyfloat.core.apply import apply
from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format
from anyfloat.layout import broadcast_shapes
from anyfloat.nn.functional.activations import log_of_sigmoid
from anyfloat.nn.functional.checks import real_number, real_tensor
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp, log, log1p
from anyfloat.ops.elementwise.masking import chained, harmless, weighted
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.norms import vector_norm
from anyfloat.ops.reduction.softmax import log_softmax

REDUCTIONS = ("mean", "sum", "none")


def reduced(losses: Tensor, reduction: str, format: Format) -> Tensor:
    if reduction == "none":
        return astype(losses, format, copy=False)
    return (reductions.mean if reduction == "mean" else reductions.sum)(losses, None, format)


def _pair(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Format]:
    x = real_tensor(op, input)
    y = real_tensor(op, target)
    if broadcast_shapes(op, [x.shape, y.shape]) != x.shape:
        raise ShapeError(
            f"{op}: the target must have the input's shape {x.shape}, or broadcast to it; got {y.shape}. "
            "Reshape one of them"
        )
    return x, y, float_format(x, y)


def _factor(op: str, name: str, given: Tensor | None, x: Tensor) -> Tensor | None:
    factor = None if given is None else real_tensor(op, given)
    if factor is not None and broadcast_shapes(op, [x.shape, factor.shape]) != x.shape:
        raise ShapeError(f"{op}: {name} must broadcast to the input's shape {x.shape}, got {factor.shape}")
    return factor


def _difference_loss(
    x: Tensor, y: Tensor, format: Format, function: Callable[..., Tensor], *settings: Hashable
) -> Tensor:
    return function(widened(x, format) - widened(y, format), *settings)


def _by_difference(
    op: str, input: Tensor, target: Tensor, reduction: str, *function: Callable[..., Tensor] | float
) -> Tensor:
    check_choice(op, "reduction", reduction, REDUCTIONS)
    x, y, format = _pair(op, input, target)
    return reduced(formula(_difference_loss, (x, y), format, *function), reduction, format)


def _same(x: Tensor) -> Tensor:
    return x


def _square(x: Tensor) -> Tensor:
    return x * x


def _huber(x: Tensor, delta: float, scale: float) -> Tensor:
    near = where(abs(x) < delta, x, 0)
    return where(abs(x) < delta, near * near * (0.5 * scale), (abs(x) - 0.5 * delta) * (delta * scale))


@operation
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean of the squared differences.

    >>> import anyfloat as af
    >>> af.nn.functional.mse_loss(af.asarray([300.0, 0.0], dtype="f16"), af.zeros(2, dtype="f16")).item()
    44992.0
    """
    return _by_difference("mse_loss", input, target, reduction, _square)


@operation
def rmse_loss(input: Tensor, target: Tensor) -> Tensor:
    """The root of `mse_loss`. Where it is 0, so is its gradient.

    >>> import anyfloat as af
    >>> af.nn.functional.rmse_loss(af.full(4, 3.0), af.zeros(4)).item()
    3.0
    """
    x, y, format = _pair("rmse_loss", input, target)
    length = vector_norm(formula(_difference_loss, (x, y), format, _same))
    return astype(length / math.sqrt(x.size), format, copy=False)


@operation
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean absolute difference.

    >>> import anyfloat as af
    >>> af.nn.functional.l1_loss(af.asarray([1.0, -3.0]), af.zeros(2)).item()
    2.0
    """
    return _by_difference("l1_loss", input, target, reduction, abs)


@operation
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond.

    >>> import anyfloat as af
    >>> af.nn.functional.huber_loss(af.asarray([1.0, 4.0]), af.zeros(2), "none", delta=2).tolist()
    [0.5, 6.0]
    """
    if not (limit := real_number("huber_loss", "delta", delta, 0)):
        raise ArgumentError("huber_loss: delta must be positive, got 0")
    return _by_difference("huber_loss", input, target, reduction, _huber, limit, 1.0)


@operation
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` divided by its `delta`, which is `beta`.

    >>> import anyfloat as af
    >>> af.nn.functional.smooth_l1_loss(af.asarray([4.0]), af.zeros(1), beta=2).item()
    3.0
    """
    op = "smooth_l1_loss"
    if limit := real_number(op, "beta", beta, 0):
        return _by_difference(op, input, target, reduction, _huber, limit, 1 / limit)
    return _by_difference(op, input, target, reduction, abs)


def _weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else weighted(weight, x)


def _is_no_probability(x: Tensor) -> Tensor:
    return (x < 0) | (x > 1)


def _probability_unless_masked(x: Tensor, weight: Tensor) -> Tensor:
    return where((weight == 0) & ~((x >= 0) & (x <= 1)), 0, x)


def _logs(x: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    return maximum(log(widened(x, format)), -100), maximum(log1p(-widened(x, format)), -100)


def _bce(x: Tensor, y: Tensor, format: Format) -> Tensor:
    hit, miss = _logs(x, format)
    return (widened(y, format) - 1) * miss - y * hit


def _bce_input_vjp(gradient: Tensor, x: Tensor, y: Tensor, format: Format) -> Tensor:
    """PyTorch's gradient, which still pulls a probability of 0 or 1 towards its target."""
    wide = widened(x, format)
    return gradient * (wide - y) / maximum((1 - wide) * wide, 1e-12)


def _bce_target_vjp(gradient: Tensor, x: Tensor, format: Format) -> Tensor:
    hit, miss = _logs(x, format)
    return gradient * (miss - hit)


@operation
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, with logarithms of at least -100.

    >>> import anyfloat as af
    >>> af.nn.functional.binary_cross_entropy(af.zeros(1), af.ones(1)).item()
    100.0
    """
    op = "binary_cross_entropy"
    check_choice(op, "reduction", reduction, REDUCTIONS)
    x, y, format = _pair(op, input, target)
    weight = _factor(op, "weight", weight, x)
    if weight is not None:
        x, y = (formula(_probability_unless_masked, (each, weight)) for each in (x, y))
    faults.raise_if(
        reductions.any(formula(_is_no_probability, (x,))),
        ArgumentError,
        f"{op}: the input must be from 0 to 1; for logits use binary_cross_entropy_with_logits",
    )
    is_learned = y.requires_grad

    def derivative(gradient: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
        return (
            formula(_bce_input_vjp, (gradient, x, y), format),
            formula(_bce_target_vjp, (gradient, x), format) if is_learned else None,
        )

    def rule(wanted: Wanted, x: Tensor, y: Tensor) -> tuple[Tensor, Vjp]:
        return formula(_bce, (x, y), format), Vjp(derivative, (x, y))

    return reduced(_weighted(apply(Composite(op, rule), (x, y)), weight), reduction, format)


def _bce_with_logits(
    x: Tensor, y: Tensor, weight: Tensor | None, positive: Tensor | None, format: Format
) -> Tensor:
    wide = widened(x, format)
    share = widened(y, format)
    if weight is not None:
        wide, share = (harmless(each, weight == 0) for each in (wide, share))
    hit = weighted(share if positive is None else chained(share, positive), log_of_sigmoid(wide))
    miss = weighted(1 - share, log_of_sigmoid(-wide))
    return _weighted(-(hit + miss), weight)


@operation
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, which neither overflows nor cancels.

    >>> import anyfloat as af
    >>> af.nn.functional.binary_cross_entropy_with_logits(af.asarray([-500.0]), af.ones(1)).item()
    500.0
    """
    op = "binary_cross_entropy_with_logits"
    check_choice(op, "reduction", reduction, REDUCTIONS)
    x, y, format = _pair(op, input, target)
    factors = _factor(op, "weight", weight, x), _factor(op, "pos_weight", pos_weight, x)
    return reduced(formula(_bce_with_logits, (x, y, *factors), format), reduction, format)


def _divergence(x: Tensor, y: Tensor, format: Format, is_logarithm: bool) -> Tensor:
    """One term of the KL divergence. A target of 0 counts for nothing, whatever the input is."""
    wide = widened(x, format)
    target = widened(y, format)
    is_absent = target == (-math.inf if is_logarithm else 0)
    logarithm = where(is_absent, 0, target) if is_logarithm else log(where(is_absent, 1, target))
    return weighted(
        where(is_absent, 0, exp(logarithm)) if is_logarithm else target, logarithm - where(is_absent, 0, wide)
    )


def _divergences(op: str, x: Tensor, y: Tensor, format: Format, reduction: str, is_logarithm: bool) -> Tensor:
    check_choice(op, "reduction", reduction, (*REDUCTIONS, "batchmean"))
    losses = formula(_divergence, (x, y), format, bool(is_logarithm))
    if reduction != "batchmean":
        return reduced(losses, reduction, format)
    return astype(reductions.sum(losses) / (x.shape[0] if x.ndim else 1), format, copy=False)


@operation
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`target * (log(target) - input)`, where `input` holds logarithms. `"batchmean"` gives the divergence.

    >>> import anyfloat as af
    >>> af.nn.functional.kl_div(af.asarray([-2.0, -0.1]), af.asarray([1.0, 0.0]), reduction="sum").item()
    2.0
    """
    return _divergences("kl_div", *_pair("kl_div", input, target), reduction, log_target)


@operation
def kl_div_with_logits(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The divergence of each row of `softmax(input)` from the probabilities `target`, along the last axis.

    >>> import anyfloat as af
    >>> af.nn.functional.kl_div_with_logits(af.ones((3, 2)), af.full((3, 2), 0.5)).item()
    0.0
    """
    op = "kl_div_with_logits"
    check_choice(op, "reduction", reduction, REDUCTIONS)
    x, y, format = _pair(op, input, target)
    if not x.ndim:
        raise ShapeError(f"{op}: the input needs an axis of classes, got shape ()")
    terms = formula(_divergence, (log_softmax(widened(x, format)), y), format, False)
    return reduced(reductions.sum(terms, -1), reduction, format)
