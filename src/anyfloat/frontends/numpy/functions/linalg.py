"""Products, and `numpy.linalg`."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.numpy.functions.manipulation import ravel
from anyfloat.frontends.numpy.operands import Array, Arrays, DType, Operand, Unsupported, as_tensor
from anyfloat.frontends.numpy.outputs import check_casting
from anyfloat.frontends.numpy.table import delegate, implements

delegate(np.linalg, af.linalg, "cholesky det diagonal inv matrix_norm matrix_transpose norm")
delegate(np.linalg, af.linalg, "slogdet svdvals trace vector_norm")
delegate(np.linalg, af.linalg, "cross matmul outer solve tensordot vecdot", operands=2)
delegate(np, af, "kron outer tensordot", operands=2)


@implements(np.dot)
def dot(a: Operand, b: Operand) -> Tensor:
    return af.dot(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else af.multiply(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Tensor:
    return af.vecdot(ravel(a), ravel(b))


@implements(np.inner)
def inner(a: Operand, b: Operand) -> Tensor:
    return af.tensordot(a, b, ([-1], [-1])) if np.ndim(a) and np.ndim(b) else af.multiply(a, b)


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    left = af.moveaxis(a, axisa, -1)
    right = af.moveaxis(b, axisb, -1)
    if 2 in (left.shape[-1], right.shape[-1]):
        raise Unsupported("vectors of two elements")
    return af.moveaxis(af.linalg.cross(left, right), -1, axisc)


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: DType = None, casting: str = "safe") -> Tensor:
    """The order of the products is always chosen, unless `optimize` gives a path."""
    has_subscripts = isinstance(operands[0], str)
    places = range(1, len(operands)) if has_subscripts else range(0, len(operands) - 1, 2)
    given = [as_tensor(each, operands) if n in places else each for n, each in enumerate(operands)]
    if casting != "safe" or dtype:
        for n in places:
            source = given[n].dtype
            if casting == "safe" and dtype and not af.can_cast(source, dtype):
                raise af.OperandError(
                    f"numpy.einsum: {dtype} does not hold {source}; give casting='same_kind'"
                )
            check_casting("numpy.einsum", source, dtype or source, "unsafe" if casting == "safe" else casting)
            given[n] = af.astype(given[n], dtype or source, copy=False)
    return af.einsum(*given, optimize=optimize if isinstance(optimize, list) else True)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Arrays) -> Tensor:
    if len(arrays) < 2:
        raise af.ArgumentError(f"numpy.linalg.multi_dot: needs two operands or more, got {len(arrays)}")
    if len(arrays) == 2:
        return af.dot(*arrays)
    labels = [[n, n + 1] for n in range(len(arrays))]
    kept = [0, len(arrays)]
    for end in (0, -1):
        if arrays[end].ndim == 1:
            del labels[end][end], kept[end]
    return af.einsum(*(each for pair in zip(arrays, labels, strict=True) for each in pair), kept)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Tensor:
    return af.linalg.matrix_power(a, n)


def _as_read(a: Tensor, UPLO: str) -> Tensor:
    """A matrix whose lower triangle, which is what our ops read, is the one that was asked for."""
    if UPLO.upper() not in ("L", "U"):
        raise af.ArgumentError(f"numpy.linalg.eigh: UPLO must be 'L' or 'U', got {UPLO!r}")
    return a if UPLO.upper() == "L" else af.conj(af.matrix_transpose(a))


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Any:
    return af.linalg.eigh(_as_read(a, UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Tensor:
    return af.linalg.eigvalsh(_as_read(a, UPLO))


def _is_real(a: Tensor, eigenvalues: Tensor) -> bool:
    """NumPy gives real results for a real matrix whose eigenvalues are all real."""
    return a.dtype.kind != "c" and not af.any(af.imag(eigenvalues))


@implements(np.linalg.eig)
def eig(a: Array) -> Any:
    result = af.linalg.eig(a)
    return type(result)(*map(af.real, result)) if _is_real(a, result[0]) else result


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Tensor:
    values = af.linalg.eigvals(a)
    return af.real(values) if _is_real(a, values) else values


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"mode={mode!r}")
    return af.linalg.qr(a)[1] if mode == "r" else af.linalg.qr(a, mode=mode)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return af.linalg.svd(a, full_matrices=full_matrices) if compute_uv else af.linalg.svdvals(a)


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Tensor, ...]:
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for the machine's precision
        rcond = af.finfo(af.float64).eps / 2
    return tuple(af.linalg.lstsq(a, b, rcond))


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Operand = None, rtol: Operand = 1e-15) -> Tensor:
    return af.linalg.pinv(a, rtol=rtol if rcond is None else rcond)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Operand = None, rtol: Operand = None) -> Any:
    if tol is not None and rtol is not None:
        raise af.ArgumentError("numpy.linalg.matrix_rank: give tol or rtol, and not both")
    if A.ndim < 2:
        return int(af.any(A))
    if tol is None:
        return af.linalg.matrix_rank(A, rtol=rtol)
    return af.count_nonzero(af.linalg.svdvals(A) > (tol[..., None] if isinstance(tol, Tensor) else tol), -1)


@implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Tensor:
    if p in (None, 2, -2):
        values = af.linalg.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return af.where(values[..., 0] == 0, af.inf, ratio)
    try:
        inverse = af.linalg.inv(x)
    except af.LinAlgError:
        raise Unsupported("a singular matrix") from None
    return af.linalg.matrix_norm(x, ord=p) * af.linalg.matrix_norm(inverse, ord=p)
