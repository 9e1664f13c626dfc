"""A model of transformers with its preprocessors. No code of the checkpoint's own is run."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers

from anyfloat.errors import Error, ModelError
from anyfloat.frontends.torch.export.failures import quietly
from anyfloat.io.shards import is_shard_name
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source
from anyfloat.process.locks import cached_property
from anyfloat.sweep.trials import same_seed

#: PyTorch reads the second with `weights_only`, which builds tensors and calls nothing else.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
#: For a model that has no tokenizer, transformers makes up one with fewer words than this.
_FEWEST_WORDS = 8


@contextmanager
def explaining(what: str, remedy: str, kind: type[Error] = ModelError) -> Iterator[None]:
    """Hold back transformers' logs and progress bars, and give any failure of its as one line."""
    try:
        with quietly():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        lines = str(error).strip().split("\n\n")[0] or type(error).__name__
        cause = " ".join(lines.split()).partition(". ")[0][:300].rstrip(".")
        if "custom code" in cause:
            cause = "it needs remote code, which is never run"
        raise kind(f"sweep: {what}: {cause}; {remedy}") from None


class Pretrained:
    """A model with its config and preprocessors.

    Until `load`, the model is on the meta device, so that a sweep can be refused at no cost.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._source = Source(name)
        folder = self._source.needed("config.json").parent
        #: What the report says of the model.
        self.notes: list[str] = []
        #: The parameters that the checkpoint lacks, which are random.
        self.missing: list[str] = []
        self.pooling = self._pooling()
        with explaining(f"transformers cannot build {name}", "to sweep its weights alone, name their file"):
            self.config: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.config.return_dict = True
            with torch.device("meta"):
                self.model: Any = self._skeleton()
        self.kind = type(self.model).__name__
        parameters = inspect.signature(self.model.forward).parameters.values()
        #: The keyword arguments of the model's `forward`.
        self.arguments = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
        self.text_config = self.config.get_text_config()

    def _skeleton(self) -> Any:
        """Build the class that the config names, or the bare model if there is none or it is only pooled."""
        named = next(iter(self.config.architectures or ()), "")
        known = getattr(transformers, named, None)
        if named and known is None:
            if getattr(self.config, "auto_map", None):
                raise ModelError(
                    f"sweep: {self.name} needs remote code for {named}, which is never run; to sweep its "
                    "weights alone, name their file"
                )
            self.notes.append(f"transformers has no {named}, so this is the model without its head")
        elif any(each.startswith("AutoModel") for each in getattr(self.config, "auto_map", None) or ()):
            self.notes.append("The checkpoint's own code is never run, so this is transformers' architecture")
        if known is None or (self.pooling and "For" in named):
            bare: Any = transformers.AutoModel
            return bare.from_config(self.config, trust_remote_code=False)
        return known(self.config)

    def _optional(self, name: str) -> Path | None:
        """Give a file that few models have, unless the hub would have to be asked and cannot be."""
        found, _ = self._source.files([name])
        return found.get(name)

    def _pooling(self) -> list[str]:
        """Give the ways in which sentence-transformers pools the tokens, if it is one of its models."""
        if (path := self._optional("1_Pooling/config.json")) is None:
            return []
        options = read_json(path)
        modes = options.get("pooling_mode") or [
            name.removeprefix("pooling_mode_").removesuffix("s").removesuffix("_token")
            for name, value in options.items()
            if name.startswith("pooling_mode_") and value
        ]
        return [modes] if isinstance(modes, str) else list(modes)

    @property
    def nbytes(self) -> int:
        itemsize = (self.config.dtype or torch.float32).itemsize
        return int(sum(x.numel() for x in self.model.parameters()) * itemsize)

    def load(self) -> None:
        """Read the weights, as they are stored."""
        with explaining(f"transformers cannot load {self.name}", "check its files"), same_seed():
            weights = self._fetch_weights()
            self._source.needed("config.json")  # the hub may have moved on to another revision
            generation = self._optional("generation_config.json")
            self.model, found = type(self.model).from_pretrained(
                weights.parent,
                config=self.config,
                generation_config=generation
                and transformers.GenerationConfig.from_pretrained(generation.parent),
                dtype="auto",
                use_safetensors=weights.name.startswith(_WEIGHTS[0]),
                weights_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        self.model.eval()
        self.config = self.model.config
        sizes = {name: x.numel() for name, x in self.model.named_parameters()}
        self.missing = sorted(name for name in found["missing_keys"] if name in sizes)
        if misfits := sorted(found["mismatched_keys"]):
            name, stored, wanted = misfits[0]
            raise ModelError(
                f"sweep: {name} of {self.name} has the shape {tuple(stored)}, and its config gives "
                f"{tuple(wanted)}; check config.json"
            )
        if self.missing:
            lack = f"lacks {len(self.missing)} of {self.kind}'s parameters, such as {self.missing[0]}"
            if 2 * sum(sizes[name] for name in self.missing) > sum(sizes.values()):
                raise ModelError(f"sweep: {self.name} {lack}; check its config, or name its weights' file")
            self.notes.append(f"The checkpoint {lack}; what it lacks is random here")

    def _fetch_weights(self) -> Path:
        """Give the file of the weights, or their index.

        Given a hub name, transformers might ask a service to convert them.
        """
        for name in _WEIGHTS:
            if path := self._source.file(name):
                return path
            if index := self._source.file(f"{name}.index.json"):
                for shard in set(filter(is_shard_name, read_json(index).get("weight_map", {}).values())):
                    self._source.needed(shard)
                return index
        raise ModelError(f"sweep: {self.name} has no {' or '.join(_WEIGHTS)}, nor shards of them")

    def _preprocessor(self, loader: Any, what: str) -> Any:
        with explaining(f"transformers cannot load the {what} of {self.name}", "pass tensors with --inputs"):
            return loader.from_pretrained(self._source.folder or self.name, trust_remote_code=False)

    def _processor(self, loader: Any, what: str) -> Any:
        return self._preprocessor(loader, what) if any(map(self._source.file, _PROCESSORS)) else None

    @cached_property
    def tokenizer(self) -> Any:
        """This is None if the model has none, as are the other preprocessors."""
        try:
            tokenizer = self._preprocessor(transformers.AutoTokenizer, "tokenizer")
        except ModelError:
            if any(map(self._source.file, ("tokenizer.json", "tokenizer_config.json"))):
                raise
            return None
        if len(tokenizer) - len(tokenizer.get_added_vocab()) < _FEWEST_WORDS:
            return None
        tokenizer.padding_side = "right"
        tokenizer.truncation_side = "right"
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        return tokenizer

    @cached_property
    def image_processor(self) -> Any:
        return self._processor(transformers.AutoImageProcessor, "image processor")

    @cached_property
    def feature_extractor(self) -> Any:
        return self._processor(transformers.AutoFeatureExtractor, "feature extractor")

    @cached_property
    def processor(self) -> Any:
        """The preprocessor that joins texts and images."""
        return self._processor(transformers.AutoProcessor, "processor")

    @property
    def vocab_size(self) -> int | None:
        return getattr(self.text_config, "vocab_size", None)

    @property
    def context_length(self) -> int:
        """Some models count their positions from 2."""
        names = ("max_position_embeddings", "max_target_positions")
        lengths = [getattr(self.text_config, name, None) for name in names]
        return min((each - 2 for each in lengths if isinstance(each, int) and each > 2), default=1 << 20)

    def ends(self) -> list[str]:
        """Name the layers of the input embedding and the output head."""
        model = self.model
        head = model.get_output_embeddings()
        layers = [] if head is None else [head]
        with suppress(NotImplementedError, AttributeError):
            layers.append(model.get_input_embeddings())
        kept = {id(x) for layer in layers if isinstance(layer, torch.nn.Module) for x in layer.parameters()}
        if head is None:
            kept |= set(map(id, model.parameters())) - set(map(id, model.base_model.parameters()))
        named = model.named_parameters(remove_duplicate=False)
        return [name.removesuffix(".weight") for name, x in named if id(x) in kept and x.ndim >= 2]
