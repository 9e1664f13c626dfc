"""Expected codes and values from gfloat, with the contract's rules where gfloat has none."""

import gfloat
import numpy as np

from anyfloat.formats import FloatFormat
from tests.support import open_formats

MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}


def gfloat_format(format):
    """The same format in gfloat's terms, from the constructor's parameters alone."""
    one_nan = {"fn": 1, "finite": 0}.get(format.specials, 0 if format.signed else 1)
    return gfloat.FormatInfo(
        format.name,
        format.signed + format.exponent_bits + format.mantissa_bits,
        format.mantissa_bits + 1,
        bias=format.bias,
        is_signed=format.signed,
        domain=gfloat.Domain.Extended if format.specials in ("ieee", "p3109") else gfloat.Domain.Finite,
        has_nz=format.signed and format.specials not in ("fnuz", "p3109"),
        num_high_nans=2**format.mantissa_bits - 1 if format.specials == "ieee" else one_nan,
        has_subnormals=format.subnormals,
        is_twos_complement=False,
    )


def unflushed(format):
    options = {key: getattr(format, key) for key in ("bias", "specials", "subnormals", "signed")}
    return FloatFormat(format.exponent_bits, format.mantissa_bits, **options)


def _flushed(format, values):
    zero = np.copysign(0.0, values) if gfloat_format(format).has_nz else 0.0
    return np.where(np.abs(values) < 2.0 ** (1 - format.bias), zero, values)


def decode(format, codes):
    if not isinstance(format, FloatFormat):
        return open_formats.decode(format, codes)
    if format.flush_subnormals:
        return _flushed(format, decode(unflushed(format), codes))
    info = gfloat_format(format)
    return np.array([gfloat.decode_float(info, int(code)).fval for code in codes], np.float64)


def rounded(format, values, mode="nearest_even", saturate=None):
    """float64 `values` after a cast to a float format, as float64."""
    if not isinstance(format, FloatFormat):
        return open_formats.rounded(format, np.asarray(values, np.float64), mode, saturate)
    if format.flush_subnormals:
        return rounded(unflushed(format), _flushed(format, np.asarray(values, np.float64)), mode, saturate)
    info, values = gfloat_format(format), np.asarray(values, np.float64)
    has_infinity = info.domain == gfloat.Domain.Extended
    clamps = not has_infinity if saturate is None else saturate or not (has_infinity or info.num_nans)
    inputs = np.abs(values) if not format.signed else values
    negligible = gfloat.decode_float(info, 1).fval * 2.0**-60  # gfloat's scaling underflows far below this
    inputs = np.where((inputs != 0) & (np.abs(inputs) < negligible), np.copysign(negligible, inputs), inputs)
    if mode == "odd":
        return _to_odd(format, values, clamps, saturate)
    with np.errstate(all="ignore"):
        # gfloat's array version counts in int16 for narrow formats unless it is told of random bits.
        result = np.array(
            gfloat.round_ndarray(info, np.atleast_1d(inputs), MODES[mode], clamps, srnumbits=32)
        )
    result = result.reshape(values.shape)
    if not format.subnormals:
        result = _below_smallest(info, inputs, result, mode)
    if not format.signed:
        negative = info.min if not info.num_nans or (saturate and info.has_zero) else np.nan
        result = np.where(values < 0, negative, result)
    return result if info.num_nans else np.where(np.isnan(values), info.max, result)


def _below_smallest(info, values, result, mode):
    """Without subnormals, gfloat rounds tiny numbers to values that the format does not have."""
    smallest, magnitude = gfloat.decode_float(info, int(info.has_zero)).fval, np.abs(values)
    away = {
        "nearest_even": magnitude > smallest / 2,
        "nearest_away": magnitude >= smallest / 2,
        "toward_zero": False,
        "up": values > 0,
        "down": values < 0,
    }[mode]
    tiny = np.copysign(np.where(away | np.bool_(not info.has_zero), smallest, 0.0), values)
    return np.where(magnitude < smallest, tiny if info.has_nz else tiny + 0.0, result)


def _to_odd(format, values, clamps, saturate):
    """Of the two neighbours, the one with the odd code. Finite numbers never overflow."""
    down, up = (rounded(format, values, mode, True) for mode in ("down", "up"))
    with np.errstate(all="ignore"):
        exponent = np.maximum(np.frexp(down)[1] - 1, format.subnormals - format.bias)
        steps = np.ldexp(np.abs(down), format.mantissa_bits - exponent)
        is_odd = (down != 0) & ((steps if format.mantissa_bits else exponent + format.bias) % 2 == 1)
    result = np.where(is_odd, down, up)
    is_special = ~np.isfinite(values) | ((values < 0) & (not format.signed))
    return np.where(is_special, rounded(format, values, "toward_zero", clamps and saturate), result)


def sample_codes(format, generator, limit=1 << 16):
    """Every code, or for a wider format those at each binade's ends and a random sample."""
    if 1 << format.bits <= limit:
        return np.arange(1 << format.bits, dtype=np.uint64)
    low_bits = getattr(format, "mantissa_bits", format.bits - 8)
    starts = [start << low_bits for start in range(1 << (format.bits - low_bits))]
    edges = [(start + step) % (1 << format.bits) for start in starts for step in (-2, -1, 0, 1, 2)]
    drawn = generator.integers(0, 1 << format.bits, 4000, dtype=np.uint64)
    return np.concatenate([np.array(edges, np.uint64), drawn])


def hard_inputs(format, source, generator):
    """Values of the NumPy float `source`: the format's own, its midpoints, and the neighbours of both."""
    if not isinstance(format, FloatFormat):
        with np.errstate(all="ignore"):
            return _with_neighbours(open_formats.hard_inputs(format, generator).astype(source))
    info = gfloat_format(format)
    codes = sample_codes(format, generator)
    codes = codes[codes < (1 << (format.bits - format.signed)) - 1]
    low, high = decode(format, codes), decode(format, codes + np.uint64(1))
    step = 2.0 ** (info.emax - format.mantissa_bits)
    with np.errstate(all="ignore"):
        edges = [0, info.max, info.max + step / 2, info.max + step, info.max * 3, np.inf, np.nan]
        limits = np.finfo(source)
        extremes = [limits.max, limits.tiny, limits.smallest_subnormal, limits.tiny / 3]
        tiny = np.nanmin(high) * np.array([0.25, 0.5, 0.75, 0.9, 2.0**-40])
        points = np.concatenate([low, low + (high - low) / 2, edges, extremes, tiny]).astype(source)
        return _with_neighbours(points)


def _with_neighbours(points):
    source = points.dtype.type
    points = np.concatenate([points, np.nextafter(points, source(np.inf)), np.nextafter(points, source(0))])
    return np.concatenate([points, -points])


def random_formats(count, seed):
    """User-defined formats of all kinds."""
    generator, formats = np.random.default_rng(seed), []
    while len(formats) < count:
        is_wide = generator.random() < 0.3
        exponent_bits = int(generator.integers(2, 12 if is_wide else 9))
        options = {
            "bias": None if generator.random() < 0.5 else int(generator.integers(-8, 2**exponent_bits + 8)),
            "specials": str(generator.choice(["ieee", "fn", "fnuz", "p3109", "finite"])),
            "subnormals": bool(generator.random() < 0.75),
            "signed": bool(generator.random() < 0.8),
        }
        try:
            formats.append(
                FloatFormat(exponent_bits, int(generator.integers(0, 53 if is_wide else 7)), **options)
            )
        except ValueError:
            continue
    return formats


def assert_same(got, expected, inputs=None):
    """Equal values, with NaN equal to NaN and the signs of zeros told apart."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    wrong = ~(
        ((got == expected) & (np.signbit(got) == np.signbit(expected))) | (np.isnan(got) & np.isnan(expected))
    )
    shown = "" if inputs is None else f" for {np.asarray(inputs)[wrong][:5].tolist()}"
    assert not wrong.any(), (
        f"{wrong.sum()} wrong: {got[wrong][:5].tolist()}, not {expected[wrong][:5].tolist()}{shown}"
    )
