"""`(x - mean) / sqrt(variance + eps) * weight + bias` over some axes, and its gradients.

Nothing overflows or cancels: it works on halves of the distances from each group's first element, and squares
them in units of the largest.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, arithmetic_format
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.numerics.reducers import Sum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.exp_log import rsqrt, sqrt
from anyfloat.ops.elementwise.trigonometry import hypot
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.multipass import Fold, RowAxes
from anyfloat.ops.reduction.scaling import scaled_down, scaled_up, unit_of


class Groups(NamedTuple):
    """The elements that are normalized together. Its methods on tensors are for use inside a kernel."""

    over: RowAxes
    size: int
    eps: float
    is_centred: bool
    format: Format

    @property
    def wide(self) -> Format:
        return arithmetic_format(self.format)

    def gap(self, x: Tensor, first: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
        """Half the distance from the mean, which is `first + 2 * offset`."""
        half = widened(x, self.format) * 0.5
        half = half if first is None else half - widened(first, self.format) * 0.5
        return half if offset is None else half - offset

    def mean(self, fold: Fold, x: Tensor) -> Tensor:
        return fold(Sum(self.wide), x * (1 / max(self.size, 1)))

    def offset(self, fold: Fold, x: Tensor, first: Tensor) -> Tensor:
        return self.mean(fold, self.gap(x, first))

    def spread(self, fold: Fold, x: Tensor, *centre: Tensor) -> Tensor:
        """Half the standard deviation."""
        gap = self.gap(x, *centre)
        unit = unit_of(fold, gap)
        return scaled_up(sqrt(self.mean(fold, scaled_down(gap, unit) ** 2)), unit)

    def scale(self, fold: Fold, x: Tensor, *centre: Tensor) -> Tensor:
        return scale_for(self.spread(fold, x, *centre), self.eps)

    def run(self, function: Any, *tensors: Tensor | None, axes: tuple[int, ...] | None = None) -> Tensor:
        """`function(self, fold, *tensors)` as a kernel. Those that are None stay so."""
        given = tuple([each is not None for each in tensors])

        def kernel(fold: Fold, *symbols: Tensor) -> Any:
            each = iter(symbols)
            return function(self, fold, *(next(each) if is_given else None for is_given in given))

        over = self.over if axes is None else RowAxes(self.over.op, axes)
        return over.evaluate(
            kernel, *[each for each in tensors if each is not None], key=(function, self, given)
        )


class Moments(NamedTuple):
    """The statistics of each group. With no centring, the first two are None."""

    first: Tensor | None
    offset: Tensor | None
    scale: Tensor


def scale_for(spread: Tensor, eps: float) -> Tensor:
    return 1 / hypot(spread, math.sqrt(eps) / 2)


def groups_of(
    op: str, x: Tensor, axes: tuple[int, ...], eps: float, *affine: Tensor | None, is_centred: bool = True
) -> Groups:
    return Groups(
        RowAxes(op, axes), math.prod([x.shape[n] for n in axes]), eps, is_centred, float_format(x, *affine)
    )


def first_of(groups: Groups, x: Tensor) -> Tensor | None:
    if not groups.is_centred:
        return None
    return x.detach()[tuple([slice(1 if n in groups.over.axes else None) for n in range(x.ndim)])]


def affine(standard: Tensor, weight: Tensor | None, bias: Tensor | None, format: Format) -> Tensor:
    scaled = standard if weight is None else standard * weight
    return astype(scaled if bias is None else scaled + bias, format)


def _applied(
    x: Tensor, first: Any, offset: Any, scale: Tensor, weight: Any, bias: Any, groups: Groups
) -> Tensor:
    return affine(groups.gap(x, first, offset) * scale, weight, bias, groups.format)


def _fused_forward(groups: Groups, fold: Fold, x: Tensor, first: Any, weight: Any, bias: Any) -> Tensor:
    offset: Any = None if first is None else groups.offset(fold, x, first)
    return _applied(x, first, offset, groups.scale(fold, x, first, offset), weight, bias, groups)


def standardized(
    groups: Groups, x: Tensor, weight: Tensor | None, bias: Tensor | None, moments: Moments | None = None
) -> Tensor:
    """Normalize each group of `x`, and then apply `weight` and `bias`, which broadcast to `x`.

    It is one kernel, unless the moments are to be kept for backward.
    """
    return apply(Composite(groups.over.op, _standardize), (x, weight, bias), (groups, moments))


def _standardize(
    wanted: Wanted,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: Groups,
    moments: Moments | None,
) -> tuple[Tensor, Vjp | None]:
    if moments is None:
        first = first_of(groups, x)
        if not any(wanted):
            return groups.run(_fused_forward, x, first, weight, bias), None
        offset = None if first is None else groups.run(Groups.offset, x, first)
        moments = Moments(first, offset, groups.run(Groups.scale, x, first, offset))
    result = formula(_applied, (x, *moments, weight, bias), groups)
    return result, Vjp(partial(_gradients, groups, wanted), (x, weight, *moments))


def _weight_vjp(
    groups: Groups, fold: Fold, gradient: Tensor, x: Tensor, first: Any, offset: Any, scale: Tensor
) -> Tensor:
    return fold(Sum(groups.wide), gradient * (groups.gap(x, first, offset) * scale))


def _input_vjp(
    groups: Groups,
    fold: Fold,
    gradient: Tensor,
    x: Tensor,
    weight: Any,
    first: Any,
    offset: Any,
    scale: Tensor,
) -> Tensor:
    standard = groups.gap(x, first, offset) * scale
    grad_standard = gradient if weight is None else gradient * weight
    rest = grad_standard - standard * groups.mean(fold, grad_standard * standard)
    return (rest - groups.mean(fold, grad_standard) if groups.is_centred else rest) * (scale * 0.5)


def _input_vjp_from_sums(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    first: Any,
    offset: Any,
    scale: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    groups: Groups,
) -> Tensor:
    share = 1 / max(groups.size, 1)
    standard = groups.gap(x, first, offset) * scale
    return (gradient - standard * (grad_weight * share) - grad_bias * share) * (scale * 0.5 * weight)


def _gradients(
    groups: Groups, wanted: Wanted, gradient: Tensor, x: Tensor, weight: Tensor | None, *moments: Any
) -> list[Tensor | None]:
    """The VJP of `standardized`. The tape sums what is larger than its tensor."""
    if any(tape.record_of(groups.over.op, each) for each in (gradient, x, weight)):
        return _tracked_gradients(groups, gradient, x, weight, Moments(*moments))
    grad_weight = None
    if weight is not None and wanted[1]:
        sizes = (1,) * (x.ndim - weight.ndim) + weight.shape
        axes = tuple([n for n, size in enumerate(sizes) if size == 1])
        grad_weight = groups.run(_weight_vjp, gradient, x, *moments, axes=axes)
        if wanted[0] and groups.is_centred and axes == groups.over.axes:
            # With one weight for each group, the input's gradient needs no sums of its own.
            grad_bias = reductions.sum(gradient, axes, keepdims=True)
            return [
                formula(
                    _input_vjp_from_sums, (gradient, x, weight, *moments, grad_weight, grad_bias), groups
                ),
                grad_weight,
                grad_bias,
            ]
    return [
        groups.run(_input_vjp, gradient, x, weight, *moments) if wanted[0] else None,
        grad_weight,
        gradient,
    ]


def _tracked_gradients(
    groups: Groups, gradient: Tensor, x: Tensor, weight: Tensor | None, moments: Moments
) -> list[Tensor | None]:
    """The same VJP, from ops that have gradients.

    The moments are constants here, which only bring the values near 1.
    """
    mean = partial(reductions.mean, axis=groups.over.axes, keepdims=True)
    unit = moments.scale
    near = formula(_applied, (x, *moments, None, None), groups._replace(format=groups.wide))
    near = near - mean(near) if groups.is_centred else near
    factor = rsqrt(mean(near * near) + (unit * (math.sqrt(groups.eps) / 2)) ** 2)
    standard = near * factor
    grad_standard = gradient if weight is None else gradient * weight
    rest = grad_standard - standard * mean(grad_standard * standard)
    return [
        (rest - mean(grad_standard) if groups.is_centred else rest) * (factor * unit * 0.5),
        gradient * standard,
        gradient,
    ]
