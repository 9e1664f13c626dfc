"""A sum of a few products, rounded once to any float format, as a fused multiply-add rounds one.

Each product becomes machine floats that add up to it exactly. Their sum is found as one float and the sign
of what that leaves out (Shewchuk's expansions), which is all that rounding to nearest needs.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import FloatFormat, arithmetic_format, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.encoding import round_to
from anyfloat.numerics.codecs.rounding import with_residual
from anyfloat.numerics.extents import Extent, extent_of
from anyfloat.numerics.machine import format_of
from anyfloat.numerics.number import parts_of

#: float64 neither overflows nor underflows on the pieces of products whose exponents are within this.
_SAFE_EXPONENT = 800
#: Other products are scaled so that the largest has this exponent, which leaves room for the smaller ones.
_TOP_EXPONENT = 900


class Addend(NamedTuple):
    """The product of one or two machine values of any types. `extent` is that of the product."""

    factors: tuple[Value, ...]
    extent: Extent
    is_negated: bool = False

    def signed(self, x: Value) -> Value:
        return -x if self.is_negated else x


def fused_sum(format: FloatFormat, addends: Sequence[Addend]) -> Value:
    """The exact sum, rounded to nearest in `format`, as that format's arithmetic type."""
    types = (ir.f32, ir.f64) if arithmetic_format(format) is float32 else (ir.f64,)
    type = next((each for each in types if _are_exact_in(each, addends)), None)
    with ir.exactly():
        if type is None:
            return _rounded(format, *_sum_of_long_products(addends))
        pieces = [each.signed(_product(x.convert(type) for x in each.factors)) for each in addends]
        if len(pieces) == 1 or _double_rounding_is_innocuous(format, type, addends):
            return _rounded(format, _sum(pieces), None)
        leading, residual = _sum_with_residual(pieces)
        return _rounded(
            format, leading if len(pieces) == 2 else _with_specials(leading, _sum(pieces)), residual
        )


def _sum(values: Iterable[Value]) -> Value:
    return reduce(operator.add, values)


def _product(values: Iterable[Value]) -> Value:
    return reduce(operator.mul, values)


def _are_exact_in(type: Type, addends: Sequence[Addend]) -> bool:
    """Whether a type holds every product, and any sum of them on the way to the last."""
    machine = extent_of(format_of(type))
    room = Extent(machine.precision, machine.lowest, machine.highest - (2 if len(addends) > 2 else 0))
    return all(
        each.extent.is_within(room) and all(x.type.bits <= type.bits for x in each.factors)
        for each in addends
    )


def _double_rounding_is_innocuous(format: FloatFormat, type: Type, addends: Sequence[Addend]) -> bool:
    """Whether these are two values of the format, whose sum a type of 2p + 2 bits may round first."""
    is_wide = 2 * format.precision + 2 <= format_of(type).precision
    return is_wide and len(addends) == 2 and all(each.extent.is_within(extent_of(format)) for each in addends)


def _sum_with_residual(pieces: Sequence[Value]) -> tuple[Value, Value]:
    """A neighbour of the exact sum of two floats or more, and a number with the sign of the rest."""
    if len(pieces) == 2:
        return floats.two_sum(*pieces)
    expansion: list[Value] = []
    for piece in pieces:
        for number, component in enumerate(expansion):
            piece, expansion[number] = floats.two_sum(piece, component)
        expansion.append(piece)
    # The components grow and share no bit, so the first that the sum cannot take decides the sign.
    *smaller, residual, leading = expansion
    for component in reversed(smaller):
        further, error = floats.two_sum(leading, component)
        leading = ir.select(residual == 0, further, leading)
        residual = ir.select(residual == 0, error, residual)
    return leading, residual


def _with_specials(leading: Value, rough: Value) -> Value:
    """Restore infinities and the sign of zero, which an expansion loses.

    They are taken from `rough`, a plain sum that cannot overflow.
    """
    zero = ir.select(rough == 0, rough, 0.0)
    return ir.select(floats.is_finite(rough), ir.select(leading == 0, zero, leading), rough)


def _sum_of_long_products(addends: Sequence[Addend]) -> tuple[Value, Value]:
    """The sum and its residual, where a product has more bits or more range than float64."""
    rough = _sum(each.signed(_product(map(_unit, each.factors))) for each in addends)
    products = [
        (each.signed(first), *others)
        for each in addends
        for first, *others in itertools.product(*map(_as_float64s, each.factors))
    ]
    if all(max(-each.extent.lowest, each.extent.highest) <= _SAFE_EXPONENT for each in addends):
        leading, residual = _sum_with_residual([piece for each in products for piece in _pieces(each)])
        return _with_specials(leading, rough), residual
    pieces, exponent = _scaled_pieces(products)
    leading, residual = _sum_with_residual(pieces)
    leading = _with_specials(leading, rough)
    result = floats.scale(leading, exponent)
    lost = leading - floats.scale(result, -exponent)  # A subnormal result has been rounded.
    return result, ir.select(lost == 0, residual, lost)


def _unit(x: Value) -> Value:
    """1 with the sign of a finite number other than 0. Other numbers stay as they are."""
    x = x.convert(ir.f64)
    return ir.select(floats.is_finite(x) & (x != 0), ir.copy_sign(x.like(1), x), x)


def _as_float64s(x: Value) -> list[Value]:
    """Floats that add up to `x` exactly."""
    if x.type.is_float or x.type.bits < 64:
        return [x.convert(ir.f64)]
    low = x & 0xFFFFFFFF
    return [(x - low).convert(ir.f64), low.convert(ir.f64)]


def _pieces(factors: Sequence[Value]) -> Sequence[Value]:
    return floats.two_product(*factors) if len(factors) == 2 else factors


def _scaled_pieces(products: Sequence[Sequence[Value]]) -> tuple[list[Value], Value]:
    """The pieces of all products, divided by one power of two, and its exponent.

    A product that is too small beside the largest to be held is raised, and so still decides a tie.
    """
    normalized = []
    for factors in products:
        splits = [floats.split_exponent(x) for x in factors]
        is_zero = reduce(operator.or_, (x == 0 for x in factors))
        pieces = [ir.select(is_zero, 0.0, each) for each in _pieces([part for part, _ in splits])]
        normalized.append((pieces, ir.select(is_zero, -4 * ir.f64.bias, _sum(part for _, part in splits))))
    shift = reduce(ir.maximum, (exponent for _, exponent in normalized)) - _TOP_EXPONENT
    scaled = [
        piece * floats.power_of_two(ir.maximum(exponent - shift, -_SAFE_EXPONENT), ir.f64)
        for pieces, exponent in normalized
        for piece in pieces
    ]
    return scaled, ir.maximum(shift, 2 - 2 * ir.f64.bias)


def _rounded(format: FloatFormat, x: Value, residual: Value | None) -> Value:
    """Round `x` and its residual to a format.

    With two bits to spare, rounding to odd first lets the quickest conversion serve.
    """
    rounding = None
    if residual is not None:
        x, rounding = with_residual(x, residual)
        own = extent_of(format)
        machine = extent_of(format_of(x.type))
        if own.precision + 2 <= machine.precision and own.lowest - 2 >= machine.lowest:
            assert rounding.tail is not None
            x = (x.bitcast(x.type.unsigned) | (rounding.tail & 1)).bitcast(x.type)
            rounding = None
    return parts_of(round_to(format, x, rounding))[0]
