"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.interception import operation
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import Format, promote, widest_arithmetic
from anyfloat.layout import Shape, broadcast_shapes
from anyfloat.nn.functional.attention import fused
from anyfloat.nn.functional.attention.blockwise import Attention
from anyfloat.nn.functional.attention.hidden_tokens import hidden_along
from anyfloat.nn.functional.attention.scores import OP
from anyfloat.ops import streams
from anyfloat.ops.creation import arange
from anyfloat.ops.elementwise.comparisons import isfinite, where
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.precision import autocast


@operation
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    query_offset: int = 0,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, without ever holding all the scores.

    The last two axes are tokens and head_dim, and the others broadcast. A bool mask is true where a key is
    seen, and a query that sees none gives zeros. With `is_causal`, query i sees the keys up to
    `i + query_offset`. With `enable_gqa`, groups of the query's heads (axis -3) share a head of keys and
    values.

    >>> import anyfloat as af
    >>> x, value = af.ones((2, 4), dtype="bf16"), af.asarray([[1], [3]], dtype="bf16")
    >>> af.nn.functional.scaled_dot_product_attention(x, x, value, is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    return dot_product_attention(
        query,
        key,
        value,
        attn_mask,
        dropout_p,
        is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
        query_offset=query_offset,
    )


@operation
def dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None,
    enable_gqa: bool,
    query_offset: int = 0,
    position: Tensor | None = None,
) -> Tensor:
    """Implement `scaled_dot_product_attention`.

    One query that is given its `position`, as a tensor, sees the keys up to there. The others must hold
    zeros, unless the device `reads_to_position`. It is one number, or one for each row of the first axis.
    """
    offset = as_integer(OP, "query_offset", query_offset)
    if offset < 0 or (offset and not is_causal):
        raise ArgumentError(f"{OP}: query_offset must be 0, or positive with is_causal=True; got {offset}")
    given = [as_tensor(OP, each) for each in (query, key, value)]
    if attn_mask is not None:
        given.append(as_tensor(OP, attn_mask))
    shape = _scores_shape(OP, given, is_grouped=enable_gqa)
    is_masked = position is not None and not reads_to_position(*given[1:3])
    if position is not None and is_masked:
        given.append(arange(shape[-1], device=position.device) <= _by_row(position, len(shape)))
    operands = [_ranked(each, len(shape)) for each in given]
    grouped_shape = shape
    if enable_gqa and (kv_heads := given[1].shape[-3]) not in (1, shape[-3]):
        operands = [reshape(each, _grouped(each.shape, kv_heads)) for each in operands]
        grouped_shape = _grouped(shape, kv_heads)
    call = attention(OP, operands, grouped_shape, scale, offset if is_causal else None, dropout_p)
    if position is not None:
        call = call._replace(hides_values=False)
        call = call if is_masked else call._replace(offset=0, position=_by_row(position, len(grouped_shape)))
    result = attended(call, operands)
    return result if grouped_shape is shape else reshape(result, (*shape[:-1], result.shape[-1]))


def reads_to_position(key: Tensor, value: Tensor) -> bool:
    """Whether attention to some keys and values takes a length as it runs, and reads none beyond that."""
    return fused.takes(key.shape[:-1], key, value)


def attention(
    op: str, operands: Sequence[Tensor], shape: Shape, scale: Any, offset: int | None, dropout: Any
) -> Attention:
    """A call on a query, a key, a value and masks, which all have the rank of the scores' `shape`."""
    check_one_device(op, *operands)
    for name, x in zip(("query", "key", "value"), operands, strict=False):
        if x.dtype.kind != "f":
            raise OperandError(f"{op}: {name} must hold real floats, got {x.dtype}; use astype")
    for mask in operands[3:]:
        if mask.dtype.kind not in "bf":
            raise OperandError(f"{op}: a mask must be bool or float, got {mask.dtype}; use mask != 0")
    if not isinstance(dropout, Real) or not 0 <= float(dropout) <= 1:
        raise ArgumentError(f"{op}: the probability of dropout must be from 0 to 1, got {dropout!r}")
    if scale is not None and not isinstance(scale, Real):
        raise OperandError(
            f"{op}: scale must be a number or None, got {scale!r}; scale the query by a tensor"
        )
    query = operands[0]
    return Attention(
        shape,
        widest_arithmetic(each.dtype for each in operands[:3]),
        1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else float(scale),
        offset,
        float(dropout),
        streams.shared().draw((), query.device)[0] if dropout else None,
        len(operands) > 3 or bool(dropout) or (offset is not None and offset < shape[-1] - 1),
    )


@operation
def attended(call: Attention, operands: Sequence[Tensor]) -> Tensor:
    masks = operands[3:]
    axes = (-1, -1, -2, -1)
    if not _shares_scales(call):
        return autocast.product(
            lambda format, *rounded: call.forward(format, *rounded, *masks), operands[:3], axes
        )
    cleared = _without_hidden(call, operands)

    def forward(format: Format, *rounded: Tensor) -> Tensor:
        restored = (where(isfinite(x), near, x) for x, near in zip(cleared, rounded, strict=True))
        return call.forward(format, *restored, *masks)

    # What is not finite goes round the rounding, where it would spoil the other tokens of its block.
    return autocast.product(forward, [where(isfinite(x), x, 0) for x in cleared], axes)


def _shares_scales(call: Attention) -> bool:
    """Whether `autocast` is about to give hidden tokens one scale with tokens that are seen."""
    chosen = autocast.chosen()
    return call.hides_values and chosen is not None and bool(chosen.compute and chosen.compute.is_block)


def _without_hidden(call: Attention, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """The operands, with zeros for queries that see no key, and for keys and values that no query sees."""
    masks = operands[3:]
    rank = len(call.shape)
    if not masks and call.offset is None:
        return operands

    def cleared(x: Tensor, across: int) -> Tensor:
        axes = (*(axis for axis in range(rank - 2) if x.shape[axis] == 1), across)
        is_hidden = hidden_along(axes, call.shape, masks, call.offset, x.device)
        return where(is_hidden if across == rank - 1 else is_hidden.mT, 0, x)

    return [*map(cleared, operands[:3], (rank - 1, rank - 2, rank - 2))]


@operation
def attended_with_weights(call: Attention, operands: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The result and the attention weights. The weights are wide, and have the shape of the scores."""
    cleared = _without_hidden(call, operands) if _shares_scales(call) else operands[:3]
    return call.with_weights(promote(each.dtype for each in operands[:3]), *cleared, *operands[3:])


def _ranked(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _by_row(position: Tensor, rank: int) -> Tensor:
    return reshape(position, (-1,) + (1,) * (rank - 1)) if position.ndim else position


def _grouped(shape: Shape, kv_heads: int) -> Shape:
    heads = shape[-3]
    return (*shape[:-3], *((1, 1) if heads == 1 else (kv_heads, heads // kv_heads)), *shape[-2:])


def _scores_shape(op: str, operands: Sequence[Tensor], *, is_grouped: bool) -> Shape:
    query, key, value, *masks = (each.shape for each in operands)
    got = f"got {query}, {key} and {value}"
    if (
        min(map(len, (query, key, value))) < 2 + bool(is_grouped)
        or query[-1] != key[-1]
        or key[-2] != value[-2]
    ):
        heads = "heads, " if is_grouped else ""
        raise ShapeError(
            f"{op}: query, key and value must have shapes (..., {heads}L, E), (..., {heads}S, E) and "
            f"(..., {heads}S, V); {got}"
        )
    batches = [each[:-2] for each in (query, key, value)]
    if is_grouped:
        if key[-3] != value[-3] or not key[-3] or query[-3] % key[-3]:
            raise ShapeError(
                f"{op}: key and value need one number of heads, which divides the query's; {got}"
            )
        batches = [(*each[:-1], query[-3]) for each in batches]
    try:
        shape = (
            *(batches[0] if len(set(batches)) == 1 else broadcast_shapes(op, batches)),
            query[-2],
            key[-2],
        )
    except ShapeError:
        raise ShapeError(
            f"{op}: the leading axes of query, key and value must broadcast; {got}. If heads share keys, "
            "pass enable_gqa=True"
        ) from None
    for mask in masks:
        if len(mask) > len(shape) or any(
            a not in (1, b) for a, b in zip(mask[::-1], shape[::-1], strict=False)
        ):
            raise ShapeError(f"{op}: attn_mask must broadcast to the scores' shape {shape}, got {mask}")
    return shape
