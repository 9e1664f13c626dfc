"""Python numbers as kernel arguments. Their values never reach a plan, so a new one compiles nothing."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from anyfloat.errors import RangeError
from anyfloat.formats import DEFAULTS, Format, real_part
from anyfloat.runtime.plans import Converter


class Double(float):
    """A Python number that enters a comparison as a float64, because the tensor's format cannot hold it."""


#: The types of number that an operand can be, with the format that each has when it meets no tensor.
SCALAR_FORMATS: dict[type, Format] = {**DEFAULTS, Double: DEFAULTS[float]}
_EXACT_INTEGERS = 1 << 53


@cache
def converter(op: str, held: Format, wide: Format) -> Converter:
    """From a number to the fields of the machine format `wide`, by way of the format `held`.

    An integer must fit `held`. A float is rounded to it if it lies within its range.
    """
    if wide.kind == "c":
        part = converter(op, real_part(held), real_part(wide))
        return lambda number: (*part(number.real), *part(number.imag))
    if wide.is_float:
        return _float_converter(held, wide)
    if held.is_integer:
        return _integer_converter(op, held)
    return lambda number: (int(bool(number)),)


def _integer_converter(op: str, format: Format) -> Converter:
    low = format.min
    high = format.max

    def convert(number: int) -> tuple[int]:
        if not low <= number <= high:
            shown = number if number.bit_length() < 200 else f"of {number.bit_length()} bits"
            raise RangeError(
                f"{op}: the Python integer {shown} does not fit {format}, which holds {low} to {high}; "
                "use a wider format"
            )
        return (number,)

    return convert


def _float_converter(held: Format, wide: Format) -> Callable[[Any], tuple[float]]:
    # Packing the argument block rounds a float to `wide`, but refuses one that would overflow.
    overflow = (1 << wide.extent.highest) - (1 << (wide.extent.highest - 1 - wide.precision))

    def convert(number: Any) -> tuple[float]:
        if (
            held is wide
            and -(limit := overflow if type(number) is float else _EXACT_INTEGERS) < number < limit
        ):
            return (number,)
        if held.min <= number <= held.max:
            return (held.nearest(number),)
        if not overflow <= abs(number) < math.inf:
            return (number,)
        beyond = wide.max if held.codec == "posit" else math.inf  # An infinity would be stored as NaR.
        return (beyond if number > 0 else -beyond,)

    return convert
