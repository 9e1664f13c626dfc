"""Gaussian elimination, Cholesky's method and substitution, in a format.

All are right-looking: a step divides by its pivot, and subtracts a rounded outer product from what is left.
No value is read on the host. A pivot that fails is found after the last step.
"""

import math
import operator
from collections.abc import Sequence

from anyfloat.core import faults
from anyfloat.core.apply import apply
from anyfloat.core.formulas import traced_once
from anyfloat.core.primitives import Composite, Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.errors import LinAlgError
from anyfloat.formats import arithmetic_format, promote
from anyfloat.formats.catalogue import int32
from anyfloat.layout import broadcast_shapes
from anyfloat.linalg.common import adjoint, conjugate, main_diagonal
from anyfloat.linalg.permutations import before_later_swaps, gathered, permuted_rows, row_order
from anyfloat.linalg.triangles import Triangle, lu_triangles
from anyfloat.linalg.windows import STEPS, indices, joined, staircase, windows
from anyfloat.ops.creation import arange, eye, zeros
from anyfloat.ops.elementwise.arithmetic import sign
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.elementwise.exp_log import log, sqrt
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.diagonals import triu
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.stepwise import Arithmetic, selected


def minus_product(x: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return x - left * right


def _pivot_sizes(row: Tensor, step: Tensor, column: Tensor) -> Tensor:
    """As in LAPACK, a complex number counts as the sum of its parts' magnitudes."""
    wide = astype(column, arithmetic_format(column.dtype))
    return where(row < step, -1, abs(wide.real) + abs(wide.imag))


def _multipliers(
    row: Tensor, step: Tensor, chosen: Tensor, top: Tensor, column: Tensor, pivot: Tensor
) -> Tensor:
    """Under a pivot of zero there are only zeros, and so the elimination goes on for `det`."""
    return selected(row > step, selected(row == chosen, top, column), 0) / selected(pivot == 0, 1, pivot)


def _schur_complement(
    row: Tensor, chosen: Tensor, top: Tensor, rest: Tensor, multipliers: Tensor, pivot_row: Tensor
) -> Tensor:
    return selected(row == chosen, top, rest) - multipliers * pivot_row


def _eliminated(arithmetic: Arithmetic, x: Tensor) -> tuple[Tensor, Tensor]:
    """`lu_factor`, with no check of the pivots."""
    rest = arithmetic.rounded(x)
    height, width = x.shape[-2:]
    count = min(height, width)
    if not x.size:
        return rest, zeros((*x.shape[:-2], count), int32, device=x.device)
    choices = []
    upper = []
    lower = []
    for _, steps in windows(count, x.device):
        rows, columns = indices(rest)
        for step in steps:
            column = gathered(rest, step, -1)
            sizes = traced_once(_pivot_sizes, (int32, int32, column.dtype))(rows, step, column)
            chosen = sizes.argmax(axis=-2, keepdims=True)
            pivot_row = gathered(rest, chosen, -2)
            pivot = gathered(column, chosen, -2)
            multipliers = arithmetic(
                _multipliers, rows, step, chosen, gathered(column, step, -2), column, pivot
            )
            top = gathered(rest, step, -2)
            rest = arithmetic(
                _schur_complement, rows, chosen, top, rest, multipliers, where(columns > step, pivot_row, 0)
            )
            choices.append(chosen)
            upper.append(pivot_row)
            lower.append(multipliers)
        rest = rest[..., len(steps) :, len(steps) :]
    pivots = as_pivots(choices)
    # Only now do the later swaps reach a column of L.
    below = gathered(staircase(lower, -1), before_later_swaps(pivots, height).mT, -2)
    above = staircase(upper, -2)
    rows, columns = indices(below)
    square = where(rows[:count] > columns, below[..., :count, :], above[..., :count])
    if height > width:
        return concat([square, below[..., count:, :]], axis=-2), pivots
    return concat([square, above[..., count:]], axis=-1), pivots


def as_pivots(choices: Sequence[Tensor]) -> Tensor:
    """LAPACK's pivots, from the 1 x 1 index that each step chose in its window."""
    starts = arange(len(choices), dtype=int32, device=choices[0].device) // STEPS * STEPS
    return astype(joined(choices, -1)[..., 0, :], int32) + starts


def _check_pivots(arithmetic: Arithmetic, factor: Tensor) -> None:
    faults.raise_if(
        (main_diagonal(factor) == 0).any(),
        LinAlgError,
        f"{arithmetic.op}: a pivot is zero in {arithmetic.format}, so a matrix is singular in that format; "
        "scale the matrix, compute in a wider format, or see pinv",
    )


def lu_factor(arithmetic: Arithmetic, x: Tensor) -> tuple[Tensor, Tensor]:
    factors, pivots = _eliminated(arithmetic, x)
    _check_pivots(arithmetic, factors)
    return factors, pivots


def substituted(arithmetic: Arithmetic, matrix: Tensor, rest: Tensor, triangle: Triangle) -> Tensor:
    """Solve one triangular system whose values are in the format, a column of the matrix at a time."""
    matrix = triangle.transposed(matrix)
    is_backward = triangle.lower == bool(triangle.trans)
    if is_backward:
        matrix = matrix[..., ::-1, ::-1]
        rest = rest[..., ::-1, :]
    batch = broadcast_shapes(arithmetic.op, [matrix.shape[:-2], rest.shape[:-2]])
    rest = broadcast_to(astype(rest, promote([matrix.dtype, rest.dtype])), (*batch, *rest.shape[-2:]))
    if not rest.size:
        return rest
    unknowns = []
    for start, steps in windows(matrix.shape[-1], matrix.device):
        panel = matrix[..., start:, start : start + len(steps)]
        rows, _ = indices(panel)
        for step in steps:
            column = gathered(panel, step, -1)
            unknown = gathered(rest, step, -2)
            if not triangle.unit_diagonal:
                unknown = arithmetic(operator.truediv, unknown, gathered(column, step, -2))
            rest = arithmetic(_eliminated_below, rows, step, rest, column, unknown)
            unknowns.append(unknown)
        rest = rest[..., len(steps) :, :]
    solution = joined(unknowns, -2)
    return solution[..., ::-1, :] if is_backward else solution


def _eliminated_below(row: Tensor, step: Tensor, rest: Tensor, column: Tensor, unknown: Tensor) -> Tensor:
    return rest - selected(row > step, column, 0) * unknown


def solve_triangles(
    arithmetic: Arithmetic, matrix: Tensor, right: Tensor, triangles: Sequence[Triangle]
) -> Tensor:
    """Solve with some triangles of one matrix in turn."""
    if len({each.lower for each in triangles}) == 1:  # the rest could be anything, and overflow
        matrix = triangles[0].part(matrix)
    matrix = arithmetic.rounded(matrix)
    right = arithmetic.rounded(right)
    if not all(each.unit_diagonal for each in triangles):
        _check_pivots(arithmetic, matrix)
    for triangle in triangles:
        right = substituted(arithmetic, matrix, right, triangle)
    return right


def solve(arithmetic: Arithmetic, left: Tensor, right: Tensor) -> Tensor:
    factors, pivots = lu_factor(arithmetic, left)
    columns = arithmetic.rounded(right[:, None] if right.ndim == 1 else right)
    columns = permuted_rows(columns, row_order(pivots, left.shape[-1]))
    for triangle in lu_triangles(0):
        columns = substituted(arithmetic, factors, columns, triangle)
    return columns[..., 0] if right.ndim == 1 else columns


def inv(arithmetic: Arithmetic, x: Tensor) -> Tensor:
    return solve(arithmetic, x, eye(x.shape[-1], device=x.device))


def _signed_pivots(arithmetic: Arithmetic, x: Tensor, *, divides_by_all: bool) -> Tensor:
    """The factors of the determinant, as a column: the pivots, each negated if its step swapped rows.

    A gradient would be wrong past a division by a zero pivot, and so raises.
    """
    factors, pivots = _eliminated(arithmetic, x)
    diagonal = main_diagonal(factors)
    is_singular = ((diagonal if divides_by_all else diagonal[..., :-1]) == 0).any()
    problem = (
        f"{arithmetic.op}: a pivot is zero in {arithmetic.format}, so the elimination has no derivative; "
        "compute in a wider format"
    )

    def derivative(gradient: Tensor, is_singular: Tensor) -> tuple[Tensor]:
        faults.raise_if(is_singular, LinAlgError, problem)
        return (gradient,)

    def rule(wanted: Wanted, values: Tensor) -> tuple[Tensor, Vjp]:
        return values.copy(), Vjp(derivative, (is_singular,))

    diagonal = apply(Composite(arithmetic.op, rule), (diagonal,))
    is_swap = pivots != arange(x.shape[-1], dtype=int32, device=x.device)
    return where(is_swap, arithmetic(operator.neg, diagonal), diagonal)[..., None]


def det(arithmetic: Arithmetic, x: Tensor) -> Tensor:
    if not x.shape[-1]:
        return arithmetic.rounded(x.prod((-2, -1)))
    factors = _signed_pivots(arithmetic, x, divides_by_all=False)
    product = arithmetic.folded(operator.mul, factors)[..., 0, 0]
    # The other pivots' product may have overflowed.
    return where((factors == 0).any((-2, -1)) & (product != 0), 0, product)


def _log_magnitude(x: Tensor) -> Tensor:
    return log(abs(x))


def slogdet(arithmetic: Arithmetic, x: Tensor) -> tuple[Tensor, Tensor]:
    if not x.shape[-1]:
        return det(arithmetic, x), arithmetic.rounded(x.real.sum((-2, -1)))
    factors = _signed_pivots(arithmetic, x, divides_by_all=True)
    signs = arithmetic.folded(operator.mul, arithmetic(sign, factors))[..., 0, 0]
    logarithm = arithmetic.folded(operator.add, arithmetic(_log_magnitude, factors))[..., 0, 0]
    return signs, where((factors == 0).any((-2, -1)), -math.inf, logarithm)


@composite("cholesky")
def _mirrored(wanted: Wanted, x: Tensor) -> tuple[Tensor, Vjp]:
    """The Hermitian matrix that has the upper triangle of `x`. Its gradient is Hermitian too."""
    index = arange(x.shape[-1], device=x.device)
    result = where(index[:, None] <= index, x, adjoint(x))
    return result, Vjp(lambda gradient: ((gradient + adjoint(gradient)) * 0.5,))


def _root(pivot: Tensor) -> Tensor:
    return sqrt(selected(pivot > 0, pivot, 0))


def cholesky(arithmetic: Arithmetic, x: Tensor, *, upper: bool) -> Tensor:
    rest = arithmetic.rounded(apply(_mirrored, (x if upper else x.mT,)))
    if not x.size:
        return triu(rest)
    rows = []
    for _, steps in windows(x.shape[-1], x.device):
        _, columns = indices(rest)
        for step in steps:
            top = gathered(rest, step, -2)
            root = arithmetic(_root, gathered(top, step, -1).real)
            row = arithmetic(operator.truediv, where(columns > step, top, 0), root)
            rest = arithmetic(minus_product, rest, conjugate(row).mT, row)
            rows.append(where(columns == step, root, row))
        rest = rest[..., len(steps) :, len(steps) :]
    factor = triu(staircase(rows, -2))
    faults.raise_if(
        (main_diagonal(factor) == 0).any(),
        LinAlgError,
        f"cholesky: a pivot is not positive in {arithmetic.format}, so a matrix is not positive definite in "
        "that format; add to its diagonal, scale it, or compute in a wider format",
    )
    return factor if upper else factor.mT
