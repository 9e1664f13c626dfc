"""`load` and `save`, which go by a file's extension."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from anyfloat.core.arguments import as_integer
from anyfloat.core.interception import uninfluenced
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, FileFormatError, FormatError, OperandError
from anyfloat.formats import dtype
from anyfloat.io import npy, safetensors, sharding, shards
from anyfloat.io.atomic import replacing
from anyfloat.io.checks import Unreadable, is_unicode, shown
from anyfloat.io.contents import Value
from anyfloat.io.gguf import reading as gguf_reading
from anyfloat.io.gguf import writing as gguf_writing
from anyfloat.io.lazy import LazyTensor, LazyTensors
from anyfloat.io.opened import OpenFile, ReplacedError
from anyfloat.ops.creation import asarray
from anyfloat.runtime.devices import DeviceLike, resolve

PathLike: TypeAlias = str | os.PathLike[str]


@uninfluenced
def load(path: PathLike, device: DeviceLike = None, *, mmap: bool = False) -> Any:
    """The tensors in a file: a dict for .safetensors, .gguf, .npz and a shard index; one tensor for .npy.

    The tensors own their memory. With `mmap=True` the file is mapped instead, so loading takes no time or
    memory, but no program may change the file in place while they live. What cannot be mapped is read:
    the members of a .npz file, and GGUF's quantized tensors. Writing to a loaded tensor never changes the
    file. A broken file raises `FileFormatError`.

    >>> import anyfloat as af, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     af.save(pathlib.Path(folder, "x.npy"), af.asarray([0.5, 3, -6], dtype="e2m1"))
    ...     af.load(pathlib.Path(folder, "x.npy"))
    Tensor([ 0.5,  3. , -6. ], dtype=float4_e2m1fn)
    """
    path = _as_path("load", path)
    device = resolve(device)
    while True:
        with suppress(ReplacedError):  # a save came between the shards
            tensors = open_tensors(path, mmap=bool(mmap)).take_all(device)
            return tensors[os.path.basename(path)] if path.lower().endswith(".npy") else tensors


def open_tensors(path: PathLike, *, mmap: bool = False) -> LazyTensors:
    """A file's tensors, of which only the headers are read yet.

    The tensor of a .npy file has the file's name.
    """
    path = _as_path("load", path)
    while True:
        file = OpenFile(path, is_mapped=mmap)
        try:
            with file.reading():
                tensors = _lazy_tensors(file)
        except (FileNotFoundError, FileFormatError):
            if not file.is_replaced():
                raise
        else:
            # A save takes shards away only after it has replaced the index that lists them.
            if not (path.lower().endswith(shards.SUFFIX) and file.is_replaced()):
                return LazyTensors(tensors)


def _lazy_tensors(file: OpenFile) -> dict[str, LazyTensor]:
    name = file.path.lower()
    if name.endswith(".npy"):
        return {os.path.basename(file.path): npy.read(file)}
    if name.endswith(".safetensors"):
        return safetensors.read(file)
    if name.endswith(shards.SUFFIX):
        return shards.read(file)
    if name.endswith(".gguf"):
        return gguf_reading.read(file)
    if name.endswith(".npz"):
        from anyfloat.io import npz  # zipfile is slow to import

        return npz.read(file)
    raise Unreadable(
        "its extension is unknown", "Give a .safetensors, .safetensors.index.json, .gguf, .npz or .npy file"
    )


@uninfluenced
def save(path: PathLike, tensors: Mapping[str, Value] | Value, *, max_shard_bytes: int | None = None) -> None:
    """Write a dict of tensors or NumPy arrays to a .safetensors, .gguf or .npz file, or one to a .npy file.

    `load` gives each back with the same format and bits. GGUF holds only llama.cpp's types, and does not keep
    a format's scale rule. An existing file is replaced in one step, so a failure leaves it whole.

    A path such as `model.safetensors.index.json` spreads the dict over shards beside it, in the Hugging Face
    layout. Each holds up to `max_shard_bytes` of tensors, by default 5 GB.

    >>> import anyfloat as af, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     af.save(pathlib.Path(folder, "layer.npz"), {"weight": af.ones((4, 64)).astype(af.mxfp4)})
    ...     weight = af.load(pathlib.Path(folder, "layer.npz"))["weight"]
    >>> weight.dtype, weight.nbytes
    (mxfp4, 136)
    """
    _save(path, tensors, max_shard_bytes, is_plain=False)


def save_plain(path: PathLike, tensors: Mapping[str, Value]) -> None:
    """Save tensors with a mark that says that none of them holds codes that need another as their scale."""
    _save(path, tensors, None, is_plain=True)


def _save(
    path: PathLike, tensors: Mapping[str, Value] | Value, max_shard_bytes: int | None, *, is_plain: bool
) -> None:
    path = _as_path("save", path)
    name = path.lower()
    if name.endswith(shards.SUFFIX):
        limit = (
            sharding.DEFAULT_BYTES
            if max_shard_bytes is None
            else as_integer("save", "max_shard_bytes", max_shard_bytes)
        )
        if limit < 1:
            raise ArgumentError(f"save: max_shard_bytes must be positive, got {limit}")
        sharding.write(path, _as_values(tensors), limit, is_plain)
        return
    if max_shard_bytes is not None:
        raise ArgumentError(
            f"save: max_shard_bytes needs the path of an index, such as model.safetensors.index.json; "
            f"got {path!r}"
        )
    if name.endswith(".npy"):
        if isinstance(tensors, Mapping):
            raise OperandError("save: a .npy file holds one tensor, got a dict; use .safetensors or .npz")
        value = _as_value("the value", tensors)
        with replacing(path) as file:
            npy.write(file, value)
        return
    if name.endswith(".gguf"):
        values = _as_values(tensors)
        with replacing(path) as file:
            gguf_writing.write(file, values, {})
        return
    if name.endswith(".safetensors"):
        write = safetensors.write
    elif name.endswith(".npz"):
        from anyfloat.io import npz  # zipfile is slow to import

        write = npz.write
    else:
        raise FileFormatError(
            f"save: {path!r} has an unknown extension; use .safetensors, .gguf, .npz or .npy"
        )
    values = _as_values(tensors)
    with replacing(path) as file:
        write(file, values, is_plain)


def _as_path(op: str, given: Any) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        raise OperandError(f"{op}: the first argument must be a str or a Path, got {type(given).__name__}")
    path = os.fsdecode(given)
    if "\0" in path:
        raise ArgumentError(f"{op}: a path cannot hold a null character, got {path!r}")
    return path


def _as_values(given: Any) -> dict[str, Value]:
    if not isinstance(given, Mapping):
        raise OperandError(
            f"save: expected a dict of names and tensors, got {type(given).__name__}; "
            "for one tensor, give it a name or use .npy"
        )
    given = given.entries if isinstance(given, LazyTensors) else given
    for name in given:
        if not isinstance(name, str):
            raise OperandError(f"save: a tensor's name must be a string, got {shown(name)}")
        if not is_unicode(name):
            raise ArgumentError(f"save: the name {shown(name)} is not valid Unicode; give the tensor another")
    return {name: _as_value(shown(name), value) for name, value in given.items()}


def _as_value(what: str, given: Any) -> Value:
    if isinstance(given, Tensor | LazyTensor):
        return given
    if not isinstance(given, np.ndarray | np.generic):
        if hasattr(given, "__dlpack__"):
            return asarray(given)
        remedy = "optim.flatten_state" if isinstance(given, Mapping) else "asarray"
        raise OperandError(
            f"save: {what} must be a tensor or a NumPy array, got {type(given).__name__}; see {remedy}"
        )
    if type(given) is not np.ndarray and isinstance(given, np.ma.MaskedArray):
        raise OperandError(
            f"save: {what} is a masked array and would lose its mask; pass array.filled(value)"
        )
    try:
        dtype(given.dtype)
    except FormatError:
        raise OperandError(
            f"save: {what} holds {given.dtype}, which is not a format that anyfloat has; convert it first"
        ) from None
    return np.asarray(given)
