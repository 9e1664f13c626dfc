"""llama.cpp's GGUF: metadata, a table of tensors, and their bytes, each at a multiple of an alignment.

The gguf package's reader makes an array of every token of a vocabulary and trusts every count, so the header
is read here.
"""

import math
import struct
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import arrays, foreign
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, catalogue, float32, uint8
from anyfloat.io import gguf_blocks, gguf_scales
from anyfloat.io.checks import LONGEST_JSON, Unreadable, about, checked_shape, shown
from anyfloat.io.gguf_layouts import LAYOUTS
from anyfloat.io.host_memory import Allocate, allocate_uncached, read_planes
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile
from anyfloat.layout import Shape
from anyfloat.ops.creation import empty
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import MAX_RANK, dense_spec

_FORMATS: dict[int, Format] = {
    0: catalogue.float32,
    1: catalogue.float16,
    24: catalogue.int8,
    25: catalogue.int16,
    26: catalogue.int32,
    27: catalogue.int64,
    28: catalogue.float64,
    30: catalogue.bfloat16,
    **{type: layout.format for type, layout in LAYOUTS.items()},
}
_UINT16 = 2
_UINT32 = 4
_STRING = 8
_ARRAY = 9
#: A value of each type in the metadata takes this many bytes. A string and an array take at least so many.
_VALUE_BYTES = dict(enumerate((1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8)))
_LEAST_KEY_BYTES = 13
_LEAST_TENSOR_BYTES = 24
_DEEPEST_ARRAY = 16
_DEFAULT_ALIGNMENT = 32
_READ_AHEAD_BYTES = 1 << 14


class _Entry(NamedTuple):
    type: int
    shape: Shape
    begin: int
    nbytes: int


class _Header:
    """A reader of the header, whose position never passes the file's end."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self.position = 0

    def check_room(self, nbytes: int, what: str = "its header") -> None:
        size = self._file.size
        if self.position + nbytes > size:
            raise Unreadable(f"it has {size} bytes, too few for {what}, so it is cut short or broken")
        if self.position + nbytes > LONGEST_JSON:
            raise Unreadable(f"its header has more than {LONGEST_JSON} bytes")

    def _skip(self, nbytes: int, what: str = "its header") -> None:
        self.check_room(nbytes, what)
        self.position += nbytes

    def _peek(self, nbytes: int, what: str = "its header", ahead: int = 0) -> bytes:
        """The next bytes, and up to `ahead` more."""
        self.check_room(nbytes, what)
        self._file.stream.seek(self.position)
        data = self._file.stream.read(nbytes + ahead)
        if len(data) < nbytes:
            raise Unreadable("it is cut short")
        return data

    def _read(self, nbytes: int, what: str = "its header") -> bytes:
        data = self._peek(nbytes, what)
        self.position += nbytes
        return data

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack("<" + codes, self._read(struct.calcsize("<" + codes)))

    def name(self) -> str:
        (length,) = self.numbers("Q")
        try:
            return self._read(length, f"a name of {length} bytes").decode()
        except UnicodeDecodeError:
            raise Unreadable(f"the name at byte {self.position - length} is not valid UTF-8") from None

    def skip_values(self, type: int, count: int, depth: int = 0) -> None:
        if type not in _VALUE_BYTES:
            raise Unreadable(f"its metadata has a value of the unknown type {type}")
        if depth > _DEEPEST_ARRAY:
            raise Unreadable("its metadata is nested too deeply")
        self.check_room(count * _VALUE_BYTES[type], f"an array of {count} values" if depth else "its header")
        if type == _STRING:
            self._skip_strings(count)
        elif type == _ARRAY:
            for _ in range(count):
                inner, length = self.numbers("IQ")
                self.skip_values(inner, length, depth + 1)
        else:
            self._skip(count * _VALUE_BYTES[type])

    def _skip_strings(self, count: int) -> None:
        """Skip strings. A vocabulary has several hundred thousand, so the loop is kept bare."""
        length_at = struct.Struct("<Q").unpack_from
        while count:
            data = self._peek(8, "the strings of its metadata", _READ_AHEAD_BYTES if count > 1 else 0)
            last = len(data) - 8
            offset = 0
            while count and offset <= last:
                offset += 8 + length_at(data, offset)[0]
                count -= 1
            self._skip(offset, "the strings of its metadata")


def read(file: OpenFile) -> dict[str, LazyTensor]:
    entries, start, is_split = _tensor_table(_Header(file))
    _check_offsets(entries, file.size - start)
    tensors = {
        name: file.lazy(
            name, _FORMATS.get(each.type, float32), each.shape, partial(_tensor, file, start, each)
        )
        for name, each in entries.items()
    }
    for name, entry in entries.items():
        if name.endswith(".weight") and entry.nbytes and _block_of(entry.type)[0] > 1:
            with about(name):
                _join_scale(tensors, name, is_split)
    return tensors


def _join_scale(tensors: dict[str, LazyTensor], name: str, is_split: bool) -> None:
    """Fold a layer's `scale`, which llama.cpp multiplies its results by, into its weight.

    It has one value, or one for each expert. NVFP4 keeps its tensor scale there, and so does a model that was
    requantised from it to another type.
    """
    weight = tensors[name]
    names = (name.removesuffix("weight") + "scale", f"{name}.scale")
    scale_name = next((each for each in names if each in tensors), None)
    if scale_name is None:
        if is_split and weight.dtype is catalogue.nvfp4:
            raise Unreadable(
                "its scale may be in another file of the split model",
                "Join them with llama-gguf-split --merge",
            )
        return
    scale = tensors[scale_name]
    count = math.prod(scale.shape)
    is_for_experts = weight.ndim == 3 and scale.shape == weight.shape[:1]
    if scale.dtype.kind != "f" or not (count == 1 or is_for_experts):
        if weight.dtype is catalogue.nvfp4:
            raise Unreadable(f"{shown(scale_name)} is neither one float nor one for each expert")
        return  # such as the scales of a router's inputs
    tensors[name] = gguf_scales.scaled(weight, scale, is_for_experts=count > 1)
    del tensors[scale_name]


def _tensor_table(header: _Header) -> tuple[dict[str, _Entry], int, bool]:
    """The tensors, where their bytes begin, and whether the model has others in further files."""
    if header.numbers("4s") != (b"GGUF",):
        raise Unreadable("it does not begin with GGUF")
    version, tensor_count, key_count = header.numbers("IQQ")
    if version and not version & 0xFFFF:
        raise Unreadable("its byte order is big-endian", "Convert it with gguf-convert-endian")
    if version not in (2, 3):
        remedy = "Upgrade anyfloat" if version > 3 else "Convert the model again with a recent llama.cpp"
        raise Unreadable(f"it has version {version} of GGUF, and anyfloat reads 2 and 3", remedy)
    header.check_room(
        tensor_count * _LEAST_TENSOR_BYTES + key_count * _LEAST_KEY_BYTES,
        f"{tensor_count} tensors and {key_count} keys",
    )
    alignment, file_count = _metadata(header, key_count)
    entries = {}
    for _ in range(tensor_count):
        if (name := header.name()) in entries:
            raise Unreadable(f"it has the tensor {shown(name)} twice")
        with about(name):
            entries[name] = _entry(header, alignment)
    return entries, header.position + -header.position % alignment, file_count > 1


def _metadata(header: _Header, key_count: int) -> tuple[int, int]:
    """Read the metadata for the alignment, and the number of files that the model is split into."""
    alignment = _DEFAULT_ALIGNMENT
    file_count = 1
    keys = set()
    for _ in range(key_count):
        key = header.name()
        (type,) = header.numbers("I")
        if key in keys:
            raise Unreadable(f"its metadata has the key {shown(key)} twice")
        keys.add(key)
        if key == "split.count" and type == _UINT16:
            (file_count,) = header.numbers("H")
        elif key != "general.alignment":
            header.skip_values(type, 1)
        elif type != _UINT32 or (alignment := header.numbers("I")[0]).bit_count() != 1:
            raise Unreadable("general.alignment is not a power of two of type uint32")
    return alignment, file_count


def _entry(header: _Header, alignment: int) -> _Entry:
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
    if format := _FORMATS.get(type):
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
    format = _FORMATS.get(entry.type)
    if not entry.nbytes:
        return empty(entry.shape, format or float32, device=CPU)
    if format is not None and not format.is_block:
        return file.tensor(dense_spec(format, entry.shape, CPU), start + entry.begin, allocate)
    file.stream.seek(start + entry.begin)
    if layout := LAYOUTS.get(entry.type):
        return gguf_blocks.read_blocks(file.stream, layout, entry.shape, allocate)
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
            f"the gguf package cannot decode the type {kind.name}", "Upgrade it, or quantise to another type"
        ) from None
    return foreign.from_numpy(values.reshape(entry.shape))
