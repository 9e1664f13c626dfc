"""Which side of a number the exact result of `+ - * / sqrt` lies on.

A format with more than 25 significant bits needs that: rounding to float64 first could land on one of its
ties. Each function takes the operands and `near`, and gives a number with the sign of the result minus that.
`near` is the rounded result, or two floats that add up to a midpoint of a table.
"""

from anyfloat import ir
from anyfloat.formats import Format, float32, float64
from anyfloat.ir import Value
from anyfloat.numerics.expansions import sign_of_sum
from anyfloat.numerics.floats import scale, split_exponent, two_product, two_sum


def rounds_twice(format: Format, wide: Format) -> bool:
    """Whether rounding one operation to `wide` and then to `format` may differ from rounding once.

    It cannot with twice the bits of a midpoint (Figueroa, 1995), if a product that is subnormal in `wide`
    keeps its bits. Only a binary float takes an overflow or an underflow of `wide` as its own.
    """
    if format is wide or (format is float32 and wide is float64):
        return False
    own = format.extent
    if format.codec != "float" and 2 * max(own.highest, -own.lowest) > wide.extent.highest - 2:
        return True
    is_long = 2 * format.midpoint_extent.precision > wide.precision
    return is_long or own.lowest - 2 * own.precision < wide.extent.lowest


def of_sum(a: Value, b: Value, *near: Value) -> Value:
    if len(near) > 1:
        return sign_of_sum([(a,), (b,), *((-each,) for each in near)])
    # With the larger operand first, no step of the error's computation can overflow.
    swap = abs(a) < abs(b)
    return two_sum(ir.select(swap, b, a), ir.select(swap, a, b))[1]


def of_difference(a: Value, b: Value, *near: Value) -> Value:
    return of_sum(a, -b, *near)


def of_product(a: Value, b: Value, *near: Value) -> Value:
    if len(near) > 1:
        return sign_of_sum([(a, b), *((-each,) for each in near)])
    return _product_minus(a, b, *near)


def of_quotient(a: Value, b: Value, *near: Value) -> Value:
    if len(near) > 1:
        return sign_of_sum([(a,), *((-each, b) for each in near)]) * ir.copy_sign(b.like(1), b)
    return _product_minus(near[0], b, a) * ir.copy_sign(b.like(1), -b)


def of_root(a: Value, *near: Value) -> Value:
    if len(near) > 1:
        return sign_of_sum([(a,), *((-first, second) for first in near for second in near)])
    return -_product_minus(near[0], near[0], a)


def _product_minus(a: Value, b: Value, near: Value) -> Value:
    """The sign of a * b - near, computed on significands so that nothing underflows."""
    first, first_exponent = split_exponent(a)
    second, second_exponent = split_exponent(b)
    third, third_exponent = split_exponent(near)
    product, error = two_product(first, second)
    return (
        product - scale(third, ir.clamp(third_exponent - first_exponent - second_exponent, -8, 8))
    ) + error
