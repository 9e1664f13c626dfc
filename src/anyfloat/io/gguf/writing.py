"""Writing a GGUF file of version 3, a tensor at a time."""

import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from anyfloat.core.tensor import Tensor
from anyfloat.errors import FileFormatError
from anyfloat.formats import Format, dtype, float32
from anyfloat.io.checks import shown
from anyfloat.io.contents import Value, write_value
from anyfloat.io.gguf import packing
from anyfloat.io.gguf.header import ARRAY, DEFAULT_ALIGNMENT, NUMBER_TYPES, STRING
from anyfloat.io.gguf.layouts import FORMATS, LAYOUTS
from anyfloat.io.gguf.reading import is_scale_of, scale_names
from anyfloat.io.host_memory import allocate_uncached
from anyfloat.io.lazy import LazyTensor
from anyfloat.layout import Shape
from anyfloat.ops.quantization.blocks import is_blocked_as
from anyfloat.runtime.block_specs import block_spec

#: ggml opens no file with a tensor beyond these.
_MOST_AXES = 4
_LONGEST_NAME = 63
_NUMBER_OF_TYPE = {each: number for number, each in NUMBER_TYPES.items()}
_ELSEWHERE = "or use .safetensors, which holds every tensor"


def _storage_of(format: Format) -> object:
    """All that says how values are stored. Rules for finding them, and a tensor scale, are no part of it."""
    if not format.is_block:
        return format
    block = format.as_block
    parts = (block.scale, block.offset, block.zero_point)
    return block.element, block.tile, block.element_scale, *(each and _storage_of(each) for each in parts)


_TYPES = {_storage_of(format): type for type, format in FORMATS.items()}


def tensor_scale_of(format: Format) -> Format | None:
    """The format of a tensor scale, which is a tensor of its own in the file."""
    return format.as_block.tensor_scale if format.is_block else None


def type_of(format: Format) -> int | None:
    """The number of the GGML type that holds a format, if there is one."""
    return _TYPES.get(_storage_of(format)) if tensor_scale_of(format) in (None, float32) else None


def block_length(type: int) -> int:
    """The number of values in a block of a GGML type. A row's length must be a multiple of it."""
    return LAYOUTS[type].length if type in LAYOUTS else 1


def padded(nbytes: int) -> int:
    return nbytes + -nbytes % DEFAULT_ALIGNMENT


def data_bytes(type: int, shape: Shape) -> int:
    """A tensor's bytes, without padding."""
    nbytes = LAYOUTS[type].nbytes if type in LAYOUTS else FORMATS[type].bits // 8
    return math.prod(shape) // block_length(type) * nbytes


def table_entry(name: str, shape: Shape, type: int = 0, offset: int = 0) -> bytes:
    return _string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], type, offset)


def head(metadata: Mapping[str, Any], tensor_count: int = 0) -> bytes:
    """All that comes before the table. A value is a string, a list of them, or a NumPy scalar or array."""
    pairs = [_string(key) + _typed(value) for key, value in metadata.items()]
    return b"".join([struct.pack("<4sIQQ", b"GGUF", 3, tensor_count, len(metadata)), *pairs])


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _typed(value: Any) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(_string, value))
    type = _NUMBER_OF_TYPE[value.dtype]
    prefix = struct.pack("<IIQ", ARRAY, type, len(value)) if value.ndim else struct.pack("<I", type)
    return prefix + bytes(value.tobytes())


def write(file: IO[bytes], values: Mapping[str, Value], metadata: Mapping[str, Any]) -> None:
    types = {name: _checked_type(name, values) for name in values}
    entries = []
    offset = 0
    for name, value in values.items():
        entries.append(table_entry(name, value.shape, types[name], offset))
        offset += padded(data_bytes(types[name], value.shape))
        if scale_name := _scale_name(name, value):
            entries.append(table_entry(scale_name, (1,), offset=offset))
            offset += padded(4)
    header = b"".join([head(metadata, len(entries)), *entries])
    file.write(header.ljust(padded(len(header)), b"\0"))
    for name, value in values.items():
        _write_tensor(file, name, value, types[name])


def _refusal(name: str, cause: str) -> FileFormatError:
    return FileFormatError(f"save: GGUF cannot hold {shown(name)}: {cause}, {_ELSEWHERE}")


def _scale_name(name: str, value: Value) -> str | None:
    """The name of the tensor that has a weight's tensor scale, if one is written."""
    has_scale = tensor_scale_of(dtype(value.dtype)) and name.endswith(".weight") and math.prod(value.shape)
    return scale_names(name)[0] if has_scale else None


def _checked_type(name: str, values: Mapping[str, Value]) -> int:
    value = values[name]
    format = dtype(value.dtype)
    if (type := type_of(format)) is None:
        known = ", ".join(map(str, FORMATS.values()))
        raise _refusal(name, f"it has no type for {format}. Convert it to one of {known}")
    if len(name.encode()) > _LONGEST_NAME or "\0" in name:
        raise _refusal(name, f"a name has at most {_LONGEST_NAME} bytes, and no null. Give it another")
    if value.ndim > _MOST_AXES:
        raise _refusal(name, f"it has {value.ndim} axes, and may have {_MOST_AXES}. Reshape it")
    if (row := value.shape[-1] if value.shape else 1) % block_length(type):
        cause = f"a row of {row} values does not divide into its blocks of {block_length(type)} for {format}"
        raise _refusal(name, f"{cause}. Give it another format")
    if isinstance(value, Tensor):
        _check_blocks(name, value)
    if format.is_block and name.endswith(".weight"):
        for other in filter(values.__contains__, scale_names(name)):
            x = values[other]
            is_free = not _scale_name(name, value) and FORMATS[type].as_block.tensor_scale is None
            if not is_free or is_scale_of(value.shape, dtype(x.dtype), x.shape):
                raise _refusal(other, f"readers would take it for the scale of {shown(name)}. Rename it")
    return type


def _check_blocks(name: str, x: Tensor) -> None:
    if not (x.dtype.is_block and x.size):
        return
    if not is_blocked_as(x, block_spec(x.dtype.as_block, x.shape, (-1,), x.device)):
        raise _refusal(name, "its last axis does not have whole blocks in order. Quantize it with axis=-1")
    if x.tensor_scale is not None and not _scale_name(name, x) and x.tensor_scale.item() != 1:
        raise _refusal(name, "only a tensor named <layer>.weight can have a tensor scale. Rename it")


def _write_tensor(file: IO[bytes], name: str, value: Value, type: int) -> None:
    if isinstance(value, LazyTensor):
        value = value.read(allocate_uncached)
        _check_blocks(name, value)
    if not (isinstance(value, Tensor) and type in LAYOUTS):
        write_value(file.write, value)
    elif value.size:
        try:
            for blocks in packing.packed(value, LAYOUTS[type]):
                file.write(blocks.data)
        except packing.NanScale:
            cause = "a block's scale is NaN, which llama.cpp would read as a number. Quantize finite values"
            raise _refusal(name, cause) from None
    file.write(bytes(-data_bytes(type, value.shape) % DEFAULT_ALIGNMENT))
    if isinstance(value, Tensor) and value.tensor_scale is not None and _scale_name(name, value):
        file.write(np.float32(value.tensor_scale.item()).tobytes().ljust(padded(4), b"\0"))
