"""Batch and instance normalization, which keep running statistics of each channel."""

from typing import Any, Literal

from anyfloat.core import tape, writes
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format
from anyfloat.nn.functional.checks import real_number
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.nn.functional.norm.normalization import fitted, with_channels
from anyfloat.nn.functional.norm.standardize import (
    Groups,
    Moments,
    affine,
    first_of,
    groups_of,
    scale_for,
    standardized,
)
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.exp_log import rsqrt, sqrt
from anyfloat.ops.reduction import basic as reductions


def _scale_of_variance(variance: Tensor, eps: float, format: Format) -> Tensor:
    return rsqrt(widened(variance, format) + eps)


def _by_running(x: Tensor, mean: Tensor, scale: Tensor, weight: Any, bias: Any, format: Format) -> Tensor:
    return affine((widened(x, format) - mean) * scale, weight, bias, format)


def _blended(old: Tensor, new: Tensor, count: Tensor | None, momentum: float) -> Tensor:
    share = momentum if count is None else 1 / astype(count, new.dtype)
    return astype(astype(old, new.dtype) * (1 - share) + new * share, float_format(old))


def _next_mean(old: Tensor, first: Tensor, offset: Tensor, count: Any, momentum: float) -> Tensor:
    return _blended(old, (astype(first, offset.dtype) * 0.5 + offset) * 2, count, momentum)


def _next_variance(old: Tensor, spread: Tensor, count: Any, momentum: float, size: int) -> Tensor:
    return _blended(old, spread * spread * (4 * size / (size - 1)), count, momentum)


@operation
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Each channel (axis 1) normalized by the running statistics, or in `training` by the batch's, which
    update them.

    >>> import anyfloat as af
    >>> mean, variance, x = af.zeros(1), af.ones(1), af.asarray([[1], [3]], dtype="bf16")
    >>> af.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.5).tolist(), mean.tolist()
    ([[-1.0], [1.0]], [1.0])
    """
    share = real_number("batch_norm", "momentum", momentum)
    return running_norm("batch_norm", input, running_mean, running_var, weight, bias, training, share, eps)


@operation
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each sample by itself. Running statistics move towards the mean of the samples'.

    >>> import anyfloat as af
    >>> af.nn.functional.instance_norm(af.asarray([[[0, 2]], [[10, 30]]], dtype="bf16")).tolist()
    [[[-1.0, 1.0]], [[-1.0, 1.0]]]
    """
    share = real_number("instance_norm", "momentum", momentum)
    return running_norm(
        "instance_norm", input, running_mean, running_var, weight, bias, use_input_stats, share, eps
    )


@operation
def running_norm(
    op: Literal["batch_norm", "instance_norm"],
    input: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | None,
    eps: float,
    count: Tensor | None = None,
) -> Tensor:
    """Run batch or instance normalization.

    `count` goes up by one for a batch in training. With no `momentum`, all batches weigh the same.
    """
    x = with_channels(op, input)
    eps = real_number(op, "eps", eps, 0)
    is_batch = op == "batch_norm"
    view = (x.shape[1], *[1] * (x.ndim - 2))
    named = {"running_mean": mean, "running_var": variance, "weight": weight, "bias": bias}
    mean, variance, weight, bias = (fitted(op, name, each, view[:1], view) for name, each in named.items())
    if (mean is None) != (variance is None) or (mean is None and not training):
        raise ArgumentError(f"{op}: needs both running_mean and running_var, or in training neither")
    spatial_axes = tuple(range(2, x.ndim))
    groups = groups_of(op, x, (0, *spatial_axes) if is_batch else spatial_axes, eps, weight, bias)
    if not training:
        scale = formula(_scale_of_variance, (variance,), eps, groups.format, name="rsqrt")
        return formula(_by_running, (x, mean, scale, weight, bias), groups.format, name=op)
    if groups.size == 1:
        raise ShapeError(
            f"{op}: training needs more than one value in each channel, got shape {x.shape}; use "
            + ("a larger batch, or eval()" if is_batch else "larger samples")
        )
    if mean is None or variance is None or not x.size:
        return standardized(groups, x, weight, bias)
    for each in (mean, variance):
        writes.check_writable(op, each)
    first: Any = first_of(groups, x)
    offset = groups.run(Groups.offset, x, first)
    spread = groups.run(Groups.spread, x, first, offset)
    result = standardized(groups, x, weight, bias, Moments(first, offset, formula(scale_for, (spread,), eps)))
    with tape.recording(False):
        if not is_batch:
            first, offset, square = (
                reductions.mean(each, 0, groups.wide, keepdims=True)
                for each in (first, offset, spread * spread)
            )
            spread = sqrt(square)
        if count is not None:
            count += 1
        batches = count if momentum is None else None
        new_variance = formula(_next_variance, (variance, spread, batches), momentum, groups.size)
        mean[...] = formula(_next_mean, (mean, first, offset, batches), momentum)[0]
        variance[...] = new_variance[0]
    return result
