"""A model's sizes and options as GGUF metadata. What llama.cpp would compute differently is refused."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anyfloat.core.foreign import Array
from anyfloat.errors import ModelError
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.llama import FREQUENCY_UNIT, rope_options
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.gguf import rope

_LONGEST_CONTEXT = (1 << 31) - 1


class Options(NamedTuple):
    #: Its keys lack the architecture's name, which goes before them.
    metadata: dict[str, Any]
    rope_factors: Array | None = None


def unfit(model: LanguageModel, cause: str, remedy: str = "save it as a folder") -> ModelError:
    return ModelError(f"models.save: llama.cpp cannot run {model._source.name} as it is: {cause}; {remedy}")


def options_of(model: LanguageModel, architecture: str) -> Options:
    """The metadata of a model's sizes and options.

    llama.cpp has no sliding window for these architectures, so the context ends at the window, as here.
    """
    own = _gpt2(model) if architecture == "gpt2" else _llama(model, architecture)
    metadata = {
        "block_count": np.uint32(model._num_layers),
        "context_length": np.uint32(min(model.context_length, _LONGEST_CONTEXT)),
    }
    return own._replace(metadata=metadata | own.metadata)


def _gpt2(model: Any) -> Options:
    blocks = model._blocks()
    hidden_size, intermediate_size = blocks[0].mlp.c_fc.weight.shape
    heads = blocks[0]._heads
    if (activation := blocks[0]._activation) not in ("gelu_new", "gelu_pytorch_tanh"):
        raise unfit(model, f"its activation is {activation}, and llama.cpp's GPT-2 has only gelu_new")
    if any(block._scale != (hidden_size // heads) ** -0.5 for block in blocks):
        raise unfit(model, "its attention is not scaled by head_dim^-0.5 alone")
    return Options(
        {
            "embedding_length": np.uint32(hidden_size),
            "feed_forward_length": np.uint32(intermediate_size),
            "attention.head_count": np.uint32(heads),
            "attention.layer_norm_epsilon": np.float32(blocks[0].ln_1.eps),
        }
    )


def _llama(model: Any, architecture: str) -> Options:
    options = model._blocks()[0]._options
    if options.activation not in ("silu", "swish"):
        raise unfit(
            model, f"its activation is {options.activation}, and llama.cpp's {architecture} has only silu"
        )
    if architecture == "qwen2" and options.heads * options.head_dim != options.hidden_size:
        raise unfit(model, "llama.cpp's qwen2 needs heads that add up to hidden_size")
    if architecture == "qwen3" and options.output_bias:
        raise unfit(model, "it has attention_bias, and llama.cpp's qwen3 has no bias for o_proj")
    sizes = {
        "vocab_size": model.model.embed_tokens.weight.shape[0],
        "embedding_length": options.hidden_size,
        "feed_forward_length": options.intermediate_size,
        "attention.head_count": options.heads,
        "attention.head_count_kv": options.kv_heads,
        "attention.key_length": options.head_dim,
        "attention.value_length": options.head_dim,
        "rope.dimension_count": options.head_dim,
    }
    metadata = {key: np.uint32(size) for key, size in sizes.items()}
    scaling = _rope(model, architecture, options.head_dim)
    eps = {"attention.layer_norm_rms_epsilon": np.float32(options.eps)}
    return scaling._replace(metadata=metadata | eps | scaling.metadata)


def _rope(model: Any, architecture: str, head_dim: int) -> Options:
    _, base = rope_options(Config(model.config, "its config"))
    metadata: dict[str, Any] = {"rope.freq_base": np.float32(base)}
    frequencies = np.array(model._frequencies.tolist()) * FREQUENCY_UNIT
    factors = (rope.plain_frequencies(base, head_dim) / frequencies).astype(np.float32)
    if (factors != factors[0]).any():
        if architecture != "llama":
            raise unfit(model, f"llama.cpp's {architecture} has no rope of the type llama3")
        return Options(metadata, factors)
    if factors[0] != 1:
        metadata |= {"rope.scaling.type": "linear", "rope.scaling.factor": factors[0]}
    return Options(metadata)
