"""The sizes that a processor's schedules share."""

#: Vector lanes times instructions in one group: some microseconds, which pays for handing it to a thread.
GROUP_WORK = 1 << 18
#: Pieces of a row are multiples of this, so that they begin on a vector, a byte and a block.
GRAIN = 128
#: Past this cost a body is traced once, not again for the tail, and gets fewer lanes.
LONG_BODY = 40
#: Outputs of so many bytes would only push everything else out of the caches.
STREAM_FROM = 24 << 20
