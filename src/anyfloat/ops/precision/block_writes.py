"""Writing any part of a block tensor, as code that was written for plain arrays does."""

import weakref
from collections.abc import Callable

from anyfloat.core import tape
from anyfloat.core.tensor import Tensor, view_of, wrap
from anyfloat.formats import arithmetic_format
from anyfloat.layout import Axis
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.views import reshape
from anyfloat.ops.quantization import blocks
from anyfloat.runtime.allocator import Storage


def rewrite(x: Tensor, write: Callable[[Tensor], object]) -> None:
    """Let `write` change the decoded values of a block tensor or a view of one, and quantize them again."""
    wide_format = arithmetic_format(x.dtype)
    spec = getattr(x._storages[0], "whole", None)
    if x._spec.whole_blocks or spec is None or x._spec.repeats or tape.record_of("assignment", x):
        wide = astype(x, wide_format)
        write(wide)
        blocks.assign(x, wide)
        return
    whole = wrap(spec, x._storages, tuple(field for each in x._storages for field in (each.address, 0)))
    wide = astype(whole, wide_format)
    layout = tuple(Axis(axis.size, axis.stride) for axis in x._spec.layout)
    write(view_of(wide_format, layout, x.device, wide._storages, (wide._fields[0], x._fields[1])))
    blocks.assign(whole, wide)


class _WeakView:
    def __init__(self, x: Tensor) -> None:
        self._spec = x._spec
        self._fields = x._fields
        self._storages = [weakref.ref(each) for each in x._storages]

    def tensor(self) -> Tensor | None:
        storages = tuple(storage for each in self._storages if (storage := each()) is not None)
        return wrap(self._spec, storages, self._fields) if len(storages) == len(self._storages) else None


class _Link:
    """Two tensors of which a plain format would have made one a view of the other."""

    def __init__(self, first: Tensor, second: Tensor) -> None:
        self._views = (_WeakView(first), _WeakView(second))

    def sides(self, written: Storage) -> list[Tensor]:
        """Give the one that was written and then the other, or nothing if either is gone."""
        tensors = [x for each in self._views if (x := each.tensor()) is not None]
        return sorted(tensors, key=lambda x: x._storages[0] is not written) if len(tensors) == 2 else []


_links = weakref.WeakKeyDictionary[Storage, list[_Link]]()


def link(source: Tensor, reshaped: Tensor) -> None:
    """Have a write to either tensor reach the other. A reshape that cuts across blocks has to copy."""
    new = _Link(source, reshaped)
    for storage in (source._storages[0], reshaped._storages[0]):
        _links[storage] = [*(each for each in _links.get(storage, ()) if each.sides(storage)), new]


def pass_on(written: Tensor, through: _Link | None = None) -> None:
    """Copy a write to the tensors that are linked to the written one, except `through` which it came."""
    storage = written._storages[0]
    for each in _links.get(storage, ()) if _links else ():
        if each is not through and (sides := each.sides(storage)):
            with tape.recording(False):
                _copy(*sides)
            pass_on(sides[1], each)


def _copy(source: Tensor, target: Tensor) -> None:
    values = reshape(astype(source, arithmetic_format(source.dtype)), target.shape)
    assign(target, values)


def assign(target: Tensor, values: Tensor) -> None:
    """`target[...] = values`, in any format."""
    if target.dtype.is_block and not target._spec.whole_blocks:
        rewrite(target, lambda wide: wide.__setitem__(..., values))
    else:
        target[...] = values
