"""How a tensor is stored in a kind of file that lacks its format.

Its bits go into a *carrier* of unsigned integers, and a line of JSON, its *description*, says what they are.
docs/files.md specifies both. Files outlive releases, so what a version means can never change.
"""

import json
from typing import Any

from anyfloat.core.foreign import relabelled
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import Format, IntegerFormat, Level, dtype, uint8
from anyfloat.io.checks import SIZE_LIMIT, Unreadable, are_integers, checked_shape, json_object, shown
from anyfloat.io.host_memory import tensor_on
from anyfloat.io.tables import DIGEST_NAME, ReadTable, missing, tables_in
from anyfloat.layout import Axis, Shape
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec, dense_spec_like

#: The latest version. It adds superblocks and tables, and a tensor that has neither is written as version 1.
VERSION = 2
#: The keys that say how an index finds its entry in the planes of each level.
_INDICES = {Level.BLOCK: "blocks", Level.SUPERBLOCK: "superblocks"}


def _keeps_shape(spec: Spec) -> bool:
    return not spec.format.is_block and spec.format.storage_bits in (8, 16, 32, 64)


def carrier_spec(spec: Spec) -> Spec:
    """The spec of a tensor's carrier.

    It has an integer for each element where one has that width, so that other programs can index it.
    Otherwise it has bytes.
    """
    if _keeps_shape(spec):
        return dense_spec(IntegerFormat(spec.format.storage_bits, signed=False), spec.shape, CPU)
    return dense_spec(uint8, (sum(spec.plane_bytes),), CPU)


def _indices(format: Format) -> dict[Level, str]:
    return {level: key for level, key in _INDICES.items() if level < format.levels}


def describe(spec: Spec) -> str:
    """A tensor's description. The file must also hold the tables of its format."""
    tables = tables_in([spec.format])
    version = 2 if tables or Level.SUPERBLOCK in _indices(spec.format) else 1
    fields: dict[str, Any] = {"anyfloat": version, "format": spec.format.name, "shape": spec.shape}
    for level, key in _indices(spec.format).items():
        axes = (axis.at(level) for axis in spec.layout)
        fields[key] = [(axis.block, axis.start, axis.step) if axis.block else None for axis in axes]
    if version > 1:
        fields["tables"] = list(tables)
    text = json.dumps(fields, separators=(",", ":"))
    try:
        _described_spec(text, tables.__getitem__)
    except Unreadable as error:
        raise FormatError(
            f"save: a tensor of shape {spec.shape} could not be loaded again: {error.problem}. "
            "Convert it with astype or reshape it first"
        ) from None
    return text


def carried_spec(description: str, carrier: Spec, read_table: ReadTable) -> Spec:
    """The spec of the tensor whose bytes a carrier holds."""
    spec = _described_spec(description, read_table)
    wanted = carrier_spec(spec)
    if (carrier.format, carrier.shape) != (wanted.format, wanted.shape):
        raise Unreadable(
            f"{spec.format} of shape {spec.shape} is stored as {wanted.format} of shape {wanted.shape}, "
            f"but the file has {carrier.format} of shape {carrier.shape}"
        )
    return spec


def restore(spec: Spec, carrier: Tensor) -> Tensor:
    """The tensor that a carrier on the host holds, on the same memory."""
    if _keeps_shape(spec):
        return relabelled(carrier, spec.format)
    return tensor_on(spec, carrier._fields[0], carrier._storages)


def _described_spec(description: str, read_table: ReadTable) -> Spec:
    fields = json_object("the description", description)
    version = fields.get("anyfloat")
    if type(version) is not int or version < 1:
        raise Unreadable(f"the description has {shown(version)} for its version")
    if version > VERSION:
        raise Unreadable(
            f"the stored form has version {shown(version)}, and this anyfloat reads up to {VERSION}",
            "Upgrade anyfloat",
        )
    format = _format(fields.get("format"), fields.get("tables", []) if version > 1 else [], read_table)
    indices = _indices(format)
    if version == 1 and Level.SUPERBLOCK in indices:
        raise Unreadable(f"the description has version 1, which cannot hold the superblocks of {format}")
    keys = ["anyfloat", "format", "shape", *indices.values(), *(["tables"] if version > 1 else [])]
    if set(fields) != set(keys):
        raise Unreadable(f"the description of {format} needs the keys {keys}, and has {shown(list(fields))}")
    shape = checked_shape(fields["shape"])
    if not format.is_block:
        return dense_spec(format, shape, CPU)
    layout, *outer = (_blocked_axes(key, fields[key], shape) for key in indices.values())
    return dense_spec_like(format, tuple(map(_nested, layout, *outer)) if outer else layout, CPU)


def _format(name: Any, table_names: Any, read_table: ReadTable) -> Format:
    """The format of a name. Its tables must be in the file, even if this process has made them."""
    if not isinstance(name, str):
        raise Unreadable(f"the description has {shown(name)} for its format")
    if not isinstance(table_names, list) or not all(
        isinstance(each, str) and DIGEST_NAME.fullmatch(each) for each in table_names
    ):
        raise Unreadable(f"the description has {shown(table_names)} for the names of its tables")
    tables = {each: read_table(each) for each in table_names}
    for each in DIGEST_NAME.findall(name):
        if each not in tables:
            raise missing(each)
    try:
        format = dtype(name)
    except FormatError:
        raise Unreadable(
            f"the format {shown(name)} is unknown", "If a later release wrote it, upgrade anyfloat"
        ) from None
    for each, table in tables_in([format]).items():
        if tables.get(each) is not table:
            raise missing(table.name)
    return format


def _blocked_axes(key: str, entries: Any, shape: Shape) -> tuple[Axis, ...]:
    if not isinstance(entries, list) or len(entries) != len(shape):
        raise Unreadable(f"the {key} {shown(entries)} do not have one entry for each of {len(shape)} axes")
    layout = tuple(map(_blocked_axis, shape, entries))
    checked_shape([axis.scale_count for axis in layout])
    return layout


def _nested(inner: Axis, outer: Axis) -> Axis:
    """An axis with both indices. Each block must lie in one superblock, since the scales find theirs too."""
    if inner.block:
        skipped = outer.start - inner.start
        is_aligned = outer.block % inner.block == 0 and skipped % inner.block == 0
        if not (outer.block and is_aligned and outer.step == inner.step):
            blocks, superblocks = (list(axis[3:6]) if axis.block else None for axis in (inner, outer))
            raise Unreadable(f"the blocks {blocks} do not lie within the superblocks {superblocks}")
    return Axis.of_levels(inner, outer)


def _blocked_axis(size: int, entry: Any) -> Axis:
    """An axis whose every index finds one of the `scale_count` scales that are stored for it."""
    if entry is None:
        return Axis(size, 0)
    if are_integers(entry) and len(entry) == 3:
        block, start, step = entry
        lowest, highest = sorted((start, start + max(size - 1, 0) * step))
        if 0 <= lowest < block < 1 << 62 and highest < SIZE_LIMIT and 0 < abs(step) < SIZE_LIMIT:
            return Axis(size, 0, 0, block, start, step)
    raise Unreadable(f"{shown(entry)} is no [length, start, step] of blocks along an axis of size {size}")
