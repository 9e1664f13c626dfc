"""Which side of a rounded `+ - * / sqrt` the exact result lies on.

A format with more than 25 significant bits needs that: rounding to float64 first could land on one of its
ties. Each function takes the operands and the rounded result, and gives a number with the sign of the error.
"""

from anyfloat import ir
from anyfloat.formats import FloatFormat, float32, float64
from anyfloat.ir import Value
from anyfloat.numerics.floats import scale, split_exponent, two_product, two_sum


def rounds_twice(format: FloatFormat, wide: FloatFormat) -> bool:
    """Whether rounding one operation to `wide` and then to `format` may differ from rounding once.

    It cannot with 2p + 2 bits (Figueroa, 1995), if a product that is subnormal in `wide` keeps its 2p.
    """
    if format is wide or (format is float32 and wide is float64):
        return False
    finest, wide_finest = (each.min_exponent - each.mantissa_bits for each in (format, wide))
    return 2 * format.precision + 2 > wide.precision or finest - 2 * format.precision < wide_finest


def of_sum(a: Value, b: Value, rounded_sum: Value) -> Value:
    # With the larger operand first, no step of the error's computation can overflow.
    swap = abs(a) < abs(b)
    return two_sum(ir.select(swap, b, a), ir.select(swap, a, b))[1]


def of_difference(a: Value, b: Value, difference: Value) -> Value:
    return of_sum(a, -b, difference)


def of_product(a: Value, b: Value, product: Value) -> Value:
    return _product_minus(a, b, product)


def of_quotient(a: Value, b: Value, quotient: Value) -> Value:
    return _product_minus(quotient, b, a) * ir.copy_sign(b.like(1), -b)


def of_root(a: Value, root: Value) -> Value:
    return -_product_minus(root, root, a)


def _product_minus(a: Value, b: Value, near: Value) -> Value:
    """The sign of a * b - near, computed on significands so that nothing underflows."""
    first, first_exponent = split_exponent(a)
    second, second_exponent = split_exponent(b)
    third, third_exponent = split_exponent(near)
    product, error = two_product(first, second)
    return (
        product - scale(third, ir.clamp(third_exponent - first_exponent - second_exponent, -8, 8))
    ) + error
