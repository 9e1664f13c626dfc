"""Complex functions against NumPy in a wider type. Errors are measured by norm."""

import numpy as np
import pytest

from anyfloat.numerics import complex_math
from anyfloat.numerics.number import Complex, parts_of
from tests.support.kernels import evaluate
from tests.support.ulps import (
    any_floats,
    assert_same_bits,
    assert_within,
    each_target,
    each_type,
    log_uniform,
    near_quarter_turns,
    ulp,
    widened,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan = np.inf, np.nan


def joined(real, imag):
    z = np.empty(real.shape, np.result_type(real, np.complex64))
    z.real, z.imag = real, imag
    return z


def as_complex(numbers, dtype):
    return np.array(numbers, np.result_type(dtype, np.complex64))


def apply(name, *operands, target=None, lanes=4):
    def function(*parts):
        return parts_of(getattr(complex_math, name)(*map(Complex, parts[::2], parts[1::2])))

    parts = [part for z in operands for part in (z.real, z.imag)]
    result = evaluate(function, *parts, target=target, lanes=lanes)
    return joined(*result) if isinstance(result, tuple) else result


def assert_close(bound, result, exact, *inputs):
    """Parts that overflow must be the same infinity; the others are measured against the norm."""
    rounded = exact.astype(result.dtype)
    sides = [(result.real, rounded.real, exact.real), (result.imag, rounded.imag, exact.imag)]
    distance = np.hypot(
        *(np.where(np.isinf(near) & (got == near), 0, got - true) for got, near, true in sides)
    )
    size = abs(exact)
    unit = np.maximum(ulp(size, result.real.dtype), size * np.finfo(result.dtype).eps / 2)
    errors = np.where(distance == 0, 0, distance / unit / bound)
    at = errors.argmax()
    assert errors[at] <= 1, f"{[z[at] for z in inputs]} gave {result[at]!r}, not {exact[at]!r}"


def finite_inputs(dtype, seed=0):
    info, random = np.finfo(dtype), np.random.default_rng(seed)

    def sized(low, high):
        return log_uniform(random, dtype, low, high)

    anywhere, angle, poles = any_floats(random, dtype), sized(-20, 2), near_quarter_turns(dtype)
    overflow = np.log(info.max) + sized(-4, 0)
    pairs = [
        (any_floats(random, dtype), any_floats(random, dtype)),
        (anywhere, anywhere * sized(-3, 3)),
        (sized(-3, 3), sized(-3, 3)),
        (sized(-30, 10), sized(-30, 30)),
        (np.cos(angle), np.sin(angle)),
        (1 + sized(-info.nmant - 2, -1), sized(-info.nmant - 8, -1)),
        (overflow, sized(-3, 3)),
        (-overflow - abs(sized(-2, 6)), sized(-3, 3)),
        (np.resize(sized(-80, 0), poles.size), poles),
        [sized(info.minexp - info.nmant + 1, info.minexp + 3) for _ in range(2)],
        [sized(info.maxexp - 3, info.maxexp - 0.01) for _ in range(2)],
    ]
    z = joined(*(np.concatenate([part[::4] for part in side]) for side in zip(*pairs, strict=True)))
    return z[np.isfinite(z)]


def special_inputs(dtype):
    """Every number whose parts are each 0, infinite, NaN or ordinary, but not both ordinary."""
    parts = np.array([0, -0.0, 0.5, -0.5, 2, -2, inf, -inf, nan], dtype)
    z = joined(*(grid.ravel() for grid in np.meshgrid(parts, parts)))
    return z[~np.isfinite(z) | (z.real == 0) | (z.imag == 0)]


@each_target
@each_type
@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh", "sign"])
def test_unary(name, dtype, target):
    z = finite_inputs(dtype)
    assert_close(4, apply(name, z, target=target), getattr(np, name)(widened(z)), z)


@each_target
@each_type
def test_absolute(dtype, target):
    z = np.concatenate([finite_inputs(dtype), special_inputs(dtype)])
    assert_within(4, apply("absolute", z, target=target), np.hypot(widened(z.real), widened(z.imag)), z)


@each_target
@each_type
@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh"])
def test_special_values(name, dtype, target):
    z = special_inputs(dtype)
    result, exact = apply(name, z, target=target), getattr(np, name)(widened(z))
    if name == "tanh":  # where editions of C differ from the Array API standard, or from each other
        exact.imag = np.where(np.isinf(z.real), np.copysign(0, z.imag), exact.imag)
        exact.real = np.where(z.real == 0, z.real, exact.real)
    # Annex G leaves a sign open when the angle is unknown.
    unknown = ~np.isfinite(z.imag) if name == "exp" else np.isnan(z.imag)
    assert_within(4, result.real, exact.real, z)
    assert_within(4, *(np.where(unknown, abs(w.imag), w.imag) for w in (result, exact)), z)


@each_target
@each_type
def test_sign_of_special_values(dtype, target):
    cases = [(0, 0), (complex(-inf, 2), -1), (complex(2, inf), 1j), (complex(nan, 1), complex(nan, nan))]
    cases += [(complex(inf, nan), complex(nan, nan)), (complex(inf, inf), complex(nan, nan))]
    z, expected = as_complex(cases, dtype).T.copy()
    assert_same_bits(apply("sign", z, target=target).view(dtype), expected.view(dtype))


@each_target
@each_type
def test_exp_keeps_a_small_part_beside_one_that_overflows(dtype, target):
    info = np.finfo(dtype)
    real = np.linspace(1, 3.5, 200, dtype=dtype) * np.log(info.max)
    z = joined(real, np.full_like(real, info.smallest_subnormal * 3))
    assert_within(4, apply("exp", z, target=target).imag, np.exp(widened(z)).imag, z)


@each_target
@each_type
def test_divide(dtype, target):
    z, w = finite_inputs(dtype), finite_inputs(dtype, seed=1)
    z = np.resize(z, 2 * w.size)
    w = np.concatenate([w, np.random.default_rng(2).permutation(w)])
    assert_close(4, apply("divide", z, w, target=target), widened(z) / widened(w), z, w)


@each_target
@each_type
def test_a_number_over_itself_is_one(dtype, target):
    z = np.concatenate([finite_inputs(dtype), as_complex([1e-30 + 1e-30j, 3e38 + 3e38j], dtype)])
    assert (apply("divide", z, z, target=target) == 1).all()


@each_target
@each_type
def test_divide_special_values(dtype, target):
    large, unknown = np.finfo(dtype).max, complex(nan, nan)
    cases = [
        (1 - 2j, 0, complex(inf, -inf)),
        (1, -0.0, complex(-inf, nan)),
        (0, 0, unknown),
        (complex(inf, nan), 1 + 1j, complex(inf, -inf)),
        (complex(inf, inf), 0, complex(inf, inf)),
        (complex(large, large), complex(inf, inf), 0),
        (1 + 1j, complex(nan, -inf), complex(-0.0, 0)),
        (inf, inf, unknown),
        (nan, 1, unknown),
        (1, nan, unknown),
        (inf, nan, unknown),
        (nan, inf, unknown),
        (6 + 8j, 2, 3 + 4j),
    ]
    z, w, expected = as_complex(cases, dtype).T.copy()
    assert_same_bits(apply("divide", z, w, target=target).view(dtype), expected.view(dtype))


@each_target
@each_type
def test_power_is_as_good_as_its_conditioning(dtype, target):
    random = np.random.default_rng(3)
    z, w = (joined(*(log_uniform(random, dtype, -6, high) for _ in range(2))) for high in (6, 2))
    exponent = widened(w) * np.log(widened(z))
    assert_close(4 * (1 + abs(exponent)), apply("power", z, w, target=target), np.exp(exponent), z, w)


@each_target
@each_type
def test_whole_powers_are_as_good_as_repeated_multiplication(dtype, target):
    random = np.random.default_rng(4)
    moderate = joined(log_uniform(random, dtype, -2, 2), log_uniform(random, dtype, -2, 2))
    extreme = finite_inputs(dtype)
    z = np.concatenate([moderate, extreme])
    count = np.concatenate([random.integers(-64, 65, moderate.size), random.integers(-3, 4, extreme.size)])
    # A complex product is within sqrt(5) ulp (Brent, Percival and Zimmermann), and a reciprocal within 4.
    bound = np.maximum(5**0.5 * (abs(count) - 1), 0.5) + 4 * (count < 0)
    exact = widened(z) ** count
    kept = np.isfinite(exact.astype(z.dtype))
    result = apply("power", z, count.astype(z.dtype), target=target)
    assert_close(bound[kept], result[kept], exact[kept], z[kept], count[kept])


@each_target
@each_type
def test_exact_powers(dtype, target):
    cases = [(1j, 2, -1), (1 + 1j, 8, 16), (1 + 2j, 3, -11 - 2j), (2j, -2, -0.25), (1, 2.5 + 1j, 1)]
    cases += [(0, 0, 1), (nan, 0, 1), (inf, 0, 1), (0, 2, 0), (0, 0.5, 0), (0, 1 + 1j, 0), (inf, -1, 0)]
    z, w, expected = as_complex(cases, dtype).T
    np.testing.assert_array_equal(apply("power", z, w, target=target), expected)


@pytest.mark.parametrize("name", ["divide", "power"])
def test_a_lane_does_not_depend_on_the_others(name):
    random = np.random.default_rng(5)
    pool = [finite_inputs("float32")[::100], special_inputs("float32"), np.arange(-70, 70, dtype="complex64")]
    z, w = random.choice(np.concatenate(pool), (2, 20_000))
    assert_same_bits(*(apply(name, z, w, lanes=lanes).view("float32") for lanes in (16, 1)))
