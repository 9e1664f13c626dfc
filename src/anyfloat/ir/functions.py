"""The language's functions on values: selection, machine arithmetic, lanes and target instructions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from anyfloat.errors import KernelError
from anyfloat.ir.tracing import builder, target
from anyfloat.ir.types import Type, boolean, i32
from anyfloat.ir.values import Operand, Value, binary, constant_attribute, unify


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Choose lane by lane. Both sides are computed; the one not chosen may be undefined."""
    if condition.type.kind != "bool":
        raise KernelError(f"select: the condition is {condition.type}, not bool")
    first, second = unify("select", if_true, if_false)
    lanes = max(condition.lanes, first.lanes)
    if condition.op == "constant":
        return (first if condition.attribute else second).spread(lanes)
    arguments = (condition.spread(lanes), first.spread(lanes), second.spread(lanes))
    return builder().pure(Value, "select", first.type.vector(lanes), arguments)


def minimum(first: Operand, second: Operand) -> Value:
    """`first if first < second else second`, so a NaN on either side gives `second`."""
    return binary("minimum", first, second)


def maximum(first: Operand, second: Operand) -> Value:
    """`first if first > second else second`, so a NaN on either side gives `second`."""
    return binary("maximum", first, second)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """`x` within [low, high]. NaN stays NaN."""
    return minimum(high, maximum(low, x))


def sqrt(x: Value) -> Value:
    return builder().pure(Value, "sqrt", x.type, (x,))


def multiply_add(first: Operand, second: Operand, addend: Operand, *, loosely: bool = False) -> Value:
    """`first * second + addend`, rounded once where the target has `fma` and twice elsewhere.

    `loosely` leaves the choice to a target that has `loose_fma`.
    """
    a, b, c = unify("multiply_add", first, second, addend)
    if a.type.is_float and (target().has("fma") or (loosely and target().has("loose_fma"))):
        return builder().pure(Value, "fma", a.type, (a, b, c))
    return a * b + c


def is_nan(x: Value) -> Value:
    """Whether `x` is NaN. This is a node of its own, since a shader compiler may fold `x != x` to false."""
    return builder().pure(Value, "is_nan", boolean.vector(x.lanes), (x,))


def copy_sign(magnitude: Value, sign: Value) -> Value:
    bits = magnitude.type.unsigned
    top = 1 << (magnitude.type.bits - 1)
    return ((magnitude.bitcast(bits) & (top - 1)) | (sign.bitcast(bits) & top)).bitcast(magnitude.type)


def round_even(x: Value) -> Value:
    """The nearest whole number, ties to even."""
    if target().has("round"):
        return builder().pure(Value, "round_even", x.type, (x,))
    large = 2.0**x.type.mantissa_bits  # from here up, floats have no fraction
    return select(abs(x) < large, copy_sign((abs(x) + large) - large, x), x)


def floor(x: Value) -> Value:
    if target().has("round"):
        return builder().pure(Value, "floor", x.type, (x,))
    nearest = round_even(x)
    return select(nearest > x, nearest - 1, nearest)


def leading_zeros(x: Value) -> Value:
    """The zero bits above an integer's highest one; its whole width for 0."""
    return builder().pure(Value, "leading_zeros", x.type, (x,))


def vector_constant(numbers: Iterable[float], element: Type) -> Value:
    """A constant with one number for each lane."""
    lanes = tuple(constant_attribute(number, element) for number in numbers)
    if len(set(lanes)) == 1:
        return builder().pure(Value, "constant", element.vector(len(lanes)), (), lanes[0])
    return builder().pure(Value, "constants", element.vector(len(lanes)), (), lanes)


def lane_numbers(lanes: int, element: Type = i32) -> Value:
    """The vector 0, 1, 2, ... of each lane's own number."""
    return vector_constant(range(lanes), element)


def shuffle(first: Value, order: Iterable[int], second: Value | None = None) -> Value:
    """Pick lanes by number. Those of `second`, which has the same type, follow those of `first`."""
    picks = tuple(order)
    sources = (first,) if second is None else unify("shuffle", first, second)
    lanes = sources[0].lanes
    if not picks or not all(0 <= pick < lanes * len(sources) for pick in picks):
        raise KernelError(f"shuffle: lanes {picks} are not all in {len(sources)} of {first.type}")
    if picks == tuple(range(lanes)):
        return sources[0]
    if lanes == 1:
        return join([sources[pick] for pick in picks])
    return builder().pure(Value, "shuffle", first.type.vector(len(picks)), sources, picks)


def split(x: Value, lanes: int) -> list[Value]:
    """Consecutive pieces of `lanes` lanes each."""
    if x.op == "join" and x.arguments[0].type.lanes == lanes:
        return [piece for piece in x.arguments if isinstance(piece, Value)]
    return [shuffle(x, range(start, start + lanes)) for start in range(0, x.lanes, lanes)]


def join(pieces: Sequence[Value]) -> Value:
    """One vector from scalars or vectors of one type."""
    if len(pieces) == 1:
        return pieces[0]
    parts = unify("join", *pieces)
    return builder().pure(Value, "join", parts[0].type.vector(parts[0].lanes * len(parts)), parts)


def fold_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine a power of two of lanes into a scalar, by halves."""
    while x.lanes > 1:
        x = combine(*split(x, x.lanes // 2))
    return x


def any_lane(condition: Value) -> Value:
    return condition if condition.lanes == 1 else builder().pure(Value, "any_lane", boolean, (condition,))


def instruction(feature: str, name: str, result: Type, *arguments: Value, attribute: Any = None) -> Value:
    """The escape to an instruction without effects that targets with `feature` have."""
    if not target().has(feature):
        raise KernelError(f"{name}: the target {target().name} lacks {feature!r}")
    return builder().pure(Value, "instruction", result, arguments, (name, attribute))


def effect(name: str, *arguments: Value, result: Type = boolean, attribute: Any = None) -> Value:
    """The escape to an instruction with effects, which is never moved, shared or dropped."""
    return builder().pinned(Value, "effect", result, arguments, (name, attribute))
