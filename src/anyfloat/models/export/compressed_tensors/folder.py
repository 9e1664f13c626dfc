"""The config and the tensors of a folder of compressed-tensors, for a model whose layers it can hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.io.lazy import Entry
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.quantized.scales import is_activation_scale
from anyfloat.models.checkpoints.quantized.schemes import EXACT_TENSOR_SCALES
from anyfloat.models.checkpoints.saving import bare_config
from anyfloat.models.export.compressed_tensors.layers import global_scale, tensors_of
from anyfloat.models.export.compressed_tensors.schemes import Scheme, quantization_config

EMBEDDING = "model.embed_tokens"
Schemes = Mapping[str, Scheme | None]
_CLASSES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}


def native_format(model: Model) -> Format:
    """The dtype that the model is usually run in."""
    if model.dtype in (af.bfloat16, af.float16):
        return model.dtype
    name = model.config.get("dtype") or model.config.get("torch_dtype")
    return af.dtype(name) if name in ("bfloat16", "float16") else af.float32


def is_exact_in(x: Tensor, format: Format) -> bool:
    return format.holds(x.dtype) or bool(af.all(x.astype(format).astype(af.float32) == x.astype(af.float32)))


def vectors_of(model: Model) -> dict[str, Tensor]:
    """The norms and the biases. Static scales that came with a checkpoint have no place in this config."""
    matrices = {f"{layer}.weight" for layer in model.formats}
    tensors = model.state_dict().items()
    return {name: x for name, x in tensors if name not in matrices and not is_activation_scale(name)}


def folder_tensors(model: Model, schemes: Schemes) -> dict[str, Entry]:
    native = native_format(model)
    tensors: dict[str, Entry] = {}
    for name, x in vectors_of(model).items():
        tensors[name] = x.astype(native) if is_exact_in(x, native) else x
    for name, layer in model._matrix_layers().items():
        scheme = schemes.get(name)
        parts = tensors_of(layer.weight, scheme) if scheme else {"weight": layer.weight}
        tensors |= {f"{name}.{part}": x for part, x in parts.items()}
    return tensors


def run_format(model: Model, schemes: Schemes) -> Format:
    """The config's `dtype`. transformers casts every float to it as it loads, and so the scales too.

    The package decodes NVFP4 and the MX formats to bfloat16, so a model that has them runs in no other.
    """
    if any(scheme and scheme.weights.microscaled for scheme in schemes.values()):
        return af.bfloat16
    native = native_format(model)
    floats = {format.as_block.scale if format.is_block else format for format in model.formats.values()}
    fits = floats == {native} and all(is_exact_in(x, native) for x in vectors_of(model).values())
    return native if fits else af.float32


def plain_config(model: Model, dtype: Format) -> dict[str, Any]:
    """The config of the model with nothing quantized."""
    config = bare_config(model)
    config["architectures"] = [f"{_CLASSES[config['model_type']]}ForCausalLM"]
    config["tie_word_embeddings"] = getattr(model, "lm_head", None) is None
    config["dtype"] = dtype.name
    config["torch_dtype"] = dtype.name
    config["anyfloat"] = {"version": 1, "activations": str(model.dtype), "compute": None}
    return config


def folder_config(model: Model, schemes: Schemes) -> dict[str, Any]:
    config = plain_config(model, run_format(model, schemes))
    layers = model._matrix_layers()
    if compute := {name: str(layer.compute) for name, layer in layers.items() if layer.compute}:
        config["anyfloat"] |= {"version": 2, "compute": compute}
    if any(schemes.values()):
        config["quantization_config"] = quantization_config(schemes)
    lost = {
        name: scale.item()
        for name, layer in layers.items()
        if layer.weight.dtype.is_block
        and (scale := layer.weight.tensor_scale) is not None
        and 1 / global_scale(layer.weight) != scale
    }
    if lost:
        config["quantization_config"][EXACT_TENSOR_SCALES] = lost
    return config
