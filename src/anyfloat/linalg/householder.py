"""Householder's QR factorization, and least squares by it, in a format. The signs are LAPACK's."""

import operator
from typing import NamedTuple

from anyfloat.core.tensor import Tensor
from anyfloat.formats import int64
from anyfloat.linalg.common import adjoint, conjugate, main_diagonal, wide
from anyfloat.linalg.elimination import as_pivots, minus_product, substituted
from anyfloat.linalg.permutations import before_later_swaps, gathered, permuted_rows, row_order
from anyfloat.linalg.triangles import Triangle
from anyfloat.linalg.windows import STEPS, indices, joined, staircase, windows
from anyfloat.ops.creation import arange, eye, zeros
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.diagonals import triu
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction import norms
from anyfloat.ops.reduction.scans import cumsum
from anyfloat.ops.stepwise import Arithmetic, selected


class _Factors(NamedTuple):
    """R, and Q as the product of reflectors `I - tau * v @ adjoint(v)` with some columns negated.

    LAPACK leaves alone a column that is reduced already. Reflecting it and changing the sign back gives the
    same, and keeps the derivative by its zeros.
    """

    #: Each step's `v`, as long as its window, and its `tau`.
    reflectors: list[tuple[Tensor, Tensor]]
    #: Whether each step's column of Q is negated, as a column of bools.
    is_negated: Tensor
    r: Tensor
    #: With column pivoting, the swaps, as `lu_factor` gives those of rows.
    pivots: Tensor | None


def _column_norms(x: Tensor) -> Tensor:
    return norms.vector_norm(x, -2, True, 2)


def _tau(alpha: Tensor, beta: Tensor) -> Tensor:
    return 1 - alpha / beta


def _vector(row: Tensor, step: Tensor, below: Tensor, beta: Tensor, tau: Tensor) -> Tensor:
    """The textbook's divisor, `alpha - beta`, could overflow where `beta` does not."""
    return selected(row == step, 1, -(below / beta) / tau)


def _negated_if(arithmetic: Arithmetic, condition: Tensor, x: Tensor) -> Tensor:
    return where(condition, arithmetic(operator.neg, x), x)


def _reflected(arithmetic: Arithmetic, vector: Tensor, tau: Tensor, x: Tensor) -> Tensor:
    products = arithmetic.folded(operator.add, arithmetic(operator.mul, conjugate(vector), x))
    return arithmetic(minus_product, x, vector, arithmetic(operator.mul, tau, products))


def _factored(arithmetic: Arithmetic, rest: Tensor, *, pivoting: bool = False) -> _Factors:
    width = rest.shape[-1]
    reflectors = []
    flags = []
    lines = []
    choices = []
    for _, steps in windows(min(rest.shape[-2:]), rest.device):
        rows, columns = indices(rest)
        for step in steps:
            rest = where(rows >= step, rest, 0)
            column = gathered(rest, step, -1)
            if pivoting:
                sizes = where(columns < step, -1, _column_norms(wide(rest.detach())))
                chosen = sizes.argmax(axis=-1, keepdims=True)
                pivot_column = gathered(rest, chosen, -1)
                rest = where(columns == chosen, column, rest)
                column = pivot_column
                choices.append(chosen)
            alpha = gathered(column, step, -2)
            below = where(rows > step, column, 0)
            norm = arithmetic.apply(_column_norms, column)
            is_zero = norm == 0
            beta = _negated_if(arithmetic, alpha.real >= 0, norm)
            divisor = where(is_zero, -1, beta)
            tau = arithmetic(_tau, where(is_zero, 1, alpha), divisor)
            vector = arithmetic(_vector, rows, step, below, divisor, tau)
            rest = _reflected(arithmetic, vector, conjugate(tau), where(columns > step, rest, 0))
            reflectors.append((vector, tau))
            flags.append((below == 0).all(-2, keepdims=True) & (alpha.imag == 0))
            lines.append(where(columns == step, beta, gathered(rest, step, -2)))
        rest = rest[..., len(steps) :, len(steps) :]
    is_negated = joined(flags, -2)
    r = _negated_if(arithmetic, is_negated, staircase(lines, -2))
    pivots = as_pivots(choices) if pivoting else None
    if pivots is not None:
        r = gathered(r, before_later_swaps(pivots, width), -1)
    return _Factors(reflectors, is_negated, triu(r), pivots)


def _times_q(arithmetic: Arithmetic, factors: _Factors, x: Tensor) -> Tensor:
    count = len(factors.reflectors)
    top = _negated_if(arithmetic, factors.is_negated, x[..., :count, :])
    rest = x[..., count:, :]
    for start in reversed(range(0, count, STEPS)):
        rest = concat([top[..., start : start + STEPS, :], rest], axis=-2)
        for vector, tau in reversed(factors.reflectors[start : start + STEPS]):
            rest = _reflected(arithmetic, vector, tau, rest)
    return rest


def _times_q_adjoint(arithmetic: Arithmetic, factors: _Factors, rest: Tensor) -> tuple[Tensor, Tensor]:
    """Give the rows that R has too, and the others."""
    tops = []
    for start in range(0, len(factors.reflectors), STEPS):
        reflectors = factors.reflectors[start : start + STEPS]
        for vector, tau in reflectors:
            rest = _reflected(arithmetic, vector, conjugate(tau), rest)
        tops.append(rest[..., : len(reflectors), :])
        rest = rest[..., len(reflectors) :, :]
    return _negated_if(arithmetic, factors.is_negated, concat(tops, axis=-2)), rest


def _padded(x: Tensor, height: int) -> Tensor:
    below = zeros((*x.shape[:-2], height - x.shape[-2], x.shape[-1]), x.dtype, device=x.device)
    return concat([x, below], axis=-2)


def qr(arithmetic: Arithmetic, x: Tensor, *, complete: bool) -> tuple[Tensor, Tensor]:
    x = arithmetic.rounded(x)
    *batch, height, width = x.shape
    inner = height if complete else min(height, width)
    identity = broadcast_to(eye(height, inner, dtype=x.dtype, device=x.device), (*batch, height, inner))
    if not x.size:
        return identity, x[..., :inner, :]
    factors = _factored(arithmetic, x)
    return _times_q(arithmetic, factors, identity), _padded(factors.r, inner)


def _squared_magnitude(x: Tensor) -> Tensor:
    return (conjugate(x) * x).real


def lstsq(
    arithmetic: Arithmetic, left: Tensor, right: Tensor, *, tolerance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The shortest solution, the squared residuals and the rank, by a complete orthogonal decomposition."""
    left = arithmetic.rounded(left)
    rest = arithmetic.rounded(right[:, None] if right.ndim == 1 else right)
    height, width = left.shape
    if left.size:
        factors = _factored(arithmetic, left, pivoting=True)
        assert factors.pivots is not None
        sizes = abs(wide(main_diagonal(factors.r).detach()))
        kept = (cumsum(sizes <= sizes[0] * tolerance, 0) == 0)[:, None]
        rank = reductions.sum(kept, None, int64)
        projected, rest = _times_q_adjoint(arithmetic, factors, rest)
        solution = _shortest(arithmetic, where(kept, factors.r, 0), where(kept, projected, 0), rank)
        solution = permuted_rows(solution, row_order(factors.pivots, width, inverse=True))
        rest = concat([where(kept, 0, projected), rest])
    else:
        solution = left.mT @ rest
        rank = zeros((), int64, device=left.device)
    if height > width:
        squares = arithmetic.folded(operator.add, arithmetic(_squared_magnitude, rest))[0]
    else:
        squares = zeros(0, rest.real.dtype, device=left.device)
    return solution[:, 0] if right.ndim == 1 else solution, squares, rank


def _shortest(arithmetic: Arithmetic, r: Tensor, right: Tensor, rank: Tensor) -> Tensor:
    """The shortest solution of a triangular system whose rows from `rank` on are zeros.

    It comes from the QR factors of the adjoint. With the first `rank` rows and columns of that reversed,
    only the dependent columns are left to eliminate, so a square of full rank stays as it is.
    """
    height, width = r.shape
    index = arange(width, device=r.device)
    order = where(index < rank, rank - 1 - index, index)
    turned = permuted_rows(adjoint(permuted_rows(r, order[:height])), order)
    factors = _factored(arithmetic, turned)
    is_filler = (index[:height, None] == index[:height]) & (index[:height] >= rank)
    triangle = where(is_filler, 1, factors.r)
    solution = substituted(arithmetic, triangle, permuted_rows(right, order[:height]), Triangle(False, 2))
    return permuted_rows(_times_q(arithmetic, factors, _padded(solution, width)), order)
