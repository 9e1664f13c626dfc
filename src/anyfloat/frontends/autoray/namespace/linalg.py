"""`anyfloat.linalg`, with NumPy's arguments too, and with what autoray adds from SciPy and PyTorch."""

import math
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.autoray.lookup import find
from anyfloat.frontends.numpy.operands import float_format, widened
from anyfloat.linalg.permutations import row_order

#: The Pade approximant of this degree has float64's precision up to this 1-norm (Higham, 2005).
_PADE_DEGREE = 13
_PADE_NORM = 5.37
_svd = find(af.linalg, np.linalg, "svd")


def __getattr__(name: str) -> Any:
    return find(af.linalg, np.linalg, name)


def svd(a: Tensor, full_matrices: bool = False, **options: Any) -> Any:
    """autoray's SVD is the reduced one by default."""
    return _svd(a, full_matrices=full_matrices, **options)


def _check_matrices(op: str, a: Tensor, *, square: bool = False) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        expected = "square matrices" if square else "matrices"
        raise af.ShapeError(f"{op}: expected {expected}, got shape {a.shape}")


@operation
def expm(a: Tensor) -> Tensor:
    """The matrix exponential, by scaling and squaring in at least float32, and rounded once."""
    _check_matrices("expm", a, square=True)
    wide = widened(a)
    if not a.size:
        return af.astype(wide, float_format(a))
    norms = af.max(af.sum(af.abs(wide.detach()), axis=-2, keepdims=True), axis=-1, keepdims=True)
    excess = af.where(af.isfinite(norms), af.maximum(norms / _PADE_NORM, 1), 1)
    squarings = af.ceil(af.log2(excess))
    result = _pade(wide * af.exp2(-squarings))
    for done in range(int(af.max(squarings))):
        unfinished = af.where(squarings > done, result, 0)  # the square of another might overflow
        result = af.where(squarings > done, unfinished @ unfinished, result)
    return af.astype(result, float_format(a))


def _pade(a: Tensor) -> Tensor:
    identity = af.eye(a.shape[-1], dtype=a.dtype, device=a.device)
    square = a @ a

    def terms(degrees: range) -> Tensor:
        """The numerator's terms of these degrees, over the lowest power, by Horner's rule."""
        weights = [math.comb(_PADE_DEGREE, k) / math.perm(2 * _PADE_DEGREE, k) for k in degrees]
        polynomial = identity * weights.pop()
        while weights:
            polynomial = polynomial @ square + identity * weights.pop()
        return polynomial

    even = terms(range(0, _PADE_DEGREE + 1, 2))
    odd = a @ terms(range(1, _PADE_DEGREE + 1, 2))
    return af.linalg.solve(even - odd, even + odd)


@operation
def householder_product(a: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflectors that lie below the diagonal of `a`."""
    _check_matrices("householder_product", a)
    rows, columns = a.shape[-2:]
    if not tau.ndim or not rows >= columns >= tau.shape[-1]:
        raise af.ShapeError(
            "householder_product: expected no more columns than rows, and at most one factor for each; "
            f"got shapes {a.shape} and {tau.shape}"
        )
    wide = widened(a)
    result = af.broadcast_to(af.eye(rows, columns, dtype=wide.dtype, device=a.device), a.shape)
    reflectors = af.tril(wide, k=-1) + result
    for column in reversed(range(tau.shape[-1])):
        vector = reflectors[..., column : column + 1]
        result = result - tau[..., column, None, None] * vector * (af.conj(vector).mT @ result)
    return af.astype(result, float_format(a, tau))


def lu(a: Tensor, permute_l: bool = False) -> tuple[Tensor, ...]:
    """SciPy's `P, L, U` with `a = P @ L @ U`, or `P @ L` and `U`."""
    factors, pivots = af.linalg.lu_factor(a)
    rows, columns = a.shape[-2:]
    rank = min(rows, columns)
    identity = af.eye(rows, dtype=factors.dtype, device=a.device)
    lower = af.tril(factors[..., :rank], k=-1) + identity[:, :rank]
    upper = af.triu(factors[..., :rank, :])
    # Where each row ends up after the swaps.
    places = row_order(pivots, rows, inverse=True)
    if permute_l:
        return af.take_along_axis(lower, places[..., None], axis=-2), upper
    return identity[places], lower, upper
