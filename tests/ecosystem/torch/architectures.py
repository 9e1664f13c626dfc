"""Small random models of transformers' architectures, each with the arguments of one call."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TOKENS = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = ENCODER | TOKENS | {"num_key_value_heads": 1}


def tokens(length=8):
    return torch.randint(3, 64, (2, length))


def text(length=8):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -3:] = 0
    return {"input_ids": tokens(length), "attention_mask": mask}


def images():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


#: The class of each model, its config's arguments, and what makes its inputs.
ARCHITECTURES = {
    "bert": ("BertForMaskedLM", ENCODER | TOKENS, text),
    "deberta": (
        "DebertaV2Model",
        ENCODER
        | TOKENS
        | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["p2c", "c2p"]},
        text,
    ),
    "vit": ("ViTForImageClassification", ENCODER | {"image_size": 32, "patch_size": 8}, images),
    "swin": (
        "SwinModel",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        images,
    ),
    "convnext": ("ConvNextModel", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, images),
    "mobilenet": ("MobileNetV2Model", {"image_size": 32, "depth_multiplier": 0.1}, images),
    "t5": (
        "T5ForConditionalGeneration",
        TOKENS | {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2},
        lambda: text() | {"decoder_input_ids": tokens(5)},
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        TOKENS
        | {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1}
        | {f"{side}_layers": 1 for side in ("encoder", "decoder")}
        | {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
        | {f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
        lambda: {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(5)},
    ),
    "wav2vec2": (
        "Wav2Vec2Model",
        ENCODER
        | {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [8, 3]}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(2, 100)},
    ),
    "gemma2": (
        "Gemma2ForCausalLM",
        DECODER | {"head_dim": 16, "sliding_window": 4, "num_hidden_layers": 2},
        text,
    ),
    "phi3": ("Phi3ForCausalLM", DECODER, text),
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, text),
    "mamba": (
        "MambaForCausalLM",
        TOKENS | {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
        lambda: {"input_ids": tokens(5)},
    ),
    "gpt2": ("GPT2LMHeadModel", TOKENS | {"n_embd": 64, "n_layer": 1, "n_head": 2}, text),
}


def randomized(model):
    """New models have biases of 0 and norms of 1, which would hide an op that ignores them."""
    with torch.no_grad():
        for name, x in (*model.named_parameters(), *model.named_buffers()):
            if name.endswith("running_var"):
                x.uniform_(0.5, 1.5)
            elif isinstance(x, torch.nn.Parameter) and x.ndim >= 2:
                x.normal_(0, x[0].numel() ** -0.5)
            elif isinstance(x, torch.nn.Parameter) or name.endswith("running_mean"):
                x.add_(0.2 * torch.randn_like(x))
    return model.eval()


def built(name, **changes):
    """Give a model and the keyword arguments of a call."""
    torch.manual_seed(0)
    kind, settings, inputs = ARCHITECTURES[name]
    model_class = getattr(transformers, kind)
    return randomized(model_class(model_class.config_class(**settings | changes))), inputs()


def values(x):
    """Give the values of a tensor of either library in float64."""
    if isinstance(x, torch.Tensor):
        return x.detach().double().numpy()
    return x.detach().to_device("cpu").astype("float64").numpy()


def assert_close(got, expected, tolerance=1e-4):
    assert tuple(got.shape) == tuple(expected.shape)
    np.testing.assert_allclose(values(got), values(expected), rtol=tolerance, atol=tolerance)
