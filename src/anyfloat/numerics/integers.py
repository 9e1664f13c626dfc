"""Integer operations that are defined for every operand, where the machine's own would trap or differ."""

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import unify


def floor_divide(x: Value, y: Value) -> Value:
    """The quotient rounded down. A divisor of 0 gives 0, and the least integer over -1 wraps."""
    divisor = _safe_divisor(y)
    quotient = x // divisor
    if x.type.kind == "int":
        quotient = ir.select(_rounded_up(x - quotient * divisor, y), quotient - 1, quotient)
        quotient = ir.select(y == -1, -x, quotient)
    return ir.select(y == 0, 0, quotient)


def remainder(x: Value, y: Value) -> Value:
    """The remainder with the divisor's sign. A divisor of 0 gives 0."""
    rest = x % _safe_divisor(y)
    return ir.select(_rounded_up(rest, y), rest + y, rest) if x.type.kind == "int" else rest


def _safe_divisor(y: Value) -> Value:
    """`y`, with 1 in place of the divisors that can trap."""
    return ir.select((y == 0) | (y == -1) if y.type.kind == "int" else y == 0, 1, y)


def _rounded_up(rest: Value, divisor: Value) -> Value:
    """Whether a truncating division that left `rest` rounded up."""
    return (rest != 0) & ((rest ^ divisor) < 0)


def power(base: Value, exponent: Value) -> Value:
    """base^exponent, wrapping. A negative exponent gives the true value truncated, and 0 for a base of 0."""
    base, exponent = unify("power", base, exponent)
    if base.type.kind == "int":
        # Only 1 and -1 survive a negative exponent, and for them its parity is all that matters.
        negative = exponent < 0
        start = ir.select(negative & (abs(base) != 1), base.like(0), 1)
        exponent = ir.select(negative, exponent & 1, exponent)
    else:
        start = base.like(1)
    product = ir.Variable(start)
    square = ir.Variable(base)
    bits = ir.Variable(exponent.convert(base.type.unsigned))
    with ir.forever():
        product.value = ir.select((bits.value & 1) != 0, product.value * square.value, product.value)
        bits.value >>= 1
        ir.exit_if(~ir.any_lane(bits.value != 0))
        square.value *= square.value
    return product.value


def shift_left(x: Value, count: Value) -> Value:
    """`x << count`. An oversized or negative count gives 0."""
    return ir.select(_fits(count), x << (count & (x.type.bits - 1)), 0)


def shift_right(x: Value, count: Value) -> Value:
    """`x >> count`. An oversized or negative count gives 0, or -1 for a negative `x`."""
    last = x.type.bits - 1
    if x.type.kind == "int":
        return x >> ir.minimum(count.convert(count.type.unsigned), last).convert(count.type)
    return ir.select(_fits(count), x >> (count & last), 0)


def _fits(count: Value) -> Value:
    return count.convert(count.type.unsigned) < count.type.bits


def multiply_high(a: Value, b: Value) -> Value:
    """The upper half of the full product of two unsigned integers, computed without a wider type."""
    half = a.type.bits // 2
    mask = (1 << half) - 1
    a_high = a >> half
    a_low = a & mask
    b_high = b >> half
    b_low = b & mask
    first = a_high * b_low + ((a_low * b_low) >> half)
    second = a_low * b_high + (first & mask)
    return a_high * b_high + (first >> half) + (second >> half)
