"""Scaled dot-product attention, under the names that PyTorch's CPU kernels give it too."""

import math

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.frontends.torch.aten.operands import Thunk, positions, pull_back, widened
from anyfloat.frontends.torch.aten.table import preserved
from anyfloat.nn import functional


@preserved("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    return functional.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


@preserved("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Thunk]:
    def logsumexp() -> Tensor:
        batch, heads, length, head_dim = query.shape
        grouped = widened(query).reshape(batch, key.shape[1], -1, length, head_dim)
        factor = 1 / math.sqrt(head_dim) if scale is None else scale
        scores = af.einsum("bhgle,bhse->bhgls", grouped, key, alpha=factor).reshape(batch, heads, length, -1)
        if attn_mask is not None:
            is_bool = attn_mask.dtype.kind == "b"
            scores = af.where(attn_mask, scores, -af.inf) if is_bool else scores + attn_mask
        if is_causal:
            scores = af.where(positions(length, query, 1) >= positions(key.shape[2], query), scores, -af.inf)
        sums = af.logsumexp(scores, -1)
        return af.where(sums == -af.inf, 0, sums)

    result = attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True)
    return result, logsumexp


@preserved("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    if dropout_p:
        raise af.ArgumentError(
            f"flash attention's backward op cannot repeat a dropout, got dropout_p={dropout_p}; use "
            "scaled_dot_product_attention, which picks another kernel for it"
        )

    def forward(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attention(query, key, value, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=True)

    return pull_back(forward, grad_out, query, key, value)
