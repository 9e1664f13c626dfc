"""Accumulators in a float format that the machine does not compute in. Each term rounds them once."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from anyfloat.formats import Extent, Format, arithmetic_format, is_inexact, real_part
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.fused_sums import Addend, fused_sum
from anyfloat.numerics.number import Complex, Number, from_parts, parts_of
from anyfloat.numerics.reducers import Product, State, Sum


def is_emulated(format: Format) -> bool:
    """Whether an accumulator of this format is emulated by the classes here."""
    return is_inexact(format) and format is not arithmetic_format(format)


@dataclass(frozen=True)
class Emulated(Sum):
    """An element is one or two factors, unrounded and in their own machine types.

    `factors` are formats that hold them exactly. In the stochastic mode a random word follows them.
    """

    factors: tuple[Format, ...]
    mode: str = "nearest_even"

    def _parted(self, element: State) -> tuple[list[Number], Rounding]:
        random = None
        if self.mode == "stochastic":
            element, random = element[:-1], element[-1]
        cut = 2 if self.factors[0].kind == "c" else 1
        factors = [from_parts(each) for each in (element[:cut], element[cut:]) if each]
        return factors, Rounding(self.mode, random=random)

    def _stored(self, parts: Sequence[Sequence[Addend]], rounding: Rounding) -> Number:
        pairs = zip(parts, (rounding, rounding.for_imaginary()), strict=True)
        return from_parts(
            [fused_sum(real_part(self.format), addends, own) for addends, own in pairs if addends]
        )


class FusedSum(Emulated):
    """A sum that is rounded once for each term."""

    def term(self, factors: Sequence[Number]) -> list[Number]:
        return list(factors)

    def merge(self, first: State, second: State) -> State:
        return parts_of(self._added(from_parts(first), *self._parted(second)))

    def add_product(self, accumulator: Number, /, *factors: Number) -> Number:
        return self._added(accumulator, factors, Rounding(self.mode))

    def _added(self, accumulator: Number, factors: Sequence[Number], rounding: Rounding) -> Number:
        extent = reduce(operator.mul, (each.extent for each in self.factors))
        parts = zip(_addends([accumulator], self.format.extent), _addends(factors, extent), strict=True)
        return self._stored([old + new for old, new in parts], rounding)


class FusedProduct(Emulated, Product):
    """A product that is rounded once for each factor."""

    def merge(self, first: State, second: State) -> State:
        factors, rounding = self._parted(second)
        extent = self.format.extent * self.factors[0].extent
        return parts_of(self._stored(_addends([from_parts(first), *factors], extent), rounding))


def _addends(factors: Sequence[Number], extent: Extent) -> list[list[Addend]]:
    """What adds up to the real part of a product, and what to its imaginary part."""
    if len(factors) == 1:
        groups = [[Addend((part,), extent)] for part in parts_of(factors[0])]
    elif isinstance(x := factors[0], Complex) and isinstance(y := factors[1], Complex):
        groups = [
            [Addend((x.real, y.real), extent), Addend((x.imag, y.imag), extent, is_negated=True)],
            [Addend((x.real, y.imag), extent), Addend((x.imag, y.real), extent)],
        ]
    else:
        groups = [[Addend((a, b), extent)] for a in parts_of(factors[0]) for b in parts_of(factors[1])]
    return groups if len(groups) == 2 else [*groups, []]
