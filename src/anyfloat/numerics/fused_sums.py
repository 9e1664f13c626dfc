"""A sum of a few products, rounded once to any float format, as a fused multiply-add rounds one.

Each product becomes machine floats that add up to it exactly, and their sum is found as an `Exact`.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Extent, Format, arithmetic_format, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics import exact
from anyfloat.numerics.codecs.encoding import round_real
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.exact import Exact
from anyfloat.numerics.expansions import SAFE_EXPONENT, pieces_of, plain_sum, sum_with_rest
from anyfloat.numerics.machine import format_of


class Addend(NamedTuple):
    """The product of one or two machine values of any types. `extent` is that of the product."""

    factors: tuple[Value, ...]
    extent: Extent
    is_negated: bool = False

    def signed(self, x: Value) -> Value:
        return -x if self.is_negated else x


def fused_sum(format: Format, addends: Sequence[Addend], rounding: Rounding) -> Value:
    """The exact sum, rounded to `format`, as that format's arithmetic type."""
    is_single = arithmetic_format(format) is float32 and format.codec != "table"
    types = (ir.f32, ir.f64) if is_single and rounding.mode != "stochastic" else (ir.f64,)
    type = next((each for each in types if _are_exact_in(each, addends, rounding)), None)
    with ir.exactly():
        if type is None:
            number = _sum_of_long_products(addends)
        else:
            is_innocuous = rounding.mode == "nearest_even" and _rounds_once(format, type, addends)
            number = _sum_of_short_products(type, addends, needs_rest=not is_innocuous)
        return round_real(format, *exact.for_encoding(format, number, rounding))


def _product(values: Iterable[Value]) -> Value:
    return reduce(operator.mul, values)


def _are_exact_in(type: Type, addends: Sequence[Addend], rounding: Rounding) -> bool:
    """Whether a type holds every product, and any sum of them. To nearest, the last may overflow."""
    machine = format_of(type).extent
    may_overflow = len(addends) <= 2 and rounding.mode == "nearest_even"
    room = Extent(machine.precision, machine.lowest, machine.highest - (0 if may_overflow else 2))
    return all(
        each.extent.is_within(room) and all(x.type.bits <= type.bits for x in each.factors)
        for each in addends
    )


def _rounds_once(format: Format, type: Type, addends: Sequence[Addend]) -> bool:
    """Whether these are two values of the format, whose sum a type of 2p + 2 bits may round first."""
    is_wide = 2 * format.midpoint_extent.precision <= format_of(type).precision
    return is_wide and len(addends) == 2 and all(each.extent.is_within(format.extent) for each in addends)


def _sum_of_short_products(type: Type, addends: Sequence[Addend], *, needs_rest: bool) -> Exact:
    """The sum, where a type holds each product."""
    pieces = [each.signed(_product(x.convert(type) for x in each.factors)) for each in addends]
    leading = plain_sum(pieces)
    rest = None
    if needs_rest and len(pieces) > 1:
        found, rest = sum_with_rest(pieces)
        leading = found if len(pieces) == 2 else exact.with_specials(found, leading)
    return Exact(leading, rest, exact.minus(_products(addends)), None, exact.any_negative(pieces))


def _sum_of_long_products(addends: Sequence[Addend]) -> Exact:
    """The sum, where a product has more bits or more range than float64."""
    products = _products(addends)
    if any(max(-each.extent.lowest, each.extent.highest) > SAFE_EXPONENT for each in addends):
        return exact.sum_of_products(products)
    signs = [each.signed(_product(map(exact.unit, each.factors))) for each in addends]
    leading, rest = sum_with_rest([piece for each in products for piece in pieces_of(each)])
    leading = exact.with_specials(leading, plain_sum(signs))
    return Exact(leading, rest, exact.minus(products), None, exact.any_negative(signs))


def _products(addends: Sequence[Addend]) -> list[tuple[Value, ...]]:
    """The addends as products of float64."""
    return [
        (each.signed(first), *others)
        for each in addends
        for first, *others in itertools.product(*map(_as_float64s, each.factors))
    ]


def _as_float64s(x: Value) -> list[Value]:
    """Floats that add up to `x` exactly."""
    if x.type.is_float or x.type.bits < 64:
        return [x.convert(ir.f64)]
    low = x & 0xFFFFFFFF
    return [(x - low).convert(ir.f64), low.convert(ir.f64)]
