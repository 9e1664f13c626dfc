"""Norms of vectors and matrices."""

import math
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integers
from anyfloat.core.foreign import Array
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, AxisError, ShapeError
from anyfloat.formats import real_part
from anyfloat.layout import normalize_axes
from anyfloat.linalg.common import decomposed, matrices, singular_values_of
from anyfloat.linalg.decompositions import singular_values_vjp
from anyfloat.ops.creation import arange
from anyfloat.ops.interop import host
from anyfloat.ops.manipulation.views import expand_dims, permute_dims
from anyfloat.ops.reduction import basic as reductions
from anyfloat.ops.reduction import norms

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@operation
def vector_norm(
    x: Tensor, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, by default all, with no overflow on the way.

    With `ord=0` it counts the elements that are not 0, and with `inf` or `-inf` it is the largest or smallest
    magnitude.

    >>> import anyfloat as af
    >>> af.linalg.vector_norm(af.asarray([300, -400], dtype="f16")).item()
    500.0
    """
    return norms.vector_norm(x, axis, keepdims, ord)


@operation
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """A norm of each matrix.

    `ord` is `"fro"`; 1 or `inf` for the largest sum of magnitudes in a column or a row; 2 for the largest
    singular value; their negatives for the smallest; or `"nuc"` for the sum of the singular values. Singular
    values are computed on the host.

    >>> import anyfloat as af
    >>> x = af.asarray([[3.0, 0.0], [0.0, -4.0]])
    >>> [af.linalg.matrix_norm(x, ord=ord).item() for ord in ("fro", "nuc", 1, -2)]
    [5.0, 7.0, 4.0, 3.0]
    """
    result = _matrix_norm("matrix_norm", matrices("matrix_norm", x), ord)
    return expand_dims(result, (-2, -1)) if keepdims else result


def _matrix_norm(op: str, x: Tensor, ord: Any) -> Tensor:
    if ord is not None and ord not in _ORDERS:
        raise ArgumentError(
            f"{op}: a matrix's ord must be one of {', '.join(map(repr, _ORDERS))}; got {ord!r}"
        )
    is_smallest = ord in (-1, -2, -math.inf)
    candidates = {-1: x.shape[-1], -2: min(x.shape[-2:]), -math.inf: x.shape[-2]}
    if is_smallest and not candidates[ord]:
        raise ShapeError(
            f"{op}: with ord={ord}, matrices of shape {x.shape} have nothing to take the smallest of"
        )
    if ord in (None, "fro") or 0 in x.shape[-2:]:
        return vector_norm(x, axis=(-2, -1))
    if ord in ("nuc", 2, -2):
        return _singular_norm(op, x, ord)
    sums = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1)
    return reductions.min(sums, -1) if is_smallest else reductions.max(sums, -1)


def _singular_norm(op: str, x: Tensor, ord: Any) -> Tensor:
    count = min(x.shape[-2:])
    chosen = 0 if ord == 2 else count - 1

    def norms(array: Array) -> Any:
        singular_values = singular_values_of(array)
        return singular_values.sum(-1) if ord == "nuc" else singular_values[..., chosen]

    def derivative(gradient: Tensor, x: Tensor) -> Tensor:
        weights = 1 if ord == "nuc" else arange(count, device=x.device) == chosen
        return singular_values_vjp(gradient[..., None] * weights, x)

    return decomposed(op, norms, x, (real_part(host.float_format(x)), derivative))[0]


@operation
def norm(
    x: Tensor,
    ord: float | str | None = None,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """NumPy's `norm`: `vector_norm` over one axis and `matrix_norm` over two.

    With no `ord` and no `axis`, it is the 2-norm of all the elements.

    >>> import anyfloat as af
    >>> af.linalg.norm(af.asarray([[3.0, 4.0], [5.0, 12.0]]), axis=1).tolist()
    [5.0, 13.0]
    """
    x = as_tensor("norm", x)
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    axes = normalize_axes(
        "norm", range(x.ndim) if axis is None else as_integers("norm", "axis", axis), x.ndim
    )
    if len(axes) == 1:
        if isinstance(ord, str):
            raise ArgumentError(f"norm: a vector's ord must be a number, got {ord!r}")
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise AxisError(f"norm: needs one axis or two, got {len(axes)} of shape {x.shape}; see vector_norm")
    moved = permute_dims(x, (*(each for each in range(x.ndim) if each not in axes), *axes))
    result = _matrix_norm("norm", moved, "fro" if ord == "f" else ord)
    return expand_dims(result, axes) if keepdims else result
