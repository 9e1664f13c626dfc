"""Finite values are finite in every block format, and only the codes that would not be are changed."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import blocks, oracle
from tests.support.tensors import read
from tests.support.values import values_of

TOP = float(np.finfo(np.float32).max)
MX = [af.mxint8, af.mxfp8, af.mxfp8_e5m2, af.mxfp6, af.mxfp6_e3m2, af.mxfp4]
OWN = [
    af.BlockFormat("int8", 32, "f32"),
    af.BlockFormat("int4", 32, "bf16"),
    af.BlockFormat("e4m3", 32, "bf16"),
    af.BlockFormat("e2m1", 32, "e8m0", scale_rule="nearest"),
    af.BlockFormat("int8", 32, "bf16", scale_rule="absmax"),
    af.BlockFormat("int4", 32, "bf16", scale_rule="signed", rounding="nearest_away"),
]
ODD = [
    af.nvfp4,
    af.q8_0,
    af.q4_0,
    af.BlockFormat("e4m3", 16, "f32", tensor_scale="f32"),
    af.BlockFormat("int8", 16, "bf16", tensor_scale="f16"),
    af.BlockFormat("e2m1", 16, "e8m0", tensor_scale="f32", scale_rule="rceil"),
    af.BlockFormat("int8", 16, "e8m0", element_scale=16),
    af.BlockFormat("bf16", 16, "e8m0", element_scale=4),
    af.BlockFormat("e8m0", 16, "e8m0"),
    af.BlockFormat("uint4", 16, "f32"),
]


def near_the_top(top=TOP):
    """Blocks of 32 whose largest magnitudes lie in the last two binades, at both signs."""
    generator = np.random.default_rng(0)
    largest = top * np.array([1, 1 - 2.0**-9, 0.995, 0.97, 0.9, 0.8, 0.7, 0.5, 0.4])
    rows = np.concatenate([largest, -largest])[:, None] * generator.uniform(-1, 1, (18, 32))
    rows[:, 3] = np.concatenate([largest, -largest])
    return rows


def assert_only_overflowing_codes_change(values, format, device, rule=None, mode=None):
    """Each of those is the largest whose value is finite."""
    x = af.quantize(af.asarray(values).to_device(device), format, scale_rule=rule, rounding=mode)
    codes, scales, _ = blocks.quantized(values.astype(np.float64), format, rule=rule, mode=mode)
    element = format.element
    is_float = element.kind == "f"
    every = oracle.decode(element, range(1 << element.bits)) if is_float else np.arange(1.0 - element.min)
    with np.errstate(over="ignore"):
        unit = np.abs(scales) * format.element_scale
        limits = np.where(np.isfinite((every * unit).astype(np.float32)), every, 0).max(1, keepdims=True)
    np.testing.assert_array_equal(read(x.scales), scales)
    np.testing.assert_array_equal(read(x.codes), np.clip(codes, -limits, limits))
    assert np.isfinite(read(x.astype("f32"))).all()


def test_the_least_float32_stays_finite(device):
    x = af.asarray([-TOP, 1.0], device=device)
    assert x.astype("mxint8").astype("f32").tolist() == [-127 * 2.0**121, 0]
    assert af.quantize(x, "mxfp4", scale_rule="rceil").astype("f32").tolist() == [-1.5 * 2.0**127, 0]


@pytest.mark.parametrize("rule", ["floor", "ceil", "rceil", "even"])
@pytest.mark.parametrize("format", [af.mxint8, af.mxfp8, af.mxfp4])
def test_under_every_rule(format, rule, device):
    assert_only_overflowing_codes_change(near_the_top().astype(np.float32), format, device, rule)


@pytest.mark.parametrize("mode", ["nearest_away", "up", "down", "odd"])
def test_in_every_mode(mode, device):
    assert_only_overflowing_codes_change(near_the_top().astype(np.float32), af.mxfp6, device, "rceil", mode)


@pytest.mark.parametrize("format", OWN)
@pytest.mark.parametrize("mode", [None, "up"])
def test_with_scales_that_are_rounded(format, mode, device):
    assert_only_overflowing_codes_change(near_the_top().astype(np.float32), format, device, mode=mode)


@pytest.mark.needs_float64
@pytest.mark.parametrize("format", MX + OWN[:2])
def test_float64_beyond_float32_keeps_its_scales(format, device):
    values = np.concatenate([near_the_top(top) for top in (2 * TOP, 30 * TOP, 1e300)])
    assert_only_overflowing_codes_change(values, format, device)


@pytest.mark.parametrize("format", ODD)
@pytest.mark.parametrize(
    ("source", "tops", "mode"),
    [("f32", (0, 1, TOP), "stochastic"), ("f64", (1e39, 1e308), None), ("e11m4", (1e300,), None)],
)
def test_other_formats_saturate_near_their_largest_value(format, source, tops, mode, device):
    reach = format.element_max * format.scale.max * (format.tensor_scale.max if format.tensor_scale else 1)
    for top in tops:
        x = af.asarray(near_the_top(top), source).to_device(device)
        values = read(af.quantize(x, format, rounding=mode).astype("f32"))
        assert np.isfinite(values).all()
        assert 0.49 * min(top, reach, TOP) <= values[0, 3] <= max(2 * top, 2.0**-100)


@pytest.mark.parametrize(
    "format",
    [
        af.BlockFormat("e4m3", 16, "f64"),
        af.BlockFormat("int32", 16, "f64", scale_rule="ceil"),
        af.BlockFormat("e4m3", 16, "f64", tensor_scale="f64"),
    ],
)
def test_formats_that_compute_in_float64(format, device):
    for top in (1e-5, np.finfo(np.float64).max):
        rows = np.concatenate([near_the_top(top), np.zeros((1, 32))])
        values = values_of(af.quantize(af.asarray(rows).to_device(device), format, rounding="up"))
        np.testing.assert_allclose(values / top, rows / top, atol=0.13, equal_nan=False)


def test_a_tensor_scale_beside_wide_block_scales_holds_ordinary_values(device):
    values = np.random.default_rng(1).normal(size=(4, 32)).astype(np.float32)
    x = af.asarray(values, device=device).astype(af.BlockFormat("int8", 16, "bf16", tensor_scale="f32"))
    np.testing.assert_allclose(read(x.astype("f32")), values, atol=0.02)


@pytest.mark.parametrize("format", [af.mxfp8, af.nvfp4, af.q8_0])
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_an_infinity_still_makes_its_block_nan(format, source, device):
    x = af.asarray([[np.inf, 1], [TOP, 1]], source).to_device(device).astype(format)
    assert af.isnan(x).tolist() == [[True, True], [False, False]]


@pytest.mark.needs_float64
def test_a_result_in_float64_is_quantized_as_it_is(device):
    """In float32, the first row would be infinite, and the second would hold a tie."""
    x = af.asarray(np.array([[1e300, -1e300], [4, 2.5 + 2.0**-40]]), device=device)
    identity = af.eye(2, dtype="f64", device=device)
    results = [
        af.sum(x[None], 0, dtype="mxfp4"),
        af.matmul(x, identity, dtype="mxfp4"),
        af.einsum("ij,jk", x, identity, dtype="mxfp4"),
        af.add(x, 0, out=af.zeros((2, 2), "mxfp4", device=device)),
    ]
    for result in results:
        assert result.tolist() == [[1.5 * 2.0**127, -1.5 * 2.0**127], [4, 3]]


@pytest.mark.needs_float64
def test_so_are_assigned_numbers_and_fused_results(device):
    rows = [[1e300, -1e300], [4, 2.5 + 2.0**-40]]
    sliced, indexed = (af.zeros((2, 2), "mxfp4", device=device) for _ in range(2))
    sliced[:] = indexed[[0, 1]] = rows
    fused = af.fuse(lambda x: x + 0, dtype="mxfp4")(af.asarray(rows, "f64", device=device))
    for result in (sliced, indexed, fused):
        assert result.tolist() == [[1.5 * 2.0**127, -1.5 * 2.0**127], [4, 3]]


@pytest.mark.parametrize("options", [{}, {"tensor_scale": "f32"}])
def test_a_table_that_reaches_less_far_below_zero_clamps_neither_side(options, device):
    format = af.BlockFormat(af.TableFormat([-1, -0.5, 0, 1, 4]), 4, "f32", **options)
    values = [[-1, 1, -0.5, 0], [8, -1, 2, 0], [-3, 12, 3, 0]]
    x = af.asarray(values, "f32", device=device).astype(format)
    np.testing.assert_allclose(values_of(x), values, rtol=1e-6)
    huge = af.asarray([-3e38, 0, 0, 0], device=device).astype(format)
    assert np.isfinite(values_of(huge)).all()
