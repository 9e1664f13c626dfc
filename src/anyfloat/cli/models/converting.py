"""`anyfloat convert`."""

import errno
import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import anyfloat as af
from anyfloat.cli.models.quantizing import Conversion
from anyfloat.cli.terminal import progress_bar, warnings_as_lines
from anyfloat.errors import ArgumentError, FileFormatError
from anyfloat.formats import Format
from anyfloat.io import placing, shards
from anyfloat.io.files import open_tensors, save_plain
from anyfloat.models.checkpoints import damage
from anyfloat.models.checkpoints.choices import Choice, Formats
from anyfloat.models.checkpoints.quantized import act_order, layouts
from anyfloat.models.checkpoints.quantized.parts import LinearWeight
from anyfloat.models.checkpoints.quantized.scales import is_activation_scale
from anyfloat.models.export.folder import FolderTarget
from anyfloat.models.export.targets import target_for
from anyfloat.models.gguf.configs import NoArchitectureError
from anyfloat.models.sources import Source, is_gguf
from anyfloat.runtime.devices import CPU
from anyfloat.sweep.tables import bytes_text

_WRITTEN = (".safetensors", ".npz", shards.SUFFIX, ".gguf")
_TENSOR_FILES = (*_WRITTEN, ".npy")
_FOR_MODELS = ("compute", "to", "calibrate", "max_size", "max_kl", "formats", "text", "tokens")


def run_convert(options: Namespace, dtype: str | dict[str, str] | None) -> None:
    source: str = options.source
    target: str = options.target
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
    is_gguf_model = place.name.lower().endswith(".gguf") and (options.to or _is_model(path))
    if makes_file and not is_gguf_model:
        summary = _convert_tensors(options, path, place, dtype)
    else:
        summary = _convert_model(options, path, place, dtype)
    print(f"{target}: {summary}", file=sys.stderr)


def _is_model(path: Path) -> bool:
    if not path.is_file():
        return True
    if not is_gguf(path):
        return path.with_name("config.json").is_file()
    try:
        Source(path).needed("config.json")
    except NoArchitectureError:
        return False
    return True


def _convert_tensors(options: Namespace, path: Path, place: Path, dtype: Choice) -> str:
    if not path.is_file():
        raise ArgumentError(
            f"convert: a model is saved as a folder or a .gguf file; give one in place of {options.target}"
        )
    if not place.name.lower().endswith(_WRITTEN):
        raise ArgumentError(f"convert: cannot write {options.target}; use {', '.join(_WRITTEN)}")
    if options.compute is not None:
        raise ArgumentError("convert: only a model's folder can remember --compute; leave it out")
    for name in _FOR_MODELS:
        if (value := vars(options)[name]) is not None and value is not False:
            option = name.replace("_", "-")
            raise ArgumentError(f"convert: --{option} is for a whole model, and OUT is a file of tensors")
    if dtype is None:
        raise ArgumentError("convert: give the format of the matrices, as in --dtype q8_0")
    with placing.staged(place.parent, place.name) as folder:
        tensors = _converted(path, Formats(dtype))
        save_plain(folder / place.name, tensors)
    return bytes_text(sum(each.nbytes for each in tensors.values()))


def _convert_model(options: Namespace, path: Path, place: Path, dtype: str | dict[str, str] | None) -> str:
    """Write a model. Its stage is made first, so that an OUT which cannot be written is refused early."""
    target = target_for("convert", place, options.to)
    file = None
    name = options.source
    if path.is_file() and not (is_gguf(path) and _is_model(path)):
        _check_has_names(path)
        if not path.with_name("config.json").is_file():
            raise ArgumentError(
                f"convert: a model needs a config.json beside {path}; for tensors alone, give an OUT that "
                "ends in .safetensors"
            )
        file = path
        name = str(path.parent)
    conversion = Conversion(name, file, target, dtype, options)
    staged = (
        placing.staged(place.parent, place.name) if target.is_file else placing.staged(place, "config.json")
    )
    with staged as stage, warnings_as_lines():
        with progress_bar() as progress:
            model, remarks = conversion.run(progress)
        target(model).write(stage / place.name if target.is_file else stage, model)
        on_disk = sum(each.stat().st_size for each in stage.rglob("*") if each.is_file())
    size = model.nbytes if target is FolderTarget and not remarks else on_disk
    return "\n".join([bytes_text(size), *remarks])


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
            if is_permuted and act_order.dequantizes(format):
                tensors[name] = act_order.in_usual_order(tensors[name], tensors.pop(order))
    return act_order.with_outer_names(tensors.take_all(CPU))


def _matrix_in(x: af.Tensor, format: Format) -> af.Tensor:
    if format.is_block:
        return af.quantize(x, format, axis=1 if x.ndim == 4 else -1)  # a convolution's channels
    return x.astype(format)
