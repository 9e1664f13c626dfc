"""`x[key]` and assignment through it, by NumPy's rules, with tensors of indices and masks too."""

from typing import Any

import numpy as np

from anyfloat.core import copies, writes
from anyfloat.core.foreign import relabelled
from anyfloat.core.interception import assignment, movement
from anyfloat.core.tensor import Tensor
from anyfloat.errors import IndexingError, ShapeError
from anyfloat.formats import int64
from anyfloat.layout import broadcast_shapes
from anyfloat.ops import creation
from anyfloat.ops.elementwise.comparisons import where
from anyfloat.ops.indexing import basic as slicing
from anyfloat.ops.indexing import gather_scatter
from anyfloat.ops.indexing.advanced import Selection, as_indices, as_values, nonzero_indices
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import expand_dims, is_reshaped_view, permute_dims, reshape

_BASIC = (int, slice, type(None), type(...))


def _is_advanced(entry: Any) -> bool:
    """Whether an entry of a key is an advanced index. So is a tensor of one integer, which is not read."""
    if type(entry) in _BASIC:
        return False
    if isinstance(entry, np.ndarray):
        return bool(entry.ndim) or entry.dtype.kind == "b"
    return isinstance(entry, Tensor | bool | np.bool_ | list | tuple | range)


def _has_advanced(key: Any) -> bool:
    return any(map(_is_advanced, key)) if type(key) is tuple else _is_advanced(key)


def _entries(op: str, x: Tensor, key: Any) -> list[Any]:
    """A key's entries, with advanced ones as tensors, and the ellipsis followed by its slices."""
    given = key if type(key) is tuple else (key,)
    entries = [
        as_indices(op, each, x.device) if _is_advanced(each) else slicing.entry(each) for each in given
    ]
    ellipses = [number for number, each in enumerate(entries) if each is ...]
    used = sum(each.ndim if _is_mask(each) else each is not None and each is not ... for each in entries)
    slicing.check_count(used, len(ellipses), x.ndim)
    position = ellipses[0] + 1 if ellipses else len(entries)
    entries[position:position] = [slice(None)] * (x.ndim - used)
    return entries


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype.kind == "b"


def _check_mask(op: str, mask: Tensor, x: Tensor, axis: int) -> None:
    sizes = x.shape[axis : axis + mask.ndim]
    if any(own not in (size, 0) for own, size in zip(mask.shape, sizes, strict=True)):
        raise IndexingError(
            f"{op}: a mask of shape {mask.shape} does not match the sizes {sizes} from axis {axis} on"
        )


def selection_for(op: str, x: Tensor, key: Any) -> Selection:
    basic: list[Any] = []
    #: The tensors of indices, by their axis in the basic view.
    indices: dict[int, Tensor] = {}
    #: The positions in the key that hold a tensor or an integer.
    positions = []
    axis = 0
    entries = _entries(op, x, key)
    if not any(isinstance(each, Tensor) for each in entries):
        return Selection(
            op, lambda each: slicing.get_slice(each, key)[None], [creation.zeros((), int64, device=x.device)]
        )
    for position, entry in enumerate(entries):
        if isinstance(entry, Tensor | int):
            positions.append(position)
        rank = sum(type(each) is not int for each in basic)
        if _is_mask(entry):
            _check_mask(op, entry, x, axis)
            indices.update(enumerate(nonzero_indices(entry if entry.ndim else entry[None]), rank))
            basic += [slice(None)] * entry.ndim if entry.ndim else [None]
            axis += entry.ndim
        elif isinstance(entry, Tensor):
            gather_scatter.check_range(op, entry, x.shape[axis], axis)
            indices[rank] = entry
            basic.append(slice(None))
            axis += 1
        elif entry is not ...:
            basic.append(entry)
            if entry is not None:
                axis += 1
    try:
        count = len(broadcast_shapes(op, [each.shape for each in indices.values()]))
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    others = [each for each in range(sum(type(each) is not int for each in basic)) if each not in indices]
    # The indices' own axes stand where they were if they are neighbours, and otherwise first.
    before = min(indices) if positions[-1] - positions[0] == len(positions) - 1 else 0
    new = tuple(range(len(indices) + before, len(indices) + before + count))
    order = [*indices, *others]
    spread = [each[(..., *[None] * (len(others) - before))] for each in indices.values()]
    return Selection(
        op, lambda each: expand_dims(permute_dims(slicing.get_slice(each, tuple(basic)), order), new), spread
    )


@movement
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """`x[mask]`, for which one tensor of indices serves if the mask's axes can be seen as one."""
    shape = (mask.size, *x.shape[mask.ndim :])
    if not is_reshaped_view(x, shape):
        return selection_for("index", x, mask).get(x)
    return gather_scatter.take("index", reshape(x, shape), nonzero_indices(reshape(mask, -1))[0], 0)


@movement
def _rows(x: Tensor, indices: Tensor) -> Tensor:
    return gather_scatter.take("index", x, indices, 0, checks=True)


@movement
def _select(x: Tensor, key: Any) -> Tensor:
    return selection_for("index", x, key).get(x)


def get_item(x: Tensor, key: Any) -> Tensor:
    """`x[key]`. Integers, slices, None and an ellipsis give a view; tensors of indices and masks give a copy.

    An integer for every axis gives the element's value, as in NumPy. `x[3, ...]` is a view of it.

    >>> import anyfloat as af
    >>> x = af.arange(12, dtype=af.uint4).reshape(3, 4)
    >>> x[1:, ::-2].tolist(), x[[0, 2], -1].tolist(), x[x > 9].tolist()
    ([[7, 5], [11, 9]], [3, 11], [10, 11])
    """
    if type(key) is Tensor and x._spec.shape:
        if key._spec.format.kind in "iu":
            return _rows(x, key)
        if _is_mask(key) and key.ndim and key.shape == x.shape[: key.ndim]:
            return _masked_select(x, key)
    sliced_view = slicing.plain_view(x, key)
    if not sliced_view and _has_advanced(key):
        return _select(x, key)
    view = slicing.get_view(x, sliced_view) if sliced_view else slicing.get_slice(x, key)
    return view if view._spec.shape or _has_ellipsis(key) else copies.copy(view)


def _has_ellipsis(key: Any) -> bool:
    return any(each is ... for each in key) if type(key) is tuple else key is ...


@assignment
def set_item(x: Tensor, key: Any, values: Any) -> None:
    """`x[key] = values`, which are broadcast, and cast as `astype` would.

    Of several writes to one element, the last counts.

    >>> import anyfloat as af
    >>> x = af.zeros(4, dtype="e2m1")
    >>> x[1::2] = 2.9
    >>> x[x == 0] = -1
    >>> x.tolist()
    [-1.0, 3.0, -1.0, 3.0]
    """
    if not _has_advanced(key):
        slicing.set_slice(x, key, values)
    elif not _try_masked_fill(x, key, values):
        selection_for("assignment", x, key).put(x, values)


def _try_masked_fill(x: Tensor, mask: Any, value: Any) -> bool:
    """Do `x[mask] = number` in one elementwise kernel if possible, and return whether it was done.

    The host need not wait for that kernel.
    """
    is_number = isinstance(value, int | float | complex) or (isinstance(value, Tensor) and not value.ndim)
    if not (is_number and _is_mask(mask) and mask.shape == x.shape[: mask.ndim]):
        return False
    if x.dtype.is_block:
        return False
    if writes.is_tracked_write("assignment", (value,), x):
        return False
    writes.check_writable("assignment", x)
    check_one_device("assignment", x, mask)
    raw = copies.raw_format(x.dtype)
    number = as_values("assignment", value, x.dtype, x.device).detach().astype(x.dtype, copy=False)
    codes = relabelled(x, raw)
    where(mask[(..., *[None] * (x.ndim - mask.ndim))], relabelled(number, raw), codes, out=codes)
    return True
