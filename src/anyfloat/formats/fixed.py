"""Fixed point: an integer times a constant power of two."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from anyfloat.errors import FormatError
from anyfloat.formats.base import IntegerFormat, one_of, whole_number
from anyfloat.formats.extents import Extent
from anyfloat.formats.real import RealFormat


@dataclass(frozen=True, eq=False, repr=False, init=False)
class FixedFormat(RealFormat):
    """An integer of `bits`, in two's complement if it is `signed`, times 2^-fraction_bits.

    It computes as a float does: results are rounded to nearest, and saturate. float64 must hold every value,
    so there are at most 53 bits.

    >>> import anyfloat as af
    >>> q = af.FixedFormat(8, 4)
    >>> q, af.asarray([0.3, 100.0, -100.0], dtype=q).tolist()
    (fixed8_4, [0.3125, 7.9375, -8.0])
    """

    width: int
    fraction_bits: int
    signed: bool
    codec = "fixed"

    def __new__(cls, bits: int, fraction_bits: int, *, signed: bool = True) -> Self:
        owner = "FixedFormat"
        return cls._instance(
            whole_number(owner, "bits", bits),
            whole_number(owner, "fraction_bits", fraction_bits),
            one_of(owner, "signed", signed, (True, False)),
        )

    def _check(self) -> None:
        if not (1 + self.signed <= self.width <= 53 and abs(self.fraction_bits) <= 256):
            raise FormatError(
                f"FixedFormat: bits must be {1 + self.signed} to 53, the most that float64 holds, and "
                f"fraction_bits -256 to 256; got {self.width} and {self.fraction_bits}"
            )

    def _describe(self) -> str:
        return f"{'' if self.signed else 'u'}fixed{self.width}_{self.fraction_bits}"

    @property
    def integers(self) -> IntegerFormat:
        """The format whose codes are the same, and count steps."""
        return IntegerFormat(self.width, signed=self.signed)

    @property
    def bits(self) -> int:
        return self.width

    @property
    def max(self) -> float:
        return self.integers.max * self.eps

    @property
    def min(self) -> float:
        return self.integers.min * self.eps

    @property
    def min_positive(self) -> float:
        return self.eps

    @property
    def precision(self) -> int:
        return self.integers.precision

    @property
    def eps(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def extent(self) -> Extent:
        return Extent(self.precision, -self.fraction_bits, self.width - self.fraction_bits)

    @property
    def unclamped_range(self) -> tuple[float, float]:
        return self.min - self.eps / 2, math.nextafter(self.max + self.eps / 2, 0)

    def value_of(self, code: int) -> float:
        return self.integers.value_of(code) * self.eps

    def nearest(self, number: float) -> float:
        return round(Fraction(number) / Fraction(self.eps)) * self.eps
