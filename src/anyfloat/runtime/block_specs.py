"""How a new block tensor is laid out, and what it takes."""

from functools import lru_cache

from anyfloat.errors import AxisError
from anyfloat.formats import BlockFormat, Format
from anyfloat.layout import Axis, Shape, normalize_axes
from anyfloat.runtime.devices import CPU, Device
from anyfloat.runtime.views import Spec, dense_spec, dense_spec_like


@lru_cache(maxsize=1 << 10)
def block_spec(format: BlockFormat, shape: Shape, axes: tuple[int, ...], device: Device) -> Spec:
    """The spec of a row-major block tensor.

    One of too few axes is blocked as if it had more of size 1 in front.
    """
    tile = format.tile
    if len(axes) == 1:
        last = normalize_axes("quantize", axes, max(len(shape), 1))[0] - (not shape)
        axes = tuple(range(max(last + 1 - len(tile), 0), last + 1))
    elif len(axes) != len(tile):
        raise AxisError(f"quantize: the blocks of {format} span {len(tile)} axes, got axis={axes}")
    blocked = normalize_axes("quantize", axes, len(shape))[::-1]
    layout = [Axis(size, 0) for size in shape]
    for axis, length in zip(blocked, tile[::-1], strict=False):
        layout[axis] = layout[axis]._replace(block=length or max(shape[axis], 1))
    for axis, length in zip(blocked, format.supertile[::-1], strict=False):
        own = layout[axis]
        layout[axis] = Axis.of_levels(own, own._replace(block=length or own.block * max(own.scale_count, 1)))
    return dense_spec_like(format, tuple(layout), device)


def packed_bytes(format: Format, shape: Shape, axis: int) -> int:
    """What a tensor takes in a format, with any blocks along an axis."""
    if format.is_block:
        return sum(block_spec(format.as_block, shape, (axis,), CPU).plane_bytes)
    return sum(dense_spec(format, shape, CPU).plane_bytes)
