"""Codes as unsigned keys that are ordered as their values are, with NaN last.

No two codes share a key, but for the bytes that all stand for True. A float's keys come from its sign and
magnitude, and those of a format in two's complement from a rotation. Any other format's are looked up.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from anyfloat import ir
from anyfloat.errors import FormatError
from anyfloat.formats import FloatFormat, Format
from anyfloat.ir import Value
from anyfloat.numerics.codecs.decoding import code_values
from anyfloat.numerics.lookup import lookup

#: The codecs whose keys are computed from the bits of a code.
_COMPUTED = ("bool", "integer", "float", "posit", "fixed")
_MOST_LOOKED_UP_BITS = 16


class _Order(NamedTuple):
    """A format's keys by code, its codes by key, and for each key the first of those that tie with it."""

    keys: np.ndarray[Any, Any]
    codes: np.ndarray[Any, Any]
    ties: np.ndarray[Any, Any]
    #: The key of the largest value that is not NaN.
    last: int


@cache
def _order(format: Format) -> _Order:
    if format.bits > _MOST_LOOKED_UP_BITS:
        raise FormatError(
            f"the codec {format.codec!r} has no sort keys, and {format} has too many codes to list; "
            "add its keys to numerics/codecs/keys.py"
        )
    values = code_values(format)
    codes = np.lexsort((~np.signbit(values), values))
    ascending = values[codes]
    last = int((~np.isnan(values)).sum()) - 1
    return _Order(np.argsort(codes), codes, np.searchsorted(ascending, ascending), last)


def _top(format: FloatFormat) -> int:
    """The largest magnitude's code that is not NaN."""
    return format.max_code + format.has_infinity


def _every(format: Format) -> int:
    return (1 << format.bits) - 1


def _rotation(format: Format) -> int:
    """What takes the code of the lowest value round to 0, where codes are ordered as integers are."""
    is_signed = format.min < 0
    return (1 << (format.bits - 1)) - (format.codec == "posit") if is_signed else 0


def key_of(format: Format, code: Value) -> Value:
    """The sort key of a code. Negative NaNs wrap round to the top, and -0 comes before 0."""
    if format.kind == "b":
        return ir.minimum(code, 1)
    sign = 1 << (format.bits - 1)
    every = _every(format)
    if format.codec not in _COMPUTED:
        return lookup(_order(format).keys, code & every, code.type.scalar)
    if not isinstance(format, FloatFormat) or not format.signed:
        return (code + _rotation(format)) & every
    if format.nan_code == sign:
        return ir.select(code == sign, every, ir.select(code > sign, every - code, code + (sign - 1)))
    return ir.select(code >= sign, _top(format) + sign - code, code + (_top(format) + 1)) & every


def code_of(format: Format, key: Value) -> Value:
    sign = 1 << (format.bits - 1)
    every = _every(format)
    if format.codec not in _COMPUTED:
        return lookup(_order(format).codes, key & every, key.type.scalar)
    if not isinstance(format, FloatFormat) or not format.signed:
        return (key - _rotation(format)) & every
    if format.nan_code == sign:
        return ir.select(key == every, sign, ir.select(key < sign - 1, every - key, key - (sign - 1)))
    positive = (key - (_top(format) + 1)) & every
    return ir.select(positive < sign, positive, (_top(format) + sign - key) & every)


def last_key(format: Format) -> int:
    """The key of the largest value that is not NaN."""
    if format.codec not in _COMPUTED:
        return _order(format).last
    if isinstance(format, FloatFormat) and format.nan_code != format.magnitude_mask + 1:
        return 2 * _top(format) + 1 if format.signed else _top(format)
    return _every(format) - format.has_nan


def reversed_key(format: Format, key: Value) -> Value:
    """A key that sorts the numbers in descending order, with NaN still last."""
    last = last_key(format)
    return ir.select(key <= last, last - key, key)


def tied(format: Format, key: Value) -> Value:
    """A key under which equal values tie, as both zeros do, and so do all NaNs."""
    if format.codec not in _COMPUTED:
        return lookup(_order(format).ties, key, key.type.scalar)
    if not isinstance(format, FloatFormat) or format.nan_code == format.magnitude_mask + 1:
        return key
    top = _top(format)
    key = ir.select(key == top, top + 1, key) if format.signed and format.has_zero else key
    return ir.select(key > last_key(format), _every(format), key)
