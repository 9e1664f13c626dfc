"""What llama.cpp calls a model's tensors, and how it lays them out."""

from __future__ import annotations

import re

from anyfloat.core.tensor import Tensor

#: llama.cpp's architecture for each `model_type`.
ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gpt2": "gpt2"}
#: This tensor has what each of RoPE's frequencies is divided by.
ROPE_FACTORS = "rope_freqs.weight"

_LLAMA = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers.#.input_layernorm": "blk.#.attn_norm",
    "model.layers.#.self_attn.q_proj": "blk.#.attn_q",
    "model.layers.#.self_attn.k_proj": "blk.#.attn_k",
    "model.layers.#.self_attn.v_proj": "blk.#.attn_v",
    "model.layers.#.self_attn.o_proj": "blk.#.attn_output",
    "model.layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
    "model.layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
    "model.layers.#.post_attention_layernorm": "blk.#.ffn_norm",
    "model.layers.#.mlp.gate_proj": "blk.#.ffn_gate",
    "model.layers.#.mlp.up_proj": "blk.#.ffn_up",
    "model.layers.#.mlp.down_proj": "blk.#.ffn_down",
}
_GPT2 = {
    "transformer.wte": "token_embd",
    "transformer.wpe": "position_embd",
    "transformer.ln_f": "output_norm",
    "lm_head": "output",
    "transformer.h.#.ln_1": "blk.#.attn_norm",
    "transformer.h.#.attn.c_attn": "blk.#.attn_qkv",
    "transformer.h.#.attn.c_proj": "blk.#.attn_output",
    "transformer.h.#.ln_2": "blk.#.ffn_norm",
    "transformer.h.#.mlp.c_fc": "blk.#.ffn_up",
    "transformer.h.#.mlp.c_proj": "blk.#.ffn_down",
}
_INDEX = re.compile(r"(?<=\.)[0-9]+(?=\.)")


def _translated(table: dict[str, str], name: str) -> str | None:
    layer, _, own = name.rpartition(".")
    indices = _INDEX.findall(layer)
    other = None if "#" in layer else table.get(_INDEX.sub("#", layer))
    return other and f"{other.replace('#', ''.join(indices))}.{own}"


def gguf_name(architecture: str, name: str) -> str | None:
    """The name in a file of a tensor in a state dict, if its layer has one."""
    return _translated(_GPT2 if architecture == "gpt2" else _LLAMA, name)


def own_name(architecture: str, name: str) -> str | None:
    """The name in a state dict of a tensor in a file, if its layer has one."""
    table = _GPT2 if architecture == "gpt2" else _LLAMA
    return _translated({theirs: ours for ours, theirs in table.items()}, name)


def is_transposed(architecture: str, name: str) -> bool:
    """Whether a file's matrix, which is (outputs, inputs), is the reverse in the model."""
    return architecture == "gpt2" and bool(re.fullmatch(r"blk\.\d+\.\w+(?<!_norm)\.weight", name))


def is_interleaved(architecture: str, name: str) -> bool:
    """Whether a file's tensor has the rows that RoPE turns together side by side.

    In the model they are half a head apart.
    """
    return architecture == "llama" and bool(re.fullmatch(r"blk\.\d+\.attn_[qk]\.(weight|bias)", name))


def regrouped(x: Tensor, head_dim: int, *, to_pairs: bool) -> Tensor:
    """A copy with each head's rows in pairs, or in halves. Blocks stay as they are."""
    head = (2, head_dim // 2) if to_pairs else (head_dim // 2, 2)
    return x.reshape(-1, *head, *x.shape[1:]).swapaxes(1, 2).copy().reshape(x.shape)
