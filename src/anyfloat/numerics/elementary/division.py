"""Floored division of floats and its remainder. For finite numbers, both give the same bits as NumPy's."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import unify
from anyfloat.numerics.elementary.steps import nearest_integer
from anyfloat.numerics.floats import is_finite, is_infinite, power_of_two, scale, split_exponent, two_product


def remainder(x: Value, y: Value) -> Value:
    """What is left of `x` after a floored division. It has the sign of `y`."""
    x, y = unify("remainder", x, y)
    rest = _truncated_remainder(x, y)
    with ir.exactly():
        return ir.copy_sign(ir.select(_rounded_up(rest, y), rest + y, rest), y)


def floor_divide(x: Value, y: Value) -> Value:
    """The quotient that goes with `remainder`. `floor(x / y)` is one more where the division rounds up."""
    x, y = unify("floor_divide", x, y)
    rest = _truncated_remainder(x, y)
    plain = x / y
    with ir.exactly():
        multiple = x - rest
    quotient = multiple / y
    quotient = ir.select(_rounded_up(rest, y), quotient - 1, quotient)
    # The quotient is whole but for its rounding errors.
    whole = ir.floor(quotient)
    whole = ir.select(quotient - whole > 0.5, whole + 1, whole)
    # With an infinity the Array API standard wants the plain quotient, where NumPy gives NaN or -1.
    return ir.select((y == 0) | is_infinite(x) | is_infinite(y), plain, ir.copy_sign(whole, plain))


def _rounded_up(rest: Value, divisor: Value) -> Value:
    """Whether a truncating division that left `rest` rounded up."""
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def _truncated_remainder(x: Value, y: Value) -> Value:
    """C's `fmod`, which is exact: a long division whose digits are nearly as wide as the mantissa."""
    type = x.type
    valid = is_finite(x) & (abs(y) > 0)
    divides = valid & (abs(x) >= abs(y))
    dividend, top = split_exponent(abs(x))
    divisor, bottom = split_exponent(abs(y))
    rest = ir.Variable(dividend)
    gap = ir.Variable(ir.select(divides, top - bottom, 0))
    goes_on = ir.Variable(ir.constant(True, ir.boolean))
    with ir.forever():
        ir.exit_if(~goes_on.value)  # Mesa 22 miscompiles an exit at the bottom
        # A lane that has finished takes steps of 0, which keep its remainder modulo the divisor.
        step = ir.minimum(gap.value, type.mantissa_bits - 3)
        shifted = rest.value * power_of_two(step, type)
        digit, _ = nearest_integer(shifted / divisor)
        product, error = two_product(digit, divisor)
        rest.value = (shifted - product) - error
        gap.value -= step
        goes_on.value = ir.any_lane(gap.value > 0)
    positive = ir.select(rest.value < 0, rest.value + divisor, rest.value)
    with ir.exactly():  # a rest that was flushed to zero would change the quotient by one
        size = scale(positive, bottom)
    return ir.select(divides, ir.copy_sign(size, x), ir.select(valid, x, math.nan))
