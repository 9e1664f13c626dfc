"""Saving a model as a folder."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, Error
from anyfloat.io import commits, safetensors, shards
from anyfloat.io.staging import clear_leftovers, existing_mode, staging
from anyfloat.io.tables import tables_to_json
from anyfloat.models.architectures.language import LanguageModel
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.configs import NO_WEIGHTS_FOR_TRANSFORMERS
from anyfloat.models.checkpoints.folders import CONFIG, INDEX
from anyfloat.models.checkpoints.quantized.act_order import INPUT_ORDER
from anyfloat.models.checkpoints.quantized.gptq import GPTQ_FILE
from anyfloat.models.checkpoints.quantized.schemes import MODELOPT_FILE
from anyfloat.models.checkpoints.rebuilding import check_loads_back
from anyfloat.models.checkpoints.weights import FILE
from anyfloat.models.reading import read_json

#: This is the latest version of the section "anyfloat" in a config. `save` writes the first that will do.
VERSION = 3
#: These options of a config say how the weights are stored, and not which model it is.
_REWRITTEN = ("anyfloat", "quantization_config", "transformers_weights")
#: A config.json with none of these options is not a model's.
_NAMING = {"model_type", "architecture", "architectures"}


def save(folder: str | os.PathLike[str], model: Model) -> None:
    """Replace a folder's model in one step."""
    place = Path(folder)
    tensors = model.state_dict()
    config = _config(model, tensors)
    check_loads_back(model, config)
    files, unknown = model._files.read()
    files = files | {CONFIG: encoded(config)}
    lacking = [name for name in model._companions if name not in files]
    clear_leftovers(place)
    _check_nothing_stale(place, model, lacking)
    modes = {name: existing_mode(place / name) for name in (FILE, *files)}
    if unknown:
        warnings.warn(
            f"models.save: the hub cannot be reached, so any {', '.join(unknown)} of {model._source.name} is "
            "left out; save it again with a network to have all its files",
            stacklevel=5,
        )
    with staging(place, os.fspath(folder), makes_folder=True) as stage:
        with stage.open(FILE, modes[FILE]) as file:
            safetensors.write(file, tensors)
        for name, data in files.items():
            with stage.open(name, modes[name]) as file:
                file.write(data)
        stage.take_turn(CONFIG)
        _check_nothing_stale(place, model, lacking)  # another save may have come first
        commits.at_once(stage.path, CONFIG, _old_weights(place))
    model._files.note_home(place)


def encoded(config: dict[str, Any]) -> bytes:
    return json.dumps(config, indent=2).encode() + b"\n"


def bare_config(model: Model) -> dict[str, Any]:
    """The config of the model as it is now, without the options that say how its weights are stored."""
    config = {name: value for name, value in model.config.items() if name not in _REWRITTEN}
    if getattr(model, "lm_head", None) is not None:
        config["tie_word_embeddings"] = False
    return config


def _config(model: Model, tensors: dict[str, Tensor]) -> dict[str, Any]:
    config = bare_config(model)
    config["anyfloat"] = _section(model)
    has_usual_tensors = all(map(_is_plain, tensors.values())) and not _has_input_orders(model)
    if not (model._has_names_of_transformers and has_usual_tensors):
        config["transformers_weights"] = NO_WEIGHTS_FOR_TRANSFORMERS
    return config


def _section(model: Model) -> dict[str, Any]:
    """The section "anyfloat" of the config, in the first version that can describe the model.

    Version 1 has one compute format for all layers, and uses no static scale. In version 2, `compute` may map
    layers to formats, and `scaled_inputs` and `scaled_cache` say which static scales are in use. In version
    3, `tables` has the values of any table that the section names, and layers may have an `input_order`.
    """
    layers = model._matrix_layers()
    compute = {name: str(each.compute) if each.compute else None for name, each in layers.items()}
    section: dict[str, Any] = {"version": 1, "activations": str(model.dtype)}
    section["compute"] = next(iter(compute.values()), None)
    named = [model.dtype, *(each.compute for each in layers.values() if each.compute)]
    later: dict[str, Any] = {}
    if len(set(compute.values())) > 1:
        later["compute"] = _compute_patterns(compute)
    if scaled := [name for name, each in layers.items() if each.compute and each.static_scale]:
        later["scaled_inputs"] = scaled
    if isinstance(model, LanguageModel) and (scales := next(filter(None, model._cache_scales()), None)):
        later["scaled_cache"] = str(scales.format)
        named.append(scales.format)
    if tables := tables_to_json(named):
        later["tables"] = tables
    if tables or _has_input_orders(model):
        section["version"] = 3
    elif later:
        section["version"] = 2
    return section | later


def _compute_patterns(compute: dict[str, str | None]) -> dict[str, str | None]:
    """The layers that have a compute format, and those without one that the name of another would match.

    `load` takes the names for patterns, so a ResNet's "conv1" would also match "layer1.0.conv1".
    """
    endings = tuple(f".{name}" for name, format in compute.items() if format)
    return {name: format for name, format in compute.items() if format or name.endswith(endings)}


def _has_input_orders(model: Model) -> bool:
    return any(name.endswith(f".{INPUT_ORDER}") for name, _ in model.named_buffers())


def _is_plain(x: Tensor) -> bool:
    """Whether PyTorch sees its values. Of any other it sees the codes, or pairs of them."""
    return safetensors.is_native(x._spec) and x.dtype.storage_bits >= 8


def _old_weights(folder: Path) -> list[str]:
    """The files of the model in a folder that other readers would take for this one's weights or scales."""
    if not _has_model_config(folder):
        return []
    names = [name for name in (MODELOPT_FILE, GPTQ_FILE) if (folder / name).is_file()]
    if (folder / FILE).is_file() or not (folder / INDEX).is_file():  # readers look for the one file first
        return names
    own = [name for name in sorted(shards.own(folder / INDEX)) if os.path.lexists(folder / name)]
    return [*names, INDEX, *shards.unlisted(folder, own, but_for=INDEX)]


def _has_model_config(folder: Path) -> bool:
    try:
        return (folder / CONFIG).is_file() and not _NAMING.isdisjoint(read_json(folder / CONFIG))
    except Error:
        return False


def _check_nothing_stale(folder: Path, model: Model, lacking: Collection[str]) -> None:
    """Refuse a folder in which another model's chat template or end tokens would pass for this one's."""
    stale = [name for name in lacking if (folder / name).exists()]
    if stale and (folder / CONFIG).is_file() and not model._files.is_home(folder):
        raise ArgumentError(
            f"models.save: {folder} has another model's {', '.join(stale)}, which this one would use; "
            "remove that, or give a new folder"
        )
