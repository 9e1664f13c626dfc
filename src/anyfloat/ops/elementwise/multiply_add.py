"""Multiply-adds: `fma`, and the in-place update that BLAS calls AXPY."""

from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.interception import Operation, intercepted, operation
from anyfloat.core.interception import current as interceptor
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.numerics import exact, number
from anyfloat.ops.elementwise import rules
from anyfloat.ops.elementwise.complex import conj
from anyfloat.ops.results import compute

_SCALE = single(
    ScalarOp("axpy", rules.arithmetic, number.multiply, lambda g, _, a, x: (g * conj(x), g * conj(a)))
)
_AXPY = single(
    ScalarOp(
        "axpy",
        rules.arithmetic,
        lambda a, x, b, y: number.multiply_add(a, x, number.multiply(b, y)),
        lambda g, _, a, x, b, y: (g * conj(x), g * conj(a), g * conj(y), g * conj(b)),
        cost=2,
    )
)
_FMA = ScalarOp(
    "fma",
    rules.arithmetic,
    number.multiply_add,
    lambda g, _, a, b, c: (g * conj(b), g * conj(a), g),
    exact.multiply_add,
)


def fma(x1: TensorLike, x2: TensorLike, x3: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """`x1 * x2 + x3`, which for real numbers is correctly rounded from the exact result.

    >>> import anyfloat as af
    >>> x = af.asarray(1.125, dtype="e4m3")
    >>> af.fma(x, x, -1.25).item(), (x * x - 1.25).item()
    (0.015625, 0.0)
    """
    if interceptor() is not None:
        return intercepted(_FMA_OPERATION, (x1, x2, x3), {"out": out})
    return compute(single(_FMA), (x1, x2, x3), out)


_FMA_OPERATION = Operation("fma", fma, is_elementwise=True)


@operation
def axpy(alpha: TensorLike, x: TensorLike, y: Tensor, /, *, beta: TensorLike = 1) -> Tensor:
    """Set `y` to `alpha * x + beta * y` in one kernel, which rounds to its format once, and give `y`.

    If `beta` is the number 0, `y` is not read.

    >>> import anyfloat as af
    >>> y = af.ones(3, dtype="bf16")
    >>> af.axpy(0.5, af.arange(3), y, beta=2).tolist()
    [2.0, 2.5, 3.0]
    """
    if not isinstance(y, Tensor):
        raise OperandError(
            f"axpy: y is written to, so it must be a tensor; got {type(y).__name__}, see asarray"
        )
    if not hasattr(beta, "__len__") and beta == 0:
        return compute(_SCALE, (alpha, x), y)
    return compute(_AXPY, (alpha, x, beta, y), y)
