"""GPT-2."""

from __future__ import annotations

import re
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.models.architectures.language import Caches, LanguageModel, causal_attention
from anyfloat.models.architectures.layers import (
    ACTIVATIONS,
    Embedding,
    Linear,
    active_blocks,
    embed,
    group,
    logits_of,
    project,
)
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.weights import Weights


class _Block(nn.Module):
    def __init__(
        self,
        weights: Weights,
        name: str,
        sizes: tuple[int, int, int],
        eps: float,
        activation: str,
        scale: float,
    ) -> None:
        super().__init__()
        hidden_size, intermediate_size, self._heads = sizes
        self._activation = activation
        self._scale = scale

        def linear(part: str, in_features: int, out_features: int) -> Linear:
            return Linear(weights, f"{name}.{part}", in_features, out_features, bias=True, is_transposed=True)

        self.attn: Any = group(
            c_attn=linear("attn.c_attn", hidden_size, 3 * hidden_size),
            c_proj=linear("attn.c_proj", hidden_size, hidden_size),
        )
        self.mlp: Any = group(
            c_fc=linear("mlp.c_fc", hidden_size, intermediate_size),
            c_proj=linear("mlp.c_proj", intermediate_size, hidden_size),
        )
        self.ln_1 = weights.fill(f"{name}.ln_1", nn.LayerNorm, hidden_size, eps)
        self.ln_2 = weights.fill(f"{name}.ln_2", nn.LayerNorm, hidden_size, eps)

    def forward(self, x: Tensor, cache: nn.KVCache | None) -> Tensor:
        qkv = project(self.attn.c_attn, self.ln_1(x), x.dtype).reshape(*x.shape[:2], 3 * self._heads, -1)
        query, key, value = af.split(qkv.swapaxes(1, 2), 3, 1)
        context = causal_attention(query, key, value, cache, self._scale)
        x = project(self.attn.c_proj, context, x.dtype, x)
        intermediate = ACTIVATIONS[self._activation](project(self.mlp.c_fc, self.ln_2(x), x.dtype))
        return project(self.mlp.c_proj, intermediate, x.dtype, x)


class _Positions(nn.Module):
    weight: Tensor

    def forward(self, positions: Tensor) -> Tensor:
        return nn.functional.embedding(positions, self.weight)


def _own_name(name: str) -> str | None:
    if re.search(r"\.attn\.(masked_)?bias$", name):  # the causal mask
        return None
    return name if name.startswith(("transformer.", "lm_head.")) else f"transformer.{name}"


class GPT2(LanguageModel):
    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__()
        # transformers has two names for each of these, and the outer one wins.
        hidden_size = config.get("hidden_size", int, config.get("n_embd", int, 768))
        heads = config.get("num_attention_heads", int, config.get("n_head", int, 12))
        num_layers = config.get("num_hidden_layers", int, config.get("n_layer", int, 12))
        self.context_length = config.get("max_position_embeddings", int, config.get("n_positions", int, 1024))
        vocab_size = config.get("vocab_size", int, 50257)
        sizes = (hidden_size, config.get("n_inner", int, 4 * hidden_size), heads)
        eps = config.get("layer_norm_epsilon", float, 1e-5)
        if hidden_size % heads:
            raise config.refusal(f"n_head={heads} must divide n_embd={hidden_size}")
        activation = config.choice("activation_function", dict.fromkeys(("gelu_new", *ACTIVATIONS)))
        scale = (hidden_size // heads) ** -0.5 if config.get("scale_attn_weights", bool, True) else 1.0
        scales_by_layer = config.get("scale_attn_by_inverse_layer_idx", bool, False)
        may_tie = config.get("tie_word_embeddings", bool, True)
        config.choice("add_cross_attention", [False])

        weights.rename(_own_name)
        is_tied = may_tie and weights.is_tied("lm_head", "transformer.wte")
        position_embedding = _Positions()
        self.transformer: Any = group(
            wte=Embedding(
                weights, "transformer.wte", vocab_size, hidden_size, "lm_head" if is_tied else None
            ),
            wpe=position_embedding,
            h=nn.ModuleList(
                _Block(
                    weights,
                    f"transformer.h.{n}",
                    sizes,
                    eps,
                    activation,
                    scale / (n + 1) if scales_by_layer else scale,
                )
                for n in range(num_layers)
            ),
            ln_f=weights.fill("transformer.ln_f", nn.LayerNorm, hidden_size, eps),
        )
        # The position embedding enters no GEMM, so it is kept as a bias is.
        position_embedding.weight = weights.plain("transformer.wpe.weight", self.context_length, hidden_size)
        self.lm_head = None if is_tied else Linear(weights, "lm_head", hidden_size, vocab_size, bias=False)

    def _blocks(self) -> list[nn.Module]:
        return active_blocks(self.transformer.h)

    def _norm(self) -> nn.Module:
        norm: nn.Module = self.transformer.ln_f
        return norm

    def _hidden(self, tokens: Tensor, positions: Tensor, caches: Caches, only_last: bool = False) -> Tensor:
        parts = self.transformer
        x = embed(parts.wte, tokens, self.dtype) + embed(parts.wpe, positions, self.dtype)
        for block, cache in zip(self._blocks(), caches, strict=True):
            x = block(x, cache)
        return x

    def _logits(self, hidden: Tensor) -> Tensor:
        return logits_of(self.lm_head, self.transformer.wte, self.transformer.ln_f(hidden), hidden.dtype)
