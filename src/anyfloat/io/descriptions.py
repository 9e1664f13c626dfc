"""How a tensor is stored in a kind of file that lacks its format.

Its bits go into a *carrier* of unsigned integers, and a line of JSON, its *description*, says what they are.
docs/files.md specifies both. Files outlive releases, so what version 1 means can never change.
"""

import json
from typing import Any

from anyfloat.core.foreign import relabelled
from anyfloat.core.tensor import Tensor
from anyfloat.errors import FormatError
from anyfloat.formats import BlockFormat, IntegerFormat, dtype, uint8
from anyfloat.io.checks import SIZE_LIMIT, Unreadable, are_integers, checked_shape, json_object, shown
from anyfloat.io.host_memory import tensor_on
from anyfloat.layout import AT_START, Axis, dense_blocks
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec, spec_for

VERSION = 1


def _keeps_shape(spec: Spec) -> bool:
    return not isinstance(spec.format, BlockFormat) and spec.format.storage_bits in (8, 16, 32, 64)


def carrier_spec(spec: Spec) -> Spec:
    """The spec of a tensor's carrier.

    It has an integer for each element where one has that width, so that other programs can index it.
    Otherwise it has bytes.
    """
    if _keeps_shape(spec):
        return dense_spec(IntegerFormat(spec.format.storage_bits, signed=False), spec.shape, CPU)
    return dense_spec(uint8, (sum(spec.plane_bytes),), CPU)


def describe(spec: Spec) -> str:
    fields: dict[str, Any] = {"anyfloat": VERSION, "format": spec.format.name, "shape": spec.shape}
    if isinstance(spec.format, BlockFormat):
        fields["blocks"] = [
            (axis.block, axis.start, axis.step) if axis.block else None for axis in spec.layout
        ]
    text = json.dumps(fields, separators=(",", ":"))
    try:
        _described_spec(text)
    except Unreadable as error:
        raise FormatError(
            f"save: a tensor of shape {spec.shape} could not be loaded again: {error.problem}. "
            "Convert it with astype or reshape it first"
        ) from None
    return text


def carried_spec(description: str, carrier: Spec) -> Spec:
    """The spec of the tensor whose bytes a carrier holds."""
    spec = _described_spec(description)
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


def _described_spec(description: str) -> Spec:
    fields = json_object("the description", description)
    version = fields.get("anyfloat")
    name = fields.get("format")
    if type(version) is not int or version < 1:
        raise Unreadable(f"the description has {shown(version)} for its version")
    if version > VERSION:
        raise Unreadable(
            f"the stored form has version {shown(version)}, and this anyfloat reads up to {VERSION}",
            "Upgrade anyfloat",
        )
    if not isinstance(name, str):
        raise Unreadable(f"the description has {shown(name)} for its format")
    try:
        format = dtype(name)
    except FormatError:
        raise Unreadable(
            f"the format {shown(name)} is unknown", "If a later release wrote it, upgrade anyfloat"
        ) from None
    keys = ["anyfloat", "format", "shape", *(["blocks"] if isinstance(format, BlockFormat) else [])]
    if set(fields) != set(keys):
        raise Unreadable(f"the description of {format} needs the keys {keys}, and has {shown(list(fields))}")
    shape = checked_shape(fields["shape"])
    if not isinstance(format, BlockFormat):
        return dense_spec(format, shape, CPU)
    blocks = fields["blocks"]
    if not isinstance(blocks, list) or len(blocks) != len(shape):
        raise Unreadable(f"the blocks {shown(blocks)} do not have one entry for each of {len(shape)} axes")
    layout = tuple(map(_blocked_axis, shape, blocks))
    checked_shape([axis.scale_count for axis in layout])
    return spec_for(format, dense_blocks(layout), CPU, AT_START, all(axis.is_consecutive for axis in layout))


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
