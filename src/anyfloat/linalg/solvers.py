"""Inverses, linear systems, determinants and ranks."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import faults, interception
from anyfloat.core.apply import apply, as_operand
from anyfloat.core.arrays import from_numbers
from anyfloat.core.copies import copy
from anyfloat.core.foreign import Array
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import FormatLike, arithmetic_format, float32, float64, int64, promote, real_part
from anyfloat.layout import broadcast_shapes
from anyfloat.linalg import elimination, householder
from anyfloat.linalg.common import (
    SINGULAR,
    adjoint,
    conjugate,
    decomposed,
    finite,
    lapack,
    linear_system,
    matrices,
    singular_values_of,
    wide,
)
from anyfloat.ops import stepwise
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.stepwise import Arithmetic
from anyfloat.runtime import batches
from anyfloat.runtime.devices import CPU


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@stepwise.operation
def inv(x: Tensor, /, *, compute: FormatLike | None = None) -> Tensor:
    """The inverse. A singular matrix raises `LinAlgError`.

    >>> import anyfloat as af
    >>> af.linalg.inv(af.asarray([[2, 0], [0, 3]], dtype="e4m3")).tolist()
    [[0.5, 0.0], [0.0, 0.34375]]
    """
    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run("inv", compute, elimination.inv, matrices("inv", x, square=True))
        return result
    return inverse("inv", x)


def inverse(op: str, x: Tensor) -> Tensor:
    x = matrices(op, x, square=True)

    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        inverse_h = adjoint(inv(x))
        return -(inverse_h @ gradient @ inverse_h)

    return decomposed(op, np.linalg.inv, x, (host.float_format(x), derivative), problem=SINGULAR)[0]


@stepwise.operation
def solve(x1: Tensor, x2: Tensor, /, *, compute: FormatLike | None = None) -> Tensor:
    """The `y` for which `x1 @ y` is `x2`. `x2` is a vector only if it has one axis.

    >>> import anyfloat as af
    >>> af.linalg.solve(af.asarray([[2.0, 1.0], [0.0, 4.0]]), af.asarray([4.0, 8.0])).tolist()
    [1.0, 2.0]
    """
    x1, x2 = linear_system("solve", x1, x2)
    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run("solve", compute, elimination.solve, x1, x2)
        return result
    is_vector = x2.ndim == 1

    def derivative(gradient: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        left = wide(left)
        if is_vector:
            gradient = gradient[..., None]
            right = right[:, None]
        right_gradient = solve(adjoint(left), gradient)
        left_gradient = -(right_gradient @ adjoint(solve(left, right)))
        return left_gradient, right_gradient[..., 0] if is_vector else right_gradient

    def rule(wanted: Wanted, left: Tensor, right: Tensor) -> tuple[Tensor, Vjp]:
        columns = right[:, None] if is_vector else right
        (values,) = lapack("solve", np.linalg.solve, left, columns, problem=SINGULAR)
        result = host.rounded(
            values[..., 0] if is_vector else values, host.float_format(left, right), left.device
        )
        return result, Vjp(derivative, (left, right))

    return apply(Composite("solve", rule), (x1, x2))


@stepwise.operation
def det(x: Tensor, /, *, compute: FormatLike | None = None) -> Tensor:
    """The determinant. `slogdet` reaches those that the format cannot hold.

    >>> import anyfloat as af
    >>> af.linalg.det(af.asarray([[1.0, 2.0], [3.0, 4.0]])).item()
    -2.0
    """
    x = matrices("det", x, square=True)
    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run("det", compute, elimination.det, x)
        return result
    return decomposed(
        "det",
        np.linalg.det,
        x,
        (host.float_format(x), lambda gradient, x: gradient[..., None, None] * _adjugate(adjoint(x))),
    )[0]


def _adjugates(array: Array) -> Array:
    values = np.empty_like(array)
    determinants = np.asarray(np.linalg.det(array))
    is_singular = determinants == 0
    values[~is_singular] = determinants[~is_singular][:, None, None] * np.linalg.inv(array[~is_singular])
    left, singular_values, right = np.linalg.svd(array[is_singular])
    others = np.where(np.eye(array.shape[-1], dtype=bool), 1, singular_values[:, None, :]).prod(-1)
    signs = np.linalg.det(left) * np.linalg.det(right)
    values[is_singular] = signs[:, None, None] * (left @ (others[:, :, None] * right)).conj().mT
    return values


def _adjugate(x: Tensor) -> Tensor:
    """`det(x) * inv(x)`, which exists for a singular matrix too."""

    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        result = _adjugate(x)
        inverse_h = adjoint(inverse("det", x))
        weight = (gradient * conjugate(result)).sum((-2, -1), keepdims=True)
        return weight * inverse_h - adjoint(result) @ gradient @ inverse_h

    return decomposed("det", _adjugates, x, (x.dtype, derivative))[0]


@stepwise.operation
def slogdet(x: Tensor, /, *, compute: FormatLike | None = None) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude.

    >>> import anyfloat as af
    >>> sign, logarithm = af.linalg.slogdet(-af.eye(3))
    >>> sign.item(), logarithm.item()
    (-1.0, 0.0)
    """
    x = matrices("slogdet", x, square=True)
    if stepwise.is_wanted(compute):
        return SlogdetResult(*stepwise.run("slogdet", compute, elimination.slogdet, x))

    def logarithm_vjp(gradient: Tensor, x: Tensor) -> Tensor:
        return gradient[..., None, None] * adjoint(inverse("slogdet", x))

    def sign_vjp(gradient: Tensor, x: Tensor) -> Tensor:
        if x.dtype.kind != "c":
            return x * 0
        return logarithm_vjp((gradient * slogdet(x).sign.conj()).imag * 1j, x)

    format = host.float_format(x)
    return SlogdetResult(
        *decomposed("slogdet", np.linalg.slogdet, x, (format, sign_vjp), (real_part(format), logarithm_vjp))
    )


def _tolerance(op: str, x: Tensor, rtol: Any) -> Tensor:
    """Give `rtol` as a tensor.

    Its default follows the arithmetic type, since a narrow format's epsilon gives most matrices rank 0.
    """
    if rtol is None:
        is_single = real_part(arithmetic_format(host.float_format(x))) is float32
        rtol = max(x.shape[-2:]) * float(np.finfo(np.float32 if is_single else np.float64).eps)
    given = as_operand(op, rtol)
    tolerance = copy(given.detach()) if isinstance(given, Tensor) else from_numbers(np.array(given + 0.0))
    if tolerance.dtype.kind == "c":
        raise OperandError(f"{op}: rtol must be real, got {rtol!r}")
    broadcast_shapes(op, [x.shape[:-2], tolerance.shape])
    return tolerance


def _is_counted(singular_values: Array, tolerance: Array) -> Array:
    return singular_values > singular_values[..., :1] * tolerance[..., None]


def _ranks(array: Array, tolerance: Array) -> Any:
    return _is_counted(singular_values_of(array), tolerance).sum(-1)


def _pseudo_inverses(array: Array, tolerance: Array) -> Any:
    left, singular_values, right = np.linalg.svd(finite(array), full_matrices=False)
    reciprocals = np.where(_is_counted(singular_values, tolerance), 1 / singular_values, 0)
    return ((left * reciprocals[..., None, :]) @ right).conj().mT


@operation
def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest, computed on the host.

    By default `rtol` is the longer side times the epsilon of the format's arithmetic type.

    >>> import anyfloat as af
    >>> af.linalg.matrix_rank(af.ones((3, 3))).item()
    1
    """
    x = matrices("matrix_rank", x)
    (ranks,) = lapack("matrix_rank", _ranks, x, options=[_tolerance("matrix_rank", x, rtol)])
    return host.rounded(ranks, int64, x.device)


@operation
def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The pseudo-inverse, computed on the host. It keeps the singular values that `matrix_rank` counts.

    >>> import anyfloat as af
    >>> af.linalg.pinv(af.ones((1, 4))).tolist()
    [[0.25], [0.25], [0.25], [0.25]]
    """
    x = matrices("pinv", x)
    return _pseudo_inverse(x, _tolerance("pinv", x, rtol))


def _pseudo_inverse(x: Tensor, tolerance: Tensor) -> Tensor:
    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        result = _pseudo_inverse(x, tolerance)
        if x.shape[-2] > x.shape[-1]:
            return adjoint(_wide_pinv_vjp(adjoint(gradient), adjoint(x), adjoint(result)))
        return _wide_pinv_vjp(gradient, x, result)

    output = (host.float_format(x), derivative)
    return decomposed("pinv", _pseudo_inverses, x, output, options=(tolerance,))[0]


def _wide_pinv_vjp(gradient: Tensor, x: Tensor, result: Tensor) -> Tensor:
    """The VJP of `pinv` for a wide matrix.

    It is Golub and Pereyra's formula, ordered so that each product has the shorter side.
    """
    inverse_h = adjoint(result)
    gradient_h = adjoint(gradient)
    columns = (gradient_h @ result) @ inverse_h
    rows = (inverse_h @ result) @ gradient_h
    return columns - (x @ result) @ columns + rows - (rows @ result) @ x - (inverse_h @ gradient) @ inverse_h


@stepwise.operation
def lstsq(
    x1: Tensor, x2: Tensor, /, rcond: float | None = None, *, compute: FormatLike | None = None
) -> LstsqResult:
    """The shortest `y` that brings `x1 @ y` nearest to `x2`, for one matrix.

    `rcond` is the `rtol` of `matrix_rank`. As in NumPy, the squared residuals of the columns of `x2` are
    left empty unless `x1` has full rank and more rows than columns. In a format, the rank comes from QR with
    column pivoting. There, and under `vmap`, a tall matrix of any rank has residuals.

    >>> import anyfloat as af
    >>> af.linalg.lstsq(af.ones((2, 1)), af.asarray([1.0, 4.0])).solution.tolist()
    [2.5]
    """
    x1 = matrices("lstsq", x1)
    x2 = host.operand("lstsq", x2)
    host.check_one_device("lstsq", x1, x2)
    if x1.ndim != 2 or x2.ndim not in (1, 2) or x2.shape[0] != x1.shape[0]:
        raise ShapeError(
            f"lstsq: needs shapes (M, N) and (M,) or (M, K), got {x1.shape} and {x2.shape}; see pinv"
        )
    format = host.float_format(x1, x2)
    with interception.suspended():
        tolerance = _tolerance("lstsq", x1, rcond)
        given = f"a tensor of shape {rcond.shape}" if isinstance(rcond, Tensor) else rcond
        problem = f"lstsq: rcond must be a number from 0 up, or None; got {given}"
        if tolerance.ndim:
            raise ArgumentError(problem)
        faults.raise_if(~(tolerance >= 0), ArgumentError, problem)
    if stepwise.is_wanted(compute):
        return LstsqResult(*stepwise.run("lstsq", compute, partial(_lstsq_in_format, tolerance), x1, x2))
    double = promote([format, float64])
    left, right = (astype(x, double, copy=False, device=CPU) for x in (x1, x2))
    (singular_values,) = decomposed("lstsq", singular_values_of, left, (float64, _singular_values_vjp))
    (rank,) = host.computed("lstsq", lambda *arrays: _is_counted(*arrays).sum(), singular_values, tolerance)
    solution = matmul(_pseudo_inverse(left, tolerance), right, compute=double)
    residuals = reshape(
        right - matmul(left, solution, compute=double), (x1.shape[0], math.prod(x2.shape[1:]))
    )
    squares = (conjugate(residuals) * residuals).real.sum(0)
    has_residuals = x1.shape[0] > x1.shape[1] and (batches.of(rank) or int(rank) == x1.shape[1])
    return LstsqResult(
        astype(solution, format, device=x1.device),
        astype(squares if has_residuals else squares[:0], real_part(format), device=x1.device),
        host.rounded(rank, int64, x1.device),
        host.rounded(singular_values, real_part(format), x1.device),
    )


def _singular_values_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    from anyfloat.linalg.decompositions import singular_values_vjp  # whose own VJPs need `solve`

    return singular_values_vjp(gradient, x)


def _lstsq_in_format(tolerance: Tensor, arithmetic: Arithmetic, x1: Tensor, x2: Tensor) -> tuple[Tensor, ...]:
    widest = float64 if x1.device._holds(float64) else float32
    # Nothing is computed from the singular values, so a sweep does not count them as an escape.
    with interception.watching(None):
        (singular_values,) = decomposed("lstsq", singular_values_of, x1, (widest, _singular_values_vjp))
    cutoff = astype(tolerance, float32, device=x1.device)
    return *householder.lstsq(arithmetic, x1, x2, tolerance=cutoff), singular_values
