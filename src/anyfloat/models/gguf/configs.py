"""The config.json that a GGUF file's metadata and tensors amount to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.errors import ModelError
from anyfloat.io.checks import shown
from anyfloat.io.host_memory import allocate_uncached
from anyfloat.io.lazy import LazyTensor
from anyfloat.models.gguf import rope
from anyfloat.models.gguf.metadata import Metadata
from anyfloat.models.gguf.names import ROPE_FACTORS

_CLASSES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gpt2": "GPT2LMHeadModel",
}


class NoArchitectureError(ModelError):
    """A GGUF file holds tensors, but no model."""


def config_of(metadata: Metadata, tensors: Mapping[str, LazyTensor]) -> dict[str, Any]:
    if "general.architecture" not in metadata:
        refusal = metadata.refusal(
            "it names no architecture, so it is no model; anyfloat.load gives its tensors"
        )
        raise NoArchitectureError(*refusal.args)
    architecture = metadata.get("general.architecture", str)
    if architecture not in _CLASSES:
        raise metadata.refusal(
            f"the architecture {shown(architecture)} is unknown; the known ones are {', '.join(_CLASSES)}. "
            "anyfloat.load gives its tensors"
        )
    _check_is(metadata, f"{architecture}.expert_count", 0)
    _check_is(metadata, f"{architecture}.attention.causal", True)
    embedding = tensors.get("token_embd.weight")
    if embedding is None or embedding.ndim != 2:
        raise metadata.damaged("it lacks the matrix token_embd.weight")
    config = {
        "architectures": [_CLASSES[architecture]],
        "model_type": architecture,
        "vocab_size": embedding.shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
    }
    return config | (_gpt2(metadata) if architecture == "gpt2" else _llama(metadata, architecture, tensors))


def _check_is(metadata: Metadata, key: str, wanted: Any) -> None:
    if (value := metadata.get(key, type(wanted), wanted)) != wanted:
        raise metadata.refusal(f"{key}={shown(value)} is not supported; only {wanted!r} would be")


def _gpt2(metadata: Metadata) -> dict[str, Any]:
    return {
        "n_embd": metadata.size("gpt2.embedding_length"),
        "n_inner": metadata.size("gpt2.feed_forward_length"),
        "n_head": metadata.size("gpt2.attention.head_count"),
        "n_layer": metadata.size("gpt2.block_count"),
        "n_positions": metadata.size("gpt2.context_length"),
        "layer_norm_epsilon": metadata.get("gpt2.attention.layer_norm_epsilon", float),
        "activation_function": "gelu_new",
    }


def _llama(metadata: Metadata, prefix: str, tensors: Mapping[str, LazyTensor]) -> dict[str, Any]:
    hidden_size = metadata.size(f"{prefix}.embedding_length")
    heads = metadata.size(f"{prefix}.attention.head_count")
    head_dim = metadata.size(f"{prefix}.attention.key_length", hidden_size // heads)
    _check_is(metadata, f"{prefix}.attention.value_length", head_dim)
    _check_is(metadata, f"{prefix}.rope.dimension_count", head_dim)
    _check_is(metadata, f"{prefix}.rope.scaling.attn_factor", 1.0)
    config: dict[str, Any] = {
        "hidden_size": hidden_size,
        "intermediate_size": metadata.size(f"{prefix}.feed_forward_length"),
        "num_hidden_layers": metadata.size(f"{prefix}.block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": metadata.size(f"{prefix}.attention.head_count_kv", heads),
        "head_dim": head_dim,
        "hidden_act": "silu",
        "max_position_embeddings": metadata.size(f"{prefix}.context_length"),
        "rms_norm_eps": metadata.get(f"{prefix}.attention.layer_norm_rms_epsilon", float),
        "rope_theta": metadata.get(f"{prefix}.rope.freq_base", float, 10000.0),
    }
    biased = {match[1] for name in tensors if (match := re.fullmatch(r"blk\.\d+\.(\w+?)_\w+\.bias", name))}
    if prefix != "qwen2":
        config["attention_bias"] = "attn" in biased
    if prefix == "llama":
        config["mlp_bias"] = "ffn" in biased
    if scaling := _rope_scaling(metadata, prefix, tensors.get(ROPE_FACTORS), config):
        config["rope_scaling"] = scaling
    return config


def _rope_scaling(
    metadata: Metadata, prefix: str, stored: LazyTensor | None, config: dict[str, Any]
) -> dict[str, Any] | None:
    kind = metadata.get(f"{prefix}.rope.scaling.type", str, "linear")
    if kind not in ("none", "linear"):
        raise metadata.refusal(f"a rope of the type {shown(kind)} is not supported")
    older = metadata.get(f"{prefix}.rope.scale_linear", float, 0.0)
    factor = metadata.get(f"{prefix}.rope.scaling.factor", float, older)
    if kind == "none" or factor == 0:
        factor = 1.0
    if stored is None:
        return None if factor == 1 else {"rope_type": "linear", "factor": factor}
    count = config["head_dim"] // 2
    if stored.dtype is not af.float32 or stored.shape != (count,) or not count:
        raise metadata.damaged(f"{ROPE_FACTORS} must be {count} values in float32")
    factors = stored.read(allocate_uncached).numpy().astype(np.float64) * factor
    is_sound = ((factors > 0) & (factors < 1e30)).all() and config["rope_theta"] > 0
    scaling = is_sound and rope.scaling_for(factors, config["rope_theta"], config["max_position_embeddings"])
    if not scaling:
        raise metadata.refusal(f"{ROPE_FACTORS} has factors of neither a linear rope nor Llama 3's")
    return scaling
