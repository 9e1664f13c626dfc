"""Decompositions and solvers.

A singular matrix raises `LinAlgError` at once, so the `info` of an `_ex` op is always 0.
"""

from functools import partial
from typing import Any

import anyfloat as af
from anyfloat import linalg
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Thunk
from anyfloat.frontends.torch.aten.table import op, preserved
from anyfloat.linalg.common import adjoint


def _info(x: Tensor) -> Thunk:
    return lambda: af.zeros(x.shape[:-2], af.int32, device=x.device)


def _nothing(x: Tensor) -> Thunk:
    return lambda: af.zeros(0, device=x.device)


def _no_factors() -> Tensor:
    raise af.OperandError(
        "the graph reads the LU factors of a determinant or a solve, which anyfloat does not give. PyTorch's "
        "backward pass does that; take the gradient through af.from_torch instead"
    )


@op("_linalg_check_errors")
def check_errors(info: Tensor, api_name: str, *, is_matrix: bool) -> None:
    """The op that gave `info` has raised already, if there was cause."""


@op("_linalg_det")
def det(A: Tensor) -> tuple[Tensor, Thunk, Thunk]:
    return linalg.det(A), _no_factors, _no_factors


@op("_linalg_slogdet")
def slogdet(A: Tensor) -> tuple[Tensor | Thunk, ...]:
    return *linalg.slogdet(A), _no_factors, _no_factors


@op("linalg_inv_ex")
def inv(A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Thunk]:
    return linalg.inv(A), _info(A)


@op("_linalg_solve_ex")
def solve(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor | Thunk, ...]:
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        result = linalg.solve(A, B[..., None])[..., 0]
    else:
        result = linalg.solve(A, B) if left else linalg.solve(A.mT, B.mT).mT
    return result, _no_factors, _no_factors, _info(A)


@op("linalg_solve_triangular")
def solve_triangular(
    self: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    solved = partial(
        linalg.solve_triangular, lower=not upper, unit_diagonal=unitriangular, check_finite=False
    )
    return solved(self, B) if left else solved(self, B.mT, trans="T").mT


@op("linalg_cholesky_ex")
def cholesky(self: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Thunk]:
    return linalg.cholesky(self, upper=upper), _info(self)


# Decomposed, these would leave a check with side effects in the graph, or ask for LU factors.
preserved("linalg_det")(lambda A: det(A)[0])
preserved("linalg_slogdet")(lambda A: slogdet(A)[:2])
preserved("linalg_inv")(lambda A: inv(A)[0])
preserved("linalg_solve")(lambda A, B, *, left=True: solve(A, B, left=left)[0])
preserved("linalg_cholesky")(lambda self, *, upper=False: cholesky(self, upper=upper)[0])


@op("cholesky_solve")
def cholesky_solve(self: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    return linalg.cho_solve((input2, not upper), self, check_finite=False)


@op("linalg_qr")
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor | Thunk, Tensor]:
    q, r = linalg.qr(A, mode="reduced" if mode == "r" else mode)
    return _nothing(A) if mode == "r" else q, r


@op("_linalg_svd")
def svd(
    A: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: Any = None
) -> tuple[Any, ...]:
    if compute_uv:
        return tuple(linalg.svd(A, full_matrices=full_matrices))
    return _nothing(A), linalg.svdvals(A), _nothing(A)


@op("_linalg_eigh")
def eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> tuple[Any, ...]:
    lower = A if UPLO.upper() == "L" else adjoint(A)
    return tuple(linalg.eigh(lower)) if compute_v else (linalg.eigvalsh(lower), _nothing(A))


@op("linalg_eig")
def eig(self: Tensor) -> tuple[Tensor, ...]:
    return tuple(linalg.eig(self))


@preserved("linalg_cross")
def cross(self: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return linalg.cross(*af.broadcast_arrays(self, other), axis=dim % self.ndim - self.ndim)


@op("linalg_pinv.atol_rtol_tensor")
def pinv(
    self: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    matrix = af.tril(self) + adjoint(af.tril(self, -1)) if hermitian else self
    if atol is None or not self.size:
        return linalg.pinv(matrix, rtol=rtol)
    default = af.where(atol > 0, 0, af.finfo(self.dtype).eps * max(self.shape[-2:]))
    largest = linalg.svdvals(matrix.detach())[..., 0]
    relative = af.where(largest > 0, atol / largest, 0)
    return linalg.pinv(matrix, rtol=af.maximum(relative, default if rtol is None else rtol))
