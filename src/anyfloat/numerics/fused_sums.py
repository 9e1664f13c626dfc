"""A sum of a few products, rounded once to any float format, as a fused multiply-add rounds one.

Each product becomes machine floats that add up to it exactly. Their sum is found as one float and the sign
of what that leaves out, which is all that rounding to nearest needs.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Extent, Format, arithmetic_format, float32
from anyfloat.ir import Type, Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.encoding import round_to
from anyfloat.numerics.codecs.rounding import with_residual
from anyfloat.numerics.expansions import (
    SAFE_EXPONENT,
    pieces_of,
    scaled_pieces,
    sign_of_sum,
    sum_with_residual,
    total,
)
from anyfloat.numerics.machine import format_of
from anyfloat.numerics.number import parts_of


class Addend(NamedTuple):
    """The product of one or two machine values of any types. `extent` is that of the product."""

    factors: tuple[Value, ...]
    extent: Extent
    is_negated: bool = False

    def signed(self, x: Value) -> Value:
        return -x if self.is_negated else x


def fused_sum(format: Format, addends: Sequence[Addend]) -> Value:
    """The exact sum, rounded to nearest in `format`, as that format's arithmetic type."""
    types = (
        (ir.f32, ir.f64) if arithmetic_format(format) is float32 and format.codec != "table" else (ir.f64,)
    )
    type = next((each for each in types if _are_exact_in(each, addends)), None)
    with ir.exactly():
        if type is None:
            return _rounded(format, addends, *_sum_of_long_products(addends))
        pieces = [each.signed(_product(x.convert(type) for x in each.factors)) for each in addends]
        if len(pieces) == 1 or _double_rounding_is_innocuous(format, type, addends):
            return _rounded(format, addends, total(pieces), None)
        leading, residual = sum_with_residual(pieces)
        return _rounded(
            format, addends, leading if len(pieces) == 2 else _with_specials(leading, total(pieces)), residual
        )


def _product(values: Iterable[Value]) -> Value:
    return reduce(operator.mul, values)


def _are_exact_in(type: Type, addends: Sequence[Addend]) -> bool:
    """Whether a type holds every product, and any sum of them on the way to the last."""
    machine = format_of(type).extent
    room = Extent(machine.precision, machine.lowest, machine.highest - (2 if len(addends) > 2 else 0))
    return all(
        each.extent.is_within(room) and all(x.type.bits <= type.bits for x in each.factors)
        for each in addends
    )


def _double_rounding_is_innocuous(format: Format, type: Type, addends: Sequence[Addend]) -> bool:
    """Whether these are two values of the format, whose sum a type of 2p + 2 bits may round first."""
    is_wide = 2 * format.midpoint_extent.precision <= format_of(type).precision
    return is_wide and len(addends) == 2 and all(each.extent.is_within(format.extent) for each in addends)


def _with_specials(leading: Value, rough: Value) -> Value:
    """Restore infinities and the sign of zero, which an expansion loses.

    They are taken from `rough`, a plain sum that cannot overflow.
    """
    zero = ir.select(rough == 0, rough, 0.0)
    return ir.select(floats.is_finite(rough), ir.select(leading == 0, zero, leading), rough)


def _sum_of_long_products(addends: Sequence[Addend]) -> tuple[Value, Value]:
    """The sum and its residual, where a product has more bits or more range than float64."""
    rough = total(each.signed(_product(map(_unit, each.factors))) for each in addends)
    products = _products(addends)
    if all(max(-each.extent.lowest, each.extent.highest) <= SAFE_EXPONENT for each in addends):
        leading, residual = sum_with_residual([piece for each in products for piece in pieces_of(each)])
        return _with_specials(leading, rough), residual
    pieces, exponent = scaled_pieces(products)
    leading, residual = sum_with_residual(pieces)
    leading = _with_specials(leading, rough)
    result = floats.scale(leading, exponent)
    lost = leading - floats.scale(result, -exponent)  # A subnormal result has been rounded.
    return result, ir.select(lost == 0, residual, lost)


def _products(addends: Sequence[Addend]) -> list[tuple[Value, ...]]:
    """The addends as products of float64."""
    return [
        (each.signed(first), *others)
        for each in addends
        for first, *others in itertools.product(*map(_as_float64s, each.factors))
    ]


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


def _rounded(format: Format, addends: Sequence[Addend], x: Value, residual: Value | None) -> Value:
    """Round `x` and its residual to a format.

    With two bits to spare, rounding to odd first lets the quickest conversion serve.
    """
    rounding = None
    if residual is not None:
        x, rounding = with_residual(
            x, residual, lambda *near: sign_of_sum([*_products(addends), *((-each,) for each in near)])
        )
        own = format.midpoint_extent
        machine = format_of(x.type).extent
        if own.precision < machine.precision and own.lowest > machine.lowest:
            assert rounding.tail is not None
            x = (x.bitcast(x.type.unsigned) | (rounding.tail & 1)).bitcast(x.type)
            rounding = None
    return parts_of(round_to(format, x, rounding))[0]
