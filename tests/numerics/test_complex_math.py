"""Complex functions against NumPy in a wider type. Errors are measured by norm."""

import numpy as np
import pytest

from tests.support.accuracy import (
    COMPLEX_FUNCTIONS,
    apply_complex,
    complex_errors,
    complex_inputs,
    joined,
    worst_complex,
)
from tests.support.ulps import (
    assert_same_bits,
    assert_within,
    each_target,
    each_type,
    log_uniform,
    widened,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan = np.inf, np.nan


def as_complex(numbers, dtype):
    return np.array(numbers, np.result_type(dtype, np.complex64))


def assert_close(bound, result, exact, *inputs):
    errors = complex_errors(result, exact) / bound
    at = errors.argmax()
    assert errors[at] <= 1, f"{[z[at] for z in inputs]} gave {result[at]!r}, not {exact[at]!r}"


def special_inputs(dtype):
    """Every number whose parts are each 0, infinite, NaN or ordinary, but not both ordinary."""
    parts = np.array([0, -0.0, 0.5, -0.5, 2, -2, inf, -inf, nan], dtype)
    z = joined(*(grid.ravel() for grid in np.meshgrid(parts, parts)))
    return z[~np.isfinite(z) | (z.real == 0) | (z.imag == 0)]


@each_target
@each_type
@pytest.mark.parametrize("row", COMPLEX_FUNCTIONS, ids=str)
def test_unary(row, dtype, target, whole_grid):
    error, at = worst_complex(row, dtype, target, 1 if whole_grid else 3)
    assert error <= 4, at


@each_target
@each_type
@pytest.mark.parametrize("base", [2, 10])
def test_powers_of_a_real_base(base, dtype, target):
    random = np.random.default_rng(6)
    z = joined(*(log_uniform(random, dtype, -9, 5) for _ in range(2)))
    assert_close(4, apply_complex(f"exp{base}", z, target=target), np.power(base, widened(z)), z)


@each_target
@each_type
def test_sign(dtype, target):
    z = complex_inputs(dtype)
    assert_close(4, apply_complex("sign", z, target=target), np.sign(widened(z)), z)


@each_type
@pytest.mark.parametrize(
    "name", ["sin", "cos", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
)
def test_special_values_and_branch_cuts(name, dtype):
    z = special_inputs(dtype)
    result, exact = apply_complex(name, z), getattr(np, name)(widened(z))
    if name == "acosh":  # the value of C17 and the Array API, which NumPy 2.1 lacks
        exact[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    # Annex G leaves the signs open beside a NaN.
    is_open = np.isnan(exact) | np.isnan(z)
    for part in (np.real, np.imag):
        assert_within(4, *(np.where(is_open, abs(part(w)), part(w)) for w in (result, exact)), z)


@each_type
@pytest.mark.parametrize(
    ("name", "oracle"),
    [("expm1", lambda z: np.exp(z) - 1), ("log1p", lambda z: np.log(joined(z.real + 1, z.imag)))],
)
def test_special_values_beside_one(name, oracle, dtype):
    z = special_inputs(dtype)
    result, exact = apply_complex(name, z), oracle(widened(z))
    assert_within(4, result.real, exact.real, z)
    assert_within(4, *(np.where(np.isfinite(z.imag), w.imag, abs(w.imag)) for w in (result, exact)), z)


@each_target
@each_type
def test_absolute(dtype, target):
    z = np.concatenate([complex_inputs(dtype), special_inputs(dtype)])
    assert_within(
        4, apply_complex("absolute", z, target=target), np.hypot(widened(z.real), widened(z.imag)), z
    )


@each_target
@each_type
@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "tanh"])
def test_special_values(name, dtype, target):
    z = special_inputs(dtype)
    result, exact = apply_complex(name, z, target=target), getattr(np, name)(widened(z))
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
    cases += [(complex(-0.0, 0.0), 0), (complex(-0.0, -0.0), 0)]
    z, expected = as_complex(cases, dtype).T.copy()
    assert_same_bits(apply_complex("sign", z, target=target).view(dtype), expected.view(dtype))


@each_target
@each_type
def test_exp_keeps_a_small_part_beside_one_that_overflows(dtype, target):
    info = np.finfo(dtype)
    real = np.linspace(1, 3.5, 200, dtype=dtype) * np.log(info.max)
    z = joined(real, np.full_like(real, info.smallest_subnormal * 3))
    assert_within(4, apply_complex("exp", z, target=target).imag, np.exp(widened(z)).imag, z)


@each_target
@each_type
def test_divide(dtype, target):
    z, w = complex_inputs(dtype), complex_inputs(dtype, seed=1)
    z = np.resize(z, 2 * w.size)
    w = np.concatenate([w, np.random.default_rng(2).permutation(w)])
    assert_close(4, apply_complex("divide", z, w, target=target), widened(z) / widened(w), z, w)


@each_target
@each_type
def test_a_number_over_itself_is_one(dtype, target):
    z = np.concatenate([complex_inputs(dtype), as_complex([1e-30 + 1e-30j, 3e38 + 3e38j], dtype)])
    assert (apply_complex("divide", z, z, target=target) == 1).all()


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
    assert_same_bits(apply_complex("divide", z, w, target=target).view(dtype), expected.view(dtype))


@each_target
@each_type
def test_power_is_as_good_as_its_conditioning(dtype, target):
    random = np.random.default_rng(3)
    z, w = (joined(*(log_uniform(random, dtype, -6, high) for _ in range(2))) for high in (6, 2))
    exponent = widened(w) * np.log(widened(z))
    assert_close(4 * (1 + abs(exponent)), apply_complex("power", z, w, target=target), np.exp(exponent), z, w)


@each_target
@each_type
def test_whole_powers_are_as_good_as_repeated_multiplication(dtype, target):
    random = np.random.default_rng(4)
    moderate = joined(log_uniform(random, dtype, -2, 2), log_uniform(random, dtype, -2, 2))
    extreme = complex_inputs(dtype)
    z = np.concatenate([moderate, extreme])
    count = np.concatenate([random.integers(-64, 65, moderate.size), random.integers(-3, 4, extreme.size)])
    # A complex product is within sqrt(5) ulp (Brent, Percival and Zimmermann), and a reciprocal within 4.
    bound = np.maximum(5**0.5 * (abs(count) - 1), 0.5) + 4 * (count < 0)
    exact = widened(z) ** count
    kept = np.isfinite(exact.astype(z.dtype))
    result = apply_complex("power", z, count.astype(z.dtype), target=target)
    assert_close(bound[kept], result[kept], exact[kept], z[kept], count[kept])


@each_target
@each_type
def test_exact_powers(dtype, target):
    cases = [(1j, 2, -1), (1 + 1j, 8, 16), (1 + 2j, 3, -11 - 2j), (2j, -2, -0.25), (1, 2.5 + 1j, 1)]
    cases += [(0, 0, 1), (nan, 0, 1), (inf, 0, 1), (0, 2, 0), (0, 0.5, 0), (0, 1 + 1j, 0), (inf, -1, 0)]
    z, w, expected = as_complex(cases, dtype).T
    np.testing.assert_array_equal(apply_complex("power", z, w, target=target), expected)


@pytest.mark.parametrize("name", ["divide", "power"])
def test_a_lane_does_not_depend_on_the_others(name):
    random = np.random.default_rng(5)
    pool = [
        complex_inputs("float32")[::100],
        special_inputs("float32"),
        np.arange(-70, 70, dtype="complex64"),
    ]
    z, w = random.choice(np.concatenate(pool), (2, 20_000))
    assert_same_bits(*(apply_complex(name, z, w, lanes=lanes).view("float32") for lanes in (16, 1)))
