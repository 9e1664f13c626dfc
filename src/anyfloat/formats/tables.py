"""Codebooks: formats that list their values."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format
from anyfloat.formats.extents import Extent
from anyfloat.formats.real import RealFormat
from anyfloat.process.locks import cached_property

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

MOST_VALUES = 1 << 16
_LONGEST_LISTING = 48
#: A table whose largest value is so many times the one before has tapered precision, as a takum has.
_TAPERED = 16
#: The tables that this process has made, by the names that end in a digest of their values.
by_digest: dict[str, TableFormat] = {}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class TableFormat(RealFormat):
    """Code i stands for `values[i]`: up to 65,536 float64 numbers in any order, with any infinities and NaN.

    Codes have the fewest bits that can number them. Of equal values, the first is the one that is stored.

    >>> import anyfloat as af
    >>> ternary = af.TableFormat([-1, 0, 1])
    >>> ternary, ternary.bits, af.asarray([0.2, -0.7, 5.0], dtype=ternary).tolist()
    (table[-1,0,1], 2, [0.0, -1.0, 1.0])
    """

    #: The values as little-endian float64, with one bit pattern for NaN.
    data: bytes
    codec = "table"

    def __new__(cls, values: Any) -> Self:
        numbers = _as_floats(values)
        return cls._instance(np.where(np.isnan(numbers), math.nan, numbers).astype("<f8").tobytes())

    @classmethod
    def _instance(cls, *parameters: Any) -> Self:
        table = super()._instance(*parameters)
        by_digest[table.digest_name] = table
        return table

    def _check(self) -> None:
        count = len(self.values)
        if not 1 <= count <= MOST_VALUES:
            raise FormatError(f"TableFormat: a table has 1 to {MOST_VALUES:,} values, and this has {count:,}")
        if not np.isfinite(self.values).any():
            raise FormatError(
                "TableFormat: a table needs a finite value, and this has only NaN or infinities"
            )

    def _describe(self) -> str:
        if len(self.values) < _LONGEST_LISTING // 2:
            listing = ",".join(repr(value).removesuffix(".0") for value in self.values.tolist())
            if len(listing) <= _LONGEST_LISTING:
                return f"table[{listing}]"
        return self.digest_name

    @cached_property
    def digest_name(self) -> str:
        return f"table{self.bits}_{hashlib.sha256(self.data).hexdigest()[:12]}"

    @cached_property
    def values(self) -> Floats:
        """The values by their codes, as a read-only array."""
        return np.frombuffer(self.data, "<f8")

    @cached_property
    def decoded(self) -> Floats:
        """The value of every code. Those beyond the table are never stored, and read as NaN."""
        return np.pad(self.values, (0, (1 << self.bits) - len(self.values)), constant_values=math.nan)

    @cached_property
    def ascending_codes(self) -> Integers:
        """The first code of each finite value, from the lowest up. -0 comes before 0."""
        bits = self.values.view(np.int64)
        firsts = np.unique(np.where(bits < 0, ~(bits & (2**63 - 1)), bits), return_index=True)[1]
        return firsts[np.isfinite(self.values[firsts])].astype(np.int64)

    @cached_property
    def ascending(self) -> Floats:
        return self.values[self.ascending_codes]

    def code_of(self, special: float) -> int | None:
        """The first code of an infinity or of NaN, if there is one."""
        found = np.flatnonzero(np.isnan(self.values) if math.isnan(special) else self.values == special)
        return int(found[0]) if len(found) else None

    @property
    def bits(self) -> int:
        return (len(self.values) - 1).bit_length() or 1

    @property
    def max(self) -> float:
        return float(self.ascending[-1])

    @property
    def min(self) -> float:
        return float(self.ascending[0])

    @cached_property
    def full_scale(self) -> float:
        positive = self.ascending[self.ascending > 0]
        if len(positive) < 3 or positive[-1] / _TAPERED < positive[-2]:
            return self.max
        steps = 1 - positive[:-1] / positive[1:]
        return float(positive[:-1][steps < 2 * steps.min()][-1])

    @cached_property
    def _magnitudes(self) -> Floats:
        """The magnitudes above 0. A table of zeros has none, and gets 1, so that it has limits."""
        nonzero = np.abs(self.ascending[self.ascending != 0])
        return nonzero if len(nonzero) else np.ones(1)

    @cached_property
    def min_positive(self) -> float:
        return float(self._magnitudes.min())

    @cached_property
    def extent(self) -> Extent:
        lowest, highest = _bit_ranges(self._magnitudes)
        return Extent(int((highest - lowest).max()), int(lowest.min()), int(highest.max()))

    @cached_property
    def midpoint_extent(self) -> Extent:
        lowest, highest = _bit_ranges(self.ascending[self.ascending != 0])
        spans = np.maximum(highest[1:], highest[:-1]) - np.minimum(lowest[1:], lowest[:-1])
        own = self.extent
        return Extent(int(spans.max(initial=own.precision)) + 2, own.lowest - 1, own.highest + 1)

    @property
    def precision(self) -> int:
        return self.extent.precision

    @cached_property
    def resolution(self) -> int:
        distinct = np.unique(self.ascending / 2)
        sizes = np.maximum(np.abs(distinct[1:]), np.abs(distinct[:-1]))
        return min(math.ceil(math.log2((sizes / np.diff(distinct)).max(initial=2))), self.precision)

    @property
    def eps(self) -> float:
        distinct = np.unique(self.ascending)
        above = min(max(int(np.searchsorted(distinct, 1.0, "right")), 1), len(distinct) - 1)
        return float(distinct[above] - distinct[above - 1])

    @cached_property
    def has_zero(self) -> bool:
        return bool((self.values == 0).any())

    @cached_property
    def zero_code(self) -> int:
        return self._nearest_code(0.0)

    @cached_property
    def has_negative_zero(self) -> bool:
        return bool(np.signbit(self.values[self.values == 0]).any())

    @cached_property
    def has_infinity(self) -> bool:
        return bool(self._infinities)

    @cached_property
    def _infinities(self) -> set[float]:
        return set(self.values[np.isinf(self.values)].tolist())

    @cached_property
    def has_nan(self) -> bool:
        return bool(np.isnan(self.values).any())

    @cached_property
    def last_steps(self) -> tuple[float, float]:
        """The gaps at the low and the high end. A number overflows half such a gap beyond its end."""
        halves = np.unique(self.ascending / 2).tolist()
        if len(halves) == 1:
            return (abs(self.max) or 1.0,) * 2
        return 2 * (halves[1] - halves[0]), 2 * (halves[-1] - halves[-2])

    @property
    def unclamped_range(self) -> tuple[float, float]:
        low = self.min - self.last_steps[0] / 2
        high = self.max + self.last_steps[1] / 2
        is_low_odd, is_high_odd = self.ascending_codes[[0, -1]] % 2
        return (
            math.nextafter(low, self.min) if is_low_odd else low,
            math.nextafter(high, self.max) if is_high_odd else high,
        )

    def value_of(self, code: int) -> float:
        return float(self.decoded[code])

    def nearest(self, number: float) -> float:
        return self.value_of(self._nearest_code(number))

    def _nearest_code(self, number: float) -> int:
        place = int(np.searchsorted(self.ascending, float(number)))
        codes = self.ascending_codes[max(place - 2, 0) : place + 2].tolist()

        def badness(code: int) -> tuple[Any, ...]:
            value = self.value_of(code)
            is_across = math.copysign(1, value) != math.copysign(1, number)
            distance = abs(Fraction(value) - Fraction(number))
            return distance, not value and is_across, code % 2, abs(value), is_across

        return int(min(codes, key=badness))

    def _spans(self, other: Format) -> bool:
        return super()._spans(other) and 1 << other.bits <= MOST_VALUES

    def _has_all(self, other: Format) -> bool:
        theirs = np.array([other.value_of(code) for code in range(1 << other.bits)], np.float64)
        return bool(np.isin(theirs[np.isfinite(theirs)], self.ascending).all())

    def _hardest_values(self) -> Iterator[float]:
        yield from self.ascending.tolist()


def _bit_ranges(numbers: Floats) -> tuple[Integers, Integers]:
    """For numbers other than 0, the exponent of the lowest bit and one more than that of the highest."""
    significands, highest = np.frexp(np.abs(numbers))
    digits = np.ldexp(significands, 53).astype(np.int64)
    return highest - 54 + np.frexp(digits & -digits)[1], highest


def _as_floats(values: Any) -> Floats:
    try:
        listed = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(listed, str | bytes | dict | set | frozenset):
            raise TypeError
        if hasattr(listed, "__len__") and len(listed) > MOST_VALUES:
            raise FormatError(
                f"TableFormat: a table has 1 to {MOST_VALUES:,} values, and this has {len(listed):,}"
            )
        numbers = [each.item() if hasattr(each, "item") else each for each in listed]
        if not all(isinstance(each, Real) for each in numbers):
            raise TypeError
        return np.array([float(each) for each in numbers], np.float64)
    except FormatError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise FormatError(
            f"TableFormat: values must be a flat sequence of real numbers that float64 holds, "
            f"got {values!r:.80}"
        ) from None
