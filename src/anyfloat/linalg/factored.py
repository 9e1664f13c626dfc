"""The LU factorization, and systems whose matrix is triangular or has been factored, as in SciPy."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import faults
from anyfloat.core.apply import apply
from anyfloat.core.foreign import Array
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import FormatLike
from anyfloat.formats.catalogue import int32
from anyfloat.layout import broadcast_shapes
from anyfloat.linalg import elimination
from anyfloat.linalg.common import (
    SINGULAR,
    adjoint,
    conjugate,
    decomposed,
    lapack,
    linear_system,
    matrices,
    wide,
)
from anyfloat.linalg.permutations import permuted_rows, row_order
from anyfloat.linalg.triangles import Triangle, lu_triangles
from anyfloat.ops import stepwise
from anyfloat.ops.creation import eye
from anyfloat.ops.elementwise.comparisons import isfinite
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.diagonals import tril, triu
from anyfloat.ops.stepwise import Arithmetic
from anyfloat.process.interrupts import imported

_TRANS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


class LUResult(NamedTuple):
    lu: Tensor
    piv: Tensor


def _routine(name: str, *arrays: Array) -> Any:
    """Give a routine of LAPACK that NumPy lacks. SciPy is slow to import, so that is done on first use."""
    return imported("scipy.linalg").get_lapack_funcs(name, arrays)


def _check_finite(op: str, *operands: Tensor) -> None:
    problem = f"{op}: an operand holds NaN or infinity; pass check_finite=False to compute with them"
    for x in operands:
        faults.raise_if(~isfinite(x).all(), ArgumentError, problem)


def _trans(op: str, given: Any) -> int:
    if not isinstance(given, int | np.integer | str) or given not in _TRANS:
        raise ArgumentError(f"{op}: trans must be 0 or 'N', 1 or 'T', or 2 or 'C'; got {given!r}")
    return _TRANS[given]


def _pair(op: str, given: Any, expected: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise OperandError(
            f"{op}: the first argument must be the pair {expected}, got {type(given).__name__}"
        )
    return given


@stepwise.operation
def lu_factor(
    a: Tensor, overwrite_a: bool = False, check_finite: bool = True, *, compute: FormatLike | None = None
) -> LUResult:
    """The LU factorization with partial pivoting, for `lu_solve`. A singular matrix raises `LinAlgError`.

    `lu` has U, and under it L without its unit diagonal. Step k swapped row k with row `piv[k]`. The operand
    is never overwritten.

    >>> import anyfloat as af
    >>> lu, piv = af.linalg.lu_factor(af.asarray([[1.0, 2.0], [3.0, 4.0]]), compute="e4m3")
    >>> lu.tolist(), piv.tolist()
    ([[3.0, 4.0], [0.34375, 0.625]], [1, 1])
    """
    a = matrices("lu_factor", a)
    if check_finite:
        _check_finite("lu_factor", a)
    if stepwise.is_wanted(compute):
        return LUResult(*stepwise.run("lu_factor", compute, elimination.lu_factor, a))
    outputs = ((host.float_format(a), _lu_vjp), (int32, _lu_vjp))
    return LUResult(*decomposed("lu_factor", _getrf, a, *outputs, problem=SINGULAR))


def _getrf(array: Array) -> tuple[Array, Array]:
    factors = np.empty_like(array)
    pivots = np.empty((*array.shape[:-2], min(array.shape[-2:])), np.int32)
    getrf = _routine("getrf", array)
    for index in np.ndindex(array.shape[:-2] if array.size else 0):
        factors[index], pivots[index], info = getrf(array[index])
        if info:
            raise np.linalg.LinAlgError
    return factors, pivots


def _lu_vjp(gradient: Tensor, x: Tensor) -> Tensor:
    factors, pivots = lu_factor(x, check_finite=False)
    height, width = x.shape[-2:]
    count = min(height, width)
    square = factors[..., :count, :count]

    def under_lower(y: Tensor) -> Tensor:
        return _on_host("lu_factor", square, y, (Triangle(True, 2, unit_diagonal=True),))

    def over_upper(y: Tensor) -> Tensor:
        return adjoint(_on_host("lu_factor", square, adjoint(y), (Triangle(False),)))

    of_lower = gradient[..., :count, :count]
    of_upper = of_lower
    if width > count:
        beyond = under_lower(gradient[..., count:])
        of_lower = of_lower - beyond @ adjoint(factors[..., count:])
    elif height > count:
        beyond = over_upper(gradient[..., count:, :])
        of_upper = of_upper - adjoint(factors[..., count:, :]) @ beyond
    lower = tril(square, k=-1) + eye(count, dtype=square.dtype, device=x.device)
    inner = tril(adjoint(lower) @ tril(of_lower, k=-1), k=-1) + triu(triu(of_upper) @ adjoint(triu(square)))
    result = over_upper(under_lower(inner))
    if height != width:
        result = concat([result, beyond], axis=-1 if width > count else -2)
    return permuted_rows(result, row_order(pivots, height, inverse=True))


def _trtrs(triangles: Sequence[Triangle], matrix: Array, right: Array) -> Array:
    batch = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2])
    matrix = np.broadcast_to(matrix, batch + matrix.shape[-2:])
    result = np.broadcast_to(right, batch + right.shape[-2:]).astype(np.result_type(matrix, right))
    trtrs = _routine("trtrs", result)
    for index in np.ndindex(batch if result.size else 0):
        square = np.asfortranarray(matrix[index], result.dtype)
        for lower, trans, unit_diagonal in triangles:
            result[index], info = trtrs(
                square, result[index], lower=lower, trans=trans, unitdiag=unit_diagonal
            )
            if info:
                raise np.linalg.LinAlgError
    return result


def _on_host(op: str, matrix: Tensor, right: Tensor, triangles: Sequence[Triangle]) -> Tensor:
    """Solve with some triangles of one matrix in turn, and round once."""

    def derivative(gradient: Tensor, matrix: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        matrix = wide(matrix)
        solutions = [right]
        for triangle in triangles:
            solutions.append(_on_host(op, matrix, solutions[-1], (triangle,)))
        parts = []
        for triangle in reversed(triangles):
            other_way = triangle._replace(trans=0 if triangle.trans else 2)
            gradient = _on_host(
                op, conjugate(matrix) if triangle.trans == 1 else matrix, gradient, (other_way,)
            )
            parts.append(triangle.part(triangle.transposed(gradient @ adjoint(solutions.pop()))))
        return -sum(parts[1:], parts[0]), gradient

    def rule(wanted: Wanted, matrix: Tensor, right: Tensor) -> tuple[Tensor, Vjp]:
        (values,) = lapack(op, partial(_trtrs, triangles), matrix, right, problem=SINGULAR)
        result = host.rounded(values, host.float_format(matrix, right), matrix.device)
        return result, Vjp(derivative, (matrix, right))

    return apply(Composite(op, rule), (matrix, right))


def _solved(
    op: str,
    matrix: Tensor,
    right: Tensor,
    triangles: Sequence[Triangle],
    compute: FormatLike | None,
    pivots: Tensor | None = None,
) -> Tensor:
    """Solve with some triangles, and swap rows by any pivots: before that or, if transposed, after."""

    def solution(arithmetic: Arithmetic | None, matrix: Tensor, right: Tensor) -> Tensor:
        is_transposed = bool(triangles[0].trans)
        columns = right[:, None] if right.ndim == 1 else right
        if pivots is not None and not is_transposed:
            columns = permuted_rows(columns, row_order(pivots, matrix.shape[-1]))
        if arithmetic:
            columns = elimination.solve_triangles(arithmetic, matrix, columns, triangles)
        else:
            columns = _on_host(op, matrix, columns, triangles)
        if pivots is not None and is_transposed:
            columns = permuted_rows(columns, row_order(pivots, matrix.shape[-1], inverse=True))
        return columns[..., 0].copy() if right.ndim == 1 else columns

    if stepwise.is_wanted(compute):
        result: Tensor = stepwise.run(op, compute, solution, matrix, right)
        return result
    return solution(None, matrix, right)


@stepwise.operation
def lu_solve(
    lu_and_piv: tuple[Tensor, Tensor],
    b: Tensor,
    trans: int | str = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`solve(a, b)` from `lu_factor(a)`. `trans` is 1 to solve with the transpose of `a`, or 2 its adjoint.

    >>> import anyfloat as af
    >>> factors = af.linalg.lu_factor(af.asarray([[0.0, 2.0], [4.0, 1.0]]))
    >>> af.linalg.lu_solve(factors, af.asarray([4.0, 6.0])).tolist()
    [1.0, 2.0]
    """
    factors, pivots = _pair("lu_solve", lu_and_piv, "(lu, piv) that lu_factor gives")
    factors, b = linear_system("lu_solve", factors, b)
    pivots = host.operand("lu_solve", pivots)
    host.check_one_device("lu_solve", factors, pivots)
    size = factors.shape[-1]
    if pivots.dtype.kind not in "iu":
        raise OperandError(f"lu_solve: piv must be the integers that lu_factor gives, got {pivots.dtype}")
    if pivots.shape[-1:] != (size,):
        raise ShapeError(
            f"lu_solve: factors of shape {factors.shape} need {size} pivots each, got {pivots.shape}"
        )
    broadcast_shapes("lu_solve", [factors.shape[:-2], pivots.shape[:-1], b.shape[:-2]])
    faults.raise_if(
        ((pivots < 0) | (pivots >= size)).any(),
        ArgumentError,
        f"lu_solve: piv must count rows from 0 to {size - 1}; subtract 1 from those of LAPACK or PyTorch",
    )
    if check_finite:
        _check_finite("lu_solve", b)
    return _solved("lu_solve", factors, b, lu_triangles(_trans("lu_solve", trans)), compute, pivots)


@stepwise.operation
def cho_solve(
    c_and_lower: tuple[Tensor, bool],
    b: Tensor,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`solve(a, b)` from a Cholesky factor of `a`, and whether that is the lower one.

    >>> import anyfloat as af
    >>> factor = af.linalg.cholesky(af.asarray([[4.0, 2.0], [2.0, 10.0]]))
    >>> af.linalg.cho_solve((factor, True), af.asarray([8.0, 22.0])).tolist()
    [1.0, 2.0]
    """
    factor, lower = _pair("cho_solve", c_and_lower, "(c, lower), such as (cholesky(a), True)")
    factor, b = linear_system("cho_solve", factor, b)
    if check_finite:
        _check_finite("cho_solve", factor, b)
    triangles = [Triangle(bool(lower), trans) for trans in ((0, 2) if lower else (2, 0))]
    return _solved("cho_solve", factor, b, triangles, compute)


@stepwise.operation
def solve_triangular(
    a: Tensor,
    b: Tensor,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    compute: FormatLike | None = None,
) -> Tensor:
    """`solve(a, b)` for the upper or `lower` triangle of `a`, whose diagonal may be taken as ones.

    `trans` is 1 or `"T"` to solve with its transpose, and 2 or `"C"` with its adjoint.

    >>> import anyfloat as af
    >>> af.linalg.solve_triangular(af.asarray([[2.0, 1.0], [9.0, 4.0]]), af.asarray([4.0, 8.0])).tolist()
    [1.0, 2.0]
    """
    a, b = linear_system("solve_triangular", a, b)
    if check_finite:
        _check_finite("solve_triangular", a, b)
    triangle = Triangle(bool(lower), _trans("solve_triangular", trans), bool(unit_diagonal))
    return _solved("solve_triangular", a, b, (triangle,), compute)
