"""Posits, fixed point and tables, decoded and rounded from their definitions with fractions."""

import bisect
import math
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np

import anyfloat as af


def posit_value(bits, es, code):
    """The 2022 standard's formula, which reads a negative posit without negating its bits."""
    digits = f"{code % (1 << bits):0{bits}b}"
    sign = int(digits[0])
    body = digits[1:]
    if "1" not in body:
        return math.nan if sign else 0.0
    run = len(body) - len(body.lstrip(body[0]))
    regime = run - 1 if body[0] == "1" else -run
    rest = body[run + 1 :]
    exponent = int("0" + rest[:es].ljust(es, "0"), 2)
    fraction = int("0" + rest[es:], 2) / 2 ** len(rest[es:])
    return (1 - 3 * sign + fraction) * 2.0 ** ((1 - 2 * sign) * ((regime << es) + exponent + sign))


def decode(format, codes):
    codes = [int(code) for code in codes]
    if isinstance(format, af.PositFormat):
        return np.array([posit_value(format.bits, format.es, code) for code in codes], np.float64)
    if isinstance(format, af.FixedFormat):
        signed = (code - (code >> format.bits - 1 << format.bits) * format.signed for code in codes)
        return np.array([math.ldexp(each, -format.fraction_bits) for each in signed], np.float64)
    return np.array([format.values[code] if code < len(format.values) else math.nan for code in codes])


class _Lazy:
    """A sequence that `bisect` can search."""

    def __init__(self, length, item):
        self._length = length
        self._item = lru_cache(1 << 17)(item)

    def __len__(self):
        return self._length

    def __getitem__(self, place):
        return self._item(place)


@cache
def _ladder(format):
    """The finite values in order, their codes, and where nearest passes from each to the next."""
    half = 1 << format.bits - 1
    if isinstance(format, af.TableFormat):
        firsts = {}
        for code, value in enumerate(format.values.tolist()):
            if math.isfinite(value):
                firsts.setdefault((value, math.copysign(1, value)), code)
        values, codes = [value for value, _ in sorted(firsts)], [firsts[each] for each in sorted(firsts)]
    else:
        is_posit = isinstance(format, af.PositFormat)
        lowest = 1 - half if is_posit else -half * format.signed
        codes = _Lazy(2 * half - is_posit, lambda place: (lowest + place) % (2 * half))
        values = _Lazy(len(codes), lambda place: float(decode(format, [codes[place]])[0]))
        if is_posit:
            return values, codes, lambda place: posit_value(format.bits + 1, format.es, 2 * codes[place] + 1)
    return values, codes, lambda place: (Fraction(values[place]) + Fraction(values[place + 1])) / 2


@cache
def _specials(format):
    values = format.values.tolist() if isinstance(format, af.TableFormat) else []
    has_nan = isinstance(format, af.PositFormat) or any(map(math.isnan, values))
    return has_nan, {each for each in values if math.isinf(each)}


@cache
def _distinct_values(format):
    return sorted(set(_ladder(format)[0]))


def _beyond(format, number, mode, saturate):
    """The result for a number outside the finite values."""
    values, codes, _ = _ladder(format)
    has_nan, infinities = _specials(format)
    is_high = number > values[0]
    place = len(values) - 1 if is_high else 0
    end, infinity = values[place], math.inf if is_high else -math.inf
    is_posit = isinstance(format, af.PositFormat)
    if saturate or not (infinity in infinities or (has_nan and (saturate is False or is_posit))):
        return end
    overflowed = infinity if infinity in infinities else math.nan
    if number == infinity:
        return overflowed
    if is_posit and saturate is None:
        return end
    if not mode.startswith("nearest"):
        return overflowed if mode == ("up" if is_high else "down") else end
    if is_posit:
        return overflowed
    distinct = _distinct_values(format)
    inner = distinct[-2 if is_high else 1] if len(distinct) > 1 else end + (abs(end) or 1)
    excess = 2 * abs(Fraction(number) - Fraction(end)) - abs(Fraction(end) - Fraction(inner))
    is_outward = (end >= 0) == is_high or end == 0
    ties_over = is_outward if mode == "nearest_away" else codes[place] % 2
    return overflowed if excess > 0 or (excess == 0 and ties_over) else end


def round_one(format, number, mode="nearest_even", saturate=None):
    """A float, an integer or a fraction after a cast."""
    values, codes, midpoint = _ladder(format)
    if number != number:
        return math.nan if _specials(format)[0] else values[len(values) - 1]
    if not values[0] <= number <= values[len(values) - 1]:
        return _beyond(format, number, mode, saturate)
    is_negative = number < 0 or (number == 0 and math.copysign(1, number) < 0)
    place = bisect.bisect_right(values, float(number)) - 1  # floats compare far faster than fractions
    while values[place] > number:
        place -= 1
    if values[place] == number:
        return (
            values[place - 1] if is_negative and place and values[place - 1] == 0 == number else values[place]
        )
    low, high = values[place], values[place + 1]
    if isinstance(format, af.PositFormat) and mode.startswith("nearest") and 0 in (low, high):
        return low + high
    by_sign = (low, high) if is_negative else (high, low)
    smaller, larger = (
        by_sign if low == -high and mode.endswith("zero") else sorted((by_sign[1], by_sign[0]), key=abs)
    )
    is_odd = codes[place] % 2, codes[place + 1] % 2
    even, odd = (
        sorted((low, high), key=abs) if is_odd[0] == is_odd[1] else (high, low) if is_odd[0] else (low, high)
    )
    if mode.startswith("nearest") and number != (middle := midpoint(place)):
        return high if number > middle else low
    results = {"nearest_even": even, "nearest_away": larger, "toward_zero": smaller, "odd": odd}
    return (results | {"up": high, "down": low})[mode]


def rounded(format, numbers, mode="nearest_even", saturate=None):
    numbers = np.asarray(numbers, object if isinstance(numbers, list) else np.float64)
    results = [round_one(format, each, mode, saturate) for each in numbers.ravel().tolist()]
    return np.array(results, np.float64).reshape(numbers.shape)


def hard_inputs(format, generator, most=3000):
    """Its values, its midpoints and what lies beyond its ends, as float64."""
    values, _, midpoint = _ladder(format)
    count = len(values) - 1
    places = (
        range(count)
        if count <= most
        else {0, 1, count // 2, count - 1, *generator.integers(0, count, most).tolist()}
    )
    points = [float(each) for place in places for each in (values[place], values[place + 1], midpoint(place))]
    low, high = values[0], values[count]
    steps = (values[min(1, count)] - low, high - values[max(count - 1, 0)])
    ends = [
        each for share in (0, 0.25, 0.5, 1, 9) for each in (low - share * steps[0], high + share * steps[1])
    ]
    return np.array([*points, *ends, 0.0, math.inf, math.nan, 5e-324, 1e-44, 1e38, 1e308])
