"""Shapes and strides: views, broadcasting, reshaping, collapsing and overlap. Strides count elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from anyfloat.errors import AxisError, ShapeError

Shape = tuple[int, ...]
#: An offset for each level: in elements, in blocks and in superblocks.
Offsets = tuple[int, int, int]


#: How an axis finds the entries of a plane: the last four fields of an `Axis`, as a tuple.
Blocking = tuple[int, int, int, int]
_SHARED: Blocking = (0, 0, 0, 1)


class Axis(NamedTuple):
    """One axis of a view. Index i is `i * stride` elements on.

    The next fields find a block tensor's scale: it is `i * scale_stride` scales on, or, along a blocked
    axis, `(start + i * step) // block * scale_stride`. So any slice of a block tensor is a view.
    `superblocks` has the same four numbers for the scales of its scales.
    """

    size: int
    stride: int
    scale_stride: int = 0
    block: int = 0
    start: int = 0
    step: int = 1
    superblocks: Blocking = _SHARED

    def at(self, level: int) -> Axis:
        """The axis with one level's index alone: 1 for that of blocks, and 2 for that of superblocks."""
        return Axis(*self[:6]) if level == 1 else Axis(self.size, self.stride, *self.superblocks)

    @staticmethod
    def of_levels(blocks: Axis, superblocks: Axis) -> Axis:
        return blocks._replace(superblocks=superblocks[2:6])

    @property
    def has_superblocks(self) -> bool:
        return self.superblocks != _SHARED

    def of_plane(self, level: int) -> Axis:
        """The axis of a plane by itself, which has an entry for each element, block or superblock."""
        if level == 0:
            return Axis(self.size, self.stride)
        if level == 2:
            return self.at(2).of_plane(1)
        scale_stride, block, start, step = self.superblocks
        if self.block and block:  # counted in blocks, as the scales are
            block = max(block // self.block, 1)
            start = (start - self.start) // self.block
            step = 1
        return Axis(self.scale_count, self.scale_stride, scale_stride, block, start, step)

    def scale_number(self, index: int) -> int:
        return (self.start + index * self.step) // self.block if self.block else index

    @property
    def scale_count(self) -> int:
        """How many scales the axis spans."""
        return max(self.scale_number(0), self.scale_number(self.size - 1)) + 1 if self.size else 0

    @property
    def starts_blocks(self) -> bool:
        """Whether its blocks begin at index 0 and run forwards."""
        return self.start == 0 and self.step == 1

    @property
    def is_consecutive(self) -> bool:
        """Whether it skips no element of its blocks."""
        return abs(self.step) == 1 == abs(self.superblocks[3])

    def sliced(self, first: int, size: int, step: int = 1) -> tuple[Axis, Offsets]:
        """A slice of the axis, and the offsets of its start at each level."""
        if self.has_superblocks:
            inner, (elements, blocks, _) = self.at(1).sliced(first, size, step)
            outer, (_, superblocks, _) = self.at(2).sliced(first, size, step)
            return Axis.of_levels(inner, outer), (elements, blocks, superblocks)
        if size == 0:
            return self._replace(size=0, start=0, step=1), (0, 0, 0)
        step = step if size > 1 else 1
        # Blocks of one need only a stride, which may then run backwards.
        if self.block > 1 or not self.starts_blocks:
            lowest = min(self.scale_number(first), self.scale_number(first + (size - 1) * step))
            start = self.start + first * self.step - lowest * self.block
            axis = Axis(size, self.stride * step, self.scale_stride, self.block, start, self.step * step)
            return axis, (first * self.stride, lowest * self.scale_stride, 0)
        axis = Axis(size, self.stride * step, self.scale_stride * step)
        return axis, (first * self.stride, first * self.scale_stride, 0)

    def simplified(self) -> Axis:
        """The same addresses, without blocks if it stays inside one."""
        if self.has_superblocks:
            return Axis.of_levels(self.at(1).simplified(), self.at(2).simplified())
        if self.block and self.scale_count <= 1:
            return Axis(self.size, self.stride)
        is_plain = self.block == 1 and self.starts_blocks
        return Axis(self.size, self.stride, self.scale_stride) if is_plain else self


def summed(size: int, *terms: tuple[Axis, int]) -> Axis:
    """An axis whose one step takes several steps along other axes at once, as a diagonal does.

    Each term is an axis without blocks, and the number of steps along it.
    """
    stride, scale_stride, super_stride = (
        sum(steps * (axis.stride, axis.scale_stride, axis.superblocks[0])[level] for axis, steps in terms)
        for level in range(3)
    )
    return Axis(size, stride, scale_stride, superblocks=(super_stride, 0, 0, 1))


Layout = tuple[Axis, ...]


class Placement(NamedTuple):
    """What a plan knows of a view's offset: a number of bits that divides it, and whether it is huge."""

    alignment: int
    is_far: bool = False
    #: Whether a block tensor's other planes all begin on a byte.
    has_aligned_planes: bool = True


#: The alignments that are told apart: none, a byte, a word and the widest load.
_ALIGNMENTS = {1: 0, 2: 0, 4: 0, 8: 8, 16: 8, 32: 32, 64: 32, 128: 128}
#: Below this, an offset and an extent add up within 32 bits, even when counted in a complex number's parts.
FAR = 1 << 29
AT_START = Placement(128)


def placement_of(offset: int, bits: int, has_aligned_planes: bool = True) -> Placement:
    return Placement(_ALIGNMENTS[math.gcd(offset * bits, 128)], offset >= FAR, has_aligned_planes)


def shape_of(layout: Layout) -> Shape:
    return tuple([axis.size for axis in layout])


def normalize_axes(op: str, axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """The given axes counted from 0. It refuses one that is out of range or repeated."""
    if not all(-rank <= axis < rank for axis in axes):
        shown = axes[0] if len(axes) == 1 else tuple(axes)
        raise AxisError(f"{op}: axis {shown} is out of range for {rank} axes")
    counted = tuple([axis % rank for axis in axes])
    if len(set(counted)) < len(counted):
        raise AxisError(f"{op}: an axis is named twice in {tuple(axes)}")
    return counted


def dense_strides(shape: Sequence[int]) -> Shape:
    strides = []
    stride = 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))


def dense(shape: Sequence[int]) -> Layout:
    """The contiguous row-major layout of a shape."""
    return tuple(map(Axis, shape, dense_strides(shape)))


def dense_blocks(layout: Layout, levels: int) -> Layout:
    """The same shape and blocks, over planes that are all row-major. `levels` is the format's."""
    if levels == 3:
        inner, outer = (dense_blocks(tuple(axis.at(level) for axis in layout), 2) for level in (1, 2))
        return tuple(map(Axis.of_levels, inner, outer))
    strides = dense_strides(shape_of(layout))
    scale_strides = dense_strides([axis.scale_count for axis in layout])
    return tuple(
        axis._replace(stride=stride, scale_stride=scale_stride)
        for axis, stride, scale_stride in zip(layout, strides, scale_strides, strict=True)
    )


def plane_layout(layout: Layout, level: int) -> Layout:
    """The layout of a block tensor's planes of one level. A tensor scale, at level 3, has no axes."""
    return tuple(axis.of_plane(level) for axis in layout) if level < 3 else ()


def is_dense(layout: Layout) -> bool:
    shape = shape_of(layout)
    pairs = zip(layout, dense_strides(shape), strict=True)
    return 0 in shape or all(axis.size == 1 or axis.stride == stride for axis, stride in pairs)


def broadcast_shapes(op: str, shapes: Sequence[Shape]) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for position, size in enumerate(shape, len(result) - len(shape)):
            if result[position] == 1:
                result[position] = size
            elif size not in (1, result[position]):
                raise ShapeError(
                    f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast; "
                    "counted from the last axis, sizes must be equal or 1"
                )
    return tuple(result)


def broadcast(op: str, layout: Layout, shape: Shape) -> Layout:
    added = len(shape) - len(layout)
    if added < 0 or any(axis.size not in (1, size) for axis, size in zip(layout, shape[added:], strict=True)):
        raise ShapeError(f"{op}: cannot broadcast shape {shape_of(layout)} to {shape}")
    padded = (Axis(1, 0),) * added + layout
    return tuple(
        axis if axis.size == size else Axis(size, 0) for axis, size in zip(padded, shape, strict=True)
    )


def merge(outer: Axis, inner: Axis) -> Axis | None:
    """One axis that walks through both, if their strides allow it."""
    if outer.has_superblocks or inner.has_superblocks:
        blocks, superblocks = (merge(outer.at(level), inner.at(level)) for level in (1, 2))
        return blocks and superblocks and Axis.of_levels(blocks, superblocks)
    if outer.stride != inner.stride * inner.size or outer.block:
        return None
    if inner.block and (not inner.starts_blocks or inner.size % inner.block):
        return None
    if outer.scale_stride != inner.scale_stride * inner.scale_count:
        return None
    return inner._replace(size=outer.size * inner.size)


def split(axis: Axis, size: int) -> tuple[Axis, Axis] | None:
    """Two axes that walk through one, the inner of `size`, unless that would cut across blocks."""
    if axis.has_superblocks:
        blocks, superblocks = (split(axis.at(level), size) for level in (1, 2))
        if blocks is None or superblocks is None:
            return None
        return Axis.of_levels(blocks[0], superblocks[0]), Axis.of_levels(blocks[1], superblocks[1])
    outer = Axis(axis.size // size, axis.stride * size, axis.scale_stride * size)
    if not axis.block or outer.size == 1:
        return outer, axis._replace(size=size)
    if axis.starts_blocks and size % axis.block == 0:
        return outer._replace(scale_stride=axis.scale_stride * size // axis.block), axis._replace(size=size)
    if axis.starts_blocks and axis.block % size == 0:
        inner = Axis(size, axis.stride, block=size)
        return outer._replace(scale_stride=axis.scale_stride, block=axis.block // size), inner
    return None


def collapse(dimensions: Iterable[Sequence[Axis]]) -> list[tuple[Axis, ...]]:
    """The fewest dimensions that visit the same elements in the same order. Each has one axis per operand."""
    result: list[tuple[Axis, ...]] = []
    for dimension in dimensions:
        if dimension[0].size == 1:
            continue
        inner = tuple(axis.simplified() for axis in dimension)
        merged = [axis for axis in map(merge, result[-1], inner) if axis] if result else []
        if len(merged) == len(inner):
            result[-1] = tuple(merged)
        else:
            result.append(inner)
    return result


def reshape(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in row-major order under a shape of equal size, if a view can give that."""
    if math.prod(shape) == 0:
        return dense(shape)
    old = list(layout)
    new = []
    for size in reversed(shape):
        if size == 1:
            new.append(old.pop() if old and old[-1].size == 1 else Axis(1, 0))
            continue
        old = [axis for axis in old[:-1] if axis.size > 1] + old[-1:]
        run: Axis | None = old.pop()
        while run and run.size % size:
            run = old.pop() if run.size == 1 else merge(old.pop(), run)
        if run is None:
            return None
        if run.size == size:
            new.append(run)
        elif halves := split(run, size):
            old.append(halves[0])
            new.append(halves[1])
        else:
            return None
    return tuple(reversed(new))


def extent(layout: Layout) -> tuple[int, int]:
    """The lowest and highest offset of a view that is not empty."""
    reaches = [(axis.size - 1) * axis.stride for axis in layout]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)


def may_repeat(layout: Layout) -> bool:
    """Whether two indices may name one element, as they do after broadcasting."""
    reach = 0
    for stride, size in sorted((abs(axis.stride), axis.size) for axis in layout if axis.size > 1):
        if stride <= reach:
            return 0 not in shape_of(layout)
        reach += stride * (size - 1)
    return False
