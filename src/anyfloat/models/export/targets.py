"""Saving a model for anyfloat or for another program."""

from __future__ import annotations

import os
from pathlib import Path

from anyfloat.core.arguments import check_choice
from anyfloat.core.interception import uninfluenced
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.io import placing
from anyfloat.models.architectures.pretrained import Model
from anyfloat.models.checkpoints.folders import CONFIG
from anyfloat.models.export.compressed_tensors.target import CompressedTensorsTarget
from anyfloat.models.export.folder import FolderTarget
from anyfloat.models.export.gguf.target import GgufTarget
from anyfloat.models.export.target import Target

TARGETS: dict[str, type[Target]] = {
    each.name: each for each in (FolderTarget, GgufTarget, CompressedTensorsTarget)
}


def target_for(op: str, path: Path, to: str | None) -> type[Target]:
    """The target that is named, or else the one that the path implies."""
    check_choice(op, "to", to, (None, *TARGETS))
    is_gguf = path.name.lower().endswith(".gguf")
    implied = GgufTarget if is_gguf else FolderTarget
    target = TARGETS[to] if to else implied
    if is_gguf and not target.is_file:
        raise ArgumentError(f"{op}: {to} is a folder, and {path} names a GGUF file; change one of them")
    if target.is_file and not is_gguf:
        raise ArgumentError(f"{op}: GGUF is one file, whose name ends in .gguf; got {path}")
    return target


@uninfluenced
def save(folder: str | os.PathLike[str], model: Model, *, to: str | None = None) -> None:
    """Write a model as it is, packed, with its config and its tokenizer. `load` gives the same values back.

    A path that ends in `.gguf` gets one file for llama.cpp. With `to="compressed-tensors"`, a new or empty
    folder gets the layout that transformers and vLLM load. What those cannot hold is refused.

    However it ends, the path holds the old model or the new one, whole. A model whose layers have been
    changed so that `load` would not give it back is refused.

    If files such as the tokenizer were never downloaded and the hub cannot be reached, it warns and leaves
    them out of a folder.
    """
    if not isinstance(model, Model):
        raise OperandError(
            f"models.save: expected what models.load gives, got {type(model).__name__}; see anyfloat.save"
        )
    if not isinstance(folder, str | os.PathLike):
        raise OperandError(
            f"models.save: the first argument must be a str or a Path, got {type(folder).__name__}"
        )
    path = Path(folder).expanduser()
    target = target_for("models.save", path, to)(model)
    if not isinstance(target, CompressedTensorsTarget):
        target.write(path, model)
        return
    if os.path.lexists(path) and not (path.is_dir() and placing.is_empty(path)):
        raise ArgumentError(f"models.save: {path} exists, and an export replaces nothing; give a new folder")
    with placing.staged(path, CONFIG) as stage:
        target.write(stage, model)
