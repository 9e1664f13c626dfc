"""`save`, for models."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import anyfloat as af
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.io.atomic import replacing
from anyfloat.models.pretrained import Model
from anyfloat.models.reading import read_json
from anyfloat.models.weights import FILE

#: Of the section "anyfloat" in a config that `save` wrote.
VERSION = 1


def save(folder: str | os.PathLike[str], model: Model) -> None:
    """Write a model as it is, packed, with its config and its tokenizer. `load` gives the same bits back.

    If files such as the tokenizer were never downloaded and the hub cannot be reached, it warns and leaves
    them out.
    """
    if not isinstance(model, Model):
        raise OperandError(
            f"models.save: expected what models.load gives, got {type(model).__name__}; see anyfloat.save"
        )
    compute = next(iter(model._matrix_layers().values())).compute
    config = {name: value for name, value in model.config.items() if name != "quantization_config"}
    config["anyfloat"] = {
        "version": VERSION,
        "activations": str(model.dtype),
        "compute": compute and str(compute),
    }
    paths, unknown = model._source.files(model._companions)
    files = {name: path.read_bytes() for name, path in paths.items()}
    _check_nothing_stale(Path(folder), config, [name for name in model._companions if name not in files])
    if unknown:
        warnings.warn(
            f"models.save: the hub cannot be reached, so any {', '.join(unknown)} of {model._source.name} is "
            "left out; save it again with a network to have all its files",
            stacklevel=2,
        )
    Path(folder).mkdir(parents=True, exist_ok=True)
    af.save(Path(folder, FILE), model.state_dict())
    for name, data in (files | {"config.json": json.dumps(config, indent=2).encode() + b"\n"}).items():
        with replacing(os.path.join(folder, name)) as file:
            file.write(data)


def _check_nothing_stale(folder: Path, config: dict[str, Any], lacking: Collection[str]) -> None:
    """Another model's chat template or end tokens would be taken for this one's."""
    stale = [name for name in lacking if (folder / name).exists()]
    if stale and (folder / "config.json").is_file():
        rewritten = dict.fromkeys(("anyfloat", "quantization_config"))
        if read_json(folder / "config.json") | rewritten != config | rewritten:
            raise ArgumentError(
                f"models.save: {folder} has another model's {', '.join(stale)}, which this one would use; "
                "remove that, or give a new folder"
            )
