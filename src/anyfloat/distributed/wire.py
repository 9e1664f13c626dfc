"""Averaging gradients in a narrower format. What rounding loses is kept, and sent with the next step's."""

from anyfloat.core.tensor import Tensor
from anyfloat.core.transfers import moved
from anyfloat.distributed import parcels, sums
from anyfloat.distributed.job import World
from anyfloat.distributed.parcels import Form, Parcel, described, shares
from anyfloat.errors import FormatError
from anyfloat.formats import BlockFormat, Format, FormatLike, can_be_part, catalogue, dtype
from anyfloat.ops.creation import empty
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.comparisons import isfinite, where
from anyfloat.runtime.devices import CPU
from anyfloat.transforms.fuse import fuse

#: This many values share a scale, where the wire's format has no blocks of its own.
_BLOCK = 128


def _spans_float32(format: Format) -> bool:
    return format.max >= 2.0**127 and format.min_positive <= 2.0**-126


def wire_format(given: FormatLike) -> Format:
    """The wire's format, with scales that span float32's range, so that small and large gradients survive."""
    format = dtype(given)
    if format.kind not in "fi" or not can_be_part(format):
        raise FormatError(f"DataParallel: wire needs a real format with a sign and a zero, got {format}")
    if not format.is_block:
        if format.is_float and _spans_float32(format):
            return format
        return BlockFormat(format, _BLOCK, catalogue.float8_e8m0fnu, scale_rule="rceil")
    blocks = format.as_block
    if not isinstance(blocks.block_size, int) or None in blocks.supertile:
        raise FormatError(f"DataParallel: wire needs blocks of one fixed length, as mxfp8 has; got {format}")
    if blocks.tensor_scale:
        return format
    return blocks.replace(scale=_spanning(blocks.scale), offset=blocks.offset and _spanning(blocks.offset))


def _spanning(part: Format) -> Format:
    if part.is_block:
        return part.as_block.replace(scale=_spanning(part.as_block.scale))
    return part if _spans_float32(part) else catalogue.bfloat16


def unit_of(wire: Format | None) -> int:
    """The length that a parameter is padded to a multiple of.

    Each parameter begins a block, since its neighbour's gradient may be of another order.
    """
    if not (wire and wire.is_block):
        return 1
    return (wire.as_block.supertile or wire.tile)[0] or 1


@fuse
def _rounding_error(wide: Tensor, narrow: Tensor) -> Tensor:
    """The error to feed back, which is 0 where it is not finite.

    An overflow spoils one step, which a loss scaler skips. It must not spoil the next.
    """
    difference = wide - astype(narrow, wide.dtype)
    return where(isfinite(difference), difference, 0)


def averaged(world: World, op: str, x: Tensor, wire: Format, note: str) -> tuple[Tensor, Tensor]:
    """The mean of a wide vector, and what this rank has yet to send of it. Both ways, it travels narrow."""
    with world._checking(op):
        cuts = shares(x.size, world.size, unit_of(wire))
        own = world.rank
        narrow = [astype(x[cut], wire) for cut in cuts]
        lost, result = (empty(x.shape, x.dtype, device=x.device) for _ in range(2))
        for cut, piece in zip(cuts, narrow, strict=True):
            _rounding_error(x[cut], piece, out=lost[cut])
        outgoing = Parcel.of(narrow)
        means = Parcel.empty([*map(Form.of, narrow)])
        incoming = Parcel.empty([Form.of(narrow[own])] * world.size)
        mean = empty(narrow[own].shape, x.dtype, device=CPU)
    world._agree(op, f"for the mean in {wire} of {described(x)}{note}")
    received = parcels.exchange(world, outgoing, incoming, most_bytes=len(means.data))
    means.pieces[own][...] = sums.combine(received, "mean", mean)
    parcels.gather(world, means)
    # What the mean lost is this rank's to send again, and will then be divided among the ranks.
    lost[cuts[own]] += moved(_rounding_error(mean, means.pieces[own]), x.device) * world.size
    for cut, piece in zip(cuts, means.pieces, strict=True):
        result[cut] = moved(piece, x.device)
    return result, lost
