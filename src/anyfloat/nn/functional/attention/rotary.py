"""Rotary position embedding (RoPE)."""

from collections.abc import Sequence

from anyfloat.core.apply import apply, as_tensor
from anyfloat.core.dispatch import run
from anyfloat.core.formulas import evaluate, traced_once
from anyfloat.core.interception import operation
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.formats import promote, widest_arithmetic
from anyfloat.nn.functional.attention.blockwise import laid_out_like
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.concat_split import copy_into

_OP = "rotary_embedding"


@operation
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Rotate pairs of features by angles (RoPE). The result has the format of `x`.

    The last axis of `cos` and `sin` has an entry for each of n pairs, and the others broadcast to `x`'s.
    Feature i is paired with i + n, or 2i with 2i + 1 if they are `interleaved`. Those from 2n on are left as
    they are.

    >>> import anyfloat as af
    >>> x = af.asarray([1, 2, 3], dtype="bf16")
    >>> af.nn.functional.rotary_embedding(x, af.zeros(1), af.ones(1)).tolist()
    [-2.0, 1.0, 3.0]
    """
    x, cos, sin = (as_tensor(_OP, each) for each in (x, cos, sin))
    check_one_device(_OP, x, cos, sin)
    if any(each.dtype.kind != "f" for each in (x, cos, sin)):
        raise OperandError(
            f"{_OP}: needs real floats, got {x.dtype}, {cos.dtype} and {sin.dtype}; use astype"
        )
    if (
        cos.shape != sin.shape
        or not 0 < cos.ndim <= x.ndim
        or 2 * cos.shape[-1] > x.shape[-1]
        or any(a not in (1, b) for a, b in zip(cos.shape[-2::-1], x.shape[-2::-1], strict=False))
    ):
        raise ShapeError(
            f"{_OP}: cos and sin need one shape, with an entry for each pair of features and leading axes "
            f"that broadcast to those of x; got {cos.shape} and {sin.shape} for x of shape {x.shape}"
        )
    return _rotated(x, cos, sin, bool(interleaved), 1)


def _pairs(x: Tensor, count: int, interleaved: bool) -> tuple[Tensor, Tensor]:
    if interleaved:
        return x[..., : 2 * count : 2], x[..., 1 : 2 * count : 2]
    return x[..., :count], x[..., count : 2 * count]


def _rotation(
    first: Tensor, second: Tensor, cos: Tensor, sin: Tensor, direction: int
) -> tuple[Tensor, Tensor]:
    """Rotate each pair of features."""
    format = promote([first.dtype])
    wide = widest_arithmetic([first.dtype, cos.dtype, sin.dtype])
    x, y, c, s = (astype(each, wide) for each in (first, second, cos, sin))
    s = s if direction > 0 else -s
    return astype(x * c - y * s, format), astype(y * c + x * s, format)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, direction: int) -> Tensor:
    return apply(_rotary, (x, cos, sin), (interleaved, direction))


@composite(_OP)
def _rotary(
    wanted: Wanted, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, direction: int
) -> tuple[Tensor, Vjp]:
    count = cos.shape[-1]
    result = laid_out_like(x, x.shape, promote([x.dtype]))
    if count and result.size:
        rotation = traced_once(_rotation, (x.dtype, x.dtype, cos.dtype, sin.dtype), (direction,))
        operands = rotation.operands((*_pairs(x, count, interleaved), cos, sin))
        run(rotation.primitive, operands, _pairs(result, count, interleaved))
    if 2 * count < x.shape[-1]:
        copy_into(result[..., 2 * count :], x[..., 2 * count :])

    def derivative(gradient: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None) -> Sequence[Tensor | None]:
        back = _rotated(gradient, cos, sin, interleaved, -direction)
        if x is None:
            return back, None, None
        pairs = (*_pairs(gradient, count, interleaved), *_pairs(x, count, interleaved))
        return (
            back,
            evaluate(lambda g, h, a, b: g * a + h * b, *pairs),
            evaluate(lambda g, h, a, b: (h * a - g * b) * direction, *pairs),
        )

    return result, Vjp(derivative, (cos, sin, x if any(wanted[1:]) else None))
