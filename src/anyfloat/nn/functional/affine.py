"""The functions behind `Linear` and `Embedding`."""

from functools import partial

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.interception import movement, operation
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import Format, promote
from anyfloat.nn.functional.checks import check_labels
from anyfloat.nn.functional.formulas import formula
from anyfloat.ops.contraction import notation
from anyfloat.ops.contraction.calls import contract
from anyfloat.ops.contraction.options import Epilogue, Options
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import as_indices
from anyfloat.ops.precision import autocast
from anyfloat.ops.precision.options import Precision

_LINEAR = notation.Spec(((..., "i"), ("o", "i")), (..., "o"))


@operation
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
    precision = Precision(format if bias is None else promote([format, bias.dtype]), op="linear")
    epilogue = Epilogue() if bias is None else Epilogue(beta=1, addend=bias)
    return contract("linear", _LINEAR, (x, weight), Options(precision), epilogue)


def padding_row(op: str, padding_idx: int | None, count: int) -> int | None:
    if padding_idx is None:
        return None
    if not -count <= as_integer(op, "padding_idx", padding_idx) < count:
        raise ArgumentError(f"{op}: padding_idx must name one of the {count} rows, got {padding_idx}")
    return int(padding_idx) % count


@movement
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
    return apply(_without_padding_gradient, (result,), (indices, row))


@composite("embedding")
def _without_padding_gradient(wanted: Wanted, rows: Tensor, indices: Tensor, row: int) -> tuple[Tensor, Vjp]:
    def derivative(gradient: Tensor, indices: Tensor) -> tuple[Tensor]:
        return (formula(_unless_padding, (gradient, indices[..., None]), row),)

    return rows, Vjp(derivative, (indices,))


def _unless_padding(gradient: Tensor, index: Tensor, row: int) -> Tensor:
    return where(index == row, 0, gradient)
