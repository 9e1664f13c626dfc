"""The sizes that a CPU's schedules share."""

#: Vector lanes times instructions in one workgroup: some microseconds, which pays for handing it over.
GROUP_WORK = 1 << 18
#: Pieces of a row are multiples of this, so that they begin on a vector, a byte and a block.
GRAIN = 128
#: Past this cost a body is traced once, not again for the tail, and gets fewer lanes.
LONG_BODY = 40
#: Outputs of so many bytes would only push everything else out of the caches.
STREAM_FROM = 24 << 20
#: The largest K of one task of a product that reads its matrix where it lies.
SEGMENT = 8192


def balanced(count: int, most: int) -> int:
    """A workgroup's share, up to `most`. Few workgroups are a power of two, so that threads end together."""
    groups = -(-count // max(most, 1))
    return -(-count // (1 << (groups - 1).bit_length())) if 1 < groups < 32 else max(most, 1)
