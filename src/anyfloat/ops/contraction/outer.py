"""Products of each element of one tensor with each of another."""

from typing import Any

from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor, owning
from anyfloat.errors import ShapeError
from anyfloat.formats import arithmetic_format, is_inexact, promote
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop.host import operand
from anyfloat.ops.manipulation.padding import pad
from anyfloat.ops.manipulation.rearrange import flip
from anyfloat.ops.manipulation.views import expand_dims, reshape
from anyfloat.ops.manipulation.windows import sliding_window_view
from anyfloat.ops.operands import beside, float_result


@operation
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix of each element of `x1` times each of `x2`. Unlike `linalg.outer`, it flattens them.

    >>> import anyfloat as af
    >>> af.outer(af.asarray([1, 2]), af.asarray([[3, 4]])).tolist()
    [[3, 4], [6, 8]]
    """
    return reshape(operand("outer", x1), -1)[:, None] * reshape(operand("outer", x2), -1)


@operation
def kron(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The Kronecker product: `x1` with each element replaced by itself times `x2`.

    >>> import anyfloat as af
    >>> af.kron(af.eye(2, dtype=af.int8), af.asarray([1, 2])).tolist()
    [[1, 2, 0, 0], [0, 0, 1, 2]]
    """
    x1 = operand("kron", x1)
    x2 = operand("kron", x2)
    rank = max(x1.ndim, x2.ndim)
    left, right = (expand_dims(x, tuple(range(rank - x.ndim))) for x in (x1, x2))
    evens, odds = (tuple(range(first, 2 * rank, 2)) for first in (0, 1))
    product = expand_dims(left, odds) * expand_dims(right, evens)
    return owning(reshape(product, [m * n for m, n in zip(left.shape, right.shape, strict=True)]))


@operation
def convolve(x1: Tensor, x2: Any, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors, of which the second may be a list. It accumulates as `matmul` does.

    `"full"` has every overlap, `"same"` the middle ones, as many as the longer vector has elements, and
    `"valid"` only whole ones.

    >>> import anyfloat as af
    >>> af.convolve(af.asarray([2, 4, 8], dtype="e4m3"), [0.5, 0.5], "valid").tolist()
    [3.0, 6.0]
    """
    first = operand("convolve", x1)
    second = beside("convolve", x2, first)
    check_choice("convolve", "mode", mode, ("full", "same", "valid"))
    if first.ndim != 1 or second.ndim != 1 or not first.size * second.size:
        raise ShapeError(f"convolve: needs two vectors with elements, got {first.shape} and {second.shape}")
    common = promote([first.dtype, second.dtype])
    has_floats = common.kind == "c" or "f" in (first.dtype.kind, second.dtype.kind)
    format = float_result(first, x2) if has_floats else common
    short, long = sorted((second, first), key=len)
    last = short.size - 1
    if mode != "valid":
        # A float format may have no zero to pad with.
        held = astype(long, arithmetic_format(long.dtype), copy=False) if is_inexact(long.dtype) else long
        long = pad(held, last if mode == "full" else (short.size // 2, last // 2))
    return matmul(sliding_window_view(long, short.size), flip(short), dtype=format)
