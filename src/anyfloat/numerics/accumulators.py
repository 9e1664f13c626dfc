"""Accumulators in a float format that the machine does not compute in. Each term rounds them once."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from anyfloat.formats import Extent, Format, arithmetic_format, is_inexact, real_part
from anyfloat.numerics.fused_sums import Addend, fused_sum
from anyfloat.numerics.number import Complex, Number, from_parts, parts_of
from anyfloat.numerics.reducers import Product, State, Sum


def is_emulated(format: Format) -> bool:
    """Whether an accumulator of this format is emulated by the classes here."""
    return is_inexact(format) and format is not arithmetic_format(format)


@dataclass(frozen=True)
class FusedSum(Sum):
    """A sum in an emulated accumulator, which is rounded once for each term.

    An element is the one or two factors of a term, unrounded and in their own machine types. `factors` are
    formats that hold them exactly.
    """

    factors: tuple[Format, ...]

    def term(self, factors: Sequence[Number]) -> list[Number]:
        return list(factors)

    def merge(self, first: State, second: State) -> State:
        cut = 2 if self.factors[0].kind == "c" else 1
        factors = [from_parts(each) for each in (second[:cut], second[cut:]) if each]
        return parts_of(self.add_product(from_parts(first), *factors))

    def add_product(self, accumulator: Number, /, *factors: Number) -> Number:
        extent = reduce(operator.mul, (each.extent for each in self.factors))
        parts = zip(_addends([accumulator], self.format.extent), _addends(factors, extent), strict=True)
        return _rounded(self.format, [old + new for old, new in parts])


@dataclass(frozen=True)
class FusedProduct(Product):
    """A product in an emulated accumulator, which is rounded once for each factor.

    An element is in its own machine type, and `factor` is a format that holds it exactly.
    """

    factor: Format

    def merge(self, first: State, second: State) -> State:
        extent = self.format.extent * self.factor.extent
        return parts_of(_rounded(self.format, _addends([from_parts(first), from_parts(second)], extent)))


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


def _rounded(format: Format, parts: Sequence[Sequence[Addend]]) -> Number:
    part = real_part(format)
    return from_parts([fused_sum(part, addends) for addends in parts if addends])
