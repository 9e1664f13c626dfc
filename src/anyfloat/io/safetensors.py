"""The safetensors format: the header's length in 8 bytes, the header in JSON, and the tensors' bytes."""

import json
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from anyfloat.errors import ArgumentError
from anyfloat.formats import TableFormat, catalogue
from anyfloat.io import descriptions, tables
from anyfloat.io.checks import (
    LONGEST_JSON,
    Unreadable,
    about,
    are_integers,
    checked_shape,
    json_object,
    shown,
)
from anyfloat.io.contents import Value, spec_of, write_value
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec

_FORMATS = {
    "BOOL": catalogue.bool,
    "U8": catalogue.uint8,
    "U16": catalogue.uint16,
    "U32": catalogue.uint32,
    "U64": catalogue.uint64,
    "I8": catalogue.int8,
    "I16": catalogue.int16,
    "I32": catalogue.int32,
    "I64": catalogue.int64,
    "F64": catalogue.float64,
    "F32": catalogue.float32,
    "F16": catalogue.float16,
    "BF16": catalogue.bfloat16,
    "C64": catalogue.complex64,
    "F8_E4M3": catalogue.float8_e4m3fn,
    "F8_E5M2": catalogue.float8_e5m2,
    "F8_E4M3FNUZ": catalogue.float8_e4m3fnuz,
    "F8_E5M2FNUZ": catalogue.float8_e5m2fnuz,
    "F8_E8M0": catalogue.float8_e8m0fnu,
    "F6_E2M3": catalogue.float6_e2m3fn,
    "F6_E3M2": catalogue.float6_e3m2fn,
    "F4": catalogue.float4_e2m1fn,
}
_DTYPES = {format: name for name, format in _FORMATS.items()}
_METADATA = "__metadata__"
#: A tensor's description is in the metadata, under this and the tensor's name.
_DESCRIBED = "anyfloat:"
#: This metadata marks a file as plain. transformers 4 refuses any metadata that has no "format".
_PLAIN = {"anyfloat": "plain", "format": "pt"}
_LENGTH_BYTES = 8
_CACHE_LINE = 64


class _Entry(NamedTuple):
    spec: Spec
    begin: int
    end: int


def read(file: OpenFile) -> dict[str, LazyTensor]:
    header = _header(file.stream, file.size)
    start = file.stream.tell()
    metadata = header.pop(_METADATA, None)
    described = _descriptions(metadata)
    file.is_plain = _PLAIN.items() <= (metadata or {}).items()
    entries = {}
    for name, fields in header.items():
        with about(name):
            entries[name] = _entry(fields)
    _check_coverage(entries, file.size - start)

    def read_table(name: str, entry: _Entry) -> TableFormat:
        file.stream.seek(start + entry.begin)
        return tables.checked_table(name, file.stream.read(tables.table_bytes(entry.spec)))

    named_tables = tables.NamedTables(entries, read_table)
    for name, description in described.items():
        if name not in entries:
            raise Unreadable(f"the metadata describes a tensor {shown(name)} that is not there")
        with about(name):
            spec = descriptions.carried_spec(description, entries[name].spec, named_tables)
        entries[name] = entries[name]._replace(spec=spec)
    return {
        name: file.lazy(name, spec.format, spec.shape, partial(file.tensor, spec, start + begin))
        for name, (spec, begin, _) in entries.items()
        if name not in named_tables.found
    }


def _header(file: BinaryIO, size: int) -> dict[str, Any]:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if size < _LENGTH_BYTES or length > size - _LENGTH_BYTES:
        raise Unreadable(
            f"it has {size} bytes, too few for its header, so it is cut short or not safetensors"
        )
    if length > LONGEST_JSON:
        raise Unreadable(f"its header has {length} bytes, and the format allows {LONGEST_JSON}")
    return json_object("its header", file.read(length))


def _descriptions(metadata: Any) -> dict[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise Unreadable(f"{_METADATA} must map names to strings, and is {shown(metadata)}")
    return {
        key.removeprefix(_DESCRIBED): text for key, text in metadata.items() if key.startswith(_DESCRIBED)
    }


def _entry(fields: Any) -> _Entry:
    if not isinstance(fields, dict) or not {"dtype", "shape", "data_offsets"} <= fields.keys():
        raise Unreadable(f"the entry needs dtype, shape and data_offsets, and is {shown(fields)}")
    name = fields["dtype"]
    offsets = fields["data_offsets"]
    if not isinstance(name, str) or name not in _FORMATS:
        raise Unreadable(f"the dtype {shown(name)} is unknown", f"The known ones are {', '.join(_FORMATS)}")
    if not are_integers(offsets) or len(offsets) != 2 or not 0 <= offsets[0] <= offsets[1] < 1 << 64:
        raise Unreadable(f"data_offsets must be a begin and an end, and is {shown(offsets)}")
    spec = dense_spec(_FORMATS[name], checked_shape(fields["shape"]), CPU)
    bits = spec.size * spec.format.storage_bits
    begin, end = offsets
    if bits % 8:
        raise Unreadable(f"{name} of shape {spec.shape} does not fill whole bytes")
    if bits // 8 != end - begin:
        raise Unreadable(
            f"{name} of shape {spec.shape} takes {bits // 8} bytes, and it is given {end - begin}"
        )
    return _Entry(spec, begin, end)


def _check_coverage(entries: Mapping[str, _Entry], available: int) -> None:
    """Check that every byte after the header belongs to exactly one tensor."""
    covered = 0
    for begin, end, name in sorted((entry.begin, entry.end, name) for name, entry in entries.items()):
        if begin != covered:
            fault = "leaves a hole" if begin > covered else "overlaps another"
            raise Unreadable(f"tensor {shown(name)} {fault}: it begins at byte {begin} and not at {covered}")
        covered = end
    if covered != available:
        fault = "is cut short" if covered > available else "has bytes after its last tensor"
        raise Unreadable(f"it {fault}: its tensors take {covered} bytes, and {available} are there")


def write(file: BinaryIO, values: Mapping[str, Value], is_plain: bool = False) -> None:
    if _METADATA in values:
        raise ArgumentError(f"save: safetensors reserves the name {_METADATA!r}; give the tensor another")
    values = {**values, **tables.table_arrays(values)}
    specs = {name: spec_of(value) for name, value in values.items()}
    metadata = dict(_PLAIN) if is_plain else {}
    for name, spec in specs.items():
        if not is_native(spec):
            metadata[_DESCRIBED + name] = descriptions.describe(spec)
            specs[name] = descriptions.carrier_spec(spec)
    # The format allows no padding between tensors. In this order each is aligned as well as its length is.
    order = sorted(specs, key=lambda name: -math.gcd(specs[name].plane_bytes[0], _CACHE_LINE))
    offsets = {}
    end = 0
    for name in order:
        begin = end
        end += specs[name].plane_bytes[0]
        offsets[name] = (begin, end)
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    for name, spec in specs.items():
        header[name] = {"dtype": _DTYPES[spec.format], "shape": spec.shape, "data_offsets": offsets[name]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _CACHE_LINE)
    if len(text) > LONGEST_JSON:
        raise ArgumentError(
            f"save: the header would have {len(text)} bytes, and safetensors allows {LONGEST_JSON}; "
            "spread the tensors over several files"
        )
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in order:
        write_value(file.write, values[name])


def is_native(spec: Spec) -> bool:
    """Whether a tensor is stored under one of the format's own dtypes, and so needs no description."""
    if spec.format is catalogue.float4_e2m1fn:  # PyTorch pairs the elements along the last axis
        return bool(spec.shape) and spec.shape[-1] % 2 == 0
    return spec.format in _DTYPES and spec.size * spec.format.storage_bits % 8 == 0
