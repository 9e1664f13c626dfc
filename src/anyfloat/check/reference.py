"""Decoding and rounding on the host, with no generated kernel.

Codes are decoded by NumPy or ml_dtypes where those have the format, and otherwise by its record.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyfloat.formats import Format, numpy_dtype

Array = NDArray[Any]


def packed(codes: Array, format: Format) -> Array:
    """The bytes that store some codes."""
    if format.bits >= 8:
        return codes.astype(f"u{format.storage_bits // 8}").view(np.uint8)
    bits = np.unpackbits(codes.astype(np.uint8)[:, None], axis=1, count=format.bits, bitorder="little")
    return np.packbits(bits, bitorder="little")


def unpacked(data: Array, format: Format) -> Array:
    """The codes that some bytes store."""
    if format.bits >= 8:
        return data.view(f"u{format.storage_bits // 8}")
    bits = np.unpackbits(data, bitorder="little").reshape(-1, format.bits)
    return np.packbits(bits, axis=1, bitorder="little")[:, 0]


def decoded(codes: Array, format: Format) -> Array:
    """The values of a real format's codes, in float64."""
    dtype = numpy_dtype(format)
    if dtype is None:
        return np.array([format.value_of(code) for code in codes.tolist()], np.float64)
    return codes.astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)


@cache
def ladder(format: Format) -> tuple[Array, Array]:
    """The finite values of a format of at most 16 bits in ascending order, and whether each code is odd.

    Each end has one more step, where a larger exponent would put it. To round there is to overflow.
    """
    codes = np.arange(1 << format.bits)
    values = decoded(codes, format)
    is_finite = np.isfinite(values)
    steps, firsts = np.unique(values[is_finite], return_index=True)
    is_odd = codes[is_finite][firsts] % 2 == 1
    return np.pad(steps, 1, "reflect", reflect_type="odd"), np.pad(is_odd, 1, "reflect")


def _on_ladder(values: Array, format: Format, mode: str) -> Array:
    steps, is_odd = ladder(format)
    values = np.clip(values, np.nextafter(steps[0], np.inf), np.nextafter(steps[-1], -np.inf))
    place = np.searchsorted(steps, values, side="right") - 1
    below = steps[place]
    above = steps[place + 1]
    middle = (below + above) / 2
    goes_up = {
        "nearest_even": (values > middle) | ((values == middle) & is_odd[place]),
        "nearest_away": (values > middle) | ((values == middle) & (values > 0)),
        "toward_zero": values < 0,
        "up": True,
        "down": False,
        "odd": ~is_odd[place],
    }[mode]
    return np.where(goes_up & (values != below), above, below)


def _nearest(values: Array, format: Format) -> Array:
    """Round to nearest in a format that is too wide for a ladder, or whose ties are not at its midpoints."""
    if (dtype := numpy_dtype(format)) is not None:
        return values.astype(dtype).astype(np.float64)
    inside = np.vectorize(format.nearest, [np.float64])(np.clip(values, format.min, format.max))
    lowest, highest = format.unclamped_range
    return np.where((values < lowest) | (values > highest), values * np.inf, inside)


def rounded(values: Array, format: Format, mode: str = "nearest_even") -> Array:
    """What a cast to a float format gives. Other modes need one of NumPy's or ml_dtypes' of up to 16 bits."""
    finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
    if format.bits <= 16 and numpy_dtype(format) is not None:
        result = _on_ladder(finite, format, mode)
    else:
        assert mode == "nearest_even"
        result = _nearest(finite, format)
    result = np.where(np.isinf(values), values, result)
    if format.has_infinity:
        result = np.where(np.abs(result) > format.max, result * np.inf, result)
    else:
        result = np.clip(result, format.min, format.max)
    is_lost = np.isnan(values)
    if format.codec == "posit":
        is_lost |= np.isinf(values)
    if format.min > 0:
        is_lost |= values < 0
    result = np.where(result == 0, np.copysign(0, values) if format.has_negative_zero else 0, result)
    return np.where(is_lost, np.nan if format.has_nan else format.max, result)


def ulp(values: Array, format: Format) -> Array:
    """The spacing of an IEEE 754 format's numbers at some values."""
    _, exponents = np.frexp(np.maximum(np.abs(values), format.min_positive))
    spacing: Array = np.maximum(np.ldexp(1.0, exponents - format.precision), format.min_positive)
    return spacing
