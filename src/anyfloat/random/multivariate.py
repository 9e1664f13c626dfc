"""Distributions of vectors, which lie along the result's last axis."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import distribution
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, LinAlgError, ShapeError
from anyfloat.formats import FormatLike, float64
from anyfloat.layout import Shape
from anyfloat.numerics.random import counts as random_counts
from anyfloat.numerics.random import gamma as random_gamma
from anyfloat.numerics.random import sampling
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.arithmetic import maximum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import exp
from anyfloat.ops.interop.dtypes import finfo
from anyfloat.ops.manipulation.concat_split import concat, stack
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.random.common import Size, Source, require, shape_of
from anyfloat.random.domains import checked
from anyfloat.random.draws import Draw
from anyfloat.runtime.devices import CPU, DeviceLike


class Multivariate(Source):
    @distribution
    def dirichlet(
        self,
        alpha: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Shares that add up to 1, whose means are in proportion to the last axis of `alpha`.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).dirichlet([1, 2, 3], 5).shape
        (5, 3)
        """
        draw = Draw(
            "dirichlet", self._stream, (size, dtype, device, requires_grad), alpha=(alpha, "from zero")
        )
        weights = _vectors("dirichlet", "alpha", draw.parameters[0])
        largest = checked("dirichlet", "max(alpha)", weights.max(axis=-1), "positive", draw.wide)
        shape = (*shape_of("dirichlet", size, (largest,)), weights.shape[-1])
        # In logarithms, since every gamma sample of a vector may underflow.
        logs = draw.run(random_gamma.log_gamma, shape, weights, maximum(largest, 1.0)[..., None])
        shares = exp(logs - logs.max(axis=-1, keepdims=True))
        return draw.finished(shares / shares.sum(axis=-1, keepdims=True))

    def multinomial(
        self,
        n: Any,
        pvals: Any,
        size: Size = None,
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """How often each outcome comes up in `n` trials. The default format is int64.

        The last axis of `pvals` holds the probabilities. As in NumPy, the last outcome takes what the others
        leave.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).multinomial(10, [0.2, 0.3, 0.5], 2).sum(axis=-1).tolist()
        [10, 10]
        """
        draw = Draw(
            "multinomial",
            self._stream,
            (size, dtype, device, requires_grad),
            counts=True,
            n=(n, "whole"),
            pvals=(pvals, "probability"),
        )
        trials = draw.parameters[0]
        probabilities = _vectors("multinomial", "pvals", draw.parameters[1])
        others = probabilities[..., :-1].sum(axis=-1, keepdims=True)
        limit = 1 + max(4 * _precision(pvals), 1e-12)
        require("multinomial", "sum(pvals[..., :-1]) <= 1", lambda x: x <= limit, others)
        probabilities = concat([probabilities[..., :-1], maximum(1 - others, 0.0)], axis=-1)

        def first_half(count: Tensor, shape: Shape, first: Tensor, second: Tensor) -> Tensor:
            both = where(first + second > 0, first + second, 1.0)
            return draw.run(random_counts.binomial, shape, count, first / both, second / both)

        shape = shape_of("multinomial", size, (trials, probabilities[..., 0]))
        return _split_by_halves(draw, shape, trials, probabilities, first_half)

    def multivariate_hypergeometric(
        self,
        colors: Any,
        nsample: Any,
        size: Size = None,
        method: str = "marginals",
        *,
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """How many of each kind are among `nsample` items that are taken without replacement.

        The last axis of `colors` counts each kind. Either `method` draws alike. The default format is int64.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).multivariate_hypergeometric([4, 0, 2], 6).tolist()
        [4, 0, 2]
        """
        op = "multivariate_hypergeometric"
        check_choice(op, "method", method, ("marginals", "count"))
        draw = Draw(
            op,
            self._stream,
            (size, dtype, device, requires_grad),
            counts=True,
            colors=(colors, "whole"),
            nsample=(nsample, "whole"),
        )
        kinds = _vectors(op, "colors", draw.parameters[0])
        taken = draw.parameters[1]
        total = checked(op, "sum(colors)", kinds.sum(axis=-1), "whole", draw.wide)
        require(op, "nsample <= sum(colors)", lambda taken, total: taken <= total, taken, total)

        def first_half(count: Tensor, shape: Shape, first: Tensor, second: Tensor) -> Tensor:
            return draw.run(random_counts.hypergeometric, shape, count, first, second)

        return _split_by_halves(draw, shape_of(op, size, (taken, total)), taken, kinds, first_half)

    @distribution
    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: FormatLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Normal vectors with that mean and covariance matrix. Leading axes of both broadcast.

        `cov` is factored on the host. `check_valid` says what to do if it is not symmetric and positive
        semidefinite, within `tol` or its format's precision, relative to its largest entry.

        >>> import anyfloat as af
        >>> af.random.default_rng(0).multivariate_normal([0, 5], [[2, 1], [1, 2]], 3).shape
        (3, 2)
        """
        op = "multivariate_normal"
        check_choice(op, "check_valid", check_valid, ("warn", "raise", "ignore"))
        check_choice(op, "method", method, ("svd", "eigh", "cholesky"))
        draw = Draw(
            op, self._stream, (size, dtype, device, requires_grad), mean=(mean, "finite"), cov=(cov, "finite")
        )
        centre = _vectors(op, "mean", draw.parameters[0])
        covariance = draw.parameters[1]
        length = centre.shape[-1]
        if covariance.shape[-2:] != (length, length):
            raise ShapeError(
                f"{op}: a mean of {length} needs a cov of {length} by {length}, got shape {covariance.shape}"
            )
        shape = shape_of(op, size, (centre[..., 0], covariance[..., 0, 0]))
        tolerance = max(
            checked(op, "tol", tol, "from zero", float64).max().item(),
            4 * math.sqrt(length) * _precision(cov),
        )
        factor, is_valid = _factor(covariance.numpy(), method, tolerance)
        if not is_valid and check_valid != "ignore":
            message = f"{op}: cov is not symmetric and positive semidefinite; mend it, or raise tol"
            if check_valid == "raise":
                raise ArgumentError(message)
            warnings.warn(message, RuntimeWarning, stacklevel=3)  # past the wrapper of `distribution`
        units = draw.run(sampling.normal, (*shape, 1, length))
        spread = matmul(units, draw.placed(asarray(factor)).mT, compute=draw.wide)
        return draw.finished(spread[..., 0, :] + draw.placed(centre))


def _vectors(op: str, name: str, x: Tensor) -> Tensor:
    if not x.ndim or not x.shape[-1]:
        raise ShapeError(f"{op}: {name} needs a last axis with at least one entry, got shape {x.shape}")
    return x


def _precision(given: Any) -> float:
    """The relative step of the format that a parameter came in."""
    format = asarray(given).dtype if isinstance(given, Tensor | np.ndarray) else float64
    return finfo(format if format.kind == "f" else float64).eps


def _split_by_halves(
    draw: Draw,
    shape: Shape,
    total: Tensor,
    weights: Tensor,
    first_half: Callable[[Tensor, Shape, Tensor, Tensor], Tensor],
) -> Tensor:
    """Split a count among outcomes by halves, so that launches grow with the logarithm of their number."""
    *batch, length = weights.shape
    padding = zeros((*batch, (1 << (length - 1).bit_length()) - length), float64, device=CPU)
    level = concat([weights, padding], axis=-1)
    halves = []
    while level.shape[-1] > 1:
        halves.append((level[..., ::2], level[..., 1::2]))
        level = level[..., ::2] + level[..., 1::2]
    counts = broadcast_to(draw.placed(total)[..., None], (*shape, 1))
    for first, second in reversed(halves):
        dealt = first_half(counts, counts.shape, first, second)
        counts = stack([dealt, counts - dealt], axis=-1).reshape((*shape, 2 * first.shape[-1]))
    return draw.finished(astype(counts[..., :length], draw.format))


def _factor(covariance: np.ndarray, method: str, tolerance: float) -> tuple[np.ndarray, bool]:
    """A matrix whose product with its transpose is the covariance, and whether there is one."""
    slack = tolerance * np.abs(covariance).max(axis=(-2, -1), keepdims=True)
    is_symmetric = bool((np.abs(covariance - covariance.swapaxes(-2, -1)) <= slack).all())
    if method == "cholesky":
        try:
            return np.linalg.cholesky(covariance), is_symmetric
        except np.linalg.LinAlgError:
            raise LinAlgError(
                'multivariate_normal: "cholesky" needs a positive definite cov; use method="eigh"'
            ) from None
    # Scaled to a unit diagonal, so that a small variance is not lost beside a large one.
    deviations = np.sqrt(np.abs(np.diagonal(covariance, axis1=-2, axis2=-1)))[..., None]
    units = np.where(deviations > 0, deviations, 1.0)
    values, vectors = np.linalg.eigh(covariance / units / units.swapaxes(-2, -1))
    # The symmetric root does not depend on which eigenvectors LAPACK chose.
    root = (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.swapaxes(-2, -1)
    return deviations * root, is_symmetric and bool((np.linalg.eigvalsh(covariance) >= -slack[..., 0]).all())
