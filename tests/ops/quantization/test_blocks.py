"""Block formats against gfloat's MX formats, and against the scale rules written in NumPy."""

import gfloat
import gfloat.formats
import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import POWER_RULES, numpy_dtype
from tests.support import blocks, oracle
from tests.support.devices import capabilities
from tests.support.grid import BLOCKS, sampled
from tests.support.values import assert_equal, values_of

MX = {
    af.mxfp8: gfloat.formats.format_info_mxfp8_e4m3,
    af.mxfp8_e5m2: gfloat.formats.format_info_mxfp8_e5m2,
    af.mxfp6: gfloat.formats.format_info_mxfp6_e2m3,
    af.mxfp6_e3m2: gfloat.formats.format_info_mxfp6_e3m2,
    af.mxfp4: gfloat.formats.format_info_mxfp4_e2m1,
    af.mxint8: gfloat.formats.format_info_mxint8,
}
SCALE_RULES = (*POWER_RULES, "nearest")
#: test_fits.py has the formats with an offset, a zero point or a search.
EVERY_SHAPE = [
    *(each for each in BLOCKS if not each.is_asymmetric and each.scale_rule != "search"),
    af.BlockFormat(af.int8, None, af.float32),
    af.BlockFormat(af.float8_e5m2, (None, None), af.bfloat16),
    af.BlockFormat(af.float6_e2m3fn, 5, af.float8_e8m0fnu, scale_rule="rceil", rounding="toward_zero"),
    af.BlockFormat(af.float4_e2m1fn, (4, None), af.float8_e8m0fnu, tensor_scale=af.float32),
    af.BlockFormat(af.int4, 3, af.float6_e3m2fn),
    af.BlockFormat(af.FixedFormat(6, 3), 16, af.posit16),
]


def weights(shape, spread=6):
    """Rows of different sizes. Every other one has few bits, so that it has ties."""
    generator = np.random.default_rng(0)
    values = generator.normal(size=shape)
    values[::2] = np.round(values[::2] * 16) / 16
    return np.ldexp(values, generator.integers(-spread, spread + 1, (*shape[:-1], 1))).astype(np.float32)


def check(result, source, format, **options):
    codes, scales, values = blocks.quantized(values_of(source).astype(np.float64), format, **options)
    assert result.dtype is format
    assert (result.codes.dtype, result.scales.dtype) == (format.element, format.scale)
    assert_equal(result.scales, scales)
    is_number = ~np.isnan(values)
    np.testing.assert_array_equal(values_of(result.codes)[is_number], codes[is_number])
    assert_equal(result, values)


@pytest.mark.parametrize(("format", "mode"), sampled(MX, oracle.MODES, 1))
def test_mx_formats_equal_gfloat(format, mode, device):
    values = weights((24, 32), spread=120)
    expected = [
        gfloat.quantize_block(MX[format], row, gfloat.compute_scale_amax, oracle.MODES[mode])
        for row in values.astype(np.float64)
    ]
    result = af.quantize(af.asarray(values, device=device), format, rounding=mode)
    np.testing.assert_array_equal(values_of(result), expected)


@pytest.mark.parametrize("format", MX, ids=str)
def test_every_mx_code_decodes_as_in_gfloat(format, device):
    codes = np.resize(np.arange(1 << format.bits, dtype=np.uint8), (6, 256))
    scales = np.repeat(np.array([[0], [1], [127], [130], [230], [255]], np.uint8), 8, axis=1)
    x = af.empty(codes.shape, format, device=device)
    x.codes[...] = af.asarray(codes.view(numpy_dtype(format.element)), device=device)
    x.scales[...] = af.asarray(scales, device=device).view(format.scale)
    expected = [
        list(gfloat.decode_block(MX[format], [int(scale), *block.tolist()]))
        for scale, block in zip(scales.flat, codes.reshape(-1, 32), strict=True)
    ]
    np.testing.assert_array_equal(values_of(x), np.reshape(expected, codes.shape))


@pytest.mark.parametrize(
    ("rule", "exponents"),
    {"floor": [0, 0, 0], "ceil": [1, 1, 1], "rceil": [0, 1, 1], "even": [0, 0, 1]}.items(),
)
def test_a_name_can_carry_the_scale_rule(rule, exponents, device):
    x = af.asarray([[5.0], [6.5], [7.0]], device=device)
    assert np.log2(values_of(x.astype(f"MXFP4_{rule}").scales)).ravel().tolist() == exponents
    for format in MX:
        ruled = af.dtype(f"{format}_{rule}")
        assert (ruled.element, ruled.element_scale, ruled.scale_rule) == (
            format.element,
            format.element_scale,
            rule,
        )


@pytest.mark.parametrize("name", ["mxfp5_ceil", "mxfp4_ceil_floor", "mxfp4_absmax", "nvfp4_ceil"])
def test_other_names_with_a_rule_are_unknown(name):
    with pytest.raises(af.FormatError, match=f"unknown format '{name}'"):
        af.dtype(name)


@pytest.mark.parametrize(
    ("name", "counts"), {"fp8_tensor": (1, 1), "fp8_channel": (130, 1), "fp8_128x128": (2, 2)}.items()
)
def test_scaled_fp8(name, counts, device):
    x = af.asarray(weights((130, 131)), device=device)
    result = x.astype(name)
    assert (result.codes.dtype, result.scales.dtype, result.scales.shape) == (
        af.float8_e4m3fn,
        af.float32,
        counts,
    )
    assert values_of(result.scales).max() == np.float32(np.abs(values_of(x)).max() / 448)
    check(result, x, af.dtype(name))


@pytest.mark.parametrize("format", [af.q8_0, af.q4_0, af.q5_0], ids=str)
def test_llama_cpp_formats_along_any_axis_and_through_views(format, device):
    x = af.asarray(weights((35, 70)), device=device)
    check(af.quantize(x, format, axis=0), x, format, axes=(0,))
    for name in ("transposed", "stepped", "repeated", "fp6", "blocks", "blocks across"):
        source = SOURCES[name](x)
        check(source.astype(format), source, format)


@pytest.mark.parametrize("format", [af.q8_0, af.q4_0], ids=str)
def test_whole_blocks_of_llama_cpp_formats_are_written(format, device):
    values = weights((5, 71))
    x, fresh = af.asarray(values, device=device).astype(format), weights((5, 71), spread=2)[::-1]
    for index in (np.s_[1], np.s_[::2, 32:], np.s_[3, 63:31:-1]):
        x[index], values[index] = af.asarray(fresh[index], device=device), fresh[index]
        check(x, af.asarray(values), format)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("block[int6:4x3:bf16:scale_rule=signed]", "nearest_even"),
        ("block[int8:all:f32:scale_rule=absmax:element_scale=0.5]", "down"),
        ("block[int4:7:f32:scale_rule=signed]", "nearest_away"),
    ],
)
def test_llama_cpp_rules_in_other_formats(name, mode, device):
    for factor in (1, 1e-40):
        x = af.asarray(weights((6, 20), spread=1) * np.float32(factor), device=device)
        if factor == 1 or capabilities(device).exact_arithmetic:  # others may flush subnormals
            check(af.quantize(x, name, rounding=mode), x, af.dtype(name), mode=mode)


@pytest.mark.parametrize(("format", "rule"), sampled(EVERY_SHAPE, SCALE_RULES, 1))
def test_scale_rules(format, rule, device):
    values = weights((20, 70))
    largest = [1, 1 + 2.0**-23, 1.5, 1.5 + 2.0**-23, 1.74, 1.75, 1.76, 1.875, 1.9375, 1.99, 2 - 2.0**-23]
    values[: len(largest), 0] = np.ldexp(largest, 8)
    x = af.asarray(values, device=device)
    check(af.quantize(x, format, scale_rule=rule), x, format, rule=rule)


@pytest.mark.parametrize(
    ("format", "mode"), sampled([af.mxint8, af.nvfp4, af.mxfp6], [*oracle.MODES, "odd"], 1)
)
def test_rounding_modes(format, mode, device):
    values = weights((6, 32), spread=20)
    values[0, :3] = 1e30, 1e-40, -1e-40  # quotients that float32 cannot hold
    x = af.asarray(values, device=device)
    check(af.quantize(x, format, rounding=mode), x, format, mode=mode)


def test_stochastic_rounding_is_seeded_and_unbiased(device):
    x = af.full((1000, 32), 4.5, device=device)
    af.random.seed(1)
    values = values_of(x.astype(af.mxfp4, rounding="stochastic"))
    af.random.seed(1)
    assert_equal(af.quantize(x, af.mxfp4, rounding="stochastic"), values)
    assert set(values.flat) == {4, 6} and abs(values.mean() - 4.5) < 5 * np.sqrt(0.75 / x.size)


@pytest.mark.parametrize(("format", "axis"), sampled([af.mxfp4, af.mxfp6, af.nvfp4], [0, 1, -1], 1))
def test_any_axis_with_a_short_last_block(format, axis, device):
    x = af.asarray(weights((33, 35, 3)), device=device)
    check(af.quantize(x, format, axis=axis), x, format, axes=(axis,))


@pytest.mark.parametrize(("axis", "axes"), [(-1, (1, 2)), (1, (0, 1)), ((2, 0), (2, 0))])
def test_tiles_over_any_axes(axis, axes, device):
    format, x = af.BlockFormat("e2m1", (2, 3), "e4m3"), af.asarray(weights((5, 7, 4)), device=device)
    check(af.quantize(x, format, axis=axis), x, format, axes=axes)


SOURCES = {
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::-1, 1::2],
    "repeated": lambda x: af.broadcast_to(x[0], (3, 70)),
    "float64": lambda x: x.astype(af.float64) * (1 + 2.0**-40),
    "fp6": lambda x: x.astype("e3m2")[:, 3:],
    "int32": lambda x: (x * 2**20).astype(af.int32) + 1,
    "blocks": lambda x: x.astype(af.mxfp8),
    "blocks across": lambda x: af.quantize(x, af.mxint8, axis=0),
    "part of blocks": lambda x: x.astype(af.BlockFormat("e4m3", 12, "e8m0"))[:, 5:],
    "two scales": lambda x: x.astype(af.BlockFormat("e2m1", 32, "e4m3", tensor_scale="f32")),
}


@pytest.mark.parametrize(("source", "format"), sampled(SOURCES, [af.mxfp4, af.nvfp4], 1))
def test_any_source(source, format, device):
    x = SOURCES[source](af.asarray(weights((6, 70)), device=device))
    check(x.astype(format), x, format)


@pytest.mark.parametrize("format", EVERY_SHAPE, ids=str)
def test_zeros_extremes_and_what_is_not_finite(format, device):
    values = weights((20, 70), spread=0)
    values[0], values[1] = 0.0, -0.0
    spoiled, tiny, huge = values.copy(), values * np.float32(1e-42), values * np.float32(7e37)
    spoiled[2, 3], spoiled[9, 40], spoiled[19, 69] = np.nan, np.inf, -np.inf
    for each in (np.zeros_like(values), spoiled, tiny, huge):
        x = af.asarray(each, device=device)
        check(x.astype(format), x, format)


@pytest.mark.needs_float64
def test_float64_beyond_the_range_of_the_scale(device):
    x = af.asarray(np.array([[1e300, -1.0], [1e-300, 0.0]]), device=device)
    result = x.astype(af.mxfp4)
    assert result.scales.tolist() == [[2.0**127], [2.0**-127]]
    # The next element, 2, would stand for 2^128, which is infinite in float32.
    assert result.codes.tolist() == [[1.5, 0], [0, 0]]
    assert result.tolist() == [[1.5 * 2.0**127, 0], [0, 0]]


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (0, 40)], ids=str)
@pytest.mark.parametrize("format", [af.mxfp4, af.BlockFormat("int4", (2, None), "f32")], ids=str)
def test_tensors_of_one_element_or_none(shape, format, device):
    number = 6 if format is af.mxfp4 else 7
    assert_equal(af.full(shape, -number, af.float32, device=device).astype(format), np.full(shape, -number))


@pytest.mark.parametrize(
    ("name", "nbytes"),
    {"mxfp8": 264, "mxfp6": 200, "mxfp4": 136, "mxint8": 264, "nvfp4": 148, "q8_0": 272, "q4_0": 144}.items(),
)
def test_blocks_are_packed(name, nbytes, device):
    assert af.empty((4, 64), name, device=device).nbytes == nbytes


def test_a_gradient_passes_straight_through(device):
    gradient = af.grad(lambda x: (x.astype(af.mxfp4) * 3).sum())(af.linspace(-9, 9, 40, device=device))
    assert gradient.dtype is af.float32 and gradient.tolist() == [3] * 40


@pytest.mark.parametrize(
    ("source", "format", "options", "error"),
    [
        ("f32", "e4m3", {}, af.FormatError),
        ("complex64", "mxfp4", {}, af.OperandError),
        ("f32", "mxfp4", {"axis": 2}, af.AxisError),
        ("f32", "mxfp4", {"axis": (0, 1)}, af.AxisError),
        ("f32", "mxfp4", {"axis": None}, af.OperandError),
        ("f32", "block[int8:2x2:f32]", {"axis": (1, 1)}, af.AxisError),
        ("f32", "mxfp4", {"scale_rule": "max"}, af.ArgumentError),
        ("f32", "mxfp4", {"scale_rule": "absmax"}, af.FormatError),
        ("f32", "mxfp4", {"rounding": "floor"}, af.ArgumentError),
    ],
)
def test_bad_arguments_are_refused(source, format, options, error, device):
    with pytest.raises(error, match=r"^quantize: "):
        af.quantize(af.zeros((2, 32), source, device=device), format, **options)


def test_a_tensor_without_axes_has_no_second_one(device):
    with pytest.raises(af.AxisError, match=r"^quantize: "):
        af.quantize(af.ones((), device=device), af.mxfp4, axis=1)


def test_a_plain_tensor_has_no_scales(device):
    with pytest.raises(af.OperandError, match=r"^scales: only a block tensor"):
        _ = af.zeros(2, device=device).scales


@pytest.mark.parametrize("rule", ["floor", "ceil", "rceil", "even", "nearest"])
def test_a_tensor_scale_leaves_room_for_the_largest_value_under_every_rule(rule, device):
    x = af.asarray([1.0, 7.0], device=device)
    assert af.quantize(x, af.nvfp4, scale_rule=rule).tolist() == pytest.approx([7 / 6, 7], rel=1e-6)


def test_a_long_integer_is_rounded_once():
    assert af.asarray([2**55 + 2**53 + 1]).astype(af.mxfp4).item() == 6 * 2**53
    assert af.quantize(af.asarray([2**55 - 1]), af.mxfp4, rounding="down").item() == 6 * 2**52


def test_an_array_is_exact_where_scales_have_many_digits():
    x = af.asarray([0.1, 0.7]).astype(af.BlockFormat("e4m3", 32, af.float32))
    assert x.numpy().tolist() == [code * x.scales.item() for code in x.codes.tolist()]
