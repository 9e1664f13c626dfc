"""Posits, fixed point, tables and flushing floats against their definitions, from codes to arithmetic."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact, oracle
from tests.support.devices import capabilities
from tests.support.grid import OPEN, sampled
from tests.support.values import anywhere, assert_equal, values_of

_RNG = np.random.default_rng(0)
#: The sum of any two of its values is within an ulp of a midpoint.
EVEN_STEPS = af.TableFormat(np.linspace(-1, 1, 16))
TENTHS = af.TableFormat([n * 0.1 for n in range(-30, 31)])
TABLES = [
    af.nf4.element,
    af.iq4_nl.element,
    EVEN_STEPS,
    TENTHS,
    af.TableFormat([3.5]),
    af.TableFormat([2, 1, 2, np.nan, 4, 1]),
    af.TableFormat([-1, 1]),
    af.TableFormat([-np.inf, -1e308, -1e-310, 5e-324, 1e-300, 1.0, 1 + 2.0**-52, 1.7e308, np.inf]),
    af.TableFormat(_RNG.standard_normal(200).astype(np.float32)),
    af.TableFormat(_RNG.standard_normal(3000) * np.exp(_RNG.uniform(-20, 20, 3000))),
]
POSITS = [
    af.PositFormat(*each) for each in ((2, 0), (3, 2), (5, 0), (8, 0), (12, 3), (16, 1), (23, 2), (32, 4))
]
FIXED = [
    af.FixedFormat(2, 0),
    af.FixedFormat(1, 1, signed=False),
    af.FixedFormat(7, -3),
    af.FixedFormat(8, 140),
    af.FixedFormat(16, 15),
    af.FixedFormat(32, 16, signed=False),
    af.FixedFormat(53, 30),
]
FLUSHING = [af.dtype(f"{name}_ftz") for name in ("f16", "bf16", "e4m3fnuz", "f32")]
FORMATS = [*OPEN, *TABLES, *POSITS, *FIXED, *FLUSHING]
MODES = [*oracle.MODES, "odd"]
each_format = pytest.mark.parametrize("format", FORMATS, ids=str)


def from_codes(format, codes, device):
    raw = f"uint{format.storage_bits}"
    return af.asarray(np.asarray(codes, np.uint64), raw, device=device).view(format)


@each_format
def test_every_code_decodes(format, device):
    codes = oracle.sample_codes(format, np.random.default_rng(0), limit=1 << 12)
    expected = oracle.decode(format, codes)
    oracle.assert_same([format.value_of(int(code)) for code in codes], expected, codes)
    x = from_codes(format, np.resize(codes, len(codes) + 200), device)
    assert_equal(x[: len(codes)], expected)
    assert_equal(x[len(codes) - 1 :: -1], expected[::-1])
    wide = af.result_type(x, af.float32)
    assert_equal(x.astype(wide)[: len(codes)], expected)


@pytest.mark.parametrize(("format", "mode"), sampled(FORMATS, MODES, 2))
@pytest.mark.needs_float64
def test_both_sides_of_every_midpoint(format, mode, device):
    for source, saturate in ((np.float32, None), (np.float64, None), (np.float64, False), (np.float32, True)):
        inputs = oracle.hard_inputs(format, source, np.random.default_rng(1))
        inputs = inputs[np.random.default_rng(2).random(len(inputs)) < 4000 / len(inputs)]
        result = af.asarray(inputs, device=device).astype(format, rounding=mode, saturate=saturate)
        oracle.assert_same(values_of(result), oracle.rounded(format, inputs, mode, saturate), inputs)


@each_format
def test_python_numbers_round_as_tensors_do(format):
    inputs = oracle.hard_inputs(format, np.float64, np.random.default_rng(1))
    inputs = inputs[(format.min <= inputs) & (inputs <= format.max)][:: len(inputs) // 300 + 1]
    assert [*map(format.nearest, inputs.tolist())] == oracle.rounded(format, inputs).tolist()


@pytest.mark.parametrize("name", ["e4m3", "e5m2", "e2m1", "e4m3fnuz", "binary8p3"])
def test_a_table_of_a_float_s_values_rounds_as_that_float(name, device):
    format = af.dtype(name)
    table = af.TableFormat(oracle.decode(format, range(1 << format.bits)))
    inputs = oracle.hard_inputs(format, np.float32, np.random.default_rng(1))
    for mode, saturate in zip(MODES, itertools.cycle((None, False, True)), strict=False):
        result = af.asarray(inputs, device=device).astype(table, rounding=mode, saturate=saturate)
        oracle.assert_same(values_of(result), oracle.rounded(format, inputs, mode, saturate), inputs)


@pytest.mark.parametrize(
    "format",
    [
        af.posit32,
        af.PositFormat(16, 3),
        af.FixedFormat(20, -43),
        af.TableFormat([-(2.0**62), 3, 2**62 + 2048]),
    ],
    ids=str,
)
@pytest.mark.parametrize("mode", ["nearest_even", "up", "toward_zero"])
def test_long_integers_are_rounded_once(format, mode, device):
    points = oracle.hard_inputs(format, np.float64, np.random.default_rng(1))
    points = points[(np.abs(points) > 2.0**53) & (np.abs(points) < 2.0**63 - 4096)][:400]
    numbers = [int(point) + step for point in points for step in (-3, -1, 0, 1, 2, 1025)]
    result = af.asarray(np.array(numbers), device=device).astype(format, rounding=mode)
    assert_equal(result, exact.rounded(format, numbers, mode))


@pytest.mark.parametrize(
    ("format", "number", "neighbours"),
    [
        (af.posit8, 0.33, (0.3125, 0.34375)),
        (af.posit8, -(2.0**22), (-(2.0**24), -(2.0**20))),  # the midpoint of the bit string
        (af.posit8, 2.0**-26, (0, 2.0**-24)),
        (af.FixedFormat(8, 2), -0.3, (-0.5, -0.25)),
        (af.TableFormat([10, -1, 2]), 0.125, (-1, 2)),
    ],
    ids=str,
)
def test_stochastic_rounding_is_unbiased(format, number, neighbours, device):
    af.random.seed(0)
    values = values_of(af.full(20_000, number, device=device).astype(format, rounding="stochastic"))
    low, high = neighbours
    assert set(values.tolist()) == {low, high}
    assert abs(values.mean() - number) < 5 * math.sqrt((high - number) * (number - low) / values.size)
    held = af.asarray([low, high] * 500, device=device)
    assert_equal(held.astype(format, rounding="stochastic"), values_of(held))


OPS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}


@pytest.mark.parametrize("format", [each for each in FORMATS if each is not TABLES[7]], ids=str)
def test_arithmetic_is_correctly_rounded(format, device):
    if format.bits <= 6:
        values = oracle.decode(format, range(1 << format.bits))
        first, second = (each.ravel() for each in np.meshgrid(values, values))
    else:
        first, second = (anywhere(format, np.random.default_rng(seed), 1500) for seed in (1, 2))
    is_ordinary = np.isfinite(first) & np.isfinite(second) & (first != 0) & (second != 0)
    x, y = (af.asarray(each[is_ordinary], format, device=device) for each in (first, second))
    pairs = list(zip(map(Fraction, first[is_ordinary]), map(Fraction, second[is_ordinary]), strict=True))
    cases = [(getattr(af, name)(x, y), [op(*pair) for pair in pairs]) for name, op in OPS.items()]
    cases.append((af.sqrt(x)[x > 0], [exact.square_root(a) for a, _ in pairs if a > 0]))
    for result, numbers in cases:
        assert result.dtype is format
        if capabilities(device).exact_arithmetic:
            np.testing.assert_array_equal(values_of(result), exact.rounded(format, numbers))


@pytest.mark.parametrize(
    "format", [af.posit8, af.posit16, af.FixedFormat(10, 4), EVEN_STEPS, TENTHS], ids=str
)
def test_a_narrow_accumulator_rounds_once_for_each_term(format, device):
    rng = np.random.default_rng(3)
    x, y = (af.asarray(rng.uniform(-1, 1, shape), format, device=device) for shape in ((12, 9), (9, 5)))
    expected = np.zeros((12, 5))
    for i, j, k in itertools.product(range(12), range(5), range(9)):
        total = Fraction(expected[i, j]) + Fraction(values_of(x)[i, k]) * Fraction(values_of(y)[k, j])
        expected[i, j] = exact.rounded(format, [total])[0]
    assert_equal(af.matmul(x, y, accumulate=format), expected)


@each_format
def test_sorting_and_stepping_follow_the_values(format, device):
    codes = np.random.default_rng(4).integers(0, 1 << format.bits, 300, np.uint64)
    x = from_codes(format, codes, device).astype(af.result_type(format, af.float32)).astype(format)
    values = values_of(x)
    np.testing.assert_array_equal(values_of(af.sort(x)), np.sort(values))
    assert af.argsort(x).tolist() == np.argsort(values, kind="stable").tolist()
    assert af.argsort(x, descending=True).tolist() == np.argsort(-values, kind="stable").tolist()
    is_inside = (format.min < values) & (values < format.max) & (values != 0)
    for goal, mode in ((math.inf, "up"), (-math.inf, "down")):
        expected = oracle.rounded(format, np.nextafter(values, goal), mode)
        np.testing.assert_array_equal(values_of(af.nextafter(x, goal))[is_inside], expected[is_inside])


def test_a_posit_has_nar_for_a_pole_and_never_overflows(device):
    x = af.asarray([0.0, 4096.0, -4096.0], af.posit8, device=device)
    if capabilities(device).exact_arithmetic:
        assert_equal(1 / x, [math.nan, 2.0**-12, -(2.0**-12)])
        assert_equal(af.exp(x), [1, 2.0**24, 2.0**-24])
        assert af.prod(af.full(300, 2.0, af.posit8, device=device)).item() == 2.0**24
    assert_equal(af.asarray([math.inf, 1e30], device=device).astype(af.posit8), [math.nan, 2.0**24])


def test_zero_is_zero_in_a_table_whose_first_code_is_not(device):
    format = af.TableFormat([-1, 0.5, 0, 1])
    x = af.ones((3, 3), format, device=device)
    assert_equal(af.zeros((2, 40), format, device=device), np.zeros((2, 40)))
    assert_equal(af.tril(x), np.tril(np.ones((3, 3))))
    assert_equal(af.pad(x, 1), np.pad(np.ones((3, 3)), 1))
    assert_equal(af.eye(3, dtype=format, device=device), np.eye(3))
    assert_equal(x.astype(af.ComplexFormat(format)), np.ones((3, 3), complex))
    assert_equal(af.triu(x.astype(af.ComplexFormat(format))), np.triu(np.ones((3, 3), complex)))


@pytest.mark.needs_float64
def test_a_posit_saturates_where_its_arithmetic_type_would_not(device):
    assert af.prod(af.full(200, 0.5, dtype=af.posit8, device=device)).item() == 2.0**-24
    assert (af.full((), 1024, dtype=af.posit8, device=device) * 1e38).item() == 2.0**24
    assert (af.full((), 2.0**-24, dtype=af.posit8, device=device) / 1e38).item() == 2.0**-24
    assert af.asarray(10**400, dtype=af.posit32, device=device).item() == 2.0**120


@pytest.mark.parametrize("make", [af.ones, af.eye])
def test_a_format_without_a_one_has_no_ones(make):
    with pytest.raises(af.Error, match="int1"):
        make(2, dtype="int1")
