"""x to the power y."""

import math

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.ir.values import unify
from anyfloat.numerics.elementary.exponential import exp_of_pair
from anyfloat.numerics.elementary.logarithm import log_as_pair
from anyfloat.numerics.floats import sign_bit


def rsqrt(x: Value) -> Value:
    return 1 / ir.sqrt(x)


def power(x: Value, y: Value) -> Value:
    """x^y, with the special cases of C99's `pow`."""
    x, y = unify("power", x, y)
    size = abs(x)
    # From here on, every base but 1 overflows or underflows. The bound keeps y log(x) finite.
    limit = 2.0 ** (x.type.mantissa_bits + 13)
    bounded = ir.clamp(y, -limit, limit)
    ordinary = (size > 0) & (size < math.inf)
    extreme = ir.select((size == 0) ^ (y > 0), x.like(math.inf), 0)
    extreme = ir.select(ir.is_nan(x) | ir.is_nan(y), math.nan, extreme)
    result = ir.select(ordinary, exp_of_pair(log_as_pair(size) * bounded), extreme)

    whole = ir.round_even(bounded) == bounded
    half = bounded * 0.5
    odd = whole & (ir.round_even(half) != half)
    result = ir.select(odd & sign_bit(x), -result, result)
    result = ir.select(ordinary & (x < 0) & ~whole, math.nan, result)
    return ir.select((y == 0) | (x == 1), 1, result)
