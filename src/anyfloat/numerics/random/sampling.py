"""From a key and a position to one sample of a standard distribution, in a machine type."""

import math

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.numerics import elementary
from anyfloat.numerics.integers import multiply_high
from anyfloat.numerics.random.bits import threefry, whole


def _second_block(key: Value, position: Value) -> tuple[Value, Value]:
    """64 more random bits for a position. No tensor has a position with the top bit set."""
    return threefry(key, position | (1 << 63))


def _unit_uniform(type: Type, high: Value, low: Value) -> Value:
    """A multiple of the type's smallest step below 1, from 0 up. Both types begin with the same bits."""
    if type.bits == 32:
        return (high >> 8).convert(ir.i32).convert(type) * 2.0**-24
    upper = (high >> 1).convert(ir.i32)
    lower = (((high & 1) << 21) | (low >> 11)).convert(ir.i32)
    return upper.convert(type) * 2.0**-31 + lower.convert(type) * 2.0**-53


def nearer_end(type: Type, key: Value, position: Value) -> tuple[Value, Value]:
    """A uniform number, as whether it is above 1/2 and its distance from the nearer of 0 and 1.

    So both ends are met in steps of 2^-63, in either type.
    """
    high, low = threefry(key, position)
    upper, lower = ((each >> 1).convert(ir.i32).convert(type) for each in (high, low))
    return (low & 1) != 0, (upper + (lower + 0.5) * 2.0**-31) * 2.0**-32


def word(type: Type, key: Value, position: Value) -> Value:
    return whole(*threefry(key, position))


def uniform(type: Type, key: Value, position: Value) -> Value:
    return _unit_uniform(type, *threefry(key, position))


def normal(type: Type, key: Value, position: Value) -> Value:
    """A normal sample, by the Box-Muller transform.

    The tails reach 6.7 standard deviations in float32, and 8.6 in float64.
    """
    first, second = threefry(key, position)
    if type.bits == 32:
        unit = ((first >> 1).convert(ir.i32).convert(type) + 0.5) * 2.0**-31
        turn = _unit_uniform(type, second, second)
    else:
        third, fourth = _second_block(key, position)
        unit = _unit_uniform(type, first, third) + 2.0**-54
        turn = _unit_uniform(type, second, fourth)
    return ir.sqrt(abs(elementary.log(unit)) * 2.0) * elementary.sin_cos_pi(turn * 2.0)[1]


def exponential(type: Type, key: Value, position: Value) -> Value:
    """An exponential sample, from 2^-64 up to 44."""
    is_upper, tail = nearer_end(type, key, position)
    return -ir.select(is_upper, elementary.log(tail), elementary.log1p(-tail))


def cauchy(type: Type, key: Value, position: Value) -> Value:
    is_upper, tail = nearer_end(type, key, position)
    sine, cosine = elementary.sin_cos_pi(tail)
    return ir.select(is_upper, cosine, -cosine) / sine


def _hazard(x: Value) -> Value:
    """The normal density over the mass beyond `x`, from 0 up. Far out it is Laplace's continued fraction."""
    switch = 5.0 if x.type.bits == 32 else 20.0
    near = ir.minimum(x, switch) * math.sqrt(0.5)
    far = ir.maximum(x, switch)
    fraction = far
    for depth in range(9, 0, -1):
        fraction = far + depth / fraction
    ratio = elementary.exp(-near * near) * math.sqrt(2 / math.pi) / elementary.erfc(near)
    return ir.select(x < switch, ratio, fraction)


def _decay(start: Value, width: Value, first: Value, last: Value) -> Value:
    """The integral of the hazard, from its values at both ends. A short one is a trapezium."""
    is_short = width < (0.02 if width.type.bits == 32 else 2e-5)
    exact = width * (start + width * 0.5) + elementary.log(last / first)
    return ir.select(is_short, width * (first + last) * 0.5, exact)


def tail_decay(start: Value, width: Value) -> Value:
    """How far the logarithm of the normal mass beyond a point falls, from `start` to `start + width`."""
    return _decay(start, width, _hazard(start), _hazard(start + width))


def truncated_normal(
    type: Type, key: Value, position: Value, start: Value, below: Value, above: Value
) -> Value:
    """An offset from the mode, which is `start` deviations from the mean.

    `below` and `above` are the `tail_decay` from there to each bound. A sample's own decay is exponential,
    and Newton's method finds the offset that has it. Unlike an inverse of erf, that holds in any tail.
    """
    lower = -elementary.expm1(-below)
    upper = -elementary.expm1(-above)
    is_below = _unit_uniform(type, *_second_block(key, position)) * (lower + upper) < lower
    limit = ir.select(is_below, below, above)
    mass = ir.select(is_below, lower, upper)
    is_upper, tail = nearer_end(type, key, position)
    passed = ir.select(is_upper, 1 - tail, tail) * mass
    left = elementary.exp(-limit) + tail * mass
    decay = -ir.select(passed > 0.5, elementary.log(left), elementary.log1p(-passed))
    # The hazard's slope stays between 0.63 and 1, so this guess is within a tenth.
    first = _hazard(start)
    offset = (decay + decay) / (first + ir.sqrt(first * first + decay * 1.6))
    for _ in range(2 if type.bits == 32 else 3):
        last = _hazard(start + offset)
        offset = offset - (_decay(start, offset, first, last) - decay) / last
    return ir.select(is_below, -offset, offset)


def up_to(type: Type, key: Value, position: Value, last: Value) -> Value:
    """An integer from 0 to `last`: the whole part of a 128-bit fraction times their count."""
    high = whole(*threefry(key, position))
    low = whole(*_second_block(key, position))
    count = last + 1
    middle = high * count
    carry = (middle + multiply_high(low, count)) < middle
    return ir.select(count == 0, high, multiply_high(high, count) + carry.convert(type))
