"""Unpacking GGUF's blocks into the planes of a block tensor, as their layout says."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import IO, Any

import numpy as np

from anyfloat.core import capture, foreign, formulas
from anyfloat.core.copies import raw_format
from anyfloat.core.tensor import Tensor, planes
from anyfloat.formats import Format, IntegerFormat, uint8
from anyfloat.io.checks import Unreadable
from anyfloat.io.gguf.layouts import BlockLayout, Codes, Field
from anyfloat.io.host_memory import Allocate, allocate_uncached, read_planes
from anyfloat.layout import Shape
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.manipulation.views import broadcast_to
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import dense_spec

#: This much of the file is in memory at a time. It stays in the cache while each plane takes its bits.
_CHUNK_BYTES = 1 << 22


def read_blocks(stream: IO[bytes], layout: BlockLayout, shape: Shape, allocate: Allocate) -> Tensor:
    """Read a tensor that is not empty. Each chunk takes one elementwise kernel for each record of `codes`."""
    x = allocate(block_spec(layout.format, shape, (-1,), CPU))
    count = x.size // layout.length
    step = min(_CHUNK_BYTES // layout.nbytes, count)
    chunk = allocate_uncached(dense_spec(uint8, (step, layout.nbytes), CPU))
    with capture.paused():  # a replay would find only the last chunk
        if x.tensor_scale is not None:
            x.tensor_scale[...] = 1
        targets = list(_shares(x, layout, count))
        for first in range(0, count, step):
            blocks = read_planes(stream, chunk[: count - first])
            _check_scales(blocks, layout)
            for codes, target in targets:
                _unpack(blocks, codes, target[first : first + step])
    return x


def _shares(x: Tensor, layout: BlockLayout, count: int) -> Iterator[tuple[Codes, Tensor]]:
    """Each record with its share of a plane, as unsigned integers with a row for each stored block."""
    for plane, entries in zip(layout.format.planes, planes(x), strict=True):
        if records := [each for each in layout.codes if each.plane == plane.name]:
            shares = entries.view(raw_format(plane.format)).reshape(count, len(records), -1)
            yield from ((codes, shares[:, number]) for number, codes in enumerate(records))


def _check_scales(blocks: Tensor, layout: BlockLayout) -> None:
    scale_count = layout.length // (layout.format.tile[0] or layout.length)
    if layout.scale_255 and blocks[:, :scale_count].max().item() == 255:
        raise Unreadable(
            f"a scale has the code 255, which llama.cpp reads as {layout.scale_255} and "
            f"{layout.format} as NaN",
            "Finite weights never give it, so quantize the model again",
        )


def _unpack(blocks: Tensor, codes: Codes, target: Tensor) -> None:
    """The codes are split into axes at every field's runs, so that each field is a strided view of them."""
    count, length = target.shape
    runs = [field for field in codes.fields if field.run > 1]
    cuts = {1, length, *(field.run * n for field in runs for n in (1, field.runs_per_byte(length)))}
    shape = (count, *(outer // inner for outer, inner in pairwise(sorted(cuts, reverse=True))))
    tensors = {"target": target}
    for number, field in enumerate(codes.fields):
        tensors[f"stored{number}"], tensors[f"shift{number}"] = _located(blocks, field, length)
    formulas.update(_assembled, codes, {name: each.reshape(shape) for name, each in tensors.items()})


def _located(blocks: Tensor, field: Field, length: int) -> tuple[Tensor, Tensor]:
    """Views with an entry for each code: the stored integer that has its bits, and their place in that."""
    count = blocks.shape[0]
    if field.run == 1:
        stored = blocks[:, field.byte :][:, : length * field.width // 8]
        stored = stored.view(IntegerFormat(field.width, signed=False))
        return stored, broadcast_to(_shifts(0, 0, 1), stored.shape)
    runs = field.runs_per_byte(length)
    stored = blocks[:, field.byte :][:, : length // runs].reshape(count, -1, 1, field.run)
    shape = (count, stored.shape[1], runs, field.run)
    return broadcast_to(stored, shape), broadcast_to(_shifts(field.bit, field.width, runs), shape)


@cache
def _shifts(first: int, step: int, count: int) -> Tensor:
    return foreign.from_numpy((first + step * np.arange(count)).astype(np.uint8).reshape(-1, 1))


def _assembled(x: Any, codes: Codes) -> dict[str, Tensor]:
    format: Format = x.target.dtype
    wide = format if format.bits > 8 else uint8
    code: Any = 0
    position = 0
    for number, field in enumerate(codes.fields):
        bits = astype(getattr(x, f"stored{number}"), wide)
        if field.run > 1:
            bits = bits >> getattr(x, f"shift{number}") & (1 << field.width) - 1
        code = code | bits << position
        position += field.width
    if codes.zero is not None:
        code = where(code == codes.zero, 0, code)
    return {"target": astype(code ^ codes.flipped, format)}
