"""Whether a replay's inputs share memory that it writes, with each other or with what it closes over."""

import bisect
from collections.abc import Iterable, Sequence
from itertools import accumulate

from anyfloat.graph.graph import Memory
from anyfloat.runtime.allocator import Storage


class _Ranges:
    """A set of address ranges, sorted for a binary search."""

    def __init__(self, memories: Iterable[Memory]) -> None:
        ordered = sorted((each.address, each.address + each.nbytes) for each in memories if each.nbytes)
        self._starts = [start for start, _ in ordered]
        self._ends = list(accumulate((end for _, end in ordered), max))

    def meet(self, storage: Storage) -> bool:
        count = bisect.bisect_left(self._starts, storage.address + storage.nbytes)
        return bool(count) and self._ends[count - 1] > storage.address


class Overlaps:
    def __init__(self, are_written: Sequence[bool], lasting: Sequence[Memory]) -> None:
        """`are_written` has a flag for each storage of the inputs."""
        every = _Ranges(lasting)
        written = _Ranges(each for each in lasting if each.is_written)
        self._are_written = are_written
        self._forbidden = [every if flag else written for flag in are_written]

    def among(self, storages: Sequence[Storage]) -> bool:
        if any(ranges.meet(each) for ranges, each in zip(self._forbidden, storages, strict=True)):
            return True
        if not any(self._are_written):
            return False
        end = 0
        written_end = 0
        pairs = zip(storages, self._are_written, strict=True)
        for each, is_written in sorted(pairs, key=lambda pair: pair[0].address):
            if each.nbytes and each.address < (end if is_written else written_end):
                return True
            end = max(end, each.address + each.nbytes)
            if is_written:
                written_end = max(written_end, each.address + each.nbytes)
        return False
