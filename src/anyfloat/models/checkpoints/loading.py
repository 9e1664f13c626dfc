"""Loading a pretrained model, or only its tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anyfloat as af
from anyfloat.core.interception import uninfluenced
from anyfloat.io.lazy import Entry
from anyfloat.io.tables import tables_from_json
from anyfloat.models.architectures import llama, resnet
from anyfloat.models.architectures.gpt2 import GPT2
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.choices import Choice, Formats, Patterns, real_format
from anyfloat.models.checkpoints.configs import Config
from anyfloat.models.checkpoints.folders import Companions, read_whole
from anyfloat.models.checkpoints.saving import VERSION
from anyfloat.models.checkpoints.serving import saved_compute, saved_serving
from anyfloat.models.checkpoints.weights import Weights
from anyfloat.models.reading import read_json
from anyfloat.models.sources import Source
from anyfloat.models.text.stopping import Stops
from anyfloat.runtime.devices import DeviceLike, resolve

_Class = type[llama.Llama | GPT2 | resnet.ResNet]
_CLASSES: dict[str, _Class] = {
    **dict.fromkeys(llama.FAMILIES, llama.Llama),
    "gpt2": GPT2,
    **dict.fromkeys(("resnet", *resnet.ARCHITECTURES), resnet.ResNet),
}


def architecture_of(config: Mapping[str, Any]) -> tuple[object, _Class | None]:
    """The architecture's name in a config, and its class if it is known."""
    name = config.get("model_type") or config.get("architecture")
    return name, _CLASSES.get(name) if isinstance(name, str) else None


@uninfluenced
def load(
    name_or_folder: str | os.PathLike[str],
    *,
    dtype: Choice = None,
    device: DeviceLike = None,
    compute: Choice = None,
) -> Model:
    """A pretrained model from a folder, a GGUF file or the Hugging Face hub, ready for inference.

    No code of the checkpoint's own is run.

    A `dtype` of 16 bits or more is for the whole model. A narrower one, a block format, or a mapping from
    patterns such as `"*.mlp.*"` to formats is for the weight matrices, and the activations are float32.
    On CUDA and HIP, a language model with such matrices keeps its checkpoint's bfloat16 or float16 for them.
    Matrices that are given no format keep the checkpoint's. `compute` is a format that activations are
    rounded to before they meet a matrix; with `q8_0` and block matrices, generating multiplies integers. It
    may be a mapping too, in which None leaves a layer's input unrounded: `{"*": "q8_0", "lm_head": None}`.

    Values are cast as by `astype`, so a format without scales may clamp or flush them.
    """
    return read_model(Source(name_or_folder), dtype, compute, device, keeps_half=True)


def read_model(
    source: Source,
    dtype: Choice,
    compute: Choice,
    device: DeviceLike = None,
    *,
    file: Path | None = None,
    refuses_damage: bool = False,
    check: Callable[[Mapping[str, Entry]], None] | None = None,
    keeps_half: bool = False,
) -> Model:
    """Load a model as `load` does, with the options of `Weights` that `convert` and a sweep need."""
    target = resolve(device)

    def opened() -> tuple[_Class, Config, Weights, Stops | None, Companions]:
        model_class, config, formats, rounding = _settings(source, dtype, compute)
        is_language_model = issubclass(model_class, LanguageModel)
        weights = Weights(
            source,
            config,
            formats,
            rounding,
            target,
            file=file,
            refuses_damage=refuses_damage,
            check=check,
            keeps_half=keeps_half and is_language_model,
        )
        # From the hub, no weights are fetched before the architecture has read its config.
        if source.folder or source.gguf:
            weights.opened()
        stops = Stops(source, config.values) if is_language_model else None
        return model_class, config, weights, stops, Companions(source, model_class._companions)

    model_class, config, weights, stops, files = read_whole(source, opened)
    model = model_class(config, weights)
    weights.keep_activation_scales(model)
    weights.check_all_used()
    if dtype is None and compute is None:
        serving = saved_serving(model, config.section("anyfloat"))
        serving.use_input_scales(model)
        serving.use_cache_scales(model)
    model.config = config.values
    model._source = source
    model._files = files
    if isinstance(model, LanguageModel):
        model._stops = stops
        model._half = weights.half
    if source.has_fetched:  # so that saving it later needs no network
        source.files(model._companions)
    return model.eval()


def _settings(source: Source, dtype: Choice, compute: Choice) -> tuple[_Class, Config, Formats, Patterns]:
    """The architecture, its config, the formats of its tensors, and what activations are rounded to."""
    config = Config(read_json(source.needed("config.json")), f"the config of {source.name}")
    name, model_class = architecture_of(config.values)
    if model_class is None:
        raise config.refusal(
            f"the architecture {name!r} is unknown; the known ones are {', '.join(_CLASSES)}"
        )
    config.check_common_options()
    saved = config.section("anyfloat")
    if saved.get("version", int, VERSION) > VERSION:
        raise saved.refusal("a later anyfloat wrote it; upgrade this one")
    tables_from_json(saved.values.get("tables", {}), f"models.load: the config of {source.name}")
    formats = Formats(dtype, real_format("activations", saved.get("activations", str, "float32")))
    if compute is None and dtype is None:
        compute = saved_compute(saved)
    return model_class, config, formats, Patterns("compute", compute)


@uninfluenced
def load_weights(
    name_or_folder: str | os.PathLike[str], *, device: DeviceLike = None
) -> dict[str, af.Tensor]:
    """The tensors of a checkpoint of any architecture, from a folder or the Hugging Face hub.

    The codes and scales of a quantized layer become one block tensor, `<layer>.weight`. With act-order it is
    `<layer>.weight_permuted`, whose column j multiplies the input that `<layer>.input_order[j]` names.

    >>> import anyfloat as af, pathlib, tempfile
    >>> parts = {"up.blocks": af.full((4, 2, 16), 0x21, "uint8"), "up.scales": af.full((4, 2), 128, "uint8")}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     af.save(pathlib.Path(folder, "model.safetensors"), parts)
    ...     weight = af.models.load_weights(folder)["up.weight"]
    >>> weight.dtype, weight.shape, weight[0, :2].tolist()
    (mxfp4, (4, 64), [1.0, 2.0])
    """
    source = Source(name_or_folder)
    target = resolve(device)

    def opened() -> Weights:
        path = source.file("config.json")
        config = Config(read_json(path) if path else {}, f"the config of {source.name}")
        return Weights(source, config, Formats(None), Patterns("compute", None), target).opened()

    return read_whole(source, opened).as_stored()
