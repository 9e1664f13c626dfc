"""A view of device memory, and its `Spec`: all of a view that a plan depends on."""

from __future__ import annotations

import itertools
import math
import weakref
from functools import lru_cache

from anyfloat.errors import ShapeError
from anyfloat.formats import Format
from anyfloat.layout import (
    AT_START,
    Layout,
    Placement,
    Shape,
    dense,
    dense_blocks,
    extent,
    may_repeat,
    plane_layout,
    shape_of,
)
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
    def plane_sizes(self) -> tuple[int, ...]:
        """The number of entries in each of the format's planes."""
        return tuple(
            math.prod(axis.size for axis in plane_layout(self.layout, plane.level))
            for plane in self.format.planes
        )

    @cached_property
    def plane_bytes(self) -> tuple[int, ...]:
        pairs = zip(self.format.planes, self.plane_sizes, strict=True)
        return tuple((count * plane.format.storage_bits + 7) // 8 for plane, count in pairs)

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


_KEPT_SPECS = 1 << 14
#: Every spec that is alive. A `WeakValueDictionary` would run Python, and lose a Ctrl-C, whenever one dies.
_specs: dict[tuple[object, ...], weakref.ref[Spec]] = {}
_made = itertools.count(1)


@lru_cache(maxsize=_KEPT_SPECS)
def spec_for(
    format: Format, layout: Layout, device: Device, placement: Placement, whole_blocks: bool, /
) -> Spec:
    """The one spec with these parts, for as long as a tensor, a plan or a capture refers to it."""
    key = (format, layout, device, placement, whole_blocks)
    if (known := _specs.get(key)) and (spec := known()):
        return spec
    if next(_made) % _KEPT_SPECS == 0:
        for old, reference in _specs.copy().items():
            if reference() is None:
                _specs.pop(old, None)
    spec = Spec(*key)
    _specs[key] = weakref.ref(spec)
    return spec


@lru_cache(maxsize=1 << 12)
def dense_spec(format: Format, shape: Shape, device: Device) -> Spec:
    return spec_for(format, dense(shape), device, AT_START, True)


def dense_spec_like(format: Format, layout: Layout, device: Device) -> Spec:
    """The spec of a row-major tensor with the shape and the blocks of a layout."""
    if not format.is_block:
        return dense_spec(format, shape_of(layout), device)
    is_whole = all(axis.is_consecutive for axis in layout)
    return spec_for(format, dense_blocks(layout, format.levels), device, AT_START, is_whole)


class View:
    """A spec on storages, one for each plane. `_fields` holds each one's address and element offset."""

    __slots__ = ("_fields", "_spec", "_storages")
    _spec: Spec
    _storages: tuple[Storage, ...]
    _fields: tuple[int, ...]
