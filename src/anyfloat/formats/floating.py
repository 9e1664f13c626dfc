"""Binary floating-point formats."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format, known_names, one_of, whole_number
from anyfloat.formats.extents import Extent
from anyfloat.formats.real import RealFormat
from anyfloat.process.locks import cached_property

SPECIALS = ("ieee", "fn", "fnuz", "p3109", "finite")


def default_bias(exponent_bits: int, specials: str) -> int:
    return (1 << (exponent_bits - 1)) - (specials not in ("fnuz", "p3109"))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class FloatFormat(RealFormat):
    """A sign bit, `exponent_bits` and `mantissa_bits`, from the top down. float64 must hold every value.

    `specials` says which codes are not numbers:

    - `"ieee"`: the top exponent holds the infinities and NaNs
    - `"fn"`: no infinity; the largest magnitude is NaN
    - `"fnuz"`: no infinity; the code of -0 is NaN
    - `"p3109"`: the largest magnitude is infinity; the code of -0 is NaN
    - `"finite"`: every code is a number

    An unsigned format has no -0, and its last code is the NaN instead. `bias` defaults to
    2^(exponent_bits-1) - 1, and to one more for `"fnuz"` and `"p3109"`. Without `subnormals`, exponent 0
    is one more normal binade, whose first code is zero if there are mantissa bits. With `flush_subnormals`,
    the codes keep their places, but a magnitude below the smallest normal number is stored and read as zero.

    >>> import anyfloat as af
    >>> af.FloatFormat(4, 3, specials="fn")
    float8_e4m3fn
    >>> af.FloatFormat(exponent_bits=5, mantissa_bits=6).max
    65024.0
    """

    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    subnormals: bool
    signed: bool
    flush_subnormals: bool = False
    codec = "float"

    def __new__(
        cls,
        exponent_bits: int,
        mantissa_bits: int,
        *,
        bias: int | None = None,
        specials: str = "ieee",
        subnormals: bool = True,
        signed: bool = True,
        flush_subnormals: bool = False,
    ) -> Self:
        owner = "FloatFormat"
        exponent_bits = whole_number(owner, "exponent_bits", exponent_bits)
        mantissa_bits = whole_number(owner, "mantissa_bits", mantissa_bits)
        if not (1 <= exponent_bits <= 11 and 0 <= mantissa_bits <= 52):
            raise FormatError(
                f"{owner}: exponent_bits must be 1 to 11 and mantissa_bits 0 to 52, "
                f"got {exponent_bits} and {mantissa_bits}"
            )
        one_of(owner, "specials", specials, SPECIALS)
        bias = default_bias(exponent_bits, specials) if bias is None else whole_number(owner, "bias", bias)
        one_of(owner, "subnormals", subnormals, (True, False))
        one_of(owner, "signed", signed, (True, False))
        one_of(owner, "flush_subnormals", flush_subnormals, (True, False))
        flushes = flush_subnormals and subnormals and mantissa_bits > 0
        return cls._instance(exponent_bits, mantissa_bits, bias, specials, subnormals, signed, flushes)

    def _check(self) -> None:
        owner = f"FloatFormat({self.exponent_bits}, {self.mantissa_bits}, specials={self.specials!r})"
        if self.max_code < self._least_code:
            raise FormatError(
                f"{owner}: no code is left for a positive number; add bits or drop the specials"
            )
        if self._nan_is_negative_zero and not self.has_zero:
            raise FormatError(f"{owner}: its NaN is the code of -0, so it needs subnormals or mantissa bits")
        lowest = self.min_exponent - self.mantissa_bits
        highest = max((self.max_code >> self.mantissa_bits) - self.bias, self.min_exponent - 1)
        if lowest < -1074 or highest > 1023:
            raise FormatError(
                f"{owner}: with bias {self.bias} its bits weigh 2^{lowest} to 2^{highest}, and float64 holds "
                "2^-1074 to 2^1023; change the bias or use fewer exponent bits"
            )

    def _describe(self) -> str:
        if self.flush_subnormals:
            return f"{self.unflushed}_ftz"
        stem = f"float{self.bits}_e{self.exponent_bits}m{self.mantissa_bits}"
        ending = {"ieee": "", "p3109": "_p3109"}.get(self.specials, self.specials)
        if not self.signed:
            ending += "_unsigned"
        if not self.subnormals:
            ending += "_nosubnormals"
        is_default = self.bias == default_bias(self.exponent_bits, self.specials)
        is_taken = stem + ending in known_names.values()  # the built-in fp4 and fp6 say "fn" for "finite"
        return stem + ("" if is_default and not is_taken else f"b{self.bias}") + ending

    @property
    def unflushed(self) -> FloatFormat:
        """The same format with its subnormals."""
        kept = (
            self.exponent_bits,
            self.mantissa_bits,
            self.bias,
            self.specials,
            self.subnormals,
            self.signed,
        )
        return self._instance(*kept)

    @property
    def bits(self) -> int:
        return self.signed + self.exponent_bits + self.mantissa_bits

    @property
    def precision(self) -> int:
        """Significant bits, the hidden one included."""
        return self.mantissa_bits + 1

    @property
    def has_infinity(self) -> bool:
        """Whether the format has an infinity. If so, its code follows `max_code`."""
        return self.specials in ("ieee", "p3109")

    @property
    def has_nan(self) -> bool:
        return self.nan_code is not None

    @property
    def has_signed_nan(self) -> bool:
        return self.specials == "ieee"

    @property
    def has_zero(self) -> bool:
        return self.subnormals or self.mantissa_bits > 0

    @property
    def has_negative_zero(self) -> bool:
        return self.signed and self.has_zero and not self._nan_is_negative_zero

    @property
    def _nan_is_negative_zero(self) -> bool:
        return self.signed and self.specials in ("fnuz", "p3109")

    @property
    def magnitude_mask(self) -> int:
        """The bits of a code below its sign."""
        return (1 << (self.exponent_bits + self.mantissa_bits)) - 1

    @cached_property
    def max_code(self) -> int:
        """The code of the largest finite value."""
        if self.specials == "ieee":
            return self.magnitude_mask - (1 << self.mantissa_bits)
        nan_on_top = self.specials != "finite" and not self._nan_is_negative_zero
        return self.magnitude_mask - nan_on_top - self.has_infinity

    @cached_property
    def nan_code(self) -> int | None:
        """The code that a NaN is stored as."""
        if self.specials == "ieee":
            return self.max_code + 1 + (1 << (self.mantissa_bits - 1)) if self.mantissa_bits else None
        return None if self.specials == "finite" else self.magnitude_mask + self._nan_is_negative_zero

    @property
    def min_exponent(self) -> int:
        """The power of two of the lowest normal binade."""
        return self.subnormals - self.bias

    @property
    def max_exponent(self) -> int:
        return math.frexp(self.max)[1] - 1

    @cached_property
    def max(self) -> float:
        return self.value_of(self.max_code)

    @property
    def min(self) -> float:
        return -self.max if self.signed else self.value_of(0)

    @cached_property
    def min_positive(self) -> float:
        return self.value_of(self._least_code)

    @property
    def _least_code(self) -> int:
        return 1 << self.mantissa_bits if self.flush_subnormals else int(self.has_zero)

    @property
    def smallest_normal(self) -> float:
        normal = math.ldexp(2, self.min_exponent - 1) if self.min_exponent < 1024 else math.inf
        return max(normal, self.min_positive)

    @cached_property
    def extent(self) -> Extent:
        return Extent(self.precision, self.min_exponent - self.mantissa_bits, self.max_exponent + 1)

    @property
    def unclamped_range(self) -> tuple[float, float]:
        # A tie goes to the even code, which lies outside the range if the last one is odd.
        midpoint = self.max + self._step_above(self.max) / 2
        highest = math.nextafter(midpoint, 0) if self.max_code % 2 else midpoint
        return -highest if self.signed else self.min, highest

    def _step_above(self, value: float) -> float:
        return math.ldexp(1, max(math.frexp(value)[1] - 1, self.min_exponent) - self.mantissa_bits)

    def value_of(self, code: int) -> float:
        magnitude = code & self.magnitude_mask
        sign = -1.0 if code > self.magnitude_mask else 1.0
        if magnitude > self.max_code:
            return sign * math.inf if self.has_infinity and magnitude == self.max_code + 1 else math.nan
        if magnitude < self._least_code:
            zero = sign * 0.0 if self.has_negative_zero else 0.0
            return math.nan if code == self.nan_code else zero
        field, fraction = divmod(magnitude, 1 << self.mantissa_bits)
        significand = fraction + (1 << self.mantissa_bits if field or not self.subnormals else 0)
        return sign * math.ldexp(significand, max(field - self.bias, self.min_exponent) - self.mantissa_bits)

    def nearest(self, number: float) -> float:
        magnitude = abs(number)
        if magnitude < self.min_positive:
            is_zero = self.flush_subnormals or (self.has_zero and 2 * magnitude <= self.min_positive)
            return math.copysign(0.0 if is_zero else self.min_positive, number)
        binade = magnitude.bit_length() if isinstance(magnitude, int) else math.frexp(magnitude)[1]
        exponent = max(binade - 1, self.min_exponent)
        steps = Fraction(magnitude) / Fraction(2) ** (exponent - self.mantissa_bits)
        code = round(steps + ((exponent + self.bias - 1) << self.mantissa_bits))
        return math.copysign(self.value_of(code), number)

    def _has_all(self, other: Format) -> bool:
        reaches_down = self.min_positive <= other.min_positive and self.has_zero >= other.has_zero
        return (reaches_down and other.extent.is_within(self.extent)) or super()._has_all(other)


def is_narrow(format: Format) -> bool:
    """Whether float32 holds a real format with so many bits to spare that it can be computed there."""
    return format.resolution <= 11 and FloatFormat(8, 23).holds(format)
