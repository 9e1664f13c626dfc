"""The in-place update that BLAS calls AXPY."""

from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, TensorLike
from anyfloat.errors import OperandError
from anyfloat.numerics import number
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
