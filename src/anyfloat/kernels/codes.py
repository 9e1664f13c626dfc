"""A buffer of one real format's codes, packed or not. Each kind of machine has its own way to its memory."""

from abc import ABC, abstractmethod

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Value
from anyfloat.numerics.codecs.decoding import decode


class CodeArray(ABC):
    """A buffer of codes. Indices count elements, and `count` limits a run to its first lanes.

    A run begins at `base + index`, where `index` is a multiple of its lanes and `base` falls on a multiple of
    `alignment` bits.
    """

    def __init__(self, format: Format) -> None:
        self.format = format
        self.width = format.storage_bits

    @abstractmethod
    def one(self, index: Value) -> Value:
        """The code of one element."""

    @abstractmethod
    def put(self, index: Value, code: Value) -> None:
        """Store one code, while other threads may store its neighbours."""

    @abstractmethod
    def load(self, base: Value, index: Value, lanes: int, count: Value | None, *, alignment: int) -> Value:
        """The decoded values of a run."""

    @abstractmethod
    def store(
        self, base: Value, index: Value, codes: Value, count: Value | None, *, alignment: int, stream: bool
    ) -> None:
        """Store a run. `stream` asks to bypass the caches."""

    def gather(self, indices: list[Value]) -> Value:
        """The decoded values of any elements."""
        return decode(self.format, ir.join([self.one(index) for index in indices]))

    def scatter(self, first: Value, stride: Value, codes: Value, count: Value | None) -> None:
        if codes.lanes == 1:
            self.put(first, codes)
            return
        staged = ir.private_array(codes.type.scalar, codes.lanes)
        staged.store(0, codes)
        with ir.loop(0, codes.lanes if count is None else count) as lane:
            self.put(first + lane * stride, staged.load(lane))


def lane_indices(lanes: int, count: Value | None) -> list[Value]:
    """The lanes' indices: 0, 1, 2, ...

    Lanes past `count` repeat the last one, so that they stay inside the operand.
    """
    numbers = [ir.constant(lane, ir.index_type()) for lane in range(lanes)]
    return numbers if count is None else [numbers[0], *(ir.minimum(lane, count - 1) for lane in numbers[1:])]
