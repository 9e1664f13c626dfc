"""A Hessian, ordered and factored for error feedback."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import LinAlgError
from anyfloat.formats import Format

Array = NDArray[np.float64]

#: The diagonal is raised by the first share of its median, and by the second of itself. The second covers the
#: rounding errors of a singular Hessian that was summed in float32.
_DAMPING = 0.01
_RELATIVE_DAMPING = 1e-4
#: Each further try has ten times the damping.
_TRIES = 3
#: A triangular matrix up to this order is inverted by LAPACK, and a larger one by halves.
_SMALL = 96


class Factor:
    """With its rows and columns in `order`, the damped Hessian is `scale * inv(U) @ diag(d) @ inv(U).T`.

    U is `feedback`, which is unit upper triangular, and d is `pivots`. If column i is rounded with an error
    e, taking `e * U[i, j]` from each later column j makes up for it best, and `d[i] * e**2` is lost.
    """

    def __init__(self, hessian: Tensor, widths: tuple[int, ...], wide: Format, damping: float = 0) -> None:
        """Columns that matter most come first, but each group of one of the `widths` stays together."""
        values = np.asarray(hessian.detach().to_device("cpu").astype(af.float64))
        diagonal = values.diagonal()
        if not np.isfinite(values).all() or (diagonal < 0).any():
            raise _refusal()
        self.scale = float(np.median(diagonal[diagonal > 0])) if diagonal.any() else 1.0
        self.order = _ordered(diagonal, np.arange(len(diagonal)), widths)
        backwards = self.order[::-1]
        lower = _cholesky(values[backwards][:, backwards] / self.scale, max(damping, _DAMPING))
        upper = lower[::-1, ::-1]
        roots = upper.diagonal()
        device = hessian.device
        self.pivots = af.asarray(roots**2, wide).to_device(device)
        self.feedback = _inverse(af.asarray(upper / roots, wide)).to_device(device)
        self._indices = af.asarray(self.order, af.int32, device=device)
        self._positions = af.asarray(np.argsort(self.order), af.int32, device=device)

    def sorted(self, matrix: Tensor) -> Tensor:
        """The columns of a matrix as rows, in `order`."""
        return af.take(af.ascontiguousarray(matrix.T), self._indices, axis=0)

    def unsorted(self, columns: Tensor) -> Tensor:
        return af.take(columns, self._positions, axis=0).T

    def costs(self, hessian: Tensor) -> Tensor:
        """What a squared rounding error in each column loses under a Hessian, such as the undamped one."""
        ordered = self.sorted(self.sorted(hessian))
        return self.unsorted(af.einsum("ij,ij->i", self.feedback @ ordered, self.feedback)[:, None])[0]

    def divided(self, matrix: Tensor) -> Tensor:
        """A matrix times the inverse of the damped Hessian."""
        half = self.feedback @ self.sorted(matrix) / (self.pivots[:, None] * self.scale)
        return self.unsorted(self.feedback.T @ half)


def _refusal() -> LinAlgError:
    return LinAlgError(
        "quantize: the hessian must be finite, symmetric and positive semidefinite, as x.T @ x is for a "
        "layer's inputs x"
    )


def _ordered(diagonal: Array, columns: NDArray[np.intp], widths: tuple[int, ...]) -> NDArray[np.intp]:
    if not widths:
        return columns[np.argsort(-diagonal[columns], kind="stable")]
    groups = np.split(columns, range(widths[0], len(columns), widths[0]))
    groups.sort(key=lambda each: -diagonal[each].mean())
    return np.concatenate([_ordered(diagonal, each, widths[1:]) for each in groups])


def _cholesky(matrix: Array, damping: float) -> Array:
    diagonal = matrix.diagonal().copy()
    roots = np.sqrt(diagonal + _DAMPING)
    if (abs(matrix - matrix.T) > 0.01 * np.outer(roots, roots)).any():
        raise _refusal()
    for tries in range(_TRIES):
        np.fill_diagonal(matrix, diagonal + 10**tries * (damping + _RELATIVE_DAMPING * diagonal))
        try:
            return np.asarray(np.linalg.cholesky(matrix), np.float64)
        except np.linalg.LinAlgError:
            continue
    raise _refusal()


def _inverse(upper: Tensor) -> Tensor:
    if len(upper) <= _SMALL:
        return af.triu(af.linalg.inv(upper))
    half = len(upper) // 2
    result = af.zeros_like(upper)
    result[:half, :half] = _inverse(upper[:half, :half])
    result[half:, half:] = _inverse(upper[half:, half:])
    result[:half, half:] = -(result[:half, :half] @ upper[:half, half:] @ result[half:, half:])
    return result
