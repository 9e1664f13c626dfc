"""Exact arithmetic and rounding with fractions, for what float64 cannot be the oracle of."""

import math
from fractions import Fraction

import numpy as np

import anyfloat as af
from tests.support import open_formats, oracle


def to_whole(number, mode):
    """A fraction rounded to an integer."""
    low, high = math.floor(number), math.ceil(number)
    return {
        "nearest_even": round(number),
        "nearest_away": math.floor(abs(number) + Fraction(1, 2)) * (1 if number > 0 else -1),
        "toward_zero": math.trunc(number),
        "up": high,
        "down": low,
        "odd": low if low % 2 else high,
    }[mode]


def square_root(number):
    """A fraction that no format can tell from the root."""
    scaled = number * 4**700
    root = math.isqrt(math.floor(scaled))
    return (root + Fraction(root * root != scaled, 2)) / 2**700


def rounded(format, numbers, mode="nearest_even", saturate=None):
    """Integers, fractions and floats after a cast to a float format, as float64."""
    if not isinstance(format, af.FloatFormat):
        return open_formats.rounded(format, list(numbers), mode, saturate)
    proxies = [each if isinstance(each, float) else _proxy(format, Fraction(each), mode) for each in numbers]
    return oracle.rounded(format, np.array(proxies, np.float64), mode, saturate)


def _proxy(format, number, mode):
    """A float64 that rounds as the number does: rounded to odd if two bits are spare, else the result."""
    if number == 0:
        return 0.0
    exponent = abs(number.numerator).bit_length() - number.denominator.bit_length()
    exponent -= abs(number) < Fraction(2) ** exponent
    step = max(exponent, format.subnormals - format.bias) - format.mantissa_bits
    if format.mantissa_bits <= 50 and step - 2 >= -1074:
        step, mode = step - 2, "odd"
    size = abs(to_whole(number / Fraction(2) ** step, mode)) * Fraction(2) ** step
    return (float(size) if size < 2**1024 else math.inf) * (1 if number > 0 else -1)


def wrapped(format, number):
    """An integer as an integer format or bool keeps it."""
    if format.kind == "b":
        return number != 0
    lowest = -(2 ** (format.bits - 1)) if format.kind == "i" else 0
    return (int(number) - lowest) % 2**format.bits + lowest
