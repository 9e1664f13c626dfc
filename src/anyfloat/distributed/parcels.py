"""Tensors as packed bytes on the host, and the three ways in which MPI moves them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anyfloat.core import copies
from anyfloat.core.tensor import Tensor, allocate, wrap
from anyfloat.core.transfers import moved
from anyfloat.distributed.job import World
from anyfloat.formats import Format, uint8
from anyfloat.io.contents import bytes_of
from anyfloat.layout import Layout
from anyfloat.runtime.allocator import Storage
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec, dense_spec_like

#: MPI before version 4 counts in 32 bits, so longer messages go in chunks.
CHUNK_BYTES = 1 << 30
#: Each plane of a parcel begins at a multiple of this, the size of the widest element.
_ALIGNMENT = 16


class Form(NamedTuple):
    """All that a receiver must know of a tensor."""

    format: Format
    layout: Layout

    @staticmethod
    def of(x: Tensor) -> Form:
        return Form(x.dtype, dense_spec_like(x.dtype, x._spec.layout, CPU).layout)

    @property
    def spec(self) -> Spec:
        return dense_spec_like(self.format, self.layout, CPU)


def described(x: Tensor, free: int | None = None) -> str:
    """Describe what ranks must agree on of a tensor. The length of the axis `free` is each one's own."""
    sizes = ["any" if number == free else str(size) for number, size in enumerate(x.shape)]
    blocks = [
        f", in blocks along axis {number}"
        + (
            f" from {axis.start} by {axis.step}"
            if number != free and (axis.start, axis.step) != (0, 1)
            else ""
        )
        for number, whole in enumerate(x._spec.layout)
        if (axis := whole.at(2 if whole.at(2).block else 1)).block
    ]
    comma = "," if x.ndim == 1 else ""
    return f"{x.dtype} of shape ({', '.join(sizes)}{comma}){''.join(blocks)}"


class Parcel:
    """Some tensors in one buffer. Piece n is `counts[n]` bytes from `starts[n]`."""

    def __init__(self, whole: Tensor, pieces: list[Tensor], starts: list[int], counts: list[int]) -> None:
        self.data = bytes_of(whole) if whole.size else np.empty(0, np.uint8)
        self.pieces = pieces
        self.starts = starts
        self.counts = counts

    @staticmethod
    def empty(forms: Sequence[Form]) -> Parcel:
        specs = [each.spec for each in forms]
        extents = list[list[tuple[int, int]]]()
        end = 0
        for spec in specs:
            own = []
            for nbytes in spec.plane_bytes:
                start = end + -end % _ALIGNMENT
                own.append((start, nbytes))
                end = start + nbytes
            extents.append(own)
        whole = allocate(dense_spec(uint8, (max(end, 1),), CPU))
        pieces = []
        for spec, own in zip(specs, extents, strict=True):
            storages = [Storage(whole._fields[0] + at, size, whole, writable=True) for at, size in own]
            pieces.append(
                wrap(spec, tuple(storages), tuple(n for each in storages for n in (each.address, 0)))
            )
        return Parcel(
            whole, pieces, [own[0][0] for own in extents], [sum(own[-1]) - own[0][0] for own in extents]
        )

    @staticmethod
    def of(tensors: Sequence[Tensor]) -> Parcel:
        parcel = Parcel.empty([*map(Form.of, tensors)])
        for number, x in enumerate(tensors):
            parcel.put(number, x)
        return parcel

    @staticmethod
    def over(flat: Tensor, cuts: Sequence[slice]) -> Parcel:
        """A parcel that is a view of a dense plain vector on the host, which is cut where bytes begin."""
        bits = flat.dtype.storage_bits
        starts = [each.start * bits // 8 for each in cuts]
        counts = [((each.stop - each.start) * bits + 7) // 8 for each in cuts]
        return Parcel(flat, [flat[each] for each in cuts], starts, counts)

    def put(self, number: int, x: Tensor) -> None:
        copies.copy_planes(self.pieces[number], moved(x, CPU))

    def chunks(self, number: int | None = None) -> list[Any]:
        """The bytes of one piece, or of all, in chunks that MPI can count."""
        data = self.data if number is None else self.data[self.starts[number] :][: self.counts[number]]
        return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]

    @property
    def message(self) -> list[Any]:
        return [self.data, (self.counts, self.starts)]


def broadcast(world: World, parcel: Parcel, root: int) -> None:
    if world.size == 1:
        return
    for chunk in parcel.chunks():
        world._communicator.Bcast(chunk, root)
    if world.rank == root:
        world.bytes_sent += sum(parcel.counts) * (world.size - 1)


def gather(world: World, parcel: Parcel) -> None:
    """All-gather in place: each rank has filled its own piece, and gets the others."""
    if world.size == 1:
        return
    from mpi4py import MPI

    if len(parcel.data) <= CHUNK_BYTES:
        world._communicator.Allgatherv(MPI.IN_PLACE, parcel.message)
    else:
        for root in range(world.size):
            for chunk in parcel.chunks(root):
                world._communicator.Bcast(chunk, root)
    world.bytes_sent += parcel.counts[world.rank] * (world.size - 1)


def exchange(world: World, outgoing: Parcel, incoming: Parcel, *, most_bytes: int) -> list[Tensor]:
    """All-to-all: send piece n to rank n, and give each rank's piece for this one.

    `most_bytes` is about the size of the largest parcel, and the same on every rank.
    """
    rank = world.rank
    communicator = world._communicator
    for parcel in (outgoing, incoming):
        parcel.counts[rank] = 0  # a rank's own piece stays where it is
    if most_bytes > CHUNK_BYTES and world.size > 1:
        from mpi4py import MPI

        MPI.Request.Waitall(
            [
                start(chunk, other)
                for start, parcel in ((communicator.Irecv, incoming), (communicator.Isend, outgoing))
                for other in range(world.size)
                for chunk in parcel.chunks(other)
            ]
        )
    elif world.size > 1:
        communicator.Alltoallv(outgoing.message, incoming.message)
    world.bytes_sent += sum(outgoing.counts)
    return [*incoming.pieces[:rank], outgoing.pieces[rank], *incoming.pieces[rank + 1 :]]


def shares(length: int, count: int, unit: int = 1) -> list[slice]:
    """`count` runs of whole units, as even as can be, the longer ones first."""
    each, more = divmod(-(-length // unit), count)
    ends = [min((number * each + min(number, more)) * unit, length) for number in range(count + 1)]
    return [*map(slice, ends, ends[1:])]


def along(x: Tensor, axis: int, cut: slice) -> Tensor:
    return x[(slice(None),) * axis + (cut,)]
