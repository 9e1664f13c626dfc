"""Basic indexing, which gives views, and assignment through it."""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import copies, writes
from anyfloat.core.apply import apply, as_operand
from anyfloat.core.elementwise import single
from anyfloat.core.expressions import cast
from anyfloat.core.patches import patch
from anyfloat.core.primitives import KernelPrimitive, View, Vjp
from anyfloat.core.symbols import Symbol
from anyfloat.core.tensor import Tensor, wrap
from anyfloat.errors import IndexingError, OperandError
from anyfloat.formats import Format, Level, float64
from anyfloat.layout import Axis, placement_of
from anyfloat.ops import creation
from anyfloat.ops.elementwise.casts import precise_on
from anyfloat.ops.quantization import blocks
from anyfloat.ops.results import plain_format
from anyfloat.runtime.caches import BoundedCache
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, spec_for

Index = tuple[int | slice | None, ...]


def _normalized(key: Any, rank: int) -> Index:
    """One integer or slice for each axis, with None for new axes."""
    given = key if type(key) is tuple else (key,)
    entries = [each if type(each) is int else entry(each) for each in given]
    ellipses = entries.count(...)
    used = len(entries) - entries.count(None) - ellipses
    check_count(used, ellipses, rank)
    position = entries.index(...) if ellipses else len(entries)
    entries[position : position + 1] = [slice(None)] * (rank - used)
    return tuple(entries)


def check_count(used: int, ellipses: int, rank: int) -> None:
    if used > rank or ellipses > 1:
        raise IndexingError(
            f"index: got {used} indices and {ellipses} ellipses for a tensor of {rank} axes, "
            f"which takes at most {rank} and 1"
        )


def entry(given: Any) -> Any:
    """One entry of a basic index, with its integer or its slice's bounds as Python integers."""
    if given is None or given is ...:
        return given
    try:
        if isinstance(given, slice):
            bounds = (given.start, given.stop, given.step)
            return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
        if not isinstance(given, bool | np.bool_):
            return operator.index(given)
    except TypeError:
        pass
    if isinstance(given, slice):
        shown = str(given)
    else:
        shown = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
    raise IndexingError(
        f"index: expected integers, slices of integers, None, ..., indices or a mask; got {shown}"
    )


class SlicedView(NamedTuple):
    """A view's spec, its elements' offset, how many entries of each other plane it skips, and its index."""

    spec: Spec
    offset: int
    skipped: tuple[int, ...]
    key: Index


class _SliceMark:
    """A marker that stands before a slice's bounds in a cache's key, since a slice cannot be hashed."""


_SLICE = _SliceMark()
_PLAIN = frozenset((int, type(None), type(...), _SliceMark))
_views: BoundedCache[tuple[Any, ...], SlicedView] = BoundedCache(4096)


def plain_view(x: Tensor, key: Any) -> SlicedView | None:
    """The view for a key of Python integers, slices of them, None and an ellipsis. Other keys give None."""
    flat: list[Any] = []
    for each in key if type(key) is tuple else (key,):
        flat += (_SLICE, each.start, each.stop, each.step) if type(each) is slice else (each,)
    if not _PLAIN.issuperset(map(type, flat)):
        return None
    known = (x._spec, x._fields[1], *flat)
    return _views.get(known) or _views.add(
        known, _sliced_view(x._spec, x._fields[1], _normalized(key, x.ndim))
    )


def _any_view(x: Tensor, key: Any) -> SlicedView:
    sliced_view = plain_view(x, key) or plain_view(x, _normalized(key, x.ndim))
    assert sliced_view
    return sliced_view


def _fields(x: Tensor, sliced_view: SlicedView) -> tuple[int, ...]:
    fields = x._fields
    if len(fields) == 2:
        return fields[0], sliced_view.offset
    moved = [fields[0], sliced_view.offset, *fields[2:]]
    for number, skipped in enumerate(sliced_view.skipped, 1):
        moved[2 * number + 1] += skipped
    return tuple(moved)


def _sliced_view(spec: Spec, offset: int, index: Index) -> SlicedView:
    layout = []
    position = 0
    skipped = dict.fromkeys(Level, 0)
    whole_blocks = spec.whole_blocks
    for entry in index:
        if entry is None:
            layout.append(Axis(1, 0))
            continue
        axis = spec.layout[position]
        if isinstance(entry, slice):
            if entry.step == 0:
                raise _ZeroStep("index: a slice's step cannot be 0")
            first, stop, step = entry.indices(axis.size)
            size = len(range(first, stop, step))
        elif -axis.size <= entry < axis.size:
            first = entry % axis.size
            size = 1
            step = 1
        else:
            raise IndexingError(f"index: {entry} is out of range for axis {position}, of size {axis.size}")
        sliced, offsets = axis.sliced(first, size, step)
        for level, count in zip(Level, offsets, strict=False):
            skipped[level] += count
        position += 1
        if spec.format.is_block:
            is_shared = "tensor_scale" in spec.format.parts and size < axis.size
            whole_blocks = (
                whole_blocks
                and not is_shared
                and _keeps_blocks_whole(
                    axis.at(spec.format.levels - 1), range(first, first + size * step, step)
                )
            )
        if isinstance(entry, slice):
            layout.append(sliced)
    offset += skipped[Level.ELEMENT]
    others = tuple(skipped[plane.level] for plane in spec.format.planes[1:])
    are_aligned = spec.placement.has_aligned_planes and spec.format.are_on_bytes(others)
    placement = placement_of(offset, spec.format.storage_bits, are_aligned)
    return SlicedView(
        spec_for(spec.format, tuple(layout), spec.device, placement, whole_blocks),
        offset,
        others,
        index,
    )


class _ZeroStep(IndexingError, ValueError):
    """A slice has a step of 0, for which NumPy raises a ValueError."""


def _keeps_blocks_whole(axis: Axis, taken: range) -> bool:
    if not axis.block:
        return axis.scale_stride != 0 or len(taken) in (0, axis.size)
    if axis.block == 1 or not taken:
        return True
    low, high = sorted((taken[0], taken[-1]))
    return high - low + 1 == len(taken) and all(
        end in (0, axis.size) or axis.scale_number(end - 1) != axis.scale_number(end)
        for end in (low, high + 1)
    )


_INDEX = View("index", patch)


def get_slice(x: Tensor, key: Any) -> Tensor:
    return get_view(x, _any_view(x, key))


def get_view(x: Tensor, sliced_view: SlicedView) -> Tensor:
    return apply(_INDEX, (x,), (sliced_view.spec, _fields(x, sliced_view), sliced_view.key))


def set_slice(x: Tensor, key: Any, value: Any) -> None:
    sliced_view = _any_view(x, key)
    index = sliced_view.key
    target = wrap(sliced_view.spec, x._storages, _fields(x, sliced_view), x._storages[0].rewrites)
    if x._record is None and _is_assigned_simply(target, value):
        return
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and x.device is not CPU):
        value = creation.asarray(value, dtype=format_for_values(x), device=x.device)
    value = as_operand("assignment", value)
    if type(value) is Symbol:
        raise OperandError("assignment: a fused function cannot write to a tensor; return the value instead")
    while isinstance(value, Tensor) and value.ndim > target.ndim and value.shape[0] == 1:
        value = get_slice(value, 0)
    writes.overwrite(
        "assignment", x, value, partial(_assign, target, value), Vjp(_assignment_gradients, (index,))
    )


def format_for_values(x: Tensor) -> Format:
    """The format that numbers from the host take on their way into `x`, so that they are rounded once."""
    return plain_format(x.dtype, float64 if x.device._holds(float64) else x.dtype)


def _assignment_gradients(gradient: Tensor, index: Index) -> tuple[Tensor, Tensor]:
    part = copies.copy(get_slice(gradient, index))
    set_slice(gradient, index, 0)
    return gradient, part


def _assign(target: Tensor, value: Any) -> None:
    is_tensor = isinstance(value, Tensor)
    if is_tensor and writes.is_same_view(target, value):  # the last step of `x[i] += y`
        writes.check_writable("assignment", target)
    elif target.dtype.is_block:
        blocks.assign(
            target, value if is_tensor else precise_on(target.device, creation.full((), value, float64))
        )
    else:
        writes.write(_assignment(target, value), (value,), (target,))


def _assignment(target: Tensor, value: Any) -> KernelPrimitive:
    format = target._spec.format
    is_copy = isinstance(value, Tensor) and value._spec.format is format
    return copies.COPY if is_copy else single(cast(format, name="assignment"))


def _is_assigned_simply(target: Tensor, value: Any) -> bool:
    if (
        len(target._storages) > 1
        or type(value) is Symbol
        or (type(value) is Tensor and value.ndim > target.ndim)
    ):
        return False
    return writes.write_if_simple(_assignment(target, value), (value,), target)
