"""Weighted means, covariances and correlations. None overflows or cancels where its result is in range."""

import math
from typing import Any, NamedTuple

from anyfloat.core import faults
from anyfloat.core.arguments import as_integer, as_integers
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, arithmetic_format, float64, is_inexact, real_part
from anyfloat.layout import normalize_axes
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.creation import full
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.elementwise.exp_log import sqrt
from anyfloat.ops.elementwise.masking import harmless, weighted
from anyfloat.ops.elementwise.rounding import clip
from anyfloat.ops.interop.host import operand
from anyfloat.ops.manipulation.concat_split import join
from anyfloat.ops.manipulation.diagonals import diagonal
from anyfloat.ops.manipulation.views import broadcast_to, moveaxis, reshape, squeeze
from anyfloat.ops.operands import beside, float_result, real_tensor
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction.basic import Axes, checked_axes
from anyfloat.ops.reduction.scaling import integer_gap, scaled_down


def _weighted_mean(op: str, x: Tensor, weights: Tensor, axes: Axes, wide: Format) -> tuple[Tensor, Tensor]:
    """The mean and the sum of the weights, with their axes kept."""
    weight_sum = reductions.sum(
        weights, axes, wide if weights.dtype.kind == "c" else real_part(wide), keepdims=True
    )
    faults.raise_if(reductions.any(weight_sum == 0), ArgumentError, f"{op}: the weights add up to 0")
    # A power of two that brings the sum below 1 changes no digit.
    factor = scaled_down(0.5, abs(weight_sum.detach()))
    terms = evaluate(
        lambda x, weights, factor: weighted(weights * factor, astype(x, wide)), x, weights, factor
    )
    return reductions.sum(terms, axes, keepdims=True) / (weight_sum * factor), weight_sum


@operation
def average(
    x: Tensor, /, axis: Axes = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The weighted `mean` along some axes, and with `returned` the sum of the weights too.

    `weights` have the shape of `x`, or that of the axes. Their sum is not rounded to a narrow format.

    >>> import anyfloat as af
    >>> af.average(af.asarray([1, 2, 4], dtype="e4m3"), weights=[2, 1, 1]).item()
    2.0
    """
    x = operand("average", x)
    axes = checked_axes("average", axis, x.ndim)
    format = float_result(x, weights)
    wide = arithmetic_format(format)
    if weights is None:
        mean = reductions.mean(x, axes, keepdims=True)
        weight_sum = full((), math.prod(x.shape[each] for each in axes), real_part(wide), device=x.device)
    else:
        weights = beside("average", weights, x)
        if weights.shape != x.shape:
            order = (
                axes
                if axis is None
                else normalize_axes("average", as_integers("average", "axis", axis), x.ndim)
            )
            if weights.shape != tuple(x.shape[each] for each in order):
                raise ShapeError(
                    f"average: the weights must have shape {x.shape}, or that of axes {order}; "
                    f"got {weights.shape}"
                )
            padded = reshape(weights, weights.shape + (1,) * (x.ndim - len(order)))
            weights = moveaxis(padded, range(len(order)), order)
        mean, weight_sum = _weighted_mean("average", x, weights, axes, wide)
    results = [astype(mean, format, copy=False)]
    if returned:
        results.append(broadcast_to(weight_sum, mean.shape).copy())
    results = results if keepdims else [owning(squeeze(each, axes)) for each in results]
    return tuple(results) if returned else results[0]


def _variables_as_rows(x: Tensor, rowvar: bool) -> Tensor:
    if x.ndim < 2:
        return reshape(x, (1, x.size))
    return x if rowvar else x.T


class _Variables(NamedTuple):
    """Observations with a row for each variable, shifted and scaled.

    Each row has its first element of nonzero weight subtracted, and is multiplied by its factor, a power of
    two.
    """

    rows: Tensor
    factors: Tensor
    format: Format
    #: For each observation, how often it was made and how much it counts. None if all are alike.
    weights: tuple[Tensor, Tensor] | None

    @staticmethod
    def of(
        op: str, x: Tensor, y: Tensor | None, rowvar: bool, fweights: Any = None, aweights: Any = None
    ) -> "_Variables":
        x = operand(op, x)
        given = [x] if y is None else [x, beside(op, y, x)]
        parts = [_variables_as_rows(each, rowvar) for each in given]
        if any(each.ndim > 2 or not 0 < each.shape[1] == parts[0].shape[1] for each in parts):
            raise ShapeError(
                f"{op}: needs vectors or matrices with one number of observations, above 0; got shapes "
                f"{' and '.join(str(each.shape) for each in given)}"
            )
        format = float_result(x, y)
        wide = arithmetic_format(format)
        weights = None
        is_hidden = None
        origin: slice | Tensor = slice(1)
        if fweights is not None or aweights is not None:
            weights = (
                _observation_weights("fweights", fweights, parts[0], real_part(wide)),
                _observation_weights("aweights", aweights, parts[0], real_part(wide)),
            )
            is_hidden = (weights[0] == 0) | (weights[1] == 0)
            origin = reductions.argmin(is_hidden, keepdims=True)
        if real_part(wide) is not float64:  # integers are subtracted before they are rounded
            parts = [each if is_inexact(each.dtype) else integer_gap(each, each[:, origin]) for each in parts]
        rows = join(op, [astype(each, wide, copy=False) for each in parts], 0)
        sizes = abs(rows.detach())
        sizes = sizes if is_hidden is None else where(is_hidden, 0, sizes)
        factors = scaled_down(1.0, reductions.max(sizes, 1, keepdims=True))
        deviations = evaluate(
            lambda x, first, factor: x * factor - first * factor, rows, rows.detach()[:, origin], factors
        )
        deviations = deviations if is_hidden is None else evaluate(harmless, deviations, is_hidden)
        return _Variables(deviations, factors, format, weights)

    def scatter_matrix(self, weights: Tensor | None = None) -> Tensor:
        """The scatter matrix: the sums of the products of the rows' deviations from their means."""
        wide = self.rows.dtype
        if weights is None:
            deviations = self.rows - reductions.mean(self.rows, 1, keepdims=True)
            left = deviations
        else:
            deviations = self.rows - _weighted_mean("cov", self.rows, weights[None], 1, wide)[0]
            left = weighted(weights, deviations)
        return matmul(left, (conj(deviations) if wide.kind == "c" else deviations).T, compute=wide)


def _observation_weights(name: str, given: Any, rows: Tensor, format: Format) -> Tensor:
    if given is None:
        return broadcast_to(full((), 1, format, device=rows.device), rows.shape[1:])
    weights = real_tensor("cov", beside("cov", given, full((), 0, format, device=rows.device)))
    if weights.shape != rows.shape[1:]:
        raise ShapeError(f"cov: {name} must have shape {rows.shape[1:]}, got {weights.shape}")
    faults.raise_if(reductions.any(weights < 0), ArgumentError, f"cov: {name} cannot be negative")
    return astype(weights, format, copy=False)


@operation
def cov(
    x: Tensor,
    /,
    y: Tensor | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Tensor:
    """The covariances of the rows of `x` and `y`, or without `rowvar` of their columns.

    It divides by the number of observations less `ddof`, by default 1, or 0 with `bias`, and is NaN if
    that leaves nothing. `fweights` say how often each was made, and `aweights` how much it counts.

    >>> import anyfloat as af
    >>> af.cov(af.asarray([[0, 1, 2], [4, 2, 0]]) + 2**40).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    variables = _Variables.of("cov", x, y, rowvar, fweights, aweights)
    rows, factors, format, given = variables
    correction = int(not bias) if ddof is None else as_integer("cov", "ddof", ddof)
    if given is None:
        ones = _observation_weights("", None, rows, real_part(rows.dtype))
        frequencies = ones
        importances = ones
    else:
        frequencies, importances = given
    weights = frequencies * importances
    dof = weights.sum() - correction * ((weights * importances).sum() / weights.sum())
    scatter = variables.scatter_matrix(weights if given else None)

    def scaled(moment: Tensor, dof: Tensor, first: Tensor, second: Tensor) -> Tensor:
        # Factors on both sides of 1 meet first, or a step could leave the range that the result is in.
        is_mixed = (first < 1) != (second < 1)
        share = moment / where(dof > 0, dof, math.nan)
        return astype(share / where(is_mixed, first * second, first) / where(is_mixed, 1, second), format)

    return owning(squeeze(evaluate(scaled, scatter, dof, factors, factors.T)))


@operation
def corrcoef(x: Tensor, /, y: Tensor | None = None, rowvar: bool = True) -> Tensor:
    """Pearson's correlations of the rows of `x` and `y`, or without `rowvar` of their columns.

    >>> import anyfloat as af
    >>> af.corrcoef(af.asarray([1, 2, 3], dtype="bf16"), af.asarray([4, 0, 2], dtype="bf16")).tolist()
    [[1.0, -0.5], [-0.5, 1.0]]
    """
    variables = _Variables.of("corrcoef", x, y, rowvar)
    scatter = variables.scatter_matrix()
    squares = diagonal(scatter).real

    def correlation(moment: Tensor, first: Tensor, second: Tensor) -> Tensor:
        ratio = moment / sqrt(first * second)
        return astype(ratio if ratio.dtype.kind == "c" else clip(ratio, -1, 1), variables.format)

    return owning(squeeze(evaluate(correlation, scatter, squares[:, None], squares)))
