"""GPT-2."""

from __future__ import annotations

import re
from typing import Any

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.models.architectures.language import Caches, LanguageModel, attended
from anyfloat.models.architectures.layers import (
    ACTIVATIONS,
    Projection,
    Table,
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
        width, inner, self._heads = sizes
        self._activation = activation
        self._scale = scale

        def projection(part: str, inputs: int, outputs: int) -> Projection:
            return Projection(weights, f"{name}.{part}", inputs, outputs, bias=True, is_transposed=True)

        self.attn: Any = group(
            c_attn=projection("attn.c_attn", width, 3 * width), c_proj=projection("attn.c_proj", width, width)
        )
        self.mlp: Any = group(
            c_fc=projection("mlp.c_fc", width, inner), c_proj=projection("mlp.c_proj", inner, width)
        )
        self.ln_1, self.ln_2 = (weights.fill(f"{name}.ln_{n}", nn.LayerNorm, width, eps) for n in (1, 2))

    def forward(self, x: Tensor, cache: nn.KVCache | None) -> Tensor:
        heads = project(self.attn.c_attn, self.ln_1(x), x.dtype).reshape(*x.shape[:2], 3 * self._heads, -1)
        query, key, value = af.split(heads.swapaxes(1, 2), 3, 1)
        x = project(self.attn.c_proj, attended(query, key, value, cache, self._scale), x.dtype, x)
        inner = ACTIVATIONS[self._activation](project(self.mlp.c_fc, self.ln_2(x), x.dtype))
        return project(self.mlp.c_proj, inner, x.dtype, x)


class _Positions(nn.Module):
    weight: Tensor

    def forward(self, places: Tensor) -> Tensor:
        return nn.functional.embedding(places, self.weight)


def _own_name(name: str) -> str | None:
    if re.search(r"\.attn\.(masked_)?bias$", name):  # the causal mask
        return None
    return name if name.startswith(("transformer.", "lm_head.")) else f"transformer.{name}"


class GPT2(LanguageModel):
    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__()
        # transformers has two names for each of these, and the outer one wins.
        width = config.get("hidden_size", int, config.get("n_embd", int, 768))
        heads = config.get("num_attention_heads", int, config.get("n_head", int, 12))
        depth = config.get("num_hidden_layers", int, config.get("n_layer", int, 12))
        self.context_length = config.get("max_position_embeddings", int, config.get("n_positions", int, 1024))
        count = config.get("vocab_size", int, 50257)
        sizes = (width, config.get("n_inner", int, 4 * width), heads)
        eps = config.get("layer_norm_epsilon", float, 1e-5)
        if width % heads:
            raise config.refusal(f"n_head={heads} must divide n_embd={width}")
        activation = config.choice("activation_function", dict.fromkeys(("gelu_new", *ACTIVATIONS)))
        scale = (width // heads) ** -0.5 if config.get("scale_attn_weights", bool, True) else 1.0
        fades = config.get("scale_attn_by_inverse_layer_idx", bool, False)
        may_tie = config.get("tie_word_embeddings", bool, True)
        config.choice("add_cross_attention", [False])

        weights.rename(_own_name)
        is_tied = may_tie and weights.is_tied("lm_head", "transformer.wte")
        self.transformer: Any = group(
            wte=Table(weights, "transformer.wte", count, width, "lm_head" if is_tied else None),
            wpe=(places := _Positions()),
            h=nn.ModuleList(
                _Block(
                    weights, f"transformer.h.{n}", sizes, eps, activation, scale / (n + 1) if fades else scale
                )
                for n in range(depth)
            ),
            ln_f=weights.fill("transformer.ln_f", nn.LayerNorm, width, eps),
        )
        # The positions enter no product, so they are kept as a bias is.
        places.weight = weights.plain("transformer.wpe.weight", self.context_length, width)
        self.lm_head = None if is_tied else Projection(weights, "lm_head", width, count, bias=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored pickle may hold the positions in a bare module."""
        vars(self).update(state)
        if type(self.transformer.wpe) is nn.Module:
            self.transformer.wpe.__class__ = _Positions

    @property
    def _depth(self) -> int:
        return len(active_blocks(self.transformer.h))

    def _norm(self) -> nn.Module:
        norm: nn.Module = self.transformer.ln_f
        return norm

    def _hidden(self, tokens: Tensor, places: Tensor, caches: Caches) -> Tensor:
        parts = self.transformer
        x = embed(parts.wte, tokens, self.dtype) + embed(parts.wpe, places, self.dtype)
        for block, cache in zip(active_blocks(parts.h), caches, strict=True):
            x = block(x, cache)
        return x

    def _logits(self, hidden: Tensor) -> Tensor:
        return logits_of(self.lm_head, self.transformer.wte, self.transformer.ln_f(hidden), hidden.dtype)
