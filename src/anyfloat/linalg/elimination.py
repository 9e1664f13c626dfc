"""Gaussian elimination with partial pivoting, written with public ops so that each step is rounded."""

from anyfloat.core import interception
from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor
from anyfloat.errors import LinAlgError
from anyfloat.layout import broadcast_shapes
from anyfloat.linalg.common import SINGULAR, linear_system, matrices
from anyfloat.ops.creation import arange, eye
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing.take import take_along_axis
from anyfloat.ops.manipulation.concat_split import concat
from anyfloat.ops.manipulation.views import broadcast_to


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    x1, x2 = linear_system(x1, x2)
    return _solved("solve", x1, x2[:, None])[..., 0] if x2.ndim == 1 else _solved("solve", x1, x2)


def inv(x: Tensor, /) -> Tensor:
    x = matrices("inv", x, square=True)
    return _solved("inv", x, eye(x.shape[-1], dtype=x.dtype, device=x.device))


def _solved(op: str, left: Tensor, right: Tensor) -> Tensor:
    batch = broadcast_shapes(op, [left.shape[:-2], right.shape[:-2]])
    left, right = (broadcast_to(each, (*batch, *each.shape[-2:])) for each in (left, right))
    if not right.size:
        return right * 1.0
    rows = _pivot_rows(concat([left, right], axis=-1), left.shape[-1])
    _check_regular(op, concat([row[..., :1] for row in rows], axis=-1))
    solution = rows[-1][..., 1:] / rows[-1][..., :1]
    for known, row in enumerate(reversed(rows[:-1]), start=1):
        remainder = row[..., 1 + known :] - row[..., 1 : 1 + known] @ solution
        solution = concat([remainder / row[..., :1], solution], axis=-2)
    return solution


def _pivot_rows(rest: Tensor, size: int) -> list[Tensor]:
    """Give the rows of an augmented matrix's triangular form, each from its diagonal on."""
    numbers = arange(size, device=rest.device)[:, None]
    rows = []
    for _ in range(size):
        with interception.suspended():  # the choice of a pivot rounds nothing
            chosen = abs(rest[..., :1]).argmax(axis=-2, keepdims=True)
            pivot_row = take_along_axis(rest, chosen, axis=-2)
            others = where(numbers[1 : rest.shape[-2]] == chosen, rest[..., :1, :], rest[..., 1:, :])
        rows.append(pivot_row)
        multipliers = others[..., :1] / pivot_row[..., :1]
        rest = others[..., 1:] - multipliers * pivot_row[..., 1:]
    return rows


def _check_regular(op: str, pivots: Tensor) -> None:
    def check(x: Tensor) -> list[Tensor]:
        if (x == 0).any():
            raise LinAlgError(f"{op}: {SINGULAR}")
        return []

    with interception.suspended():
        host_call(op, check, pivots)
