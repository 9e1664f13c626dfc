"""Block formats in NumPy, from the definitions of the scale rules."""

import itertools
import math
from fractions import Fraction

import numpy as np

import anyfloat as af
from tests.support import exact, oracle
from tests.support.values import arithmetic_type


def quantized(values, format, axes=None, rule=None, mode=None):
    """The codes, the scales and the values that they stand for, all as float64."""
    tile = format.block_size if isinstance(format.block_size, tuple) else (format.block_size,)
    lengths = [1] * values.ndim
    for axis, length in zip(axes or range(-len(tile), 0), tile, strict=True):
        lengths[axis] = length or values.shape[axis]
    counts = [-(-size // length) for size, length in zip(values.shape, lengths, strict=True)]
    codes, spread, scales = np.empty(values.shape), np.empty(values.shape), np.empty(counts)
    whole, unrounded = tensor_scale(values, format, rule), np.empty(values.shape, np.float32)
    rule, mode = rule or format.scale_rule, mode or format.rounding
    for index in itertools.product(*map(range, counts)):
        block = tuple(slice(n * length, (n + 1) * length) for n, length in zip(index, lengths, strict=True))
        if rule in ("absmax", "signed"):
            unrounded[block] = scale = _unrounded_scale(values[block], format, rule)
            scales[index] = oracle.rounded(format.scale, float(scale))
        else:
            scales[index] = _scale(float(_magnitudes(values[block], format).max()) / whole, format, rule)
        spread[block] = scales[index] * whole * format.element_scale
    with np.errstate(all="ignore"):
        if rule in ("absmax", "signed"):
            codes = _by_reciprocal(values.astype(np.float32), unrounded, format, rule, mode)
        else:
            codes = _elements(values / spread, format.element, mode)
        # With a tensor scale, a value is the product as the arithmetic type rounds it.
        wide = arithmetic_type(format) if format.tensor_scale else np.float64
        return codes, scales, (codes * spread).astype(wide)


def _magnitudes(values, format):
    """Negative values count for more where the elements reach less far on that side."""
    lowest, highest = format.element.min, format.element.max
    weight = highest / -lowest if -highest < lowest < 0 else 1
    return np.where(values < 0, -values * weight, np.abs(values))


def tensor_scale(values, format, rule=None):
    """It takes the largest finite magnitude to the largest element of the block with the largest scale."""
    largest = float(_magnitudes(values[np.isfinite(values)], format).max(initial=0))
    if format.tensor_scale is None or largest == 0:
        return 1.0
    top = (
        format.scale.max if (rule or format.scale_rule) == "nearest" else 2.0 ** _floor_log2(format.scale.max)
    )
    reach = format.element.max * format.element_scale * (top if af.finfo(format.scale).nmant else 1)
    return _within(largest / reach, format.tensor_scale)


def _within(number, format):
    return float(oracle.rounded(format, max(number, af.finfo(format).smallest_subnormal), saturate=True))


def _floor_log2(number):
    return math.frexp(number)[1] - 1


def _scale(largest, format, rule):
    element, top = format.element, format.element.max * format.element_scale
    if not math.isfinite(largest):
        return float(oracle.rounded(format.scale, math.nan))
    if rule == "nearest" or largest == 0:
        return _within(largest / top, format.scale)
    exponent = _floor_log2(largest) - _floor_log2(top)
    if rule == "ceil":
        exponent += largest > 2.0 ** _floor_log2(largest)
    elif rule == "rceil":
        exponent += Fraction(largest) > Fraction(top) * Fraction(2) ** exponent
    elif rule == "even":
        digits = af.finfo(element).nmant + 1 if element.kind == "f" else element.max.bit_length()
        exponent += round(math.ldexp(math.frexp(largest)[0], digits)) == 2**digits
    return _within(math.ldexp(1, min(exponent, _floor_log2(format.scale.max))), format.scale)


def _unrounded_scale(block, format, rule):
    """As in llama.cpp's quantize_row_q8_0_ref and quantize_row_q4_0_ref."""
    with np.errstate(over="ignore"):
        block = block.astype(np.float32).ravel()
    if not np.isfinite(block).all():
        return math.nan
    extreme = block[np.abs(block).argmax()]
    extreme, end = (extreme, format.element.min) if rule == "signed" else (abs(extreme), format.element.max)
    scale = extreme / (end * format.element_scale)
    overflows = not np.isfinite(oracle.rounded(format.scale, float(scale), saturate=False))
    return math.copysign(format.scale.max, scale) if overflows else scale


def _by_reciprocal(values, scales, format, rule, mode):
    reciprocals = np.where(scales == 0, 0, 1 / scales)
    is_stored = af.finfo(format.scale).smallest_subnormal < 2.0**-127
    quotients = np.where(np.isinf(reciprocals) & is_stored, values / scales, values * reciprocals)
    quotients, least = quotients / format.element_scale, format.element.min
    is_lost = np.isinf(reciprocals) & (not is_stored)
    if rule == "signed" and mode == "nearest_away":
        quotients = np.where(is_lost, least, np.floor(quotients + np.float32(0.5 - least)) + least)
    else:
        quotients = np.where(is_lost, 0, quotients)
    return _elements(quotients.astype(np.float64), format.element, mode)


def _elements(quotients, element, mode):
    if element.kind == "f":
        return oracle.rounded(element, quotients, mode, saturate=True)
    clipped = np.clip(np.nan_to_num(quotients), element.min, element.max)
    return np.reshape([float(exact.to_whole(Fraction(each), mode)) for each in clipped.flat], clipped.shape)
