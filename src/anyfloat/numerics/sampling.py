"""From a key and a position to one sample of a standard distribution, in a machine type."""

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.integers import multiply_high
from anyfloat.numerics.random_bits import threefry, whole


def _second_block(key: Value, position: Value) -> tuple[Value, Value]:
    """64 more bits. No tensor has a position with the top bit set."""
    return threefry(key, position | (1 << 63))


def _fraction(type: Type, high: Value, low: Value) -> Value:
    """A multiple of the type's smallest step below 1, from 0 up. Both types begin with the same bits."""
    if type.bits == 32:
        return (high >> 8).convert(ir.i32).convert(type) * 2.0**-24
    upper, lower = (high >> 1).convert(ir.i32), (((high & 1) << 21) | (low >> 11)).convert(ir.i32)
    return upper.convert(type) * 2.0**-31 + lower.convert(type) * 2.0**-53


def uniform(type: Type, key: Value, position: Value) -> Value:
    return _fraction(type, *threefry(key, position))


def normal(type: Type, key: Value, position: Value) -> Value:
    """Box and Muller's method. The tails reach 6.7 deviations in float32, and 8.6 in float64."""
    first, second = threefry(key, position)
    if type.bits == 32:
        unit = ((first >> 1).convert(ir.i32).convert(type) + 0.5) * 2.0**-31
        turn = _fraction(type, second, second)
    else:
        third, fourth = _second_block(key, position)
        unit, turn = _fraction(type, first, third) + 2.0**-54, _fraction(type, second, fourth)
    return ir.sqrt(abs(elementary.log(unit)) * 2.0) * elementary.sin_cos_pi(turn * 2.0)[1]


def up_to(type: Type, key: Value, position: Value, last: Value) -> Value:
    """An integer from 0 to `last`: the whole part of a 128-bit fraction times their count."""
    high, low, count = whole(*threefry(key, position)), whole(*_second_block(key, position)), last + 1
    middle = high * count
    carry = (middle + multiply_high(low, count)) < middle
    return ir.select(count == 0, high, multiply_high(high, count) + carry.convert(type))
