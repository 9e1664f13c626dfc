"""A GGUF file in the place of a model's folder."""

from __future__ import annotations

import json
from typing import Any

import anyfloat as af
from anyfloat.io import lazy
from anyfloat.io.gguf.splits import open_whole
from anyfloat.io.host_memory import allocate_uncached
from anyfloat.io.lazy import Entry, LazyTensor, LazyTensors
from anyfloat.io.opened import ReplacedError
from anyfloat.models.gguf import names
from anyfloat.models.gguf.configs import config_of
from anyfloat.models.gguf.metadata import Metadata
from anyfloat.models.gguf.vocabulary import Vocabulary, has_vocabulary


class GgufModel:
    """A GGUF file, seen as the files and the tensors of a model's folder.

    It keeps the metadata and no open file, so a model can be saved or pickled when the file is gone.
    """

    def __init__(self, path: str, name: str) -> None:
        self.path = path
        whole = open_whole(path, with_metadata=True)
        self._edition = whole.edition
        self._metadata = Metadata(whole.metadata, name)
        self._config = config_of(self._metadata, whole.tensors)
        self._contents: dict[str, bytes | None] = {}

    def contents(self, name: str) -> bytes | None:
        """What a folder with this model would have in a file other than the weights', if it had that."""
        if name not in self._contents:
            value = self._json(name)
            indent = None if name == "tokenizer.json" else 2
            text = json.dumps(value, ensure_ascii=False, indent=indent)
            self._contents[name] = None if value is None else f"{text}\n".encode()
        return self._contents[name]

    def _json(self, name: str) -> dict[str, Any] | None:
        if not has_vocabulary(self._metadata):
            return self._config if name == "config.json" else None
        if name == "tokenizer.json":
            return Vocabulary(self._metadata).tokenizer()
        if name == "tokenizer_config.json":
            return Vocabulary(self._metadata).config()
        if name not in ("config.json", "generation_config.json"):
            return None
        vocabulary = Vocabulary(self._metadata)
        ids = {key: vocabulary.id_of(key) for key in ("bos_token_id", "eos_token_id")}
        if name == "config.json":
            return self._config | ids
        return ids | {"eos_token_id": vocabulary.end_tokens() or None}

    def tensors(self) -> LazyTensors:
        """The tensors with the names and the layouts that transformers gives them."""
        whole = open_whole(self.path, with_metadata=False)
        if whole.edition != self._edition:
            raise ReplacedError(f"models.load: {self.path!r} was replaced while it was read. Load it again")
        architecture = self._config["model_type"]
        stored = self._missing_biases(whole.tensors) | whole.tensors
        stored.pop(names.ROPE_FACTORS, None)
        tensors = LazyTensors({})
        for name, x in stored.items():
            if (own := names.own_name(architecture, name)) is None:
                raise self._metadata.refusal(
                    f"a {architecture} model has no place for its tensor {name!r:.80}"
                )
            tensors[own] = self._laid_out(architecture, name, x)
        return tensors

    def _laid_out(self, architecture: str, name: str, x: LazyTensor) -> Entry:
        """A tensor of the wrong shape is left as it is, for the model to refuse."""
        if names.is_transposed(architecture, name) and x.ndim == 2:
            return lazy.transposed(x, (1, 0))
        if not names.is_interleaved(architecture, name):
            return x
        head_dim = self._config["head_dim"]
        return LazyTensor(
            x.dtype, x.shape, lambda _: names.regrouped(x.read(allocate_uncached), head_dim, to_pairs=False)
        )

    def _missing_biases(self, tensors: dict[str, LazyTensor]) -> dict[str, LazyTensor]:
        """Give zeros for each bias that the config calls for. In llama.cpp, each one alone may be absent."""
        config = self._config
        layers = []
        if config["model_type"] == "qwen2" or config.get("attention_bias"):
            layers += ["attn_q", "attn_k", "attn_v"]
        if config.get("attention_bias"):
            layers += ["attn_output"]
        if config.get("mlp_bias"):
            layers += ["ffn_gate", "ffn_up", "ffn_down"]
        endings = tuple(f".{each}.weight" for each in layers)
        return {
            name.removesuffix("weight") + "bias": _zeros(x.shape[:1])
            for name, x in tensors.items()
            if name.endswith(endings)
        }


def _zeros(shape: tuple[int, ...]) -> LazyTensor:
    return LazyTensor(af.float32, shape, lambda _: af.zeros(shape, af.float32, device="cpu"))
