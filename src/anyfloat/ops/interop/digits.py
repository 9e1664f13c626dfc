"""The shortest decimal that a format reads back as one of its values."""

import math
from bisect import bisect_left
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from functools import cache

from anyfloat.formats import Format

#: So many significant digits tell any two float64 values apart.
_MOST_DIGITS = 17
#: These give the nearer of the two decimals beside a value, and then the other.
_ROUNDINGS = (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING)


def shortest(value: float, reads_back: Callable[[float], bool], *, is_positional: bool) -> float:
    """Of the decimals with the fewest significant digits that read back, the nearest to a value.

    Positional text has room for every digit before the point, so none of those is dropped.
    """
    exact = Decimal.from_float(value)

    @cache
    def of_length(count: int) -> float | None:
        sides = (float(Context(count, rounding, -999, 999, traps=[]).plus(exact)) for rounding in _ROUNDINGS)
        return next((each for each in dict.fromkeys(sides) if each == value or reads_back(each)), None)

    counts = range(max(exact.adjusted() + 1, 1) if is_positional else 1, _MOST_DIGITS)
    first = bisect_left(counts, True, key=lambda count: of_length(count) is not None)
    return of_length(counts.start + first) or value


def rounds_to(format: Format, value: float, number: float) -> bool:
    """Whether a number rounds to a value other than 0, and would even if the format did not end there."""
    if math.isinf(number) or format.nearest(min(max(number, format.min), format.max)) != value:
        return False
    low, high = format.unclamped_range
    if number > high:
        return high == format.max and _is_in_reach(format, value, number)
    if number < low:
        return low == format.min and _is_in_reach(format, value, number)
    is_kept_from_zero = format.has_zero and abs(number) < format.min_positive and format.nearest(value / 4)
    return not is_kept_from_zero or _is_in_reach(format, value, number)


def _is_in_reach(format: Format, end: float, number: float) -> bool:
    """Whether a number past an end would round to it, if the powers of two at that end went on.

    Posits and e8m0 end so. Powers that are a factor of 2 apart meet halfway, and others at a factor of 2 or
    more, which is further than any decimal that is tried.
    """
    ratio = number / end
    inwards = end * 1.75 if ratio < 1 else end / 1.75
    return 0.75 <= ratio <= 1.5 or format.nearest(min(max(inwards, format.min), format.max)) == end
