"""A folder in the layout of compressed-tensors, which transformers and vLLM load."""

from __future__ import annotations

import warnings
from pathlib import Path

import anyfloat as af
from anyfloat.core.interception import uninfluenced
from anyfloat.errors import ModelError
from anyfloat.formats import BlockFormat, Format
from anyfloat.io import safetensors
from anyfloat.models.architectures.layers import MatrixLayer
from anyfloat.models.architectures.llama import FAMILIES, Llama
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.folders import CONFIG
from anyfloat.models.checkpoints.quantized.act_order import INPUT_ORDER
from anyfloat.models.checkpoints.rebuilding import check_loads_back
from anyfloat.models.checkpoints.saving import encoded
from anyfloat.models.checkpoints.weights import FILE
from anyfloat.models.export.compressed_tensors import folder
from anyfloat.models.export.compressed_tensors.folder import EMBEDDING, Schemes
from anyfloat.models.export.compressed_tensors.layers import parts_of, scales_shape, stored_bytes
from anyfloat.models.export.compressed_tensors.schemes import (
    PLAIN,
    Scheme,
    input_arguments,
    quantization_config,
    weight_arguments,
)
from anyfloat.models.export.target import Target

_OP = "export to compressed-tensors"
_GROUP_SIZES = (128, 64, 32)
#: vLLM joins each of these sets of a decoder layer's matrices into one.
_FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
#: Beside its name, a tensor takes at most this many bytes of the header of safetensors.
_ENTRY_BYTES = 110
#: Beside its names, a layer takes at most this many bytes of the config, with a config group of its own.
_GROUP_BYTES = 900


class CompressedTensorsTarget(Target):
    """Linear layers are stored as llm-compressor stores them, and the embedding is not quantized."""

    name = "compressed-tensors"
    is_file = False

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Llama):
            raise ModelError(
                f"{_OP}: it quantizes Linear layers, and transformers builds a {type(model).__name__} of "
                f"others. It takes {', '.join(FAMILIES)}; save this model in anyfloat's own layout"
            )
        super().__init__(model)
        self._layers = model._matrix_layers()
        self._native = folder.native_format(model)

    @property
    def kept(self) -> dict[str, Format]:
        format = self.model.formats[EMBEDDING]
        return {EMBEDDING: format if format in PLAIN else self._native}

    @property
    def fused(self) -> list[tuple[str, ...]]:
        """The layers that vLLM runs as one. It needs them to share a format, and NVFP4's tensor scale."""
        return [
            tuple(name.removesuffix(parts[0]) + part for part in parts)
            for name in self._layers
            for parts in _FUSED
            if name.endswith(f".{parts[0]}")
        ]

    def candidates(self) -> list[Format]:
        """Offer integers, which mix freely. NVFP4 or an MX format would force bfloat16 on all layers."""
        largest = self._group_size()
        smallest = min(_GROUP_SIZES)
        formats = [
            af.bfloat16 if self._native is af.float32 else self._native,
            *(self._integers(bits, largest) for bits in (8, 6, 5, 4, 3)),
            *(self._integers(bits, smallest) for bits in (5, 4, 3)),
            self._integers(4, smallest).replace(element=af.uint4, zero_point=af.uint4),
        ]
        return sorted(dict.fromkeys(formats), key=_bits_per_value, reverse=True)

    def format_named(self, name: str) -> Format | None:
        """`fp8`, `int8` and `int4` have scales in the model's own dtype, so that it can still run in that."""
        if name in ("fp8", "int8"):
            return BlockFormat(af.float8_e4m3fn if name == "fp8" else af.int8, None, self._native)
        if name == "int4":
            return self._integers(4, self._group_size())
        if name in ("w4a16", "w4a8"):
            return BlockFormat(af.int4, self._group_size(), af.float16)
        return None

    def _integers(self, bits: int, group_size: int | None) -> BlockFormat:
        scale = af.float16 if self._native is af.float32 else self._native
        return BlockFormat(f"int{bits}", group_size, scale, scale_rule="search" if bits < 8 else None)

    def _group_size(self) -> int | None:
        """The largest usual group size that divides every layer's inputs, or None for whole channels."""
        lengths = {layer.weight.shape[1] for layer in self._layers.values()}
        return next((size for size in _GROUP_SIZES if not any(each % size for each in lengths)), None)

    def refusal(self, layer: str, format: Format, compute: Format | None = None) -> str | None:
        if layer == EMBEDDING:
            return self._embedding_refusal(format, compute)
        if format in PLAIN:
            if compute is None:
                return None
            return f"only a quantized layer can have its inputs rounded; quantize it, or leave out {compute}"
        weights = weight_arguments(format)
        if weights is None:
            return (
                f"compressed-tensors has no weights of {format}; use fp8, int8, int4, nvfp4, mxfp4, mxfp8, "
                "bfloat16, or integers of 2 to 8 bits in groups of a power of two, such as q4_0"
            )
        if INPUT_ORDER in self._layers[layer]._buffers:
            return "compressed-tensors no longer has act-order; use the model from before it was quantized"
        inputs = input_arguments(compute) if compute else None
        if compute and inputs is None:
            cause = "which needs a static scale" if "tensor_scale" in compute.parts else "which it lacks"
            return (
                f"compressed-tensors cannot round inputs to {compute}, {cause}; leave them unrounded, or use "
                "fp8_channel, block[int8:all:float32], mxfp8 or mxfp4"
            )
        length = self._layers[layer].weight.shape[1]
        for given, arguments in ((format, weights), (compute, inputs)):
            if arguments and arguments.group_size and length % arguments.group_size:
                return (
                    f"compressed-tensors needs whole groups, and those of {given} do not divide its {length} "
                    "inputs; use int4, which picks a group that does, or int8 or fp8"
                )
        return None

    def _embedding_refusal(self, format: Format, compute: Format | None) -> str | None:
        if format not in PLAIN:
            return (
                f"the embedding, and an output head that is tied to it, cannot be {format}; leave it as it "
                f"is stored, with dtype={{'*': '{format}', 'embed_tokens': None}}"
            )
        if compute and "lm_head" not in self._layers:
            return (
                "the output head is tied to the embedding and is not quantized, so its inputs cannot be "
                f"rounded; give compute={{'*': '{compute}', 'lm_head': None}}"
            )
        return None

    def matrix_bytes(self, layer: str, format: Format) -> int:
        weight = self._layers[layer].weight
        if format in PLAIN:
            return weight.size * format.storage_bits // 8
        weights = weight_arguments(format)
        if weights is None:
            raise ModelError(f"{_OP}: {layer}: {self.refusal(layer, format)}")
        # With rounded inputs, 8-bit integers are not padded to words, and take no more than this.
        return stored_bytes(parts_of(weight.shape, format, Scheme(weights, None)))

    def fixed_bytes(self) -> int:
        files, _ = self.model._files.read()
        vectors = folder.vectors_of(self.model)
        config = folder.plain_config(self.model, af.bfloat16)
        config["quantization_config"] = quantization_config({})
        # A layer has at most four tensors. The config names it for its group, its inputs and its scale.
        of_layers = sum(
            4 * (len(f"{name}.weight_global_scale") + _ENTRY_BYTES) + 3 * len(name) + _GROUP_BYTES
            for name in self._layers
        )
        of_vectors = sum(4 * x.size + len(name) + _ENTRY_BYTES for name, x in vectors.items())
        return sum(map(len, files.values())) + len(encoded(config)) + of_layers + of_vectors

    @uninfluenced
    def write(self, path: Path, model: Model) -> None:
        target = CompressedTensorsTarget(model)
        schemes = target._schemes()
        config = folder.folder_config(model, schemes)
        check_loads_back(model, config)
        files, unknown = model._files.read()
        caveats = [target._rounded_scales(schemes), target._unfusable(schemes)]
        if unknown:
            caveats.append(
                f"the hub cannot be reached, so any {', '.join(unknown)} of {model._source.name} is left "
                "out; export it again with a network to have all its files"
            )
        for caveat in filter(None, caveats):
            warnings.warn(f"{_OP}: {caveat}", stacklevel=2)
        with (path / FILE).open("wb") as file:
            safetensors.write(file, folder.folder_tensors(model, schemes))
        for name, data in (files | {CONFIG: encoded(config)}).items():
            (path / name).write_bytes(data)

    def _schemes(self) -> Schemes:
        """The scheme of each of transformers' linear layers, of which a tied head is one."""
        if self.model.dtype not in PLAIN:
            raise ModelError(
                f"{_OP}: the model's activations and norms are {self.model.dtype}; load it with those in "
                "float32, bfloat16 or float16"
            )
        schemes = {name: self._scheme(name, layer) for name, layer in self._layers.items()}
        schemes.pop(EMBEDDING, None)
        return schemes | {"lm_head": schemes.get("lm_head")}

    def _scheme(self, name: str, layer: MatrixLayer) -> Scheme | None:
        weight = layer.weight
        weights = weight_arguments(weight.dtype)
        cause = self.refusal(name, weight.dtype, layer.compute)
        if layer.compute and layer.static_scale:
            cause = (
                "its inputs have a static scale, and only dynamic ones are written; load it with a compute="
            )
        elif INPUT_ORDER in layer._buffers:
            cause = cause or "its columns are in act-order; load the model with a dtype of 16 bits or more"
        elif not cause and weights and weight.scales.shape != scales_shape(weight.shape, weights):
            cause = "its blocks do not run along its inputs; quantize it with axis=1"
        if cause:
            raise ModelError(f"{_OP}: {name}: {cause}")
        inputs = input_arguments(layer.compute) if layer.compute else None
        return Scheme(weights, inputs) if weights else None

    def _rounded_scales(self, schemes: Schemes) -> str | None:
        quantized = {name: scheme.weights for name, scheme in schemes.items() if scheme}
        if not any(weights.microscaled for weights in quantized.values()):
            return None
        for name, weights in quantized.items():
            weight = self._layers[name].weight
            if not weights.microscaled and not folder.is_exact_in(weight.scales, af.bfloat16):
                remedy = weight.dtype.as_block.replace(scale=af.bfloat16)
                return (
                    "transformers runs a model with NVFP4 or an MX format in bfloat16, and so will round the "
                    f"{weight.scales.dtype} scales of layers such as {name}; it would keep those of {remedy}"
                )
        return None

    def _unfusable(self, schemes: Schemes) -> str | None:
        for names in self.fused:
            weights = [self._layers[name].weight for name in names]
            if len({schemes[name] for name in names}) > 1:
                shared = "format"
            elif len({x.tensor_scale.item() for x in weights if x.tensor_scale is not None}) > 1:
                shared = "tensor scale"
            else:
                continue
            return (
                f"transformers runs this folder, but vLLM joins {', '.join(names)} into one layer, and will "
                f"not run it right unless they share a {shared}"
            )
        return None


def _bits_per_value(format: Format) -> float:
    return format.as_block.bits_per_value if format.is_block else format.bits
