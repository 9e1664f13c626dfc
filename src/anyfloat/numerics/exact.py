"""The exact results of `+ - * / sqrt` and of fused multiply-adds, in a form that any format can round.

A directed mode needs to know whether the machine has dropped anything, and a format of more than 25
significant bits needs the same to round to nearest: float64 could land on one of its ties.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Format, float32, float64
from anyfloat.ir import Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.expansions import plain_sum, scaled_pieces, sign_of_sum, sum_with_rest

#: A quotient or a root is never a tie, so its estimated rest is kept short of one.
_JUST_UNDER_ONE = 1 - 2.0**-50


class Exact(NamedTuple):
    """The number `(leading + rest) * 2^exponent`.

    `rest` is less than a last place of `leading`. It may be an estimate, but its sign is exact, and so is the
    side of a half that it lies on. It means nothing where `leading` is 0 or not finite. With an exponent, any
    other `leading` is a normal float64.
    """

    leading: Value
    rest: Value | None
    #: This function takes some float64, and gives a number with the sign of the exact one minus their sum.
    beyond: Callable[..., Value]
    exponent: Value | None = None
    #: For a sum, whether any term has its sign bit set. A zero is then negative when rounding down.
    has_negative_term: Value | None = None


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


def _doubles(*operands: Value) -> list[Value]:
    return [each.convert(ir.f64) for each in operands]


def _are_singles(*operands: Value) -> bool:
    """Products of such numbers are exact in float64, where nothing overflows or underflows."""
    return all(each.type.bits <= 32 for each in operands)


def _is_ordinary(x: Value) -> Value:
    return floats.is_finite(x) & (x != 0)


def unit(x: Value) -> Value:
    """1 with the sign of a finite number other than 0. Other numbers stay as they are."""
    x = x.convert(ir.f64)
    return ir.select(_is_ordinary(x), ir.copy_sign(x.like(1), x), x)


def any_negative(terms: Sequence[Value]) -> Value:
    return reduce(operator.or_, map(floats.sign_bit, terms))


def minus(products: Sequence[Sequence[Value]]) -> Callable[..., Value]:
    """The `beyond` of a sum of products."""
    return lambda *near: sign_of_sum([*products, *((-each,) for each in near)])


def with_specials(leading: Value, rough: Value) -> Value:
    """Restore infinities and the sign of zero, which an expansion loses.

    They are taken from `rough`, a plain sum that cannot overflow.
    """
    zero = ir.select(rough == 0, rough, 0.0)
    return ir.select(floats.is_finite(rough), ir.select(leading == 0, zero, leading), rough)


def sum_of_products(products: Sequence[Sequence[Value]]) -> Exact:
    """Each product has one or two float64, of any size."""
    signs = [reduce(operator.mul, map(unit, each)) for each in products]
    pieces, exponent = scaled_pieces(products)
    leading, rest = sum_with_rest(pieces)
    leading = with_specials(leading, plain_sum(signs))
    return Exact(leading, rest, minus(products), exponent, any_negative(signs))


def add(first: Value, second: Value) -> Exact:
    a, b = _doubles(first, second)
    if _are_singles(first, second):
        leading, rest = floats.two_sum(a, b)
    else:
        # With the larger operand first, no step of the error's computation can overflow.
        swap = abs(a) < abs(b)
        larger = ir.select(swap, b, a)
        leading = a + b
        rest = ir.select(swap, a, b) - (leading - larger)
        overflows = floats.is_infinite(leading) & floats.is_finite(larger)
        leading = ir.select(overflows, ir.copy_sign(a.like(sys.float_info.max), leading), leading)
        rest = ir.select(overflows, ir.copy_sign(a.like(2.0**971 * _JUST_UNDER_ONE), leading), rest)
    return Exact(leading, rest, minus([(a,), (b,)]), None, any_negative([a, b]))


def subtract(first: Value, second: Value) -> Exact:
    return add(first, -second)


def multiply(first: Value, second: Value) -> Exact:
    a, b = _doubles(first, second)
    if _are_singles(first, second):
        return Exact(a * b, None, minus([(a, b)]))
    a_significand, a_exponent = floats.split_exponent(a)
    b_significand, b_exponent = floats.split_exponent(b)
    leading, rest = floats.two_product(a_significand, b_significand)
    leading = ir.select(_is_ordinary(a) & _is_ordinary(b), leading, a * b)
    return Exact(leading, rest, minus([(a, b)]), a_exponent + b_exponent)


def multiply_add(first: Value, second: Value, addend: Value) -> Exact:
    a, b, c = _doubles(first, second, addend)
    if _are_singles(first, second, addend):
        return Exact(*floats.two_sum(a * b, c), minus([(a, b), (c,)]), None, any_negative([a * b, c]))
    return sum_of_products([(a, b), (c,)])


def _remainder(whole: Value, first: Value, second: Value) -> Value:
    """`whole - first * second`, exactly, where that product is within a rounding of `whole`."""
    product, error = floats.two_product(first, second)
    return (whole - product) - error


def divide(first: Value, second: Value) -> Exact:
    a, b = _doubles(first, second)

    def beyond(*near: Value) -> Value:
        return sign_of_sum([(a,), *((-each, b) for each in near)]) * ir.copy_sign(b.like(1), b)

    if _are_singles(first, second):
        leading = a / b
        return Exact(leading, _remainder(a, leading, b) * _JUST_UNDER_ONE / b, beyond)
    dividend, a_exponent = floats.split_exponent(a)
    divisor, b_exponent = floats.split_exponent(b)
    leading = dividend / divisor
    rest = _remainder(dividend, leading, divisor) * _JUST_UNDER_ONE / divisor
    leading = ir.select(_is_ordinary(a) & _is_ordinary(b), leading, unit(a) / unit(b))
    return Exact(leading, rest, beyond, a_exponent - b_exponent)


def sqrt(operand: Value) -> Exact:
    (a,) = _doubles(operand)

    def beyond(*near: Value) -> Value:
        return sign_of_sum([(a,), *((-first, second) for first in near for second in near)])

    square = a
    half = None
    if not _are_singles(operand):
        significand, exponent = floats.split_exponent(a)
        half = exponent >> 1
        square = ir.select(_is_ordinary(a), significand * floats.power_of_two(exponent & 1, ir.f64), a)
    leading = ir.sqrt(square)
    rest = _remainder(square, leading, leading) * (_JUST_UNDER_ONE / 2) / leading
    return Exact(leading, rest, beyond, half)


def for_encoding(format: Format, number: Exact, rounding: Rounding) -> tuple[Value, Rounding]:
    """Give a machine float and a `Rounding` that a format's encoder rounds as it would the number."""
    x = number.leading
    if rounding.mode == "down" and number.has_negative_term is not None:
        x = ir.select((x == 0) & number.has_negative_term, -0.0, x)
    if number.rest is None:
        return x, rounding
    own = format.midpoint_extent
    machine = (float32 if x.type.bits == 32 else float64).extent
    # With two bits to spare, rounding to odd first changes nothing, and lets the quickest conversion serve.
    has_spare_bits = own.precision < machine.precision and own.lowest > machine.lowest
    # Stochastic rounding takes 32 bits below the format's last place.
    is_measured = not has_spare_bits or (rounding.mode == "stochastic" and own.precision > 21)
    is_ordinary = _is_ordinary(x)
    bits, tail = _truncated(x, ir.select(is_ordinary, number.rest, 0.0), is_measured=is_measured)
    if number.exponent is not None:
        scaled, tail = _scaled(bits, tail, number.exponent)
        bits = ir.select(is_ordinary, scaled, bits)
        tail = ir.select(is_ordinary, tail, 0)
        if own.lowest > machine.lowest:  # so that an encoder does not take it for 0
            bits = bits | (is_ordinary & ((bits << 1) == 0)).convert(bits.type)
    if is_measured or format.codec == "table":
        return bits.bitcast(x.type), replace(rounding, tail=tail, beyond=number.beyond)
    return (bits | ir.minimum(tail, 1)).bitcast(x.type), rounding


def _truncated(x: Value, rest: Value, *, is_measured: bool) -> tuple[Value, Value]:
    """The bits of `x + rest` rounded toward zero, and what that drops, as a fraction of a last place.

    Unless it `is_measured`, the fraction only tells whether anything is dropped.
    """
    type = x.type
    is_inexact = rest != 0
    is_below = is_inexact & (floats.sign_bit(x) ^ floats.sign_bit(rest))
    bits = x.bitcast(type.unsigned) - is_below.convert(type.unsigned)
    fraction = is_inexact.convert(type.unsigned)
    if is_measured:
        binade = (bits & ((2 * type.bias + 1) << type.mantissa_bits)).bitcast(type)
        share = ir.select(is_inexact, abs(rest) / binade, 0.0) * 2.0 ** (type.mantissa_bits + type.bits - 1)
        fraction = ir.maximum(share.convert(type.signed).bitcast(type.unsigned) << 1, fraction)
    return bits, ir.select(is_below, -fraction, fraction)


def _scaled(bits: Value, tail: Value, exponent: Value) -> tuple[Value, Value]:
    """A truncated, normal float64 times a power of two. The range's ends truncate it too."""
    width = ir.f64.mantissa_bits
    top = 2 * ir.f64.bias
    biased = ((bits << 1) >> (width + 1)).bitcast(ir.i64) + exponent
    significand = (bits & ((1 << width) - 1)) | (1 << width)
    lost = ir.maximum(1 - biased, 0).bitcast(ir.u64)
    shift = ir.minimum(lost, 63)
    magnitude = ((ir.maximum(biased, 1) - 1) << width).bitcast(ir.u64) + (significand >> shift)
    tail = ((significand << 1) << (63 - shift)) | ir.maximum(tail >> shift, ir.minimum(tail, 1))
    tail = ir.maximum(tail >> ir.minimum(lost - shift, 63), ir.minimum(tail, 1))
    overflows = biased > top
    magnitude = ir.select(overflows, ((top + 1) << width) - 1, magnitude)
    return magnitude | (bits & (1 << 63)), ir.select(overflows, (1 << 64) - 1, tail)
