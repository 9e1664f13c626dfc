"""Reading the tensors of a GGUF file."""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import arrays, foreign
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, catalogue, float32, uint8
from anyfloat.io.checks import Unreadable, about, checked_shape, shown
from anyfloat.io.gguf import scales, unpacking
from anyfloat.io.gguf.header import DEFAULT_ALIGNMENT, Header, read_metadata
from anyfloat.io.gguf.layouts import FORMATS, LAYOUTS
from anyfloat.io.host_memory import Allocate, allocate_uncached, read_planes
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile
from anyfloat.layout import Shape
from anyfloat.ops.creation import empty
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import MAX_RANK, dense_spec


class _Entry(NamedTuple):
    type: int
    shape: Shape
    begin: int
    nbytes: int


class Part(NamedTuple):
    """One file, whose weights are not yet joined with their scales."""

    metadata: dict[str, Any]
    tensors: dict[str, LazyTensor]
    #: The names of the quantized weights.
    quantized: list[str]

    def split_number(self, name: str) -> int:
        """`split.no`, `split.count` or `split.tensors.count`, which is 0 if the file does not say."""
        value = self.metadata.get(f"split.{name}")
        return int(value) if isinstance(value, np.integer) else 0


def read(file: OpenFile) -> dict[str, LazyTensor]:
    part = read_part(file)
    return joined([part], is_whole=part.split_number("count") <= 1)


def read_part(file: OpenFile, *, with_metadata: bool = False) -> Part:
    header = Header(file)
    metadata, tensor_count = read_metadata(header, keeps_all=with_metadata)
    alignment = int(metadata.get("general.alignment", DEFAULT_ALIGNMENT))
    entries = _tensor_table(header, tensor_count, alignment)
    start = header.position + -header.position % alignment
    _check_offsets(entries, file.size - start)
    tensors = {
        name: file.lazy(
            name, FORMATS.get(each.type, float32), each.shape, partial(_tensor, file, start, each)
        )
        for name, each in entries.items()
    }
    quantized = [
        name
        for name, each in entries.items()
        if name.endswith(".weight") and each.nbytes and _block_of(each.type)[0] > 1
    ]
    return Part(metadata, tensors, quantized)


def joined(parts: Sequence[Part], *, is_whole: bool) -> dict[str, LazyTensor]:
    """The tensors of some files, each weight with its scale. `is_whole` says that there are no more files."""
    tensors: dict[str, LazyTensor] = {}
    for part in parts:
        if twice := tensors.keys() & part.tensors.keys():
            raise Unreadable(f"two of its files have the tensor {shown(min(twice))}")
        tensors |= part.tensors
    for part in parts:
        for name in part.quantized:
            with about(name):
                _join_scale(tensors, name, is_split=not is_whole)
    return tensors


def scale_names(weight_name: str) -> tuple[str, str]:
    """What a weight's further scale is called: by llama.cpp, and by older converters."""
    return weight_name.removesuffix("weight") + "scale", f"{weight_name}.scale"


def is_scale_of(weight_shape: Shape, format: Format, shape: Shape) -> bool:
    """Whether a tensor with the name of a weight's scale is one float, or one for each expert."""
    is_for_experts = len(weight_shape) == 3 and shape == weight_shape[:1]
    return format.kind == "f" and (math.prod(shape) == 1 or is_for_experts)


def _join_scale(tensors: dict[str, LazyTensor], name: str, is_split: bool) -> None:
    """Fold a layer's `scale`, which llama.cpp multiplies its results by, into its weight.

    It has one value, or one for each expert. NVFP4 keeps its tensor scale there, and so does a model that was
    requantized from it to another type.
    """
    weight = tensors[name]
    scale_name = next((each for each in scale_names(name) if each in tensors), None)
    if scale_name is None:
        if is_split and weight.dtype is catalogue.nvfp4:
            raise Unreadable(
                "its scale may be in another file of the split model",
                "Join them with llama-gguf-split --merge",
            )
        return
    scale = tensors[scale_name]
    if not is_scale_of(weight.shape, scale.dtype, scale.shape):
        if weight.dtype is catalogue.nvfp4:
            raise Unreadable(f"{shown(scale_name)} is neither one float nor one for each expert")
        return  # such as the scales of a router's inputs
    tensors[name] = scales.scaled(weight, scale, is_for_experts=math.prod(scale.shape) > 1)
    del tensors[scale_name]


def _tensor_table(header: Header, count: int, alignment: int) -> dict[str, _Entry]:
    entries = {}
    for _ in range(count):
        if (name := header.name()) in entries:
            raise Unreadable(f"it has the tensor {shown(name)} twice")
        with about(name):
            entries[name] = _entry(header, alignment)
    return entries


def _entry(header: Header, alignment: int) -> _Entry:
    (rank,) = header.numbers("I")
    if rank > MAX_RANK:
        raise Unreadable(f"the shape has {rank} axes, and a tensor has at most {MAX_RANK}")
    *sizes, type, begin = header.numbers(f"{rank}QIQ")
    shape = checked_shape(sizes[::-1])
    length, nbytes = _block_of(type)
    if (row := shape[-1] if shape else 1) % length:
        raise Unreadable(f"a row of {row} values does not divide into blocks of {length}")
    if begin % alignment:
        raise Unreadable(f"the offset {begin} is no multiple of the alignment, {alignment}")
    return _Entry(type, shape, begin, math.prod(shape) // length * nbytes)


def _block_of(type: int) -> tuple[int, int]:
    """The numbers of values and of bytes in one block of a GGML type."""
    if layout := LAYOUTS.get(type):
        return layout.length, layout.nbytes
    if format := FORMATS.get(type):
        return 1, format.bits // 8
    sizes: dict[int, tuple[int, int]] = _gguf_package(type).GGML_QUANT_SIZES
    if type not in sizes:
        raise Unreadable(f"the type {type} is unknown", "If it is a new one, upgrade the gguf package")
    return sizes[type]


def _gguf_package(type: int) -> ModuleType:
    try:
        import gguf
    except ImportError:
        raise Unreadable(
            f"the type {type} is unknown without the gguf package", "Run pip install 'anyfloat[models]'"
        ) from None
    return gguf


def _check_offsets(entries: dict[str, _Entry], available: int) -> None:
    """Check that no byte is decoded twice, so that the file's size bounds the memory that is taken."""
    end = 0
    for begin, nbytes, name in sorted((each.begin, each.nbytes, name) for name, each in entries.items()):
        if nbytes and begin < end:
            raise Unreadable(
                f"tensor {shown(name)} overlaps another: it begins at byte {begin}, before {end}"
            )
        end = max(end, begin + nbytes)
    if end > max(available, 0):
        raise Unreadable(f"it is cut short: its tensors take {end} bytes, and {max(available, 0)} are there")


def _tensor(file: OpenFile, start: int, entry: _Entry, allocate: Allocate) -> Tensor:
    format = FORMATS.get(entry.type)
    if not entry.nbytes:
        return empty(entry.shape, format or float32, device=CPU)
    if format is not None and not format.is_block:
        return file.tensor(dense_spec(format, entry.shape, CPU), start + entry.begin, allocate)
    file.stream.seek(start + entry.begin)
    if layout := LAYOUTS.get(entry.type):
        return unpacking.read_blocks(file.stream, layout, entry.shape, allocate)
    data = read_planes(file.stream, allocate_uncached(dense_spec(uint8, (entry.nbytes,), CPU)))
    return _decoded(entry, arrays.to_numpy(data))


def _decoded(entry: _Entry, data: foreign.Array) -> Tensor:
    package = _gguf_package(entry.type)
    kind = package.GGMLQuantizationType(entry.type)
    try:
        with np.errstate(all="ignore"):
            values = package.dequantize(data.reshape(math.prod(entry.shape[:-1]), -1), kind)
    except NotImplementedError:
        raise Unreadable(
            f"the gguf package cannot decode the type {kind.name}", "Upgrade it, or quantize to another type"
        ) from None
    return foreign.from_numpy(values.reshape(entry.shape))
