"""A view of device memory, and its `Spec`: all of a view that a plan depends on."""

from __future__ import annotations

import math
from functools import lru_cache

from anyfloat.errors import ShapeError
from anyfloat.formats import BlockFormat, Format
from anyfloat.layout import AT_START, Layout, Placement, Shape, dense, extent, may_repeat, shape_of
from anyfloat.process.locks import cached_property
from anyfloat.runtime.allocator import Size, Storage
from anyfloat.runtime.devices import Device

MAX_RANK = 64


class Spec:
    """A view's format, layout, device and placement.

    Specs are made by `spec_for`, so that a plan's key can compare them by identity.
    `whole_blocks` says that the view cuts no block.
    """

    def __init__(
        self, format: Format, layout: Layout, device: Device, placement: Placement, whole_blocks: bool
    ) -> None:
        if len(layout) > MAX_RANK:
            raise ShapeError(f"a tensor has at most {MAX_RANK} axes, and this would have {len(layout)}")
        self.format = format
        self.layout = layout
        self.device = device
        self.placement = placement
        self.whole_blocks = whole_blocks
        device._check_holds(format)
        self.shape = shape_of(layout)
        self.size = math.prod(self.shape)
        if not self.size and math.prod(filter(None, self.shape)) >= 1 << 60:  # no allocation refuses these
            raise ShapeError(f"the axes of shape {self.shape} are too long to be indexed")

    def arranged(self, layout: Layout) -> Spec:
        """The spec of a view with another layout that begins at the same element."""
        return spec_for(self.format, layout, self.device, self.placement, self.whole_blocks)

    @cached_property
    def planes(self) -> tuple[tuple[Format, int], ...]:
        """The format and number of the elements, then of any scales, then of any tensor scale."""
        format = self.format
        if not isinstance(format, BlockFormat):
            return ((format, self.size),)
        planes = (
            (format.element, self.size),
            (format.scale, math.prod(axis.scale_count for axis in self.layout)),
        )
        return (*planes, (format.tensor_scale, 1)) if format.tensor_scale else planes

    @cached_property
    def plane_bytes(self) -> tuple[int, ...]:
        return tuple((count * format.storage_bits + 7) // 8 for format, count in self.planes)

    @cached_property
    def extent(self) -> tuple[int, int]:
        return extent(self.layout) if self.size else (0, -1)

    @cached_property
    def repeats(self) -> bool:
        return may_repeat(self.layout)

    @cached_property
    def size_class(self) -> Size:
        """Where the memory for a dense tensor of this spec's elements comes from."""
        return self.device._allocator.size_class(self.plane_bytes[0])


spec_for = lru_cache(maxsize=1 << 14)(Spec)


@lru_cache(maxsize=1 << 12)
def dense_spec(format: Format, shape: Shape, device: Device) -> Spec:
    return spec_for(format, dense(shape), device, AT_START, True)


class View:
    """A spec on storages, one for each plane. `_fields` holds each one's address and element offset."""

    __slots__ = ("_fields", "_spec", "_storages")
    _spec: Spec
    _storages: tuple[Storage, ...]
    _fields: tuple[int, ...]
