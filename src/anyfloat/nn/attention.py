"""`MultiheadAttention`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyfloat import random
from anyfloat.core import tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, ShapeError
from anyfloat.formats import FormatLike, arithmetic_format, promote
from anyfloat.layout import Shape
from anyfloat.nn.functional.affine import linear
from anyfloat.nn.functional.attention.hidden_tokens import hidden_along, sanitized
from anyfloat.nn.functional.attention.scaled_dot_product import attended, attended_with_weights, attention
from anyfloat.nn.functional.attention.scores import is_seen
from anyfloat.nn.linear import Linear
from anyfloat.nn.module import Module
from anyfloat.nn.placement import format_for
from anyfloat.ops.creation import full, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.concat_split import concat, split
from anyfloat.ops.manipulation.rearrange import roll
from anyfloat.ops.manipulation.views import broadcast_to, permute_dims, reshape, squeeze
from anyfloat.ops.precision import autocast
from anyfloat.ops.reduction import basic as reductions
from anyfloat.runtime.devices import DeviceLike

_OP = "MultiheadAttention"


class MultiheadAttention(Module):
    """Attention with `num_heads` heads between projections. Its bool masks are true where a key is hidden.

    It gives the output and the weights. With `need_weights=False` those are None, and are never held whole.

    >>> import anyfloat as af
    >>> layer, x = af.nn.MultiheadAttention(8, 2, batch_first=True), af.ones((1, 2, 8))
    >>> layer(x, x, x, is_causal=True)[1].tolist()
    [[[1.0, 0.0], [0.5, 0.5]]]
    """

    in_proj_weight: Tensor | None
    q_proj_weight: Tensor
    k_proj_weight: Tensor
    v_proj_weight: Tensor
    in_proj_bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__()
        width = as_integer(_OP, "embed_dim", embed_dim)
        heads = as_integer(_OP, "num_heads", num_heads)
        if min(width, heads) < 1 or width % heads:
            raise ArgumentError(
                f"{_OP}: embed_dim must be a positive multiple of num_heads, got {width} and {heads}"
            )
        self.embed_dim = width
        self.num_heads = heads
        self.head_dim = width // heads
        self.kdim = width if kdim is None else as_integer(_OP, "kdim", kdim)
        self.vdim = width if vdim is None else as_integer(_OP, "vdim", vdim)
        self.dropout = dropout
        self.batch_first = batch_first
        self.add_zero_attn = add_zero_attn
        wide = arithmetic_format(format_for(dtype, 2, is_parameter=True))

        def xavier(shape: Shape) -> Tensor:
            bound = math.sqrt(6 / sum(shape))
            return self._new_parameter(random.uniform(-bound, bound, shape, dtype=wide, device=device), dtype)

        is_packed = self.kdim == self.vdim == width
        for name, inputs in (("q", width), ("k", self.kdim), ("v", self.vdim)):
            self.register_parameter(f"{name}_proj_weight", None if is_packed else xavier((width, inputs)))
        self.register_parameter("in_proj_weight", xavier((3 * width, width)) if is_packed else None)
        self.register_parameter("in_proj_bias", None)
        self.out_proj = Linear(width, width, bias, device=device, dtype=dtype)
        if bias:
            self.in_proj_bias = self._new_parameter(zeros(3 * width, wide, device=device), dtype)
            self.out_proj.bias = self._new_parameter(zeros(width, wide, device=device), dtype)

        def added_token() -> Tensor:
            values = random.normal(0, width**-0.5, (1, 1, width), dtype=wide, device=device)
            return self._new_parameter(values, dtype)

        self.register_parameter("bias_k", added_token() if add_bias_kv else None)
        self.register_parameter("bias_v", added_token() if add_bias_kv else None)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        # One array that is given several times becomes one tensor, so that self-attention is recognised.
        tensors = {id(each): as_tensor(_OP, each) for each in (query, key, value)}
        inputs = [tensors[id(each)] for each in (query, key, value)]
        self._check(*(each.shape for each in inputs))
        is_batched = inputs[0].ndim == 3
        outer = inputs[0].shape
        # From the axes of an input with its heads apart, to (batch, heads, tokens, head_dim).
        order = (0, 2, 1, 3) if self.batch_first or not is_batched else (1, 2, 0, 3)
        batch, queries = _batch_and_tokens(inputs[0], batch_first=self.batch_first)
        _, keys = _batch_and_tokens(inputs[1], batch_first=self.batch_first)
        shape: Shape = (batch, self.num_heads, queries, keys)
        masks = _masks(attn_mask, key_padding_mask, shape, is_batched=is_batched)
        check_one_device(_OP, *inputs, *masks)
        cleared = self._without_hidden(inputs, masks, shape, is_causal, key_padding_mask)
        query, key, value = (
            permute_dims(reshape(x, (*(1, *x.shape)[-3:-1], self.num_heads, self.head_dim)), order)
            for x in map(self._as_projection_of, inputs, self._projected(*cleared))
        )
        # The added keys go first, where causality does not hide them.
        key = self._with_added_tokens(key, self.bias_k)
        value = self._with_added_tokens(value, self.bias_v)
        if added := key.shape[2] - keys:
            masks = [_with_seen_keys(each, added) for each in masks]
        operands = [query, key, value, *masks]
        shape = (*query.shape[:3], key.shape[2])
        dropout_p = self.dropout if self.training else 0
        call = attention(_OP, operands, shape, None, added if is_causal else None, dropout_p)
        weights = None
        if need_weights:
            result, weights = attended_with_weights(call, operands)
            weights = reductions.mean(weights, 1) if average_attn_weights else weights
            weights = astype(roll(weights, -added, axis=-1) if added else weights, result.dtype, copy=False)
            weights = weights if is_batched else weights[0]
        else:
            result = attended(call, operands)
        return self.out_proj(reshape(permute_dims(result, [*map(order.index, range(4))]), outer)), weights

    def _check(self, query: Shape, key: Shape, value: Shape) -> None:
        batch = 0 if self.batch_first else 1
        if (
            len(query) not in (2, 3)
            or (query[-1:], key[-1:], value[-1:]) != ((self.embed_dim,), (self.kdim,), (self.vdim,))
            or len(key) != len(query)
            or key[:-1] != value[:-1]
            or (len(query) == 3 and query[batch] != key[batch])
        ):
            axes = "batch, {}" if self.batch_first else "{}, batch"
            raise ShapeError(
                f"{_OP}: query, key and value must be ({axes.format('L')}, {self.embed_dim}), "
                f"({axes.format('S')}, {self.kdim}) and ({axes.format('S')}, {self.vdim}), with or without a "
                f"batch; got {query}, {key} and {value}"
            )

    def _without_hidden(
        self,
        inputs: list[Tensor],
        masks: Sequence[Tensor],
        shape: Shape,
        is_causal: bool,
        padding: Tensor | None,
    ) -> list[Tensor]:
        """The inputs with their masked tokens cleared.

        The gradient of a projection sums over all tokens, where a hidden NaN would meet a factor of 0.
        """
        query, key, value = inputs
        if query is key and padding is not None:
            query = key = sanitized_padding(query, padding, batch_first=self.batch_first)
            value = query if value is inputs[0] else value
        hides_keys = bool(masks) or (is_causal and shape[3] > shape[2])
        is_training = tape.is_recording() and any(each.requires_grad for each in self.parameters())
        if not hides_keys or not (is_training or autocast.chosen()):
            return [query, key, value]

        def hidden(across: int) -> Tensor:
            found = hidden_along((1, across), shape, masks, 0 if is_causal else None, query.device)
            return _by_token(squeeze(found, (1, across)), query.ndim, batch_first=self.batch_first)

        is_unseen = hidden(2)
        # With an added key, every query sees one.
        sees_no_key = None if self.add_zero_attn or self.bias_k is not None else hidden(3)
        if query is key is value:  # a token that no query sees still counts as a query
            is_padded = padding is not None and len(masks) == 1
            if sees_no_key is not None and not is_padded:
                query = sanitized(query, is_unseen & sees_no_key)
            return [query] * 3
        keys = where(is_unseen, 0, key)
        return [
            query if sees_no_key is None else where(sees_no_key, 0, query),
            keys,
            keys if value is key else where(is_unseen, 0, value),
        ]

    def _as_projection_of(self, given: Tensor, projection: Tensor) -> Tensor:
        """Cast a projection to the format that the input as given would produce.

        Clearing a block tensor's hidden tokens decodes it, which must not widen its projection.
        """
        if not given.dtype.is_block:
            return projection
        weight = self.q_proj_weight if self.in_proj_weight is None else self.in_proj_weight
        biases = [] if self.in_proj_bias is None else [self.in_proj_bias.dtype]
        return astype(projection, promote([promote([given.dtype, weight.dtype]), *biases]), copy=False)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        """Project the query, key and value. An input that serves twice or three times takes one GEMM."""
        packed = self.in_proj_weight
        bias = self.in_proj_bias
        if packed is not None and query is key is value:
            return split(linear(query, packed, bias), 3, -1)
        is_shared = packed is not None and key is value
        cuts = [self.embed_dim] if is_shared else [self.embed_dim, 2 * self.embed_dim]
        weights = (
            [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
            if packed is None
            else split(packed, cuts)
        )
        biases = [None] * 3 if bias is None else split(bias, cuts)
        parts = list(map(linear, (query, key, value), weights, biases))
        return [parts[0], *split(parts[1], 2, -1)] if is_shared else parts

    def _with_added_tokens(self, x: Tensor, bias: Tensor | None) -> Tensor:
        shape = (x.shape[0], self.num_heads, 1, self.head_dim)
        parts = []
        if bias is not None:
            parts.append(broadcast_to(reshape(bias, shape[1:]), shape))
        if self.add_zero_attn:
            parts.append(zeros(shape, x.dtype, device=x.device))
        return concat([*parts, x], axis=2) if parts else x


def _batch_and_tokens(x: Tensor, *, batch_first: bool) -> tuple[int, int]:
    """The batch size and the number of tokens of an input, which may have no batch axis."""
    if x.ndim == 2:
        return 1, x.shape[0]
    return (x.shape[0], x.shape[1]) if batch_first else (x.shape[1], x.shape[0])


def _with_seen_keys(mask: Tensor, count: int) -> Tensor:
    """Put some keys that every query sees before those of a mask."""
    seen = 1 if mask.dtype.kind == "b" else 0
    return concat([full((*mask.shape[:3], count), seen, mask.dtype, device=mask.device), mask], axis=3)


def _by_token(flags: Tensor, rank: int, *, batch_first: bool) -> Tensor:
    """Rearrange flags of shape (batch, tokens) to the axes of an input."""
    if rank == 2:
        return flags[0][..., None]
    return (flags if batch_first else flags.T)[..., None]


def sanitized_padding(input: Tensor, padding: Tensor, *, batch_first: bool) -> Tensor:
    """Sanitize an input of self-attention, whose padding is masked as keys and still goes on as queries."""
    x = as_tensor(_OP, input)
    if x.ndim not in (2, 3):  # the layer's own check explains that
        return x
    batch, tokens = _batch_and_tokens(x, batch_first=batch_first)
    (mask,) = _masks(None, padding, (batch, 1, tokens, tokens), is_batched=x.ndim == 3)
    return sanitized(x, _by_token(~is_seen(squeeze(mask, (1, 2))), x.ndim, batch_first=batch_first))


def _masks(
    attn_mask: Tensor | None, padding: Tensor | None, shape: Shape, *, is_batched: bool
) -> list[Tensor]:
    """The masks, with the axes of the scores, and true where a key is seen.

    They stay apart, since together they would be as large as the scores.
    """
    batch, heads, queries, keys = shape
    masks = []
    choices: list[tuple[str, Tensor | None, dict[Shape, Shape]]] = [
        (
            "attn_mask",
            attn_mask,
            {(queries, keys): (1, 1, queries, keys), (batch * heads, queries, keys): shape},
        ),
        ("key_padding_mask", padding, {(batch, keys) if is_batched else (keys,): (batch, 1, 1, keys)}),
    ]
    for name, given, shapes in choices:
        if given is not None:
            mask = as_tensor(_OP, given)
            if mask.shape not in shapes:
                raise ShapeError(
                    f"{_OP}: {name} must have shape {' or '.join(map(str, shapes))}, got {mask.shape}"
                )
            masks.append(reshape(~mask if mask.dtype.kind == "b" else mask, shapes[mask.shape]))
    return masks
