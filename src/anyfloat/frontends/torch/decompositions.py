"""How PyTorch is to take apart the ops that anyfloat does not run whole."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from anyfloat.frontends.torch.aten import PRESERVED


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Give PyTorch's own rules, which lead to core ATen, and some for the fused ops of `nn.Transformer`."""
    kept = {*PRESERVED, "aten.detach.default"}
    default: Any = torch.export.default_decompositions()
    table = {op: rule for op, rule in default.items() if str(op) not in kept}
    table[torch.ops.aten._native_multi_head_attention.default] = _multi_head_attention
    table[torch.ops.aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    return table


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """A mask of type 1 hides the keys of each row of the batch. True hides, and a float is added."""
    query, key, value = (
        torch.unflatten(functional.linear(x, weight, bias), -1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    )
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(mask, -torch.inf)
    if mask is not None and mask_type == 1:
        mask = mask[:, None, None]
    weights = None
    if need_weights:
        scores = query @ key.mT * (width // heads) ** -0.5
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed = weights @ value
        weights = weights.mean(1) if average_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    eps: float,
    norm1_weight: Tensor,
    norm1_bias: Tensor,
    norm2_weight: Tensor,
    norm2_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, out_weight, out_bias)
        return _multi_head_attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up_weight, up_bias)
        return functional.linear(
            functional.gelu(hidden) if uses_gelu else hidden.relu(), down_weight, down_bias
        )

    for block, *norm in ((attend, norm1_weight, norm1_bias), (feed_forward, norm2_weight, norm2_bias)):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, (width,), norm[0], norm[1], eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), norm[0], norm[1], eps)
    return x
