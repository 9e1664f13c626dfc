"""Packing the planes of a block tensor into GGUF's blocks, as their layout says."""

import math
from collections.abc import Iterator

import numpy as np

from anyfloat.core import arrays
from anyfloat.core.copies import raw_format
from anyfloat.core.foreign import Array
from anyfloat.core.tensor import Tensor, planes
from anyfloat.formats import catalogue, uint8
from anyfloat.io.gguf.layouts import BlockLayout, Field
from anyfloat.ops.elementwise.casts import astype, to_device
from anyfloat.runtime.devices import CPU

#: So many values are unpacked at a time, at a byte each.
_CHUNK_VALUES = 1 << 21
_E2M1_SIGN = 8
_E4M3_SIGN = 0x80


class NanScale(Exception):
    """A block's scale is NaN, whose code llama.cpp would read as a number."""


def packed(x: Tensor, layout: BlockLayout) -> Iterator[Array]:
    """The bytes of a tensor that is not empty, and whose last axis has whole blocks, a chunk at a time."""
    for chunk in _chunks(x, layout.length):
        count = chunk.size // layout.length
        codes = {
            plane.name: _unsigned(entries).reshape(count, -1)
            for plane, entries in zip(x.dtype.planes, planes(chunk), strict=True)
            if plane.name != "tensor_scale"
        }
        _adapt_scales(codes, layout)
        yield _blocks(codes, layout, count)


def _chunks(x: Tensor, length: int) -> Iterator[Tensor]:
    """Views that have all the values in row-major order, each with whole blocks of `length`."""
    inner = math.prod(x.shape[1:])
    if inner > _CHUNK_VALUES:
        for index in range(x.shape[0]):
            yield from _chunks(x[index, ...], length)
        return
    step = _CHUNK_VALUES // inner if x.ndim > 1 else _CHUNK_VALUES // length * length
    for first in range(0, x.shape[0], step):
        yield x[first : first + step]


def _unsigned(entries: Tensor) -> Array:
    raw = entries.view(raw_format(entries.dtype))
    return arrays.to_numpy(to_device(astype(raw, uint8) if raw.dtype.bits < 8 else raw, CPU))


def _adapt_scales(codes: dict[str, Array], layout: BlockLayout) -> None:
    """Refuse NaN among scales of one byte. Those of NVFP4 have no sign, so it moves to their elements."""
    scales = codes["scales"]
    if layout.format is catalogue.nvfp4:
        signs = np.where(scales & _E4M3_SIGN, _E2M1_SIGN, 0).astype(np.uint8)
        codes["codes"] = codes["codes"] ^ signs.repeat(codes["codes"].shape[1] // scales.shape[1], axis=1)
        scales = scales | _E4M3_SIGN  # only the low 7 bits are stored
    if layout.scale_255 and scales.max() == 255:
        raise NanScale


def _blocks(codes: dict[str, Array], layout: BlockLayout, count: int) -> Array:
    blocks = np.zeros((count, layout.nbytes), np.uint8)
    for plane, entries in codes.items():
        records = [each for each in layout.codes if each.plane == plane]
        for record, share in zip(records, np.split(entries, len(records), axis=1), strict=True):
            bits = share ^ record.flipped
            if record.zero is not None:
                bits[bits == record.zero] = 0
            for field in record.fields:
                stored = _field_bytes(bits & (1 << field.width) - 1, field)
                blocks[:, field.byte : field.byte + stored.shape[1]] |= stored
                bits = bits >> field.width
    return blocks


def _field_bytes(bits: Array, field: Field) -> Array:
    """The bytes of each block that have a field's bits, with zeros for those of other fields."""
    count, length = bits.shape
    if field.width >= 8:
        return np.ascontiguousarray(bits).view(np.uint8)
    runs_per_byte = field.runs_per_byte(length)
    runs = bits.reshape(count, -1, runs_per_byte, field.run)
    stored = runs[:, :, 0] << field.bit
    for number in range(1, runs_per_byte):
        stored |= runs[:, :, number] << field.bit + number * field.width
    return stored.reshape(count, -1)
