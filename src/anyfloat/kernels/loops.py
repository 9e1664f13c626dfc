"""Cutting a range of indices into pieces and vectors, inside a kernel."""

from collections.abc import Callable

from anyfloat import ir
from anyfloat.ir import Value

#: The first index of a range, and the one after its last.
Bounds = tuple[Value, Value]


def divide(flat: Value, size: Value) -> tuple[Value, Value]:
    quotient = flat // size
    return quotient, flat - quotient * size


def piece(number: Value, size: str, limit: str) -> Bounds:
    """The bounds of a numbered piece, from the parameters for a piece's size and the whole's."""
    start = number * ir.parameter(size)
    return start, ir.minimum(start + ir.parameter(size), ir.parameter(limit))


def vector_loop(
    start: Value, stop: Value, lanes: int, body: Callable[[Value, Value | None], None], *, once: bool = False
) -> None:
    """Call `body(index, count)` for whole vectors, with `count` None, and then for the short one at the end.

    With `once`, a long body is traced a single time, and always gets a count.
    """
    if once or lanes == 1:
        with ir.loop(start, stop, lanes) as index:
            body(index, None if lanes == 1 else ir.minimum(stop - index, lanes))
        return
    whole = start + ((stop - start) & -lanes)
    with ir.loop(start, whole, lanes) as index:
        body(index, None)
    with ir.when(whole < stop):
        body(whole, stop - whole)


def first_lanes(count: Value, like: Value) -> Value:
    """A mask of the lanes below `count`, compared at the width of the value that it will select."""
    type = like.type.signed.scalar
    return ir.lane_numbers(like.lanes, type) < count.convert(type)
