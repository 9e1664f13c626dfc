"""A whole language model in one GGUF file, for llama.cpp."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ModelError
from anyfloat.formats import Format
from anyfloat.io.atomic import replacing
from anyfloat.io.contents import Value
from anyfloat.io.gguf import writing
from anyfloat.io.gguf.header import DEFAULT_ALIGNMENT
from anyfloat.io.gguf.layouts import FORMATS
from anyfloat.io.gguf.reading import scale_names
from anyfloat.io.gguf.writing import block_length, data_bytes, padded, table_entry, tensor_scale_of, type_of
from anyfloat.io.lazy import LazyTensor
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.layers import Embedding, MatrixLayer
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.quantized import act_order
from anyfloat.models.checkpoints.rebuilding import check_loads_back
from anyfloat.models.checkpoints.saving import bare_config
from anyfloat.models.export.gguf.options import options_of
from anyfloat.models.export.gguf.vocabulary import ExportedVocabulary
from anyfloat.models.export.target import Target
from anyfloat.models.gguf import names

#: The formats that llama.cpp multiplies by, widest first. Each has the `general.file_type` of its files.
_FILE_TYPES: dict[Format, int] = {
    af.float32: 0,
    af.bfloat16: 32,
    af.float16: 1,
    af.q8_0: 7,
    af.q6_k: 18,
    af.q5_1: 9,
    af.q5_k: 16,
    af.q5_0: 8,
    af.q4_1: 3,
    af.q4_k: 14,
    af.iq4_nl: 25,
    af.q4_0: 2,
    af.nvfp4: 39,
    af.iq4_xs: 30,
    af.mxfp4: 38,
    af.q3_k: 11,
    af.q2_k: 10,
}
_SHORTEST_BLOCK = 32
#: llama.cpp changes the tokenizer of a model with such a name.
_MISLEADING_NAME = re.compile("phi-?3|modern-bert", re.IGNORECASE)


class GgufTarget(Target):
    name = "gguf"
    is_file = True

    @uninfluenced
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        family = model.config.get("model_type")
        if not isinstance(model, LanguageModel) or family not in names.ARCHITECTURES:
            raise ModelError(
                f"models.save: GGUF is written for the language models {', '.join(names.ARCHITECTURES)}, and "
                f"{model._source.name} is a {type(model).__name__}; save it as a folder"
            )
        _check_unchanged(model)
        self._architecture = names.ARCHITECTURES[family]
        self._layers = model._matrix_layers()
        self._options = options_of(model, self._architecture)
        embedding = next(each for each in self._layers.values() if isinstance(each, Embedding))
        self._vocabulary = ExportedVocabulary(model, embedding.weight.shape[0])

    @property
    def kept(self) -> dict[str, Format]:
        """The layers whose rows are no multiple of any block stay unquantized."""
        return {
            name: each.weight.dtype if each.weight.dtype in (af.bfloat16, af.float16) else af.float32
            for name, each in self._layers.items()
            if _shape_of(each)[1] % _SHORTEST_BLOCK
        }

    def candidates(self) -> list[Format]:
        """Offer the block formats, and bfloat16 if the model has that, or else float16."""
        is_bfloat16 = af.bfloat16 in self.model.formats.values()
        return [af.bfloat16 if is_bfloat16 else af.float16, *(each for each in _FILE_TYPES if each.is_block)]

    def refusal(self, layer: str, format: Format, compute: Format | None = None) -> str | None:
        if compute is not None and compute is not af.q8_0:
            return (
                f"llama.cpp rounds activations in its own way, and not to {compute}; use q8_0 or no compute"
            )
        if (cause := self._obstacle(layer, format)) is None:
            return None
        others = [str(each) for each in self.candidates() if not self._obstacle(layer, each)]
        return f"{cause}; use one of {', '.join(others)}"

    def _obstacle(self, name: str, format: Format) -> str | None:
        layer = self._layers[name]
        type = type_of(format)
        if type is None or FORMATS[type] not in _FILE_TYPES:
            return f"llama.cpp has no type of matrix for {format}"
        if (row := _shape_of(layer)[1]) % (length := block_length(type)):
            return f"its rows of {row} values do not divide into GGUF's blocks of {length} for {format}"
        if _has_input_order(layer) and not act_order.dequantizes(format):
            return f"in {format} it keeps its act-order, which llama.cpp lacks"
        if isinstance(layer, Embedding) and FORMATS[type] is af.nvfp4:
            return "llama.cpp takes no NVFP4 for a token embedding"
        if tensor_scale_of(format) and not self._takes_tensor_scale(name, FORMATS[type]):
            return f"llama.cpp would not apply the tensor scale of {format} to this layer"
        return None

    def _takes_tensor_scale(self, name: str, stored: Format) -> bool:
        layer = self._layers[name]
        if name == "lm_head":
            return stored is af.nvfp4
        if ".mlp." in name:  # it would scale a bias too, and the other architectures leave the scale out
            return self._architecture in ("llama", "qwen3") and layer._parameters["bias"] is None
        return not isinstance(layer, Embedding)

    def matrix_bytes(self, layer: str, format: Format) -> int:
        if (type := type_of(format)) is None:
            raise ModelError(f"models.save: GGUF cannot hold {layer}: {self.refusal(layer, format)}")
        nbytes = padded(data_bytes(type, _shape_of(self._layers[layer])))
        if tensor_scale_of(format):
            name = names.gguf_name(self._architecture, f"{layer}.weight")
            nbytes += len(table_entry(scale_names(str(name))[0], (1,))) + padded(4)
        return nbytes

    def fixed_bytes(self) -> int:
        matrices = {names.gguf_name(self._architecture, f"{name}.weight") for name in self._layers}
        nbytes = len(writing.head(self._metadata(self.model))) + DEFAULT_ALIGNMENT - 1
        for name, x in self._tensors(self.model).items():
            nbytes += len(table_entry(name, x.shape))
            if name not in matrices:
                nbytes += padded(4 * int(np.prod(x.shape)))
        return nbytes

    @uninfluenced
    def write(self, path: Path, model: Model) -> None:
        _check_unchanged(model)
        for name, layer in model._matrix_layers().items():
            cause = self.refusal(name, layer.weight.dtype, layer.compute)
            if _has_input_order(layer):
                cause = "it has act-order, which llama.cpp lacks; load the model with dtype='f16'"
            if cause:
                raise ModelError(f"models.save: GGUF cannot hold {name} in {layer.weight.dtype}: {cause}")
        if self._vocabulary.caveat:
            warnings.warn(f"models.save: {self._vocabulary.caveat}", stacklevel=2)
        with replacing(str(path)) as file:
            writing.write(file, self._tensors(model), self._metadata(model))

    def _metadata(self, model: Model) -> dict[str, Any]:
        sizes = Counter[Format]()
        for layer in model._matrix_layers().values():
            sizes[FORMATS[type_of(layer.weight.dtype) or 0]] += layer.weight.size
        metadata = {
            "general.architecture": self._architecture,
            "general.type": "model",
            "general.file_type": np.uint32(_FILE_TYPES.get(sizes.most_common(1)[0][0], 0)),
            "general.quantization_version": np.uint32(2),
        }
        source = self.model._source
        name = (source.folder or Path(source.name)).name.removesuffix(".gguf")
        if not _MISLEADING_NAME.search(name):
            metadata["general.name"] = name.encode(errors="replace").decode()
        metadata |= {f"{self._architecture}.{key}": value for key, value in self._options.metadata.items()}
        return metadata | self._vocabulary.metadata

    def _tensors(self, model: Model) -> dict[str, Value]:
        """All but the matrices are float32. llama.cpp has no use for the scales of activations."""
        matrices = {f"{name}.weight" for name in self._layers}
        tensors: dict[str, Value] = {}
        if self._options.rope_factors is not None:
            tensors[names.ROPE_FACTORS] = self._options.rope_factors
        for own, x in model.state_dict().items():
            if own.endswith((".weight", ".bias")):
                name = str(names.gguf_name(self._architecture, own))
                tensors[name] = self._laid_out(name, x, x.dtype if own in matrices else af.float32)
        return tensors

    def _laid_out(self, name: str, x: Tensor, format: Format) -> Value:
        if names.is_transposed(self._architecture, name):
            return x.T
        is_interleaved = names.is_interleaved(self._architecture, name)
        if format is x.dtype and not is_interleaved:
            return x

        def copied(_: object) -> Tensor:
            y = x.astype(format, copy=False)
            if not is_interleaved:
                return y
            return names.regrouped(y, int(self._options.metadata["attention.key_length"]), to_pairs=True)

        return LazyTensor(format, x.shape, copied)


def _shape_of(layer: MatrixLayer) -> tuple[int, ...]:
    """A matrix's shape in the file, which is always (outputs, inputs)."""
    return layer.weight.shape if layer.summed else layer.weight.shape[::-1]


def _has_input_order(layer: MatrixLayer) -> bool:
    return act_order.INPUT_ORDER in layer._buffers


def _check_unchanged(model: Model) -> None:
    """Refuse a model whose layers are not those that its config describes."""
    compute = {name: str(each.compute) for name, each in model._matrix_layers().items() if each.compute}
    check_loads_back(model, bare_config(model) | {"anyfloat": {"compute": compute}})
