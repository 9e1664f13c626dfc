"""`astype` between all kinds of format, in every mode."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact, oracle
from tests.support.devices import can_hold, widest
from tests.support.grid import FLOATS, FORMATS, INTEGERS, sampled
from tests.support.values import anywhere, assert_equal, edges, ordinary, part_of, values_of

MODES = [*oracle.MODES, "odd"]
PLAIN = [format for format in FORMATS if not isinstance(format, af.BlockFormat)]


def expected_cast(values, format, mode=None, saturate=None):
    if format.kind == "b":
        return values != 0
    if format.kind == "c":
        result = expected_cast(values.real, format.part, mode, saturate).astype(np.complex128)
        result.imag = expected_cast(values.imag, format.part, mode, saturate)
        return result
    if format.kind == "f":
        return exact.rounded(format, values.tolist(), mode or "nearest_even", saturate)
    return np.array([_as_integer(each, format, mode, saturate) for each in values.tolist()], object)


def _as_integer(number, format, mode, saturate):
    if isinstance(number, int) and not saturate:
        return exact.wrapped(format, number)
    if math.isfinite(number):
        number = exact.to_whole(Fraction(number), mode or "toward_zero")
    return 0 if math.isnan(number) else min(max(number, af.iinfo(format).min), af.iinfo(format).max)


def source_tensor(format, device):
    generator = np.random.default_rng(0)
    parts = [ordinary(format, generator, 101)]
    if isinstance(format, af.BlockFormat):
        parts += [ordinary(format, generator, 64) * 300]
    else:
        parts += [edges(part_of(format)), anywhere(part_of(format), generator, 200)]
    return af.asarray(np.concatenate(parts), format, device=device)


def keeps_all_parts(source, target):
    return source.kind != "c" or target.kind in "cb"


@pytest.mark.parametrize(("source", "target"), sampled(FORMATS, PLAIN, 2, where=keeps_all_parts))
def test_every_pair_of_formats(source, target, device):
    x = source_tensor(source, device)
    assert x.astype(target).dtype is target
    assert_equal(x.astype(target), expected_cast(values_of(x), target))


OPTIONS = [(mode, saturate) for mode in MODES for saturate in (None, True, False)]
WIDE_SOURCES = [af.float32, af.float64, af.int32, af.int64, af.uint64]


def beside_ties(source, target):
    """The target's midpoints and the source's numbers next to them."""
    generator = np.random.default_rng(1)
    if source.kind in "iu":
        shifts = generator.integers(1, source.bits, (200, 2)).tolist()
        numbers = [sign * (2**a + 2**b + step) for a, b in shifts for step in (-1, 0, 1) for sign in (1, -1)]
        digits = af.finfo(target).nmant + 1 if target.kind == "f" else 1
        ties = [2**a + k * 2 ** (a - digits) for a in range(digits, source.bits) for k in (1, 3)]
        numbers += [each + step for each in ties for step in (-1, 0, 1)]
        return np.array([exact.wrapped(source, each) for each in numbers], source.name)
    if target.kind == "f":
        return generator.choice(oracle.hard_inputs(target, np.dtype(source.name).type, generator), 1500)
    ends = [np.arange(-6, 7) / 2 + float(end) for end in (0, af.iinfo(target).min, af.iinfo(target).max)]
    points = np.concatenate(ends).astype(source.name)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize(("options", "target"), sampled(OPTIONS, [*FLOATS, *INTEGERS], 1))
def test_every_mode_from_the_widest_formats(options, target, whole_grid, device):
    sources = [each for each in WIDE_SOURCES if can_hold(device, each)]
    for source in sources if whole_grid else random.Random(f"{options}{target}").sample(sources, 3):
        numbers = np.concatenate([beside_ties(source, target), edges(source).astype(source.name)])
        x = af.asarray(numbers, device=device)
        result = x.astype(target, rounding=options[0], saturate=options[1])
        assert_equal(result, expected_cast(values_of(x), target, *options))


@pytest.mark.parametrize("mode", MODES)
def test_both_parts_of_a_complex_number_follow_the_mode(mode, device):
    x = af.asarray(
        ordinary(af.complex128, np.random.default_rng(2), 99) * 3e4, widest(device, "c"), device=device
    )
    assert_equal(x.astype(af.complex32, rounding=mode), expected_cast(values_of(x), af.complex32, mode))


@pytest.mark.parametrize("target", [af.bfloat16, af.float32, af.float64], ids=str)
def test_a_block_tensor_with_two_scales_has_one_value_in_every_cast(target, device):
    """That value is the product in float32, which these tensor scales put on ties of bfloat16."""
    x = af.zeros(1, af.nvfp4, device=device)
    x.codes[...], x.scales[...] = 3.0, 1.125
    for tie in 1 + np.arange(1, 64, 2) / 256:
        x.tensor_scale[...] = scale = np.float32(tie / 3.375)
        assert_equal(x.astype(target), oracle.rounded(target, [np.float32(3.375) * scale]))


@pytest.mark.parametrize(("code", "scale"), [(57344.0, 2.0**127), (2.0**-16, 2.0**-127)])
@pytest.mark.parametrize("target", [af.bfloat16, af.float32, af.float64], ids=str)
def test_the_ends_of_a_block_format(code, scale, target, device):
    x = af.zeros(1, af.mxfp8_e5m2, device=device)
    x.codes[...], x.scales[...] = code, scale
    assert_equal(x.astype(target), oracle.rounded(target, [code * scale]))


@pytest.mark.parametrize(("kind", "format"), sampled(["float", "int"], FLOATS, 1))
def test_python_numbers_are_rounded_once(kind, format, device):
    digits = format.mantissa_bits + 1
    numbers = {
        "float": [0.1, 1 + 2.0**-digits + 2.0**-52, 1e300, -1e300, 1e-300, math.inf, math.nan],
        "int": [0, 3, *(2**a + 2 ** (a - digits) + 1 for a in (55, 62, 70, 100)), -(2**63), 10**400],
    }[kind]
    expected = exact.rounded(format, numbers)
    assert_equal(af.asarray(numbers, format, device=device), expected)
    oracle.assert_same([af.full((), each, format, device=device).item() for each in numbers], expected)


@pytest.mark.parametrize("format", ["bool", "uint4", "e4m3", "f64", "complex32", "complex128"])
def test_every_type_of_python_number_enters_every_kind_of_format(format, device):
    assert [af.full((), each, format, device=device).item() for each in (False, True, 1, 1.0)] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("source", "number", "target", "low", "high"),
    [
        ("float32", 1.03125, "e4m3", 1, 1.125),
        ("float64", -4.5, "e2m1", -6, -4),
        ("float32", 2.0**-11, "e4m3", 0, 2.0**-9),
        ("float32", 5.0, "e8m0", 4, 8),
        ("float64", 1 + 2.0**-26, "float32", 1, 1 + 2.0**-23),
        ("int64", 2**60 + 2**6, "float64", 2**60, 2**60 + 2**8),
        ("bf16", -2.25, "int8", -3, -2),
        ("complex64", 1.25 + 1.25j, "complex[e2m1]", 1, 1.5),
    ],
)
def test_stochastic_rounding_is_seeded_and_unbiased(source, number, target, low, high, device):
    x = af.full(40_000, number, source, device=device)
    af.random.seed(7)
    first, second = (values_of(x.astype(target, rounding="stochastic")) for _ in range(2))
    af.random.seed(7)
    assert_equal(x.astype(target, rounding="stochastic"), first)
    assert (first != second).any()
    share = (number.real - low) / (high - low)
    for part in (first.real, first.imag)[: 1 + isinstance(number, complex)]:
        assert set(part.tolist()) == {low, high}
        assert abs((part == high).mean() - share) < 5 * math.sqrt(share * (1 - share) / x.size)


def test_stochastic_rounding_keeps_exact_values(device):
    x = source_tensor(af.float8_e5m2, device)
    assert_equal(x.astype(af.float32).astype(x.dtype, rounding="stochastic"), values_of(x))


def test_a_cast_to_the_same_format_copies_unless_told_not_to(device):
    x = af.asarray([1.0, af.inf], af.float16, device=device)
    assert x.astype(af.float16, copy=False) is x
    x.astype(af.float16)[0] = 5
    assert x.astype(af.float16, copy=False, saturate=True).tolist() == [1, 65504]


@pytest.mark.parametrize(
    ("source", "target", "options", "error"),
    [
        ("complex64", "float32", {}, af.OperandError),
        ("complex64", "int8", {}, af.OperandError),
        ("float32", "bf16", {"rounding": "nearest"}, af.ArgumentError),
        ("float32", "bf16", {"saturate": "yes"}, af.ArgumentError),
        ("float32", "mxfp4", {"saturate": False}, af.ArgumentError),
    ],
)
def test_bad_casts_are_refused(source, target, options, error, device):
    with pytest.raises(error, match=r"^astype: "):
        af.zeros(2, source, device=device).astype(target, **options)
