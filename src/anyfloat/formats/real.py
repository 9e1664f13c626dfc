"""What the formats share whose codes each stand for one real number: floats, posits, fixed point, tables."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache

from anyfloat.errors import FormatError
from anyfloat.formats.base import Format

#: `Format` answers these as bool does, so a real format that left one out would give wrong results.
_REQUIRED = (
    "codec",
    "bits",
    "max",
    "min",
    "min_positive",
    "precision",
    "extent",
    "value_of",
    "nearest",
    "_describe",
)


class RealFormat(Format):
    """The base of a new class of formats, which defines all of `_REQUIRED`, and any `has_` that differs."""

    is_float = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if missing := [name for name in _REQUIRED if getattr(cls, name) is getattr(Format, name)]:
            raise FormatError(f"{cls.__name__}: a class of real formats must define {', '.join(missing)}")

    @property
    def eps(self) -> float:
        """The step from 1 upwards."""
        return 2.0 ** (1 - self.precision)

    @property
    def smallest_normal(self) -> float:
        return self.min_positive

    @property
    def unclamped_range(self) -> tuple[float, float]:
        return self.min, self.max

    def holds(self, other: Format) -> bool:
        return other is self or _holds(self, other)

    def _has_all(self, other: Format) -> bool:
        """Whether it has each finite value of a format whose range it spans."""
        return all(self.nearest(value) == value for value in _hardest_values(other))

    def _hardest_values(self) -> Iterator[float]:
        """Values that another format cannot have without all the others, if its binades are evenly spaced.

        They are the ends, and the first two of each binade.
        """
        yield from (self.min, self.max, self.nearest(max(self.min, 0)))
        for exponent in reversed(range(self.extent.lowest, self.extent.highest)):
            if self.min_positive <= (power := math.ldexp(1, exponent)) <= self.max:
                first = self.nearest(power)
                for value in (first, min(first + self._step_above(first), self.max)):
                    yield from (value, -value) if -value >= self.min else (value,)
        if self.min_positive <= self.max:
            yield self.min_positive

    def _step_above(self, value: float) -> float:
        """The distance from a positive value to the next. It is doubled until rounding leaves the value."""
        step = math.ldexp(1, self.extent.lowest)
        while value + step < self.max and self.nearest(value + step) == value:
            step *= 2
        return self.nearest(min(value + step, self.max)) - value


@cache
def _holds(format: RealFormat, other: Format) -> bool:
    return format._spans(other) and format._has_all(other)


def _hardest_values(format: Format) -> Iterator[float]:
    if isinstance(format, RealFormat):
        return format._hardest_values()
    powers = (1 << exponent for exponent in range(format.bits))
    numbers = (sign * (power + step) for power in powers for step in (-1, 0, 1) for sign in (1, -1))
    return (number for number in numbers if format.min <= number <= format.max)
