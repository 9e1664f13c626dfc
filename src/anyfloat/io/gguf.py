"""llama.cpp's GGUF: metadata, a table of tensors, and their bytes, each at a multiple of an alignment.

The gguf package's reader makes an array of every token of a vocabulary and trusts every count, so the header
is read here.
"""

import math
import mmap
import struct
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from anyfloat.core import arrays
from anyfloat.core.tensor import Tensor
from anyfloat.formats import BlockFormat, Format, catalogue, float32, uint8
from anyfloat.io import safetensors
from anyfloat.io.checks import LONGEST_JSON, Unreadable, about, checked_shape, shown
from anyfloat.io.contents import tensor_on
from anyfloat.layout import Shape
from anyfloat.ops.creation import empty
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import MAX_RANK, dense_spec

_FORMATS: dict[int, Format] = {
    0: catalogue.float32,
    1: catalogue.float16,
    2: catalogue.q4_0,
    8: catalogue.q8_0,
    24: catalogue.int8,
    25: catalogue.int16,
    26: catalogue.int32,
    27: catalogue.int64,
    28: catalogue.float64,
    30: catalogue.bfloat16,
    39: catalogue.mxfp4,
}
_BLOCK = 32
_UINT32, _STRING, _ARRAY = 4, 8, 9
#: For each type of a value in the metadata. A string and an array take at least so many.
_VALUE_BYTES = dict(enumerate((1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8)))
_LEAST_KEY_BYTES, _LEAST_TENSOR_BYTES = 13, 24
_DEEPEST_ARRAY = 16
_DEFAULT_ALIGNMENT = 32


class _Entry(NamedTuple):
    type: int
    shape: Shape
    begin: int
    nbytes: int


class _Header:
    """A position in the file that never passes its end."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self.position = data, 0

    def check_room(self, nbytes: int, what: str = "its header") -> None:
        if self.position + nbytes > len(self._data):
            raise Unreadable(
                f"it has {len(self._data)} bytes, too few for {what}, so it is cut short or broken"
            )
        if self.position + nbytes > LONGEST_JSON:
            raise Unreadable(f"its header has more than {LONGEST_JSON} bytes")

    def _skip(self, nbytes: int, what: str = "its header") -> int:
        self.check_room(nbytes, what)
        self.position += nbytes
        return self.position - nbytes

    def numbers(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack_from("<" + codes, self._data, self._skip(struct.calcsize("<" + codes)))

    def name(self) -> str:
        (length,) = self.numbers("Q")
        begin = self._skip(length, f"a name of {length} bytes")
        try:
            return self._data[begin : self.position].decode()
        except UnicodeDecodeError:
            raise Unreadable(f"the name at byte {begin} is not valid UTF-8") from None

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
        """A vocabulary has several hundred thousand, so the loop is kept bare."""
        data, position, length_at = self._data, self.position, struct.Struct("<Q").unpack_from
        last = len(data) - 8
        for _ in range(count):
            position += 8 + (length_at(data, position)[0] if position <= last else 0)
        self._skip(position - self.position, "the strings of its metadata")


def read(file: BinaryIO, size: int) -> dict[str, Tensor]:
    data = safetensors.mapped(file, size)
    entries, start = _table(_Header(data))
    _check_places(entries, size - start)
    memory = np.frombuffer(data, np.uint8)
    release = safetensors.releaser([tensor_on(dense_spec(uint8, (size,), CPU), memory.ctypes.data, memory)])
    tensors = {}
    for name, entry in entries.items():
        with about(name):
            tensors[name] = _tensor(entry, memory[start + entry.begin :][: entry.nbytes])
        release()
    return tensors


def _table(header: _Header) -> tuple[dict[str, _Entry], int]:
    """The tensors, and where their bytes begin."""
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
    alignment, entries = _alignment(header, key_count), {}
    for _ in range(tensor_count):
        if (name := header.name()) in entries:
            raise Unreadable(f"it has the tensor {shown(name)} twice")
        with about(name):
            entries[name] = _entry(header, alignment)
    return entries, header.position + -header.position % alignment


def _alignment(header: _Header, key_count: int) -> int:
    """It is all that is needed of the metadata."""
    alignment, keys = _DEFAULT_ALIGNMENT, set()
    for _ in range(key_count):
        key, (type,) = header.name(), header.numbers("I")
        if key in keys:
            raise Unreadable(f"its metadata has the key {shown(key)} twice")
        keys.add(key)
        if key != "general.alignment":
            header.skip_values(type, 1)
        elif type != _UINT32 or (alignment := header.numbers("I")[0]).bit_count() != 1:
            raise Unreadable("general.alignment is not a power of two of type uint32")
    return alignment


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
    """The values and the bytes of one block."""
    format = _FORMATS.get(type)
    if isinstance(format, BlockFormat):
        return _BLOCK, (format.scale.bits + _BLOCK * format.bits) // 8
    if format is not None:
        return 1, format.bits // 8
    sizes: dict[int, tuple[int, int]] = _package(type).GGML_QUANT_SIZES
    if type not in sizes:
        raise Unreadable(f"the type {type} is unknown", "If it is a new one, upgrade the gguf package")
    return sizes[type]


def _package(type: int) -> ModuleType:
    try:
        import gguf
    except ImportError:
        raise Unreadable(
            f"the type {type} is unknown without the gguf package", "Run pip install 'anyfloat[models]'"
        ) from None
    return gguf


def _check_places(entries: dict[str, _Entry], available: int) -> None:
    """No byte is decoded twice, so the memory that is taken is bounded by the size of the file."""
    end = 0
    for begin, nbytes, name in sorted((each.begin, each.nbytes, name) for name, each in entries.items()):
        if nbytes and begin < end:
            raise Unreadable(
                f"tensor {shown(name)} overlaps another: it begins at byte {begin}, before {end}"
            )
        end = max(end, begin + nbytes)
    if end > max(available, 0):
        raise Unreadable(f"it is cut short: its tensors take {end} bytes, and {max(available, 0)} are there")


def _tensor(entry: _Entry, data: arrays.Array) -> Tensor:
    format = _FORMATS.get(entry.type)
    if not entry.nbytes:
        return empty(entry.shape, format or float32, device=CPU)
    if format is None:
        return _decoded(entry, data)
    if not isinstance(format, BlockFormat):
        return tensor_on(dense_spec(format, entry.shape, CPU), data.ctypes.data, data)
    width = _block_of(entry.type)[1]
    blocks = tensor_on(dense_spec(uint8, (entry.nbytes // width, width), CPU), data.ctypes.data, data)
    return _in_planes(blocks, format, entry.shape)


def _in_planes(blocks: Tensor, format: BlockFormat, shape: Shape) -> Tensor:
    """Each row of `blocks` is the bytes of a scale, and then those of its elements."""
    x, count, head = empty(shape, format, device=CPU), blocks.shape[0], format.scale.bits // 8
    scales, codes = (plane.reshape(-1).view(uint8).reshape(count, -1) for plane in (x.scales, x.codes))
    scales[...] = blocks[:, :head]
    if format is catalogue.mxfp4 and scales.max().item() == 255:
        raise Unreadable(
            "a scale has the code 255, which llama.cpp reads as 2^128 and the MX standard as NaN",
            "Finite weights never give it, so quantise the model again",
        )
    if format.bits == 8:
        codes[...] = blocks[:, head:]
        return x
    # Byte j holds the elements j and j + 16.
    stored = blocks[:, head:].view(catalogue.uint4).reshape(count, _BLOCK // 2, 2)
    codes.view(catalogue.uint4).reshape(count, 2, _BLOCK // 2)[...] = stored.mT
    if format is catalogue.q4_0:  # from an offset of 8 to two's complement
        codes ^= 0x88
    return x


def _decoded(entry: _Entry, data: arrays.Array) -> Tensor:
    package = _package(entry.type)
    kind = package.GGMLQuantizationType(entry.type)
    try:
        with np.errstate(all="ignore"):
            values = package.dequantize(data.reshape(math.prod(entry.shape[:-1]), -1), kind)
    except NotImplementedError:
        raise Unreadable(
            f"the gguf package cannot decode the type {kind.name}", "Upgrade it, or quantise to another type"
        ) from None
    return arrays.from_numpy(values.reshape(entry.shape))
