"""Pickling: a tensor's packed bytes with its format and layout, and never an address."""

from typing import Any

import numpy as np

from anyfloat.core import arrays, copies, foreign, tape
from anyfloat.core.tensor import Tensor, allocate, wrap
from anyfloat.formats import Format, uint8
from anyfloat.layout import AT_START, Axis
from anyfloat.runtime.devices import Device
from anyfloat.runtime.views import dense_spec, spec_for


def reduce(x: Tensor) -> tuple[Any, ...]:
    """The `__reduce__` protocol. The restored tensor is a leaf if gradients flow through `x`."""
    dense = copies.allocate_like(x)
    buffers = _buffers(dense)
    for buffer in buffers:
        buffer[-1:] = 0  # so that the bits after the last element are the same every time
    copies.copy_planes(dense, x)
    spec = dense._spec
    contents = [arrays.to_numpy(buffer).tobytes() for buffer in buffers]
    # An axis is stored without its last field, the superblocks, if it has none.
    layout = [axis[: 7 if axis.has_superblocks else 6] for axis in spec.layout]
    arguments = (spec.format, layout, spec.device, spec.whole_blocks, contents, x.requires_grad)
    return restore, arguments, (None, {"_is_parameter": True}) if hasattr(x, "_is_parameter") else None


def restore(
    format: Format,
    layout: list[tuple[Any, ...]],
    device: Device,
    whole_blocks: bool,
    contents: list[bytes],
    requires_grad: bool,
) -> Tensor:
    x = allocate(spec_for(format, tuple(Axis(*axis) for axis in layout), device, AT_START, whole_blocks))
    for buffer, content in zip(_buffers(x), contents, strict=True):
        copies.copy_planes(buffer, foreign.from_numpy(np.frombuffer(content, np.uint8)).to_device(device))
    return tape.make_leaf(x) if requires_grad else x


def _buffers(x: Tensor) -> list[Tensor]:
    """Each plane of a newly allocated tensor, as bytes."""
    return [
        wrap(dense_spec(uint8, (nbytes,), x.device), (storage,), (storage.address, 0))
        for storage, nbytes in zip(x._storages, x._spec.plane_bytes, strict=True)
    ]
