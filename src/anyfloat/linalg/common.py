"""Helpers that the functions on matrices share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyfloat.core.apply import apply_many
from anyfloat.core.foreign import Array
from anyfloat.core.primitives import Composite, Vjp, Wanted
from anyfloat.core.tensor import Tensor
from anyfloat.errors import LinAlgError, ShapeError
from anyfloat.formats import Format, arithmetic_format
from anyfloat.layout import broadcast_shapes
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.diagonals import diagonal

SINGULAR = "a matrix is singular; see pinv"
NO_CONVERGENCE = "the decomposition did not converge; check the matrices for NaN and infinity"


def matrices(op: str, given: Any, *, square: bool = False) -> Tensor:
    x = host.operand(op, given)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ShapeError(
            f"{op}: the last two axes must be {'a square' if square else 'a'} matrix, got shape {x.shape}"
        )
    return x


def linear_system(op: str, left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """Check the operands of a solver."""
    x1 = matrices(op, left, square=True)
    x2 = host.operand(op, right)
    host.check_one_device(op, x1, x2)
    if not x2.ndim or x2.shape[0 if x2.ndim == 1 else -2] != x1.shape[-1]:
        raise ShapeError(
            f"{op}: matrices of shape {x1.shape} need a right-hand side of shape ({x1.shape[-1]},) or "
            f"(..., {x1.shape[-1]}, K), got {x2.shape}"
        )
    broadcast_shapes(op, [x1.shape[:-2], x2.shape[:-2]])
    return x1, x2


def lapack(
    op: str,
    function: Callable[..., Any],
    *operands: Tensor,
    options: Sequence[Tensor] = (),
    problem: str = NO_CONVERGENCE,
) -> Sequence[Tensor]:
    """Call `host.computed` on stacks of matrices, and report NumPy's `LinAlgError` as the op's own."""

    def checked(*arrays: Array) -> Any:
        try:
            return function(*arrays)
        except np.linalg.LinAlgError:
            raise LinAlgError(f"{op}: {problem}") from None

    rank = max(x.ndim for x in operands)
    stacks = [x[(None,) * (rank - x.ndim)] if x.ndim < rank else x for x in operands]
    return host.computed(op, checked, *stacks, *options, takes_batches=not options)


def finite(array: Array) -> Array:
    """Check the operand of an SVD: on an infinity, LAPACK's may never return."""
    if not np.isfinite(array).all():
        raise np.linalg.LinAlgError
    return array


def singular_values_of(array: Array) -> Array:
    return np.linalg.svdvals(finite(array))


#: A result's format, and its VJP, `derivative(gradient, x)`.
Output = tuple[Format, Callable[[Tensor, Tensor], Tensor]]


def decomposed(
    op: str,
    function: Callable[..., Any],
    x: Tensor,
    *outputs: Output,
    options: Sequence[Tensor] = (),
    problem: str = NO_CONVERGENCE,
) -> Sequence[Tensor]:
    """Give the results of `function(x, *options)` on the host, each rounded once.

    A VJP decomposes `x` again, in its arithmetic format. So a narrow format's rounded factors never enter a
    gradient, and the gradient has a derivative itself.
    """

    def vjp(derivative: Callable[[Tensor, Tensor], Tensor], gradient: Tensor, x: Tensor) -> tuple[Tensor]:
        return (derivative(gradient, wide(x)),)

    def rule(wanted: Wanted, x: Tensor) -> tuple[list[Tensor], list[Vjp]]:
        values = lapack(op, function, x, options=options, problem=problem)
        results = [
            host.rounded(each, format, x.device) for each, (format, _) in zip(values, outputs, strict=True)
        ]
        return results, [Vjp(partial(vjp, derivative), (x,)) for _, derivative in outputs]

    return apply_many(Composite(op, rule), (x,))


def wide(x: Tensor) -> Tensor:
    return astype(x, arithmetic_format(host.float_format(x)), copy=False)


def main_diagonal(x: Tensor) -> Tensor:
    return diagonal(x, axis1=-2, axis2=-1)


def conjugate(x: Tensor) -> Tensor:
    return x.conj() if x.dtype.kind == "c" else x


def adjoint(x: Tensor) -> Tensor:
    return conjugate(x).mT
