"""Sums over ranks. Each piece is added up on one rank alone, so that all get the same bits."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

from anyfloat.core import copies
from anyfloat.core.tensor import Tensor, allocate
from anyfloat.core.transfers import moved
from anyfloat.distributed import parcels
from anyfloat.distributed.job import World
from anyfloat.distributed.parcels import Form, Parcel, along, described, shares
from anyfloat.formats import Format, widest_arithmetic
from anyfloat.layout import is_dense
from anyfloat.ops.elementwise.arithmetic import add, maximum, minimum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.results import plain_format
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.views import Spec, dense_spec
from anyfloat.transforms.fuse import fuse

OPERATIONS = {"sum": add, "mean": add, "max": maximum, "min": minimum}
#: One kernel adds this many pieces. More ranks make a tree, in which a long sum does not stall.
_RUN = 8


@cache
def _chain(operation: str, wide: Format, format: Format) -> Callable[..., Tensor]:
    def chain(count: int, *pieces: Tensor) -> Tensor:
        accumulator = reduce(OPERATIONS[operation], [astype(each, wide) for each in pieces])
        return accumulator / count if count > 1 else accumulator

    return fuse(chain, dtype=format)


def combine(pieces: Sequence[Tensor], operation: str, out: Tensor) -> Tensor:
    """Reduce the pieces into `out` in rank order, with a wide accumulator that is rounded once."""
    wide = widest_arithmetic([pieces[0].dtype, out.dtype])
    count = len(pieces) if operation == "mean" else 1
    while len(pieces) > _RUN:
        pieces = [
            _chain(operation, wide, wide)(1, *pieces[n : n + _RUN]) for n in range(0, len(pieces), _RUN)
        ]
    if out.dtype.is_block:
        out[...] = _chain(operation, wide, wide)(count, *pieces)
    else:
        _chain(operation, wide, out.dtype)(count, *pieces, out=out)
    return out


def result_like(spec: Spec, format: Format) -> Tensor:
    """A new tensor on the host, whose blocks, if it has any, run as those of `spec` do."""
    if not format.is_block:
        return allocate(dense_spec(format, spec.shape, CPU))
    axes = tuple(number for number, axis in enumerate(spec.layout) if axis.block)
    return allocate(block_spec(format, spec.shape, axes if len(axes) == len(format.tile) else (-1,), CPU))


def _parcels_for(world: World, pieces: Sequence[Tensor]) -> tuple[Parcel, Parcel, int]:
    outgoing = Parcel.of(pieces)
    return (
        outgoing,
        Parcel.empty([Form.of(pieces[world.rank])] * world.size),
        max(outgoing.counts) * world.size,
    )


def scattered(world: World, op: str, x: Tensor, operation: str, format: Format, axis: int) -> Tensor:
    with world._checking(op):
        host = moved(x, CPU)
        pieces = [along(host, axis, cut) for cut in shares(x.shape[axis], world.size)]
        outgoing, incoming, most = _parcels_for(world, pieces)
        result = result_like(pieces[world.rank]._spec, format)
    world._agree(op, f"for the {operation} in {format} along axis {axis} of {described(x)}")
    received = parcels.exchange(world, outgoing, incoming, most_bytes=most)
    return moved(combine(received, operation, result), x.device)


def reduced(world: World, op: str, x: Tensor, operation: str, format: Format, note: str = "") -> Tensor:
    has_blocks = x.dtype.is_block or format.is_block
    text = f"for the {operation} in {format} of {described(x)}{note}"
    all_reduce = _all_reduce_blocks if has_blocks else _all_reduce_plain
    return moved(all_reduce(world, op, x, operation, format, text), x.device)


def _all_reduce_plain(world: World, op: str, x: Tensor, operation: str, format: Format, text: str) -> Tensor:
    with world._checking(op):
        host = moved(x, CPU)
        cuts = shares(x.size, world.size, 8)  # 8 elements of any width are whole bytes
        if not (host._spec.placement.alignment and is_dense(host._spec.layout)):
            host = copies.copy(host)
        result = result_like(x._spec, format)
        outgoing = Parcel.over(host.reshape(-1), cuts)
        reduced_parts = Parcel.over(result.reshape(-1), cuts)
        incoming = Parcel.empty([Form.of(outgoing.pieces[world.rank])] * world.size)
    world._agree(op, text)
    received = parcels.exchange(world, outgoing, incoming, most_bytes=x.nbytes)
    combine(received, operation, reduced_parts.pieces[world.rank])
    parcels.gather(world, reduced_parts)
    return result


def _all_reduce_blocks(world: World, op: str, x: Tensor, operation: str, format: Format, text: str) -> Tensor:
    """All-reduce from or to a block format.

    The cuts fall between the result's blocks. A scale for the whole tensor needs all of it on one rank.
    """
    with world._checking(op):
        host = moved(x, CPU)
        result = result_like(x._spec, format)
        is_whole = not x.ndim or "tensor_scale" in format.parts
        sources = [host] * world.size
        targets = [result] * world.size
        if x.ndim:
            units = [each.block or 1 for each in result._spec.layout]
            axis = max(range(x.ndim), key=lambda number: x.shape[number] / units[number])
            cuts = shares(x.shape[axis], world.size, units[axis])
            staged = result_like(x._spec, plain_format(format)) if is_whole else result
            sources, targets = ([along(each, axis, cut) for cut in cuts] for each in (host, staged))
        outgoing, incoming, most = _parcels_for(world, sources)
        reduced_parts = Parcel.empty([*map(Form.of, targets)])
    world._agree(op, text)
    combine(
        parcels.exchange(world, outgoing, incoming, most_bytes=most),
        operation,
        reduced_parts.pieces[world.rank],
    )
    parcels.gather(world, reduced_parts)
    for target, part in zip(targets, reduced_parts.pieces, strict=True):
        copies.copy_planes(target, part)
    if is_whole and x.ndim:
        result[...] = staged
        if getattr(format, "rounding", None) == "stochastic":  # each rank has random bits of its own
            parcel = Parcel.of([result])
            parcels.broadcast(world, parcel, 0)
            copies.copy_planes(result, parcel.pieces[0])
    return result
