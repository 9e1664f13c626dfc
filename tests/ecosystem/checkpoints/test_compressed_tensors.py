"""Checkpoints with zero points that compressed-tensors has just written, against what it decompresses."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
compressed_tensors = pytest.importorskip("compressed_tensors")
quantization = pytest.importorskip("compressed_tensors.quantization")
calculate_qparams = pytest.importorskip("compressed_tensors.quantization.utils").calculate_qparams

TOKENS = [3, 1, 4, 15, 9]


def written(folder, storage, **options):
    """Quantize a Llama into a folder, and give it as the library decompresses it."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for x in model.state_dict().values():
        x.normal_(x.ndim == 1 or 0.05, 0.2)
    arguments = quantization.QuantizationArgs(symmetric=False, **options)
    groups = {"group_0": quantization.QuantizationScheme(targets=["Linear"], weights=arguments)}
    config = quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in (each for each in model.modules() if hasattr(each, "weight_scale")):
        groups = layer.weight.reshape(*layer.weight_scale.shape, -1)
        layer.weight_scale.data, layer.weight_zero_point.data = calculate_qparams(
            groups.amin(-1), groups.amax(-1), arguments
        )
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model, quantization_format=storage)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return model


@pytest.mark.parametrize(
    ("storage", "bits", "strategy", "size"),
    [
        ("pack-quantized", 4, "group", 16),
        ("pack-quantized", 3, "group", 16),
        ("pack-quantized", 8, "channel", "all"),
        ("pack-quantized", 4, "tensor", "allxall"),
        ("int-quantized", 4, "group", 16),
        ("int-quantized", 8, "channel", "all"),
    ],
)
def test_zero_points(storage, bits, strategy, size, tmp_path):
    group_size = size if strategy == "group" else None
    with torch.no_grad():
        reference = written(tmp_path, storage, num_bits=bits, strategy=strategy, group_size=group_size)
        logits = reference(torch.tensor([TOKENS])).logits[0]
    stored = af.load(tmp_path / "model.safetensors")
    assert any(name.endswith("weight_packed") for name in stored) == (storage == "pack-quantized")
    model = af.models.load(tmp_path)
    for name, format in model.formats.items():
        packed = f"block[uint{bits}:{size}:float32:zero_point=uint{bits}]"
        assert format is af.dtype(packed if name.endswith("_proj") else "float32")
        expected = reference.get_submodule(name).weight.detach().numpy()
        np.testing.assert_array_equal(model.get_submodule(name).weight.astype(af.float32).numpy(), expected)
    np.testing.assert_allclose(model(TOKENS).numpy(), logits.numpy(), atol=1e-4, rtol=0)
