"""Double-word arithmetic (Dekker): twice a float's precision, where one rounding would be magnified."""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Operand, Value
from anyfloat.numerics.floats import two_product, two_sum


@dataclass(frozen=True, eq=False)
class Pair:
    """The sum of a float and a much smaller one, well away from overflow and underflow."""

    high: Value
    low: Value

    @staticmethod
    def sum(a: Value, b: Value) -> Pair:
        return Pair(*two_sum(a, b))

    @staticmethod
    def ordered_sum(larger: Operand, smaller: Value) -> Pair:
        """Fast2Sum, a cheaper `sum` for a first term that is 0 or has no lower exponent than the second."""
        leading = larger + smaller
        return Pair(leading, (larger - leading) + smaller)

    @staticmethod
    def product(a: Value, b: Value) -> Pair:
        return Pair(*two_product(a, b))

    @staticmethod
    def constant(table: dict[int, tuple[float, ...]], like: Value) -> Pair:
        """A constant of the type of `like`, from a table of sums in `coefficients`."""
        high, low = table[like.type.bits]
        return Pair(like.like(high), like.like(low))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __sub__(self, other: Pair) -> Pair:
        return self + -other

    def __add__(self, other: Pair) -> Pair:
        leading = Pair.sum(self.high, other.high)
        return Pair(leading.high, leading.low + (self.low + other.low))

    def __mul__(self, other: Pair | Value) -> Pair:
        if isinstance(other, Pair):
            partial = self * other.high
            return Pair(partial.high, ir.multiply_add(self.high, other.low, partial.low))
        product = Pair.product(self.high, other)
        return Pair(product.high, ir.multiply_add(self.low, other, product.low))

    def __truediv__(self, other: Pair) -> Pair:
        quotient = self.high / other.high
        back = other * quotient
        return Pair(quotient, ((self.high - back.high) + (self.low - back.low)) / other.high)

    def rounded(self) -> Value:
        return self.high + self.low


def choose(condition: Value, if_true: Pair, if_false: Pair) -> Pair:
    return Pair(
        ir.select(condition, if_true.high, if_false.high), ir.select(condition, if_true.low, if_false.low)
    )
