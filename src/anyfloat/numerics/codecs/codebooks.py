"""Encoding to a table: a binary search among the numbers at which rounding passes from a value to the next.

Floats are compared as integer keys, in which -0 comes just before 0.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyfloat import ir
from anyfloat.formats import TableFormat
from anyfloat.ir import Value
from anyfloat.numerics import floats
from anyfloat.numerics.codecs.rounding import Rounding
from anyfloat.numerics.lookup import lookup

Array: TypeAlias = np.ndarray[Any, Any]


class _Steps(NamedTuple):
    """The results of rounding from the lowest up, and what parts each from the next.

    Where an end overflows, there is one more, whose value is where the table would have gone on.
    """

    codes: Array
    values: Array
    #: The least float64 that gives the next result.
    thresholds: Array
    #: Whether the next result is given at a midpoint, or in a directed mode anywhere between the two.
    goes_up: Array


def encode(format: TableFormat, x: Value, rounding: Rounding) -> Value:
    is_stochastic = rounding.mode == "stochastic"
    steps = _steps(format, "down" if is_stochastic else rounding.mode, rounding.saturate, is_stochastic)
    bits = x.bitcast(x.type.signed)
    key = bits ^ ((bits >> (x.type.bits - 1)) & ((1 << (x.type.bits - 1)) - 1))
    if rounding.tail is not None:  # The number lies strictly between this key's float and the next.
        assert x.type.scalar is ir.f64
        key = key - ((rounding.tail != 0) & floats.sign_bit(x)).convert(key.type)
    rank = _search(_keys(_rounded_up(steps.thresholds, x.type)), key)
    if is_stochastic:
        last = len(steps.values) - 1
        below, above = (lookup(steps.values, ir.minimum(rank + n, last), ir.f64) for n in (0, 1))
        rank = ir.minimum(rank + rounding.goes_up(x.convert(ir.f64), below, above).convert(ir.u32), last)
    elif rounding.tail is not None and len(steps.thresholds):
        rank = _settled(steps, rank, key, rounding)
    code = _code_at(steps.codes, rank)
    invalid = format.code_of(math.nan)
    return ir.select(ir.is_nan(x), int(format.ascending_codes[-1]) if invalid is None else invalid, code)


def _code_at(codes: Array, rank: Value) -> Value:
    return rank if np.array_equal(codes, np.arange(len(codes))) else lookup(codes, rank, ir.u32)


def _search(thresholds: Array, key: Value) -> Value:
    """How many of some ascending thresholds are at most a key. A NaN's may pass them all, and no more."""
    depth = len(thresholds).bit_length()
    padded = np.pad(
        thresholds, (0, (1 << depth) - len(thresholds)), constant_values=np.iinfo(thresholds.dtype).max
    )
    # Each level of the search lies together, so that the first few fit registers.
    levels = [padded[(1 << height) - 1 :: 2 << height] for height in reversed(range(depth))]
    tree = np.concatenate([padded[-1:], *levels])
    rank = ir.constant(0, ir.u32.vector(key.lanes))
    for level in range(depth):
        threshold = lookup(tree, rank, key.type.scalar, range(1 << level, 2 << level))
        rank = (rank << 1) + (key >= threshold).convert(ir.u32)
    return ir.minimum(rank, len(thresholds))


def _settled(steps: _Steps, rank: Value, key: Value, rounding: Rounding) -> Value:
    """The rank of an inexact number, which may pass a threshold that its truncation falls just short of."""
    assert rounding.tail is not None and rounding.beyond
    own = ir.minimum(rank, len(steps.thresholds) - 1)
    is_close = (rounding.tail != 0) & (key + 1 == lookup(_keys(steps.thresholds), own, ir.i64))
    result = ir.Variable(rank)
    with ir.when(ir.any_lane(is_close), rarely=True):
        goes_up = lookup(steps.goes_up, own, ir.u32) != 0
        if rounding.mode.startswith("nearest"):
            side = rounding.beyond(*(lookup(steps.values / 2, own + n, ir.f64) for n in (0, 1)))
            goes_up = (side > 0) | ((side == 0) & goes_up)
        result.value = rank + (is_close & goes_up).convert(ir.u32)
    return result.value


@lru_cache(maxsize=64)
def _steps(format: TableFormat, mode: str, saturate: bool | None, is_stochastic: bool) -> _Steps:
    codes = format.ascending_codes.tolist()
    values = format.ascending.tolist()
    lowest, highest = (_overflow_code(format, each, saturate) for each in (-math.inf, math.inf))
    if lowest is not None:
        codes.insert(0, lowest)
        values.insert(0, values[0] - format.last_steps[0])
    if highest is not None:
        codes.append(highest)
        values.append(values[-1] + format.last_steps[1])
    is_odd = np.array(codes) % 2 == 1
    if lowest is not None:
        is_odd[0] = ~is_odd[1]
    if highest is not None:
        is_odd[-1] = ~is_odd[-2]
    low = np.array(values[:-1])
    high = np.array(values[1:])
    with np.errstate(all="ignore"):
        goes_up = _directions(mode, low, high, is_odd)
        thresholds = _thresholds(mode, low, high, goes_up)
    # Where the table would have gone on beyond float64, the midpoint may still be within it.
    lowest_kept, highest_kept = format.unclamped_range
    if mode.startswith("nearest") and values[0] == -math.inf:
        thresholds[0] = lowest_kept
    if mode.startswith("nearest") and values[-1] == math.inf:
        thresholds[-1] = math.nextafter(highest_kept, math.inf)
    # A directed mode overflows as soon as it leaves the range, and otherwise only an infinity does.
    if lowest is not None and mode in ("toward_zero", "up", "odd"):
        thresholds[0] = -np.finfo(np.float64).max
        goes_up[0] = True
    if highest is not None and mode in ("toward_zero", "down", "odd") and not is_stochastic:
        thresholds[-1] = math.inf
        goes_up[-1] = False
    thresholds[thresholds == -math.inf] = -np.finfo(np.float64).max
    return _Steps(np.array(codes), np.array(values), thresholds, goes_up)


def _overflow_code(format: TableFormat, infinity: float, saturate: bool | None) -> int | None:
    code = None if saturate else format.code_of(infinity)
    return format.code_of(math.nan) if code is None and saturate is False else code


def _directions(mode: str, low: Array, high: Array, is_odd: Array) -> Array:
    is_high_smaller = np.abs(high) < np.abs(low)
    is_high_even = np.where(is_odd[:-1] == is_odd[1:], is_high_smaller, is_odd[:-1])
    directions: dict[str, Array] = {
        "nearest_even": is_high_even,
        "nearest_away": ~is_high_smaller,
        "toward_zero": is_high_smaller,
        "up": np.ones(len(low), bool),
        "down": np.zeros(len(low), bool),
        "odd": ~is_high_even,
    }
    return directions[mode]


def _thresholds(mode: str, low: Array, high: Array, goes_up: Array) -> Array:
    if mode.startswith("nearest"):
        edges, rest = _midpoints(low, high)
        is_reached = (rest < 0) | ((rest == 0) & goes_up)
    else:
        edges = np.where(goes_up, low, high)
        is_reached = ~goes_up
    thresholds = np.where(is_reached, np.where(edges == 0, -0.0, edges), np.nextafter(edges, math.inf))
    # Between the two zeros, or two values of one magnitude, the number's own sign decides.
    by_sign = (low == -high) & ((low == 0) | (mode in ("nearest_away", "toward_zero")))
    return np.where(by_sign, 0.0, thresholds)


def _midpoints(low: Array, high: Array) -> tuple[Array, Array]:
    """The floats nearest to the midpoints, and numbers with the sign of what they leave out."""
    factor = np.where(np.maximum(np.abs(low), np.abs(high)) > 2.0**1000, 0.5, 1.0)
    first = low * factor
    second = high * factor
    total = first + second
    from_second = total - first
    error = (first - (total - from_second)) + (second - from_second)
    middle = total * (0.5 / factor)
    return middle, np.where(np.isfinite(total), total - middle * (2 * factor) + error, -total)


def _rounded_up(thresholds: Array, type: ir.Type) -> Array:
    with np.errstate(all="ignore"):
        narrow = thresholds.astype(f"f{type.bits // 8}")
        return np.where(narrow < thresholds, np.nextafter(narrow, narrow.dtype.type(math.inf)), narrow)


def _keys(numbers: Array) -> Array:
    bits = numbers.view(f"i{numbers.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
