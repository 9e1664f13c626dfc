"""Dropout, of elements and of whole channels."""

from anyfloat import ir
from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import ScalarOp, Signature
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ShapeError
from anyfloat.formats import catalogue, uint64
from anyfloat.nn.functional.checks import real_number
from anyfloat.nn.functional.formulas import float_format, formula, widened
from anyfloat.nn.functional.overwriting import overwritten
from anyfloat.numerics.random.bits import threefry
from anyfloat.ops import streams
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where

_IS_KEPT = single(
    ScalarOp(
        "dropout",
        lambda name, operands: Signature((uint64,) * 3, catalogue.bool, catalogue.bool),
        lambda key, position, least: threefry(key, position)[0] >= least.convert(ir.u32),
        cost=80,
    )
)


def _scaled(x: Tensor, is_kept: Tensor, p: float) -> Tensor:
    # With nothing kept, the zeros still come from `x`, so that they have its shape and a gradient.
    scaled = where(is_kept, widened(x) * (1 / (1 - p)), 0) if p < 1 else where(False, x, 0)
    return astype(scaled, float_format(x))


def _dropped(op: str, input: Tensor, p: float, training: bool, inplace: bool, shared: int = 0) -> Tensor:
    """Apply dropout. The last `shared` axes are kept or dropped as one.

    Backward keeps the mask, which is quicker to read than to draw.
    """
    x = as_tensor(op, input)
    p = real_number(op, "p", p, 0, 1)
    if shared and x.ndim not in (shared + 1, shared + 2):
        raise ShapeError(f"{op}: needs {shared + 2} axes, or {shared + 1} with no batch; got shape {x.shape}")
    if not training or not p:
        return x
    key, indices = streams.shared().draw(x.shape[: x.ndim - shared] + (1,) * shared, x.device)
    tensors = x, apply(_IS_KEPT, (key, indices, min(round(p * 2**32), 2**32 - 1)))
    return overwritten(op, _scaled, tensors, p) if inplace else formula(_scaled, tensors, p)


@operation
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Each element becomes 0 with probability `p`, and the others are divided by `1 - p`.

    >>> import anyfloat as af
    >>> af.unique_values(af.nn.functional.dropout(af.ones(100), 0.5)).tolist()
    [0.0, 2.0]
    """
    return _dropped("dropout", input, p, training, inplace)


@operation
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of shape (batch, channels, length), where the batch may be left out.

    >>> import anyfloat as af
    >>> af.nn.functional.dropout1d(af.ones((8, 3))).var(-1).max().item()
    0.0
    """
    return _dropped("dropout1d", input, p, training, inplace, 1)


@operation
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of shape (batch, channels, height, width), where the batch may be left out.

    >>> import anyfloat as af
    >>> af.nn.functional.dropout2d(af.ones((2, 8, 3, 3))).var((2, 3)).max().item()
    0.0
    """
    return _dropped("dropout2d", input, p, training, inplace, 2)
