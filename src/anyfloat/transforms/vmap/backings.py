"""From a stand-in to views of the real memory that backs it."""

from collections.abc import Sequence
from functools import lru_cache

from anyfloat.core import capture
from anyfloat.core.tensor import Tensor, view_of, wrap
from anyfloat.layout import Axis
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.batches import Backing, Batch, backing_of
from anyfloat.runtime.views import Spec
from anyfloat.transforms.vmap.rules import batch_axis, in_elements, strides_in_bits


def back(batch: Batch, storages: Sequence[Storage], base: Tensor) -> None:
    """Let some storages stand for the planes of a tensor that has the examples along its first axis."""
    for number, (storage, stride) in enumerate(zip(storages, _strides(base._spec), strict=True)):
        storage.backing = Backing(batch, base, number, stride)


@lru_cache(maxsize=1 << 12)
def _strides(spec: Spec) -> list[int]:
    is_single = spec.shape[0] == 1 or not spec.size
    return strides_in_bits(spec.format, Axis(1, 0) if is_single else spec.layout[0])


def of(batch: Batch, x: Tensor) -> list[Backing | None]:
    """Give the backing of each plane, or None for one that the examples share."""
    return [found if (found := backing_of(each)) and found.batch is batch else None for each in x._storages]


def examples(batch: Batch, x: Tensor, rank: int = 0) -> Tensor:
    """Give the examples along a new first axis, with at least `rank` after it; or raise `OneAtATime`."""
    found = of(batch, x)
    spec = _with_examples(x._spec, batch.size, rank, *[each.stride if each else 0 for each in found])
    return viewed(batch, x, spec)


def strides(batch: Batch, tensors: Sequence[Tensor]) -> list[int | None]:
    """Give the stride of each plane's backing, or None."""
    return [
        backing.stride if (backing := getattr(storage, "backing", None)) and backing.batch is batch else None
        for x in tensors
        for storage in x._storages
    ]


def viewed(batch: Batch, x: Tensor, spec: Spec) -> Tensor:
    """Give the real memory of a tensor under a spec, from its first example on."""
    own = x._storages[0]
    backing = getattr(own, "backing", None)
    if len(x._storages) == 1 and backing and backing.batch is batch and len(backing.base._storages) == 1:
        (real,) = storages = backing.base._storages  # every launch comes this way, so it is kept short
        address, offset = x._fields
        return wrap(spec, storages, (address - own.address + real.address, offset), real.rewrites)
    found = of(batch, x)
    storages, fields = _places(x, found)
    return _noted(wrap(spec, storages, fields, storages[0].rewrites), found)


@lru_cache(maxsize=1 << 12)
def _with_examples(spec: Spec, size: int, rank: int, *strides: int) -> Spec:
    padding = [Axis(1, 0)] * (rank - len(spec.layout))
    return spec.arranged((batch_axis(size, spec.format, strides), *padding, *spec.layout))


def example(batch: Batch, x: Tensor, number: int) -> Tensor:
    """Give one example, with a new first axis."""
    spec = x._spec
    found = of(batch, x)
    storages, first = _places(x, found)
    fields = list(first)
    for place, (backing, plane) in enumerate(zip(found, spec.format.planes, strict=True)):
        fields[2 * place + 1] += number * in_elements(backing.stride, plane.format) if backing else 0
    layout = (Axis(1, 0), *spec.layout)
    view = view_of(spec.format, layout, spec.device, storages, tuple(fields), whole_blocks=spec.whole_blocks)
    return _noted(view, found)


def _places(x: Tensor, found: Sequence[Backing | None]) -> tuple[tuple[Storage, ...], tuple[int, ...]]:
    """Give the real storages, and the fields of the first example."""
    storages: tuple[Storage, ...] = ()
    fields: tuple[int, ...] = ()
    for number, backing in enumerate(found):
        own = x._storages[number]
        real = backing.base._storages[backing.plane] if backing else own
        storages += (real,)
        fields += (x._fields[2 * number] - own.address + real.address, x._fields[2 * number + 1])
    # `jit` knows an argument by the identity of its tuple of storages.
    source = found[0].base if found[0] else x
    return source._storages if source._storages == storages else storages, fields


def _noted(view: Tensor, found: Sequence[Backing | None]) -> Tensor:
    """Tell `jit` of a view of some planes of a block tensor."""
    if (first := found[0]) and len(first.base._storages) > len(found) and (recorder := capture.current()):
        recorder.took_planes(first.base, range(first.plane, first.plane + len(found)), view)
    return view
