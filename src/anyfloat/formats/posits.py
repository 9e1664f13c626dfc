"""Posits, as the 2022 standard defines them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from anyfloat.errors import FormatError
from anyfloat.formats.base import whole_number
from anyfloat.formats.extents import Extent
from anyfloat.formats.real import RealFormat

#: With exponents up to this, float64 holds the product and the quotient of any two values.
_LARGEST_EXPONENT = 480


@dataclass(frozen=True, eq=False, repr=False, init=False)
class PositFormat(RealFormat):
    """A sign, a regime of varying length, up to `es` exponent bits and a fraction, in `bits` of 2 to 32.

    There is one zero, no infinity, and one NaN, which the standard calls NaR. Rounding to nearest works on
    the bit string, and never gives zero or NaR for a finite number other than 0. An infinity becomes NaR.

    >>> import anyfloat as af
    >>> af.PositFormat(8), af.PositFormat(16, es=1)
    (posit8, posit16_es1)
    >>> af.asarray([0.3, 1e-30, 1e30], dtype=af.posit8).tolist()
    [0.3125, 5.960464477539063e-08, 16777216.0]
    """

    width: int
    es: int
    codec = "posit"

    def __new__(cls, bits: int, es: int = 2) -> Self:
        return cls._instance(whole_number("PositFormat", "bits", bits), whole_number("PositFormat", "es", es))

    def _check(self) -> None:
        if not (2 <= self.width <= 32 and 0 <= self.es <= 5):
            raise FormatError(
                f"PositFormat: bits must be 2 to 32 and es 0 to 5, got {self.width} and {self.es}"
            )
        if self.max_exponent > _LARGEST_EXPONENT:
            raise FormatError(
                f"PositFormat({self.width}, es={self.es}): its values reach 2^{self.max_exponent}, and "
                f"float64 holds products of those up to 2^{_LARGEST_EXPONENT}; use a smaller es"
            )

    def _describe(self) -> str:
        return f"posit{self.width}" + (f"_es{self.es}" if self.es != 2 else "")

    @property
    def bits(self) -> int:
        return self.width

    @property
    def max_exponent(self) -> int:
        return (self.width - 2) << self.es

    @property
    def nan_code(self) -> int:
        return 1 << (self.width - 1)

    @property
    def max(self) -> float:
        return 2.0**self.max_exponent

    @property
    def min(self) -> float:
        return -self.max

    @property
    def full_scale(self) -> float:
        return max(self.value_of(self._nearest_code(min(2.0 ** (1 << self.es), self.max)) - 1), 1.0)

    @property
    def min_positive(self) -> float:
        return 1 / self.max

    @property
    def precision(self) -> int:
        return max(self.width - 2 - self.es, 1)

    @property
    def eps(self) -> float:
        return self._step_above(1.0) if self.width > 2 else 1.0

    @property
    def extent(self) -> Extent:
        return Extent(self.precision, -self.max_exponent, self.max_exponent + 1)

    @property
    def has_nan(self) -> bool:
        return True

    def value_of(self, code: int) -> float:
        if code > self.nan_code:
            return -self.value_of(2 * self.nan_code - code)
        if code in (0, self.nan_code):
            return math.nan if code else 0.0
        digits = f"{code:0{self.width - 1}b}"
        run = len(digits) - len(digits.lstrip(digits[0]))
        regime = run - 1 if digits[0] == "1" else -run
        rest = digits[run + 1 :].ljust(self.es, "0")
        fraction = rest[self.es :]
        exponent = (regime << self.es) + int("0" + rest[: self.es], 2)
        return math.ldexp(int("1" + fraction, 2), exponent - len(fraction))

    def _nearest_code(self, magnitude: float) -> int:
        magnitude = min(max(magnitude, self.min_positive), self.max)
        binade = magnitude.bit_length() if isinstance(magnitude, int) else math.frexp(magnitude)[1]
        regime, exponent = divmod(binade - 1, 1 << self.es)
        pattern, length = ((4 << regime) - 2, regime + 2) if regime >= 0 else (1, 1 - regime)
        string = (pattern << self.es) + exponent + Fraction(magnitude) / Fraction(2) ** (binade - 1) - 1
        return round(string * Fraction(2) ** (self.width - 1 - length - self.es))

    def nearest(self, number: float) -> float:
        return math.copysign(self.value_of(self._nearest_code(abs(number))), number) if number else 0.0

    def _step_above(self, value: float) -> float:
        return self.value_of(min(self._nearest_code(value) + 1, self.nan_code - 1)) - value
