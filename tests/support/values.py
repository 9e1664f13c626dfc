"""Tensors of any format from and to plain NumPy arrays, and checks that follow from the format."""

import numpy as np

import anyfloat as af
from tests.support import oracle
from tests.support.ulps import ulp

_PLAIN = {"b": np.bool_, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


def values_of(x):
    """A tensor's exact values, in the widest NumPy dtype of its kind."""
    return np.array(x.tolist(), _PLAIN[x.dtype.kind]).reshape(x.shape)


def numpy_einsum(spec, *arrays, **options):
    """NumPy 2.4 writes one element into an empty result, for which it has allocated one byte."""
    if all(each.size for each in arrays):
        return np.einsum(spec, *arrays, **options)
    return np.einsum(spec, *(each != 0 for each in arrays)).astype(np.result_type(*arrays))


def wrapped(format, values):
    """Whole numbers as an integer format or bool stores them."""
    if format.kind == "b":
        return values != 0
    low = af.iinfo(format).min
    return np.asarray((values.astype(object) - low) % (1 << format.bits) + low)


def part_of(format):
    return format.part if format.kind == "c" else format


def arithmetic_type(*formats):
    """The NumPy float that operands of some formats are computed in."""
    return np.float32 if all(map(_is_narrow, formats)) else np.float64


def _is_narrow(format):
    if isinstance(format, af.BlockFormat):
        is_short_table = isinstance(format.element, af.TableFormat) and format.bits <= 8
        others = (each for each in (format.scale, format.offset, format.zero_point) if each)
        return (is_short_table or _is_narrow(format.element)) and all(map(_is_narrow, others))
    format = part_of(format)
    if format.kind in "biu" or format is af.float32:
        return True
    single = np.finfo(np.float32)
    if isinstance(format, af.FloatFormat):
        info, smallest = oracle.gfloat_format(format), oracle.decode(oracle.unflushed(format), [1])[0]
        is_in_range = info.max <= float(single.max) and smallest >= float(single.smallest_subnormal)
        return info.precision <= 11 and is_in_range
    if format.bits > 16:
        return False
    values = oracle.decode(format, range(1 << format.bits))
    values = np.unique(values[np.isfinite(values)])
    with np.errstate(over="ignore"):
        is_held = (values.astype(np.float32) == values).all()
    return is_held and (np.diff(values) * 2**11 >= np.maximum(abs(values[1:]), abs(values[:-1]))).all()


def edges(format):
    """The values of a real format at which ops go wrong."""
    if format.kind == "b":
        return np.array([False, True])
    if format.kind in "iu":
        low, high = af.iinfo(format).min, af.iinfo(format).max
        numbers = [0, 1, 2, 3, -1, -2, format.bits - 1, format.bits, low, low + 1, high - 1, high]
        return np.array([each for each in numbers if low <= each <= high], _PLAIN[format.kind])
    info = af.finfo(format)
    sizes = np.array([0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 3, info.max, np.inf])
    return np.concatenate([sizes, -sizes, [np.nan]])


def anywhere(format, generator, count):
    """Values from all over a real format's range."""
    if format.kind == "b":
        return generator.random(count) < 0.5
    if format.kind in "iu":
        info, plain = af.iinfo(format), _PLAIN[format.kind]
        drawn = generator.integers(info.min, info.max, count, plain, endpoint=True)
        return drawn >> generator.integers(0, format.bits, count).astype(plain)
    return oracle.decode(format, generator.integers(0, 1 << format.bits, count, np.uint64))


def ordinary(format, generator, shape, low=-3.0, high=3.0):
    """Numbers of a format's kind from a range, which an integer format gets more of."""
    numbers = generator.uniform(low, high, shape)
    if format.kind == "c":
        return numbers + 1j * generator.uniform(-2, 2, shape)
    if format.kind in "iu":
        return np.clip(2 * (np.abs(numbers) if format.kind == "u" else numbers), -7, 7).astype(
            _PLAIN[format.kind]
        )
    return numbers > (low + high) / 2 if format.kind == "b" else numbers


def assert_equal(x, expected):
    """A tensor's values are those of an array, NaNs and the signs of zeros included."""
    got, expected = values_of(x), np.asarray(expected)
    assert got.shape == expected.shape
    if x.dtype.kind in "fc":
        oracle.assert_same(got.real, expected.real)
        oracle.assert_same(got.imag, expected.imag)
    else:
        assert got.tolist() == expected.tolist()


def error_of(ulps, exact, wide):
    """What may be added to exact values so that, once rounded to `wide`, they are off by `ulps` at most."""
    is_special = ~np.isfinite(exact) | (exact == 0)
    return np.where(is_special, 0, max(ulps - 0.5, 0) * ulp(np.abs(exact).astype(np.longdouble), wide))


def is_rounded(x, exact, error, wide):
    """Where a value is what a number within `error` of `exact` gives, rounded to `wide` and then stored."""
    got, exact, format = values_of(x), np.asarray(exact), part_of(x.dtype)
    assert got.shape == exact.shape
    is_right = np.ones(got.shape, bool)
    for take in (np.real, np.imag)[: 1 + (x.dtype.kind == "c")]:
        found, true = take(got), take(exact)
        with np.errstate(all="ignore"):
            is_sharp = (error == 0) | np.isinf(true)
            ends = [np.where(is_sharp, true, true + sign * error) for sign in (-1, 1)]
            if not getattr(format, "signed", True):
                ends[0] = np.where(true >= 0, np.maximum(ends[0], 0), ends[0])
            low, high = (oracle.rounded(format, end.astype(wide)) for end in ends)
        is_right &= ((low <= found) & (found <= high)) | (np.isnan(found) & (np.isnan(low) | np.isnan(high)))
    return is_right


def with_either_sign_near_zero(x, exact, error):
    """A format without a sign has NaN for the least negative error, so 0 within the error may give either."""
    if af.finfo(part_of(x.dtype)).min < 0:
        return exact
    return np.where(np.abs(exact) <= error, np.where(np.isnan(values_of(x)), -1, np.abs(exact)), exact)


def assert_rounded(x, exact, error, wide, inputs=()):
    is_right = is_rounded(x, exact, error, wide)
    if not is_right.all():
        got, true, margin, *given = (
            np.broadcast_to(each, x.shape)[~is_right][:3].tolist()
            for each in (values_of(x), exact, error, *inputs)
        )
        raise AssertionError(f"got {got}, not {true} within {margin}, for {given}")
