"""Errors in units of the last place of the machine's floats, and the inputs that provoke them."""

import math

import mpmath
import numpy as np
import pytest

from tests.support.kernels import runnable_targets

SAMPLES = 20_000
each_target = pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
each_type = pytest.mark.parametrize("dtype", ["float32", "float64"])


def widened(x):
    """`x` in a type with at least ten more bits."""
    if np.finfo(x.dtype).bits == 32:
        return x.astype(np.result_type(x, np.float64))
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the oracle for float64 needs a long double that is wider")
    return x.astype(np.result_type(x, np.longdouble))


def ulp(exact, dtype):
    info = np.finfo(dtype)
    _, exponent = np.frexp(np.clip(abs(exact), info.smallest_normal, info.max))
    return np.ldexp(np.ones_like(exact), exponent - 1 - info.nmant)


def assert_within(bound, result, exact, *inputs):
    """Also, a result must be NaN, infinite or a signed zero exactly where the true one is."""
    rounded = exact.astype(result.dtype)
    same = ((result == rounded) & (np.signbit(result) == np.signbit(exact))) | (
        np.isnan(result) & np.isnan(exact)
    )
    special = ~np.isfinite(rounded) | ~np.isfinite(result) | (exact == 0)
    errors = np.where(special, np.where(same, 0, np.inf), abs(result - exact) / ulp(exact, result.dtype))
    at = errors.argmax()
    assert errors[at] <= bound, f"{[x[at] for x in inputs]} gave {result[at]!r}, not {exact[at]!r}"


def assert_same_bits(result, expected):
    """But for the sign and payload of a NaN."""
    words = [np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}") for x in (result, expected)]
    np.testing.assert_array_equal(*words, strict=True)


def any_floats(random, dtype, count=None):
    """Random bits, so every exponent is as likely as any other."""
    return np.frombuffer(random.bytes((count or SAMPLES) * np.dtype(dtype).itemsize), dtype)


def log_uniform(random, dtype, low, high):
    """Numbers of both signs, with sizes between 2^low and 2^high."""
    sizes = np.exp2(random.uniform(low, high, SAMPLES)) * random.uniform(0.99, 1, SAMPLES)
    return (sizes * random.choice([-1, 1], SAMPLES)).astype(dtype)


def neighbours(centres, dtype, reach):
    words = np.array(centres, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (words[:, None] + np.arange(-reach, reach + 1, dtype=words.dtype)).view(dtype).ravel()


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.smallest_normal,
        0.5,
        1,
        1 - info.epsneg,
        1 + info.eps,
        2,
        2.5,
        3,
    ]
    sizes += [1 / info.eps - 0.5, 1 / info.eps + 1, 2 / info.eps - 1, 2 / info.eps, info.max, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


def near_quarter_turns(dtype):
    """For each exponent, the floats nearest to multiples of pi/2, from a continued fraction."""
    info, found = np.finfo(dtype), []
    with mpmath.workprec(1400):
        scaled = int(mpmath.ldexp(2 / mpmath.pi, 1300))
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        larger = 1 << (1300 - exponent)
        smaller, before, mantissa = scaled % larger, 0, 1
        while (following := larger // smaller * mantissa + before) < 2 << info.nmant:
            larger, smaller, before, mantissa = smaller, larger % smaller, mantissa, following
        found += [math.ldexp(mantissa, exponent), math.ldexp(before, exponent)]
    return np.array(found, dtype)
