"""Tiny models of transformers. It can be imported without PyTorch."""

import numpy as np

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 128}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def assert_close(result, expected):
    np.testing.assert_allclose(result.numpy(), expected.detach().numpy(), rtol=0, atol=1e-3)


def randomised(kind, config, folder):
    """As they are made, biases are zero and norms do nothing, which would hide faults."""
    import torch

    torch.manual_seed(0)
    reference = kind.from_config(config).eval()
    for name, x in reference.state_dict().items():
        if x.is_floating_point():
            x.normal_(x.ndim == 1 and name.endswith(("weight", "running_var")), 0.1 if x.ndim == 4 else 0.2)
    reference.save_pretrained(folder)
    return reference
