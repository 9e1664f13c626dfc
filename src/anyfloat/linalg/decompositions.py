"""Matrix decompositions. On the host, the VJPs are those of PyTorch, with one for each result."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from anyfloat.core.arguments import check_choice
from anyfloat.core.foreign import Array
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.formats import FormatLike, real_part
from anyfloat.linalg import elimination, householder
from anyfloat.linalg.common import (
    adjoint,
    conjugate,
    decomposed,
    finite,
    matrices,
    singular_values_of,
)
from anyfloat.linalg.products import diagonal
from anyfloat.linalg.solvers import solve
from anyfloat.ops import stepwise
from anyfloat.ops.creation import arange, eye
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isnan, where
from anyfloat.ops.interop import host


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _on_diagonal(x: Tensor) -> Tensor:
    return eye(x.shape[-1], dtype="bool", device=x.device)


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with the diagonal halved."""
    index = arange(x.shape[-1], device=x.device)
    return where(index[:, None] > index, x, where(_on_diagonal(x), x * 0.5, 0))


def _divide_by_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Divide element (i, j) by `values[j] - values[i]`, and put zeros on the diagonal."""
    mask = _on_diagonal(x)
    return where(mask, 0, x / where(mask, 1, values[..., None, :] - values[..., None]))


def _skew(x: Tensor) -> Tensor:
    return x - adjoint(x)


def _divide_by_adjoint(x: Tensor, square: Tensor) -> Tensor:
    """`x @ inv(adjoint(square))`."""
    return adjoint(solve(square, adjoint(x)))


@stepwise.operation
def cholesky(x: Tensor, /, *, upper: bool = False, compute: FormatLike | None = None) -> Tensor:
    """The lower triangular `L` for which `L @ conj(L).mT` is `x`, or its adjoint.

    Only that triangle of `x` is read. A matrix that is not positive definite raises `LinAlgError`.

    >>> import anyfloat as af
    >>> af.linalg.cholesky(af.asarray([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    x = matrices("cholesky", x, square=True)
    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run("cholesky", compute, partial(elimination.cholesky, upper=upper), x)
        return result
    problem = "a matrix is not positive definite; add to its diagonal, or see eigh"

    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        factor = cholesky(x, upper=upper)
        if upper:
            upper_factor = factor
            gradient = adjoint(gradient)
        else:
            upper_factor = adjoint(factor)
        half = _lower_half(upper_factor @ gradient)
        return _divide_by_adjoint(solve(upper_factor, (half + adjoint(half)) * 0.5), upper_factor)

    return decomposed(
        "cholesky",
        partial(np.linalg.cholesky, upper=bool(upper)),
        x,
        (host.float_format(x), derivative),
        problem=problem,
    )[0]


@stepwise.operation
def qr(x: Tensor, /, *, mode: str = "reduced", compute: FormatLike | None = None) -> QRResult:
    """`Q` with orthonormal columns and an upper triangular `R` whose product is `x`.

    With `mode="complete"`, `Q` is square.

    >>> import anyfloat as af
    >>> abs(af.linalg.qr(af.asarray([[3.0], [4.0]])).R).tolist()
    [[5.0]]
    """
    x = matrices("qr", x)
    check_choice("qr", "mode", mode, ("reduced", "complete"))
    if stepwise.is_wanted(compute):
        return QRResult(*stepwise.run("qr", compute, partial(householder.qr, complete=mode == "complete"), x))
    rows, columns = x.shape[-2:]

    def derivative(gradient: Tensor, x: Tensor, is_of_q: bool) -> Tensor:
        if mode == "complete" and rows > columns:
            raise GradientError(
                f"qr: the complete factors of {rows} x {columns} matrices have no derivative; "
                'use mode="reduced"'
            )
        q, r = qr(x)
        inner = adjoint(q) @ gradient if is_of_q else -(gradient @ adjoint(r))
        if rows >= columns:
            half = _lower_half(adjoint(inner))
            correction = q @ (half + adjoint(half))
            return _divide_by_adjoint(gradient - correction if is_of_q else -correction, r)
        first = _divide_by_adjoint(q @ _lower_half(_skew(inner)), r[..., :rows])
        padded = first @ eye(rows, columns, dtype=first.dtype, device=x.device)
        return padded if is_of_q else padded + q @ gradient

    format = host.float_format(x)
    return QRResult(
        *decomposed(
            "qr",
            lambda array: np.linalg.qr(array, "reduced" if mode == "reduced" else "complete"),
            x,
            (format, lambda gradient, x: derivative(gradient, x, True)),
            (format, lambda gradient, x: derivative(gradient, x, False)),
        )
    )


@operation
def eigh(x: Tensor, /) -> EigResult:
    """A Hermitian matrix's eigenvalues, ascending, and its eigenvectors as columns, computed on the host.

    Only the lower triangle is read.

    >>> import anyfloat as af
    >>> af.linalg.eigh(af.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    x = matrices("eigh", x, square=True)
    format = host.float_format(x)
    return EigResult(
        *decomposed(
            "eigh", np.linalg.eigh, x, (real_part(format), _eigh_values_vjp), (format, _eigh_vectors_vjp)
        )
    )


@operation
def eigvalsh(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eigh` alone.

    >>> import anyfloat as af
    >>> af.linalg.eigvalsh(af.asarray([[2.0, 1.0], [1.0, 2.0]])).tolist()
    [1.0, 3.0]
    """
    x = matrices("eigvalsh", x, square=True)
    output = (real_part(host.float_format(x)), _eigh_values_vjp)
    return decomposed("eigvalsh", np.linalg.eigvalsh, x, output)[0]


def _eigh_values_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    vectors = eigh(x).eigenvectors
    return (vectors * gradient[..., None, :]) @ adjoint(vectors)


def _eigh_vectors_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    values, vectors = eigh(x)
    return vectors @ _divide_by_gaps(_skew(adjoint(vectors) @ gradient) * 0.5, values) @ adjoint(vectors)


@operation
def eig(x: Tensor, /) -> EigResult:
    """The eigenvalues, in no order, and unit eigenvectors as columns, computed on the host. Both are complex.

    >>> import anyfloat as af
    >>> af.linalg.eig(af.asarray([[0.0, -1.0], [1.0, 0.0]])).eigenvalues.imag.tolist()
    [1.0, -1.0]
    """
    x = matrices("eig", x, square=True)
    format = host.complex_format(x)
    return EigResult(
        *decomposed("eig", _complex_eig, x, (format, _eig_values_vjp), (format, _eig_vectors_vjp))
    )


@operation
def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eig` alone.

    >>> import anyfloat as af
    >>> af.linalg.eigvals(af.asarray([[2.0, 1.0], [0.0, 3.0]])).tolist()
    [(2+0j), (3+0j)]
    """
    x = matrices("eigvals", x, square=True)
    # Without vectors LAPACK may find another order, and the derivative needs that of eig.
    needs_order = x.requires_grad

    def eigenvalues(array: Array) -> Array:
        return _complex_eig(array)[0] if needs_order else np.linalg.eigvals(array).astype(complex)

    return decomposed("eigvals", eigenvalues, x, (host.complex_format(x), _eig_values_vjp))[0]


def _complex_eig(array: Array) -> tuple[Array, ...]:
    """NumPy's results are real if their values happen to be, and a replay needs one format."""
    return tuple(each.astype(complex) for each in np.linalg.eig(array))


def _eig_values_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    vectors_h = adjoint(eig(x).eigenvectors)
    return solve(vectors_h, gradient[..., None] * vectors_h)


def _eig_vectors_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    values, vectors = eig(x)
    vectors_h = adjoint(vectors)
    inner = vectors_h @ gradient
    # The vectors keep their length, so the part of the gradient along each is taken out.
    inner = inner - vectors_h @ (vectors * diagonal(inner).real[..., None, :])
    return solve(vectors_h, _divide_by_gaps(inner, conjugate(values)) @ vectors_h)


@operation
def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, descending singular values `S` and `Vh`, computed on the host.

    `U` and `Vh` are square, or with `full_matrices=False` such that `(U * S[..., None, :]) @ Vh` is `x`.

    >>> import anyfloat as af
    >>> U, S, Vh = af.linalg.svd(af.asarray([[3.0, 0.0, 4.0]]))
    >>> U.shape, S.tolist(), Vh.shape
    ((1, 1), [5.0], (3, 3))
    """
    x = matrices("svd", x)
    count = min(x.shape[-2:])
    format = host.float_format(x)
    vectors_vjp = partial(_singular_vectors_vjp, skips_ties=real_part(format).bits < 32)

    def factors(x: Tensor) -> SVDResult:
        left, singular_values, right = svd(x, full_matrices=full_matrices)
        return SVDResult(left[..., :count], singular_values, right[..., :count, :])

    def left_vjp(gradient: Tensor, x: Tensor) -> Tensor:
        return vectors_vjp(gradient[..., :count], *factors(x))

    def values_vjp(gradient: Tensor, x: Tensor) -> Tensor:
        left, singular_values, right = factors(x)
        # A value may have underflowed to 0. If the factors share its root, its gradient is then 0 * inf.
        is_lost = (astype(singular_values, real_part(format)) == 0) & isnan(gradient)
        return (left * where(is_lost, 0, gradient)[..., None, :]) @ right

    def right_vjp(gradient: Tensor, x: Tensor) -> Tensor:
        left, singular_values, right = factors(x)
        return adjoint(
            vectors_vjp(adjoint(gradient[..., :count, :]), adjoint(right), singular_values, adjoint(left))
        )

    return SVDResult(
        *decomposed(
            "svd",
            lambda array: np.linalg.svd(finite(array), full_matrices=bool(full_matrices)),
            x,
            (format, left_vjp),
            (real_part(format), values_vjp),
            (format, right_vjp),
        )
    )


@operation
def svdvals(x: Tensor, /) -> Tensor:
    """The singular values of `svd` alone.

    >>> import anyfloat as af
    >>> af.linalg.svdvals(af.asarray([[0.0, -2.0], [3.0, 0.0]])).tolist()
    [3.0, 2.0]
    """
    x = matrices("svdvals", x)
    return decomposed(
        "svdvals", singular_values_of, x, (real_part(host.float_format(x)), singular_values_vjp)
    )[0]


def singular_values_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    left, _, right = svd(x, full_matrices=False)
    return (left * gradient[..., None, :]) @ right


def _quotient(x: Tensor, divisor: Tensor) -> Tensor:
    """Divide as a pseudo-inverse does, which gives 0 where the divisor is 0."""
    is_zero = divisor == 0
    return where(is_zero, 0, x / where(is_zero, 1, divisor))


def _singular_vectors_vjp(
    gradient: Tensor, left: Tensor, singular_values: Tensor, right: Tensor, *, skips_ties: bool
) -> Tensor:
    """The gradient of a matrix, from that of its left singular vectors.

    The vectors of equal or zero singular values may turn freely among themselves, so they have no derivative.
    A narrow format's rounding makes such ties all the time, and `skips_ties` leaves their turns out.
    """
    quotient = _quotient if skips_ties else operator.truediv
    inner = adjoint(left) @ gradient
    row = singular_values[..., None, :]
    column = singular_values[..., None]
    # The usual `row / (row**2 - column**2)` in partial fractions. The two sides turn together in the first,
    # and against each other in the second, whose diagonal is half of a change of phase.
    turns = _skew(inner) * 0.5
    is_own = _on_diagonal(inner)
    together = where(is_own, 0, quotient(turns, where(is_own, 1, row - column)))
    has_no_phase = is_own & (left.dtype.kind != "c")
    result = left @ (together + quotient(turns, where(has_no_phase, 1, row + column)))
    if left.shape[-2] > left.shape[-1]:
        result = result + quotient(gradient - left @ inner, row)
    return result @ right
