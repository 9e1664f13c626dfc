"""Codes as unsigned keys that are ordered as their values are, with NaN last.

No two codes share a key, but for the bytes that all stand for True.
"""

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format
from anyfloat.ir import Value


def _top(format: FloatFormat) -> int:
    """The largest magnitude's code that is not NaN."""
    return format.max_code + format.has_infinity


def key_of(format: Format, code: Value) -> Value:
    """The sort key of a code. Negative NaNs wrap round to the top, and -0 comes before 0."""
    if format.kind == "b":
        return ir.minimum(code, 1)
    sign = 1 << (format.bits - 1)
    every = (1 << format.bits) - 1
    if not isinstance(format, FloatFormat) or not format.signed:
        return code ^ sign if format.kind == "i" else code
    if format.nan_code == sign:
        return ir.select(code == sign, every, ir.select(code > sign, every - code, code + (sign - 1)))
    return ir.select(code >= sign, _top(format) + sign - code, code + (_top(format) + 1)) & every


def code_of(format: Format, key: Value) -> Value:
    sign = 1 << (format.bits - 1)
    every = (1 << format.bits) - 1
    if not isinstance(format, FloatFormat) or not format.signed:
        return key_of(format, key)
    if format.nan_code == sign:
        return ir.select(key == every, sign, ir.select(key < sign - 1, every - key, key - (sign - 1)))
    positive = (key - (_top(format) + 1)) & every
    return ir.select(positive < sign, positive, (_top(format) + sign - key) & every)


def reversed_key(format: Format, key: Value) -> Value:
    """A key that sorts the numbers in descending order, with NaN still last."""
    last = (1 << format.bits) - 1
    if isinstance(format, FloatFormat):
        if format.nan_code == format.magnitude_mask + 1:
            last -= 1
        else:
            last = 2 * _top(format) + 1 if format.signed else _top(format)
    return ir.select(key <= last, last - key, key)


def tied(format: Format, key: Value) -> Value:
    """A key under which both zeros tie, and so do all NaNs."""
    if not isinstance(format, FloatFormat) or format.nan_code == format.magnitude_mask + 1:
        return key
    top = _top(format)
    key = ir.select(key == top, top + 1, key) if format.signed and format.has_zero else key
    return ir.select(key > (2 * top + 1 if format.signed else top), (1 << format.bits) - 1, key)
