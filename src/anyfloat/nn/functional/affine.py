"""The functions behind `Linear` and `Embedding`."""

import math
from functools import partial

from anyfloat.core import derivatives, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, promote
from anyfloat.nn.functional.formulas import check_labels, conjugated, formula
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.contraction.matmul import matmul
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import as_indices
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.precision import autocast


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, rounded once.

    >>> import anyfloat as af
    >>> af.nn.functional.linear(af.ones(3), af.ones((2, 3)), af.asarray([0.0, 1.0])).tolist()
    [3.0, 4.0]
    """
    x = as_tensor("linear", input)
    weight = as_tensor("linear", weight)
    bias = None if bias is None else as_tensor("linear", bias)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"linear: needs an input of shape (..., in_features) and a weight of shape (out_features, "
            f"in_features), got {x.shape} and {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"linear: the bias must have shape {weight.shape[:1]}, got {bias.shape}")
    return autocast.product(partial(_affine, bias), (x, weight), (-1, -1, -1))


def _affine(bias: Tensor | None, format: Format, x: Tensor, weight: Tensor) -> Tensor:
    # Under autocast the result keeps the format that the operands had before they were rounded.
    result = einsum(
        "...i,oi->...o",
        x.detach(),
        weight.detach(),
        dtype=format if bias is None else promote([format, bias.dtype]),
        beta=0 if bias is None else 1,
        addend=None if bias is None else bias.detach(),
    )
    saved = [other if tape.record_of("linear", each) else None for each, other in ((x, weight), (weight, x))]
    return derivatives.record("linear", result, (x, weight, bias), _affine_vjp, saved)


def _affine_vjp(gradient: Tensor, weight: Tensor | None, x: Tensor | None) -> list[Tensor | None]:
    """The VJP of `linear`.

    Each operand is there if the other needs a gradient. The tape sums the bias's over the rows.
    """
    rows = _as_rows(gradient)
    grad_input = None if weight is None else matmul(rows, conjugated(weight))
    if grad_input is not None and gradient.ndim != 2:
        grad_input = reshape(grad_input, (*gradient.shape[:-1], grad_input.shape[1]))
    return [grad_input, None if x is None else matmul(rows.mT, conjugated(_as_rows(x))), rows]


def _as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def padding_row(op: str, padding_idx: int | None, count: int) -> int | None:
    if padding_idx is None:
        return None
    if not -count <= as_integer(op, "padding_idx", padding_idx) < count:
        raise ArgumentError(f"{op}: padding_idx must name one of the {count} rows, got {padding_idx}")
    return int(padding_idx) % count


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. No gradient reaches the row `padding_idx`.

    >>> import anyfloat as af
    >>> af.nn.functional.embedding(af.asarray([1, 1]), af.eye(2)).tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    weight = as_tensor("embedding", weight)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, got shape {weight.shape}")
    indices = as_indices("embedding", input, weight.device)
    row = padding_row("embedding", padding_idx, weight.shape[0])
    check_labels("embedding", "an index", indices, weight.shape[0])
    result = gather_scatter.take("embedding", weight, indices, 0)
    if row is None:
        return result
    return derivatives.record(
        "embedding",
        result.detach(),
        (result,),
        lambda gradient, indices: (formula(_unless_padding, (gradient, indices[..., None]), row),),
        (indices,),
    )


def _unless_padding(gradient: Tensor, index: Tensor, row: int) -> Tensor:
    return where(index == row, 0, gradient)
