"""Transposing a square of vectors in registers, and adding up its lines."""

from collections.abc import Sequence

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.numerics.number import Number, from_parts, parts_of


def transpose(lines: Sequence[Number]) -> list[Number]:
    """Transpose a square: as many vectors as each has lanes, which is a power of two."""
    by_part = [_transpose(list(part)) for part in zip(*map(parts_of, lines), strict=True)]
    return [from_parts(parts) for parts in zip(*by_part, strict=True)]


def _transpose(lines: list[Value]) -> list[Value]:
    """Transpose a square of real vectors.

    Shuffles are cheap within 128 bits, so those squares are transposed first and then exchanged whole.
    """
    size = len(lines)
    side = min(max(128 // lines[0].type.bits, 1), size)
    for _ in range(side.bit_length() - 1):
        lines = [
            _zipped(lines[first + n], lines[first + n + side // 2], side, half)
            for first in range(0, size, side)
            for n in range(side // 2)
            for half in (0, side // 2)
        ]
    while side < size:
        low = [lane - side + size if lane & side else lane for lane in range(size)]
        high = [lane + side for lane in low]
        lines = [
            ir.shuffle(lines[n & ~side], high if n & side else low, lines[n | side]) for n in range(size)
        ]
        side *= 2
    return lines


def _zipped(first: Value, second: Value, side: int, half: int) -> Value:
    """In each run of `side` lanes, one half of it from both vectors in turn."""
    starts = range(0, first.lanes, side)
    size = first.lanes
    order = (start + half + n + source for start in starts for n in range(side // 2) for source in (0, size))
    return ir.shuffle(first, order, second)


def horizontal_sums(vectors: list[Value]) -> Value:
    """One vector with a lane for the sum of each given vector. Their number is a power of two."""
    count = len(vectors)
    length = vectors[0].lanes
    while len(vectors) > 1 or vectors[0].lanes > count:
        length = length // 2
        lanes = vectors[0].lanes * min(len(vectors), 2)
        orders = [[lane for lane in range(lanes) if lane // length % 2 == half] for half in (0, 1)]
        vectors = [
            Value.__add__(*(ir.shuffle(vectors[n], order, (*vectors, None)[n + 1]) for order in orders))
            for n in range(0, len(vectors), 2)
        ]
    return vectors[0]
