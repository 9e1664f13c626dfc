"""Llama, and the families that differ from it only in options: SmolLM2, Mistral, Qwen2 and Qwen3."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format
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
    project_each,
)
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.weights import Weights

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
#: What transformers takes where a family's config does not say.
_KV_HEADS = {"mistral": 8, "qwen2": 32, "qwen3": 32}
_CONTEXT_LENGTHS = {"llama": 2048, "mistral": 131072, "qwen2": 32768, "qwen3": 32768}


class _Options(NamedTuple):
    width: int
    inner: int
    heads: int
    shared_heads: int
    features: int
    eps: float
    activation: str
    input_bias: bool
    output_bias: bool
    mlp_bias: bool
    norms_heads: bool


def _options(config: Config, family: str) -> _Options:
    width = config.get("hidden_size", int)
    heads = config.get("num_attention_heads", int)
    has_bias = family in ("llama", "qwen3") and config.get("attention_bias", bool, False)
    has_mlp_bias = family == "llama" and config.get("mlp_bias", bool, False)
    kv_heads = heads if "num_key_value_heads" in config.values else min(_KV_HEADS.get(family, heads), heads)
    options = _Options(
        width,
        config.get("intermediate_size", int),
        heads,
        config.get("num_key_value_heads", int, kv_heads),
        config.get("head_dim", int, 128 if family == "qwen3" else width // heads),
        config.get("rms_norm_eps", float, 1e-6),
        config.choice("hidden_act", ACTIVATIONS),
        has_bias or family == "qwen2",
        has_bias,
        has_mlp_bias,
        family == "qwen3",
    )
    if heads % options.shared_heads or options.features % 2 or not 0 < options.features <= 1 << 16:
        raise config.refusal(
            "num_key_value_heads must divide num_attention_heads, and a head's size must be even"
        )
    return options


def _frequencies(config: Config, family: str, features: int) -> list[float]:
    """The radians that each pair turns by from one token to the next."""
    rope = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    base = rope.get("rope_theta", float, config.get("rope_theta", float, 10000.0))
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", ("default", "linear", "llama3"))
    if any(name.endswith("_attention") for name in rope.values):
        raise rope.refusal("a rope for each type of layer is not supported")
    if kind != "default":  # the plain rope of these families turns all of a head, whatever this says
        (rope if "partial_rotary_factor" in rope.values else config).choice("partial_rotary_factor", [1])
    frequencies = [base ** (-pair / features) for pair in range(0, features, 2)]
    factor = 1 if kind == "default" else rope.get("factor", float)
    kept = [0.0] * len(frequencies)
    if kind == "llama3":  # Pairs that turn often within the first context length are left alone.
        low = rope.get("low_freq_factor", float)
        high = rope.get("high_freq_factor", float)
        length = config.get("max_position_embeddings", int, _CONTEXT_LENGTHS[family])
        for section in (rope, config):  # the outer one wins
            length = section.get("original_max_position_embeddings", int, length)
        turns = [each * length / math.tau for each in frequencies]
        kept = [0 if each <= low else 1 if each >= high else (each - low) / (high - low) for each in turns]
    return [each * (share + (1 - share) / factor) for each, share in zip(frequencies, kept, strict=True)]


def _context_length(config: Config, family: str) -> int:
    """A sliding window hides nothing until a text is longer, so that is where the context ends."""
    length = config.get("max_position_embeddings", int, _CONTEXT_LENGTHS[family])
    if family == "llama":
        return length
    slides = family == "mistral" or config.get("use_sliding_window", bool, False)
    if any(
        each != "full_attention" and (each != "sliding_attention")
        for each in config.get("layer_types", list, [])
    ):
        raise config.refusal(f"layer_types={config.values['layer_types']} is not supported")
    usual = length if "sliding_window" in config.values else 4096
    return min(length, config.get("sliding_window", int, usual)) if slides else length


class _Layer(nn.Module):
    def __init__(self, weights: Weights, name: str, options: _Options) -> None:
        super().__init__()
        width = options.width
        inner = options.inner
        features = options.features

        def projection(part: str, inputs: int, outputs: int, bias: bool) -> Projection:
            return Projection(weights, f"{name}.{part}", inputs, outputs, bias=bias)

        def norm(part: str, size: int) -> nn.RMSNorm:
            return weights.fill(f"{name}.{part}", nn.RMSNorm, size, options.eps)

        counts = {"q": options.heads, "k": options.shared_heads, "v": options.shared_heads}
        self.self_attn: Any = group(
            **{
                f"{key}_proj": projection(
                    f"self_attn.{key}_proj", width, count * features, options.input_bias
                )
                for key, count in counts.items()
            },
            o_proj=projection("self_attn.o_proj", options.heads * features, width, options.output_bias),
            **{f"{key}_norm": norm(f"self_attn.{key}_norm", features) for key in "qk" if options.norms_heads},
        )
        self.mlp: Any = group(
            gate_proj=projection("mlp.gate_proj", width, inner, options.mlp_bias),
            up_proj=projection("mlp.up_proj", width, inner, options.mlp_bias),
            down_proj=projection("mlp.down_proj", inner, width, options.mlp_bias),
        )
        self.input_layernorm = norm("input_layernorm", width)
        self.post_attention_layernorm = norm("post_attention_layernorm", width)
        self._options = options

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, cache: nn.KVCache | None, only_last: bool = False
    ) -> Tensor:
        """All tokens go into the cache, even if `only_last` goes on."""
        attention = self.self_attn
        mlp = self.mlp
        format = x.dtype
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        query, key, value = (
            each.reshape(*x.shape[:2], -1, self._options.features)
            for each in project_each(projections, self.input_layernorm(x), format)
        )
        if self._options.norms_heads:
            query = attention.q_norm(query)
            key = attention.k_norm(key)
        query, key = (nn.functional.rotary_embedding(each.swapaxes(1, 2), cos, sin) for each in (query, key))
        mixed = attended(query, key, value.swapaxes(1, 2), cache)
        mixed, x = (mixed[:, -1:], x[:, -1:]) if only_last else (mixed, x)
        x = project(attention.o_proj, mixed, format, x)
        gate, up = project_each((mlp.gate_proj, mlp.up_proj), self.post_attention_layernorm(x), format)
        return project(mlp.down_proj, _GATED[self._options.activation](gate, up), format, x)


_GATED = {name: af.fuse(lambda gate, x, act=act: act(gate) * x) for name, act in ACTIVATIONS.items()}


class Llama(LanguageModel):
    _frequencies: Tensor

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__()
        family = config.choice("model_type", FAMILIES)
        options = _options(config, family)
        count = config.get("vocab_size", int)
        depth = config.get("num_hidden_layers", int)
        self.context_length = _context_length(config, family)
        frequencies = _frequencies(config, family, options.features)
        may_tie = config.get("tie_word_embeddings", bool, False)

        def own_name(name: str) -> str | None:
            is_inner = name.startswith(("embed_tokens.", "layers.", "norm."))
            return None if name.endswith("rotary_emb.inv_freq") else "model." * is_inner + name

        weights.rename(own_name)
        is_tied = may_tie and weights.is_tied("lm_head", "model.embed_tokens")
        self.model: Any = group(
            embed_tokens=Table(
                weights, "model.embed_tokens", count, options.width, "lm_head" if is_tied else None
            ),
            layers=nn.ModuleList(_Layer(weights, f"model.layers.{n}", options) for n in range(depth)),
            norm=weights.fill("model.norm", nn.RMSNorm, options.width, options.eps),
        )
        self.lm_head = None if is_tied else Projection(weights, "lm_head", options.width, count, bias=False)
        # As integers, in 2^-60 of a radian, they are moved by `to` but never narrowed.
        steps = af.asarray([round(each * 2**60) for each in frequencies], af.int64, device=weights.device)
        self.register_buffer("_frequencies", steps, persistent=False)

    @property
    def _depth(self) -> int:
        return len(active_blocks(self.model.layers))

    def _norm(self) -> nn.Module:
        norm: nn.Module = self.model.norm
        return norm

    def _hidden(self, tokens: Tensor, places: Tensor, caches: Caches) -> Tensor:
        x = embed(self.model.embed_tokens, tokens, self.dtype)
        angles = places[:, None] * (self._frequencies.astype(arithmetic_format(x.dtype)) * 2.0**-60)
        cos = af.cos(angles)
        sin = af.sin(angles)
        for layer, cache in zip(active_blocks(self.model.layers), caches, strict=True):
            x = layer(x, cos, sin, cache, cache is not None and cache is caches[-1])
        return x

    def _logits(self, hidden: Tensor) -> Tensor:
        return logits_of(self.lm_head, self.model.embed_tokens, self.model.norm(hidden), hidden.dtype)
