"""`anyfloat convert`."""

import errno
import os
import sys
from functools import partial
from pathlib import Path

import anyfloat as af
from anyfloat import models
from anyfloat.cli.terminal import warnings_as_lines
from anyfloat.errors import ArgumentError, FileFormatError
from anyfloat.formats import Format
from anyfloat.io import placing, shards
from anyfloat.io.files import open_tensors, save_plain
from anyfloat.models.checkpoints import act_order, damage, layouts
from anyfloat.models.checkpoints.choices import Choice, Formats
from anyfloat.models.checkpoints.loading import read_model
from anyfloat.models.checkpoints.parts import LinearWeight
from anyfloat.models.checkpoints.scales import is_activation_scale
from anyfloat.models.sources import Source
from anyfloat.runtime.devices import CPU
from anyfloat.sweep.tables import bytes_text

_WRITTEN = (".safetensors", ".npz", shards.SUFFIX)
_TENSOR_FILES = (*_WRITTEN, ".gguf", ".npy")


def run_convert(source: str, target: str, dtype: Choice, compute: str | None) -> None:
    if not source or not target:
        raise ArgumentError("convert: IN and OUT cannot be empty; give a model and a new path")
    path = Path(source).expanduser()
    place = Path(target).expanduser()
    makes_file = place.name.lower().endswith(_TENSOR_FILES)
    if os.path.lexists(place) and (makes_file or not place.is_dir() or not placing.is_empty(place)):
        is_same = path.exists() and place.exists() and path.samefile(place)
        raise placing.taken(place, "is IN itself" if is_same else "exists")
    if not path.exists() and path.name.lower().endswith(_TENSOR_FILES):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
    if makes_file:
        if not path.is_file():
            raise ArgumentError(f"convert: a model is saved as a folder; give one in place of {target}")
        if not place.name.lower().endswith(_WRITTEN):
            raise ArgumentError(f"convert: cannot write {target}; use {', '.join(_WRITTEN)}")
        if compute is not None:
            raise ArgumentError("convert: only a model's folder can remember --compute; leave it out")
        with placing.staged(place.parent, place.name) as folder:
            tensors = _converted(path, Formats(dtype))
            save_plain(folder / place.name, tensors)
        nbytes = sum(each.nbytes for each in tensors.values())
    else:
        with placing.staged(place, "config.json") as folder, warnings_as_lines():
            model = _converted_model(source, path, dtype, compute)
            models.save(folder, model)
        nbytes = model.nbytes
    print(f"{target}: {bytes_text(nbytes)}", file=sys.stderr)


def _check_has_names(path: Path) -> None:
    if path.name.lower().endswith(".npy"):
        raise FileFormatError(
            f"convert: {path} has no named tensors; give a .safetensors, .gguf or .npz file"
        )


def _converted(path: Path, formats: Formats) -> dict[str, af.Tensor]:
    """Convert a file's matrices.

    Codes are joined with their scales first, or both would pass for matrices.
    """
    _check_has_names(path)
    tensors = layouts.assembled_file(path, open_tensors(path))
    matrices = [
        name
        for name, x in tensors.entries.items()
        if x.ndim >= 2 and x.dtype.kind == "f" and not is_activation_scale(name)
    ]
    if not matrices:
        raise FileFormatError(f"convert: {path} has no matrix of floats, so there is nothing to convert")
    chosen = {name: formats.of_layer([name.removesuffix(".weight")]) for name in matrices}
    formats.check_all_used()
    for name, format in chosen.items():
        if format is not None and format is not tensors.entries[name].dtype:
            order = f"{name.removesuffix('weight')}{act_order.INPUT_ORDER}"
            # Only of a weight that has just been joined is it known which axis has the inputs.
            is_permuted = isinstance(tensors.entries[name], LinearWeight) and order in tensors
            x = tensors[name]
            tensors[name] = damage.checked(name, x, format, partial(_matrix_in, x))
            del x  # before the next is read
            if is_permuted and act_order.dequantises(format):
                tensors[name] = act_order.in_usual_order(tensors[name], tensors.pop(order))
    return act_order.with_outer_names(tensors.take_all(CPU))


def _matrix_in(x: af.Tensor, format: Format) -> af.Tensor:
    if format.is_block:
        return af.quantize(x, format, axis=1 if x.ndim == 4 else -1)  # a convolution's channels
    return x.astype(format)


def _converted_model(name: str, path: Path, dtype: Choice, compute: str | None) -> models.Model:
    if not path.is_file():
        return read_model(Source(name), dtype, compute, refuses_damage=True)
    _check_has_names(path)
    if not path.with_name("config.json").is_file():
        raise ArgumentError(
            f"convert: a model's folder needs a config.json beside {path}; for tensors alone, give an OUT "
            "that ends in .safetensors"
        )
    return read_model(Source(path.parent), dtype, compute, file=path, refuses_damage=True)
