"""Llama, and the families that differ from it only in options: SmolLM2, Mistral, Qwen2 and Qwen3."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import anyfloat as af
from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import arithmetic_format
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
    project_each,
)
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.weights import Weights

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
#: These are transformers' defaults, for a config that lacks the option.
_KV_HEADS = {"mistral": 8, "qwen2": 32, "qwen3": 32}
_CONTEXT_LENGTHS = {"llama": 2048, "mistral": 131072, "qwen2": 32768, "qwen3": 32768}
#: RoPE's frequencies are kept as int64 in this unit of radians, so that `to` never narrows them.
FREQUENCY_UNIT = 2.0**-60


class _Options(NamedTuple):
    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_dim: int
    eps: float
    activation: str
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    qk_norm: bool


def _options(config: Config, family: str) -> _Options:
    hidden_size = config.get("hidden_size", int)
    heads = config.get("num_attention_heads", int)
    has_bias = family in ("llama", "qwen3") and config.get("attention_bias", bool, False)
    has_mlp_bias = family == "llama" and config.get("mlp_bias", bool, False)
    kv_heads = heads if "num_key_value_heads" in config.values else min(_KV_HEADS.get(family, heads), heads)
    options = _Options(
        hidden_size=hidden_size,
        intermediate_size=config.get("intermediate_size", int),
        heads=heads,
        kv_heads=config.get("num_key_value_heads", int, kv_heads),
        head_dim=config.get("head_dim", int, 128 if family == "qwen3" else hidden_size // heads),
        eps=config.get("rms_norm_eps", float, 1e-6),
        activation=config.choice("hidden_act", ACTIVATIONS),
        qkv_bias=has_bias or family == "qwen2",
        output_bias=has_bias,
        mlp_bias=has_mlp_bias,
        qk_norm=family == "qwen3",
    )
    if heads % options.kv_heads or options.head_dim % 2 or not 0 < options.head_dim <= 1 << 16:
        raise config.refusal(
            "num_key_value_heads must divide num_attention_heads, and a head's size must be even"
        )
    return options


def rope_options(config: Config) -> tuple[Config, float]:
    """The section of a config that has RoPE's options, and the base of its frequencies."""
    rope = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    return rope, rope.get("rope_theta", float, config.get("rope_theta", float, 10000.0))


def _rope_frequencies(config: Config, family: str, head_dim: int) -> list[float]:
    """RoPE's frequencies: the radians that each pair of a head's elements turns by for each position."""
    rope, base = rope_options(config)
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", ("default", "linear", "llama3"))
    if any(name.endswith("_attention") for name in rope.values):
        raise rope.refusal("a rope for each type of layer is not supported")
    if kind != "default":  # the plain RoPE of these families turns all of a head, whatever this says
        (rope if "partial_rotary_factor" in rope.values else config).choice("partial_rotary_factor", [1])
    frequencies = [base ** (-pair / head_dim) for pair in range(0, head_dim, 2)]
    factor = 1 if kind == "default" else rope.get("factor", float)
    kept = [0.0] * len(frequencies)
    if kind == "llama3":  # Pairs that turn often within the first context length are left alone.
        low = rope.get("low_freq_factor", float)
        high = rope.get("high_freq_factor", float)
        length = config.get("max_position_embeddings", int, _CONTEXT_LENGTHS[family])
        for section in (rope, config):  # the outer one wins
            length = section.get("original_max_position_embeddings", int, length)
        turns = [each * length / math.tau for each in frequencies]
        kept = [_ramp(each, low, high) for each in turns]
    scaled = [each * (share + (1 - share) / factor) for each, share in zip(frequencies, kept, strict=True)]
    if max(scaled) / FREQUENCY_UNIT >= 1 << 63:
        raise config.refusal(
            f"its rope turns by {max(scaled):g} radians for each position, and less than 8 is supported; "
            "check rope_theta and any factor, which are usually at least 1"
        )
    return scaled


def _ramp(x: float, low: float, high: float) -> float:
    """Rise in a straight line from 0 at `low` to 1 at `high`."""
    if x <= low:
        return 0
    if x >= high:
        return 1
    return (x - low) / (high - low)


def _context_length(config: Config, family: str) -> int:
    """A sliding window hides nothing until a text is longer, so that is where the context ends."""
    length = config.get("max_position_embeddings", int, _CONTEXT_LENGTHS[family])
    if family == "llama":
        return length
    slides = family == "mistral" or config.get("use_sliding_window", bool, False)
    layer_types = config.get("layer_types", list, [])
    if any(each not in ("full_attention", "sliding_attention") for each in layer_types):
        raise config.refusal(f"layer_types={layer_types} is not supported")
    usual = length if "sliding_window" in config.values else 4096
    return min(length, config.get("sliding_window", int, usual)) if slides else length


class _Layer(nn.Module):
    def __init__(self, weights: Weights, name: str, options: _Options) -> None:
        super().__init__()
        hidden_size = options.hidden_size
        intermediate_size = options.intermediate_size
        head_dim = options.head_dim

        def linear(part: str, in_features: int, out_features: int, bias: bool) -> Linear:
            return Linear(weights, f"{name}.{part}", in_features, out_features, bias=bias)

        def norm(part: str, size: int) -> nn.RMSNorm:
            return weights.fill(f"{name}.{part}", nn.RMSNorm, size, options.eps)

        q_size = options.heads * head_dim
        kv_size = options.kv_heads * head_dim
        self.self_attn: Any = group(
            q_proj=linear("self_attn.q_proj", hidden_size, q_size, options.qkv_bias),
            k_proj=linear("self_attn.k_proj", hidden_size, kv_size, options.qkv_bias),
            v_proj=linear("self_attn.v_proj", hidden_size, kv_size, options.qkv_bias),
            o_proj=linear("self_attn.o_proj", q_size, hidden_size, options.output_bias),
        )
        if options.qk_norm:
            self.self_attn.add_module("q_norm", norm("self_attn.q_norm", head_dim))
            self.self_attn.add_module("k_norm", norm("self_attn.k_norm", head_dim))
        self.mlp: Any = group(
            gate_proj=linear("mlp.gate_proj", hidden_size, intermediate_size, options.mlp_bias),
            up_proj=linear("mlp.up_proj", hidden_size, intermediate_size, options.mlp_bias),
            down_proj=linear("mlp.down_proj", intermediate_size, hidden_size, options.mlp_bias),
        )
        self.input_layernorm = norm("input_layernorm", hidden_size)
        self.post_attention_layernorm = norm("post_attention_layernorm", hidden_size)
        self._options = options

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, cache: nn.KVCache | None, only_last: bool = False
    ) -> Tensor:
        """Self-attention, then the gated MLP.

        With `only_last`, all tokens still go into the KV cache, but the result is the last token's alone.
        """
        attention = self.self_attn
        mlp = self.mlp
        format = x.dtype
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        query, key, value = (
            each.reshape(*x.shape[:2], -1, self._options.head_dim)
            for each in project_each(projections, self.input_layernorm(x), format)
        )
        if self._options.qk_norm:
            query = attention.q_norm(query)
            key = attention.k_norm(key)
        query = nn.functional.rotary_embedding(query.swapaxes(1, 2), cos, sin)
        key = nn.functional.rotary_embedding(key.swapaxes(1, 2), cos, sin)
        context = causal_attention(query, key, value.swapaxes(1, 2), cache)
        if only_last:
            context = context[:, -1:]
            x = x[:, -1:]
        x = project(attention.o_proj, context, format, x)
        gate, up = project_each((mlp.gate_proj, mlp.up_proj), self.post_attention_layernorm(x), format)
        return project(mlp.down_proj, _GATED[self._options.activation](gate, up), format, x)


_GATED = {name: af.fuse(lambda gate, x, act=act: act(gate) * x) for name, act in ACTIVATIONS.items()}


def _own_name(name: str) -> str | None:
    if name.endswith("rotary_emb.inv_freq"):
        return None
    return f"model.{name}" if name.startswith(("embed_tokens.", "layers.", "norm.")) else name


class Llama(LanguageModel):
    _frequencies: Tensor

    def __init__(self, config: Config, weights: Weights) -> None:
        super().__init__()
        family = config.choice("model_type", FAMILIES)
        options = _options(config, family)
        vocab_size = config.get("vocab_size", int)
        num_layers = config.get("num_hidden_layers", int)
        self.context_length = _context_length(config, family)
        frequencies = _rope_frequencies(config, family, options.head_dim)
        may_tie = config.get("tie_word_embeddings", bool, False)

        weights.rename(_own_name)
        is_tied = may_tie and weights.is_tied("lm_head", "model.embed_tokens")
        self.model: Any = group(
            embed_tokens=Embedding(
                weights, "model.embed_tokens", vocab_size, options.hidden_size, "lm_head" if is_tied else None
            ),
            layers=nn.ModuleList(_Layer(weights, f"model.layers.{n}", options) for n in range(num_layers)),
            norm=weights.fill("model.norm", nn.RMSNorm, options.hidden_size, options.eps),
        )
        self.lm_head = (
            None if is_tied else Linear(weights, "lm_head", options.hidden_size, vocab_size, bias=False)
        )
        steps = af.asarray(
            [round(each / FREQUENCY_UNIT) for each in frequencies], af.int64, device=weights.device
        )
        self.register_buffer("_frequencies", steps, persistent=False)

    def _blocks(self) -> list[nn.Module]:
        return active_blocks(self.model.layers)

    def _norm(self) -> nn.Module:
        norm: nn.Module = self.model.norm
        return norm

    def _hidden(self, tokens: Tensor, positions: Tensor, caches: Caches, only_last: bool = False) -> Tensor:
        x = embed(self.model.embed_tokens, tokens, self.dtype)
        # Rows may have positions of their own, which all heads share.
        positions = positions[:, None] if positions.ndim == 1 else positions[:, None, :, None]
        angles = positions * (self._frequencies.astype(arithmetic_format(x.dtype)) * FREQUENCY_UNIT)
        cos = af.cos(angles)
        sin = af.sin(angles)
        for layer, cache in zip(self._blocks(), caches, strict=True):
            x = layer(x, cos, sin, cache, only_last and cache is caches[-1])
        return x

    def _logits(self, hidden: Tensor) -> Tensor:
        return logits_of(self.lm_head, self.model.embed_tokens, self.model.norm(hidden), hidden.dtype)
