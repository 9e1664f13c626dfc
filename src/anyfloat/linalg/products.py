"""Products and diagonals, on the device."""

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.formulas import evaluate
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import Format, FormatLike, arithmetic_format, promote
from anyfloat.layout import broadcast_shapes
from anyfloat.linalg.common import matrices, wide
from anyfloat.linalg.solvers import inverse
from anyfloat.ops.contraction.dots import with_axis_last
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.creation import eye, zeros_like
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.concat_split import stack
from anyfloat.ops.manipulation.diagonals import diagonal as any_diagonal
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.ops.reduction import basic as reductions


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix, counted upwards from the main one.

    >>> import anyfloat as af
    >>> af.linalg.diagonal(af.arange(6).reshape(2, 3), offset=1).tolist()
    [1, 5]
    """
    return any_diagonal(matrices("diagonal", x), offset=offset, axis1=-2, axis2=-1)


@operation
def trace(x: Tensor, /, *, offset: int = 0, dtype: FormatLike | None = None) -> Tensor:
    """The `sum` of a diagonal of each matrix.

    >>> import anyfloat as af
    >>> af.linalg.trace(af.arange(4).reshape(2, 2)).item()
    3
    """
    return reductions.sum(
        diagonal(matrices("trace", x), offset=as_integer("trace", "offset", offset)), -1, dtype
    )


@operation
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Each element of one vector times each element of another.

    >>> import anyfloat as af
    >>> af.linalg.outer(af.asarray([1, 2]), af.asarray([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    x1 = as_tensor("outer", x1)
    x2 = as_tensor("outer", x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"outer: needs two vectors, got shapes {x1.shape} and {x2.shape}; see ravel")
    return x1[:, None] * x2


@operation
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product along an axis of size 3. The other axes broadcast.

    >>> import anyfloat as af
    >>> af.linalg.cross(af.asarray([1, 0, 0]), af.asarray([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    x1 = as_tensor("cross", x1)
    x2 = as_tensor("cross", x2)
    left = with_axis_last("cross", x1, axis)
    right = with_axis_last("cross", x2, axis)
    if left.shape[-1] != 3 or right.shape[-1] != 3:
        raise ShapeError(f"cross: axis {axis} must have size 3, got shapes {x1.shape} and {x2.shape}")
    broadcast_shapes("cross", [left.shape, right.shape])
    parts = [
        evaluate(lambda a, b, c, d: a * b - c * d, left[..., i], right[..., j], left[..., j], right[..., i])
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return stack(parts, axis=axis)


@composite("matrix_power")
def _identities(wanted: Wanted, x: Tensor, format: Format) -> tuple[Tensor, Vjp]:
    result = broadcast_to(eye(x.shape[-1], dtype=format, device=x.device), x.shape).copy()
    return result, Vjp(lambda gradient: (zeros_like(gradient),))


@operation
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """A square matrix to an integer power, by squaring in its arithmetic type and then rounding.

    A negative power inverts it on the host first.

    >>> import anyfloat as af
    >>> af.linalg.matrix_power(af.asarray([[1, 1], [1, 0]]), 10).tolist()
    [[89, 55], [55, 34]]
    """
    x = matrices("matrix_power", x, square=True)
    power = as_integer("matrix_power", "the power", n)
    format = host.float_format(x) if power < 0 else promote([x.dtype])
    if power == 0:
        return apply(_identities, (x,), (format,))
    if abs(power) == 1:
        return astype(x, format) if power > 0 else inverse("matrix_power", x)
    base = x if power > 0 else inverse("matrix_power", wide(x))
    result = base
    for digit in f"{abs(power):b}"[1:]:
        result = matmul(result, result, dtype=arithmetic_format(format))
        if digit == "1":
            result = matmul(result, base)
    return astype(result, format, copy=False)
