"""`anyfloat convert`."""

import errno
import os
import shutil
import sys
import tempfile
from pathlib import Path

import anyfloat as af
from anyfloat import models
from anyfloat.cli.terminal import warnings_as_lines
from anyfloat.errors import ArgumentError, FileFormatError, ModelError
from anyfloat.io import placing, shards
from anyfloat.io.files import open_tensors
from anyfloat.io.lazy import LazyTensors
from anyfloat.models import layouts
from anyfloat.models.choices import Choice, Formats
from anyfloat.models.weights import FILE
from anyfloat.runtime.devices import CPU
from anyfloat.sweep.report import bytes_text

_WRITTEN = (".safetensors", ".npz", shards.SUFFIX)
_TENSOR_FILES = (*_WRITTEN, ".gguf", ".npy")


def run_convert(source: str, target: str, dtype: Choice, compute: str | None) -> None:
    if not source or not target:
        raise ArgumentError("convert: IN and OUT cannot be empty; give a model and a new path")
    path, place = Path(source).expanduser(), Path(target).expanduser()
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
            af.save(folder / place.name, tensors)
        nbytes = sum(each.nbytes for each in tensors.values())
    else:
        with placing.staged(place, "config.json") as folder, warnings_as_lines():
            if path.is_file():
                model = _save_model_of_file(path, folder, dtype, compute)
            else:
                models.save(folder, model := models.load(source, dtype=dtype, compute=compute))
        nbytes = model.nbytes
    print(f"{target}: {bytes_text(nbytes)}", file=sys.stderr)


def _tensors(path: Path) -> LazyTensors:
    tensors = open_tensors(path)
    if path.name.lower().endswith(".npy"):
        raise FileFormatError(
            f"convert: {path} has no named tensors; give a .safetensors, .gguf or .npz file"
        )
    return tensors


def _converted(path: Path, formats: Formats) -> dict[str, af.Tensor]:
    """Codes are joined with their scales first, or both would be taken for matrices."""
    tensors = layouts.assembled_file(path, _tensors(path))
    matrices = [name for name, x in tensors.entries.items() if x.ndim >= 2 and x.dtype.kind == "f"]
    if not matrices:
        raise FileFormatError(f"convert: {path} has no matrix of floats, so there is nothing to convert")
    chosen = {name: formats.of_layer([name.removesuffix(".weight")]) for name in matrices}
    formats.check_all_used()
    for name, format in chosen.items():
        x = tensors[name]
        if isinstance(format, af.BlockFormat) and format is not x.dtype:
            tensors[name] = af.quantize(x, format, axis=1 if x.ndim == 4 else -1)  # a convolution's channels
        elif format is not None:
            tensors[name] = x.astype(format, copy=False)
        del x  # before the next is read
    return tensors.take_all(CPU)


def _save_model_of_file(path: Path, folder: Path, dtype: Choice, compute: str | None) -> models.Model:
    if not path.with_name("config.json").is_file():
        raise ArgumentError(
            f"convert: a model's folder needs a config.json beside {path}; for tensors alone, give an OUT "
            "that ends in .safetensors"
        )
    if path.name == FILE or (path.name == FILE + shards.SUFFIX and not path.with_name(FILE).exists()):
        models.save(folder, model := models.load(path.parent, dtype=dtype, compute=compute))
        return model
    # Its folder may have other weights under the usual name, so it gets a folder of its own.
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as copy:
        for each in path.parent.iterdir():
            if each.suffix in (".json", ".jinja") and each.is_file():
                shutil.copyfile(each, Path(copy, each.name))
        af.save(Path(copy, FILE), _tensors(path))
        try:
            model = models.load(copy, dtype=dtype, compute=compute)
        except ModelError as error:
            raise ModelError(str(error).replace(copy, str(path))) from None
        models.save(folder, model)
    return model
