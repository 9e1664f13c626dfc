"""Blocks with an offset, a zero point, blocked scales or a search, against their definitions in NumPy."""

import itertools
import pickle

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.devices import assert_same_bits
from tests.support.grid import BLOCKS, sampled
from tests.support.values import assert_equal, values_of

SUBSCALES = af.BlockFormat("uint5", (2, 3), af.bfloat16)
FITTED = [
    *(each for each in BLOCKS if each.is_asymmetric or each.scale_rule == "search"),
    af.dtype("mxfp4_search"),
    af.dtype("nvfp4_search"),
    af.BlockFormat(af.int8, None, af.float32, zero_point=af.int8),
    af.BlockFormat(af.uint4, 16, af.float16, zero_point=af.uint4, scale_rule="search"),
    af.BlockFormat(af.uint4, 16, af.float16, zero_point=af.float16),
    af.BlockFormat("e2m1", 12, "e8m0", offset=af.bfloat16),
    af.BlockFormat(af.int4, 8, "e4m3", offset="e4m3", tensor_scale=af.float32),
    af.BlockFormat(af.nf4.element, 16, af.BlockFormat(af.uint8, None, af.float32), scale_rule="nearest"),
    af.BlockFormat("int5", (2, 4), SUBSCALES, offset=af.float32),
    af.BlockFormat(af.posit8, 16, af.float16, offset=af.float16, scale_rule="search"),
]
each_format = pytest.mark.parametrize("format", FITTED, ids=str)


def weights(shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) + 0.3).astype(np.float32)


def spread(part, tile, shape):
    """A part with an entry for each element of a matrix that is blocked along its last axes."""
    values = part_values(part)
    for axis, length in zip(range(-len(tile), 0), tile, strict=True):
        values = np.repeat(values, length or shape[axis], axis).take(range(shape[axis]), axis)
    return values


def part_values(part):
    if not part.dtype.is_block:
        return values_of(part).astype(np.float64)
    return values_of(part.codes) * spread(part.scales, part.dtype.tile, part.shape)


def value_function(x):
    """From elements to values, as the docs define them."""
    format = x.dtype
    real = np.float32 if format.is_rounded else np.float64
    scales, offsets, zero_points = (
        0 if part is None else spread(part, format.tile, x.shape).astype(real)
        for part in (x.scales, x.offsets, x.zero_points)
    )
    whole = real(1 if x.tensor_scale is None else x.tensor_scale.item())

    def values(codes):
        products = (np.asarray(codes, real) - zero_points) * scales
        return (products if x.offsets is None else products + offsets) * whole

    return values


def squared_error(x, values):
    return ((values_of(x) - values) ** 2).sum()


@each_format
def test_values_follow_from_the_parts_and_codes_are_the_nearest(format, device):
    values = weights((5, 300))
    x = af.asarray(values, device=device).astype(format)
    of_codes = value_function(x)
    assert_equal(x, of_codes(values_of(x.codes)))
    element = format.element
    elements = oracle.decode(element, range(1 << element.bits)) if element.is_float else None
    choices = range(element.min, element.max + 1) if elements is None else elements[np.isfinite(elements)]
    least = np.min([np.abs(of_codes(np.full(values.shape, each)) - values) for each in choices], 0)
    slack = 4e-3 if format.scale_rule == "minmax" else 1e-6  # it rounds before its scale is rounded
    assert np.all(np.abs(values_of(x) - values) <= least + 2 * slack * np.abs(values).max())
    assert squared_error(x, values) < values.size * 6 * 4.0 ** -min(format.bits, 5)


@pytest.mark.parametrize("format", [af.q4_1, af.q5_1], ids=str)
def test_minmax_is_the_rule_of_llama_cpp(format, device):
    values = weights((40, 32))
    values[0], values[1] = 0, 2.5
    low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
    scales = (high - low) / np.float32(format.element.max)
    with np.errstate(divide="ignore"):
        codes = np.trunc((values - low) * np.where(scales == 0, 0, 1 / scales) + np.float32(0.5))
    x = af.asarray(values, device=device).astype(format)
    assert_equal(x.codes, codes.astype(int))
    assert_equal(x.scales, scales.astype(np.float16))
    assert_equal(x.offsets, low.astype(np.float16))


@pytest.mark.parametrize("name", ["uint4", "int8", "uint3"])
@pytest.mark.parametrize(("mode", "function"), [("nearest_even", np.rint), ("toward_zero", np.trunc)])
def test_a_zero_point_is_that_of_affine_quantization(name, mode, function, device):
    values = weights((30, 16)).astype(np.float64)
    values[0], values[1], values[2, :5] = np.abs(values[0]), -np.abs(values[1]), 0
    element = af.dtype(name)
    low, high = np.minimum(values.min(1, keepdims=True), 0), np.maximum(values.max(1, keepdims=True), 0)
    scales = ((high - low) / (element.max - element.min)).astype(np.float32).astype(np.float64)
    zero_points = np.rint(element.min - low / scales)
    format = af.BlockFormat(element, 16, af.float32, zero_point=element)
    x = af.quantize(af.asarray(values.astype(np.float32), device=device), format, rounding=mode)
    assert_equal(x.scales, scales)
    assert_equal(x.zero_points, zero_points.astype(int))
    assert_equal(
        x.codes, np.clip(function(values / scales) + zero_points, element.min, element.max).astype(int)
    )
    assert not values_of(x)[2, :5].any()


@pytest.mark.parametrize("rule", ["nearest", "rceil"])
def test_an_offset_is_the_low_end_of_the_range(rule, device):
    values = weights((30, 16))
    low, high = (each(values.astype(np.float64), 1, keepdims=True) for each in (np.min, np.max))
    x = af.quantize(af.asarray(values, device=device), "block[uint4:16:f16:offset=f32]", scale_rule=rule)
    scales = (high - low) / 15
    assert_equal(x.scales, scales.astype(np.float16) if rule == "nearest" else 2 ** np.ceil(np.log2(scales)))
    assert_equal(x.offsets, low)


@pytest.mark.parametrize("name", ["q4_0", "iq4_nl", "mxfp4", "nf4", "block[int3:16:f32]"])
def test_a_search_comes_near_the_best_scale_of_all(name, device):
    format = af.dtype(name)
    values = weights((30, format.block_size)).astype(np.float64)
    element = format.element
    grid = oracle.decode(element, range(16)) if element.is_float else np.arange(element.min, element.max + 1)
    factors = np.concatenate([np.geomspace(0.4, 2, 500), -np.geomspace(0.4, 2, 500)])
    scales = np.abs(values).max(1) / element.max * factors[:, None]
    scales = 2.0 ** np.rint(np.log2(np.abs(scales))) if format is af.mxfp4 else scales
    errors = np.min([(values - each * scales[..., None]) ** 2 for each in grid], 0).sum(-1)
    x = af.quantize(af.asarray(values.astype(np.float32), device=device), format, scale_rule="search")
    assert squared_error(x, values) < 1.02 * errors.min(0).sum()


@each_format
def test_a_search_beats_the_range(format, device):
    values = weights((8, 256))
    x = af.asarray(values, device=device)
    searched, ranged = (af.quantize(x, format, scale_rule=rule) for rule in ("search", "nearest"))
    assert squared_error(searched, values) < squared_error(ranged, values)


@each_format
def test_zeros_extremes_and_what_is_not_finite(format, device):
    values = weights((6, 300))
    assert_equal(af.zeros(values.shape, format, device=device), np.zeros(values.shape))
    for factor in (1e-42, 1e-6, 1e4, 7e37):
        x = af.asarray(values * np.float32(factor), device=device).astype(format)
        assert np.isfinite(x.astype(af.float32).numpy()).all()
        assert squared_error(x, values * np.float64(factor)) <= 1.01 * factor**2 * float((values**2).sum())
    values[0, 3], values[5, 299] = np.nan, -np.inf
    is_nan = np.isnan(values_of(af.asarray(values, device=device).astype(format)))
    assert is_nan[0, 3] and is_nan[5, 299]
    assert not is_nan[:4, 290:].any() or None in (*format.tile, *format.supertile)


@pytest.mark.parametrize("format", [each for each in FITTED if len(each.tile) == 1], ids=str)
def test_any_axis_and_any_source_give_the_same(format, device):
    x = af.asarray(weights((3, 300, 2)), device=device).astype(af.q8_0)
    expected = af.moveaxis(af.quantize(af.moveaxis(x, 1, -1).astype(af.float32), format), -1, 1)
    assert_same_bits(af.quantize(x, format, axis=1), expected)


VIEWS = {
    "row": lambda x: x[3],
    "cut": lambda x: x[1:, 37:555],
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[::2, 500:3:-41],
    "column": lambda x: x[:, 300],
    "element": lambda x: x[2, 599, ...],
    "transposed": lambda x: x.T[250:290],
    "blocks": lambda x: x[:, :512].reshape(6, 16, 32)[:, 3:12],
    "superblocks": lambda x: x[:, :512].reshape(6, 2, 256)[:, ::-1],
    "within blocks": lambda x: x[:, :512].reshape(6, 128, 4)[:, 5::7, 1],
    "across blocks": lambda x: x.reshape(-1, 120),
    "diagonal": lambda x: x.diagonal(253),
    "repeated": lambda x: (af if isinstance(x, af.Tensor) else np).broadcast_to(x[:, 270:271], (6, 9)),
    "empty": lambda x: x[:, 9:9],
}


@pytest.mark.parametrize(("format", "view"), sampled([af.q4_k, af.q6_k, af.q4_1, FITTED[-2]], VIEWS, 2))
def test_views_their_copies_and_their_scales(format, view, device):
    x = af.asarray(weights((6, 600)), device=device).astype(format)
    part, expected = VIEWS[view](x), VIEWS[view](value_function(x)(values_of(x.codes)))
    for each in (part, part.copy(), pickle.loads(pickle.dumps(part)), part.to_device("cpu")):
        assert_equal(each, expected)
    assert_equal(af.jit(lambda y: y * 2)(part), 2 * expected.astype(np.float32))
    if part.dtype is format and part.size:
        assert set(values_of(part.scales).flat) <= set(part_values(x.scales).flat)
        assert_equal(part.copy().scales, values_of(part.scales))


@pytest.mark.parametrize("format", [af.q4_k, af.q6_k, af.iq4_xs], ids=str)
def test_whole_superblocks_are_written_and_parts_are_refused(format, device):
    values, fresh = weights((4, 600)), weights((4, 600), seed=1)
    x = af.asarray(values, device=device).astype(format)
    for index in (np.s_[1], np.s_[::2, 256:], np.s_[3, 511:255:-1], np.s_[[0, 3]]):
        x[index], values[index] = af.asarray(fresh[index], device=device), fresh[index]
        assert_same_bits(x, af.asarray(values, device=device).astype(format))
    with pytest.raises(af.ArgumentError, match="part of a block"):
        x[0, :32] = 1


@pytest.mark.parametrize(
    ("name", "nbytes"),
    {
        "q4_1": 160,
        "q5_0": 176,
        "q5_1": 192,
        "q2_k": 84,
        "q3_k": 110,
        "q4_k": 144,
        "q5_k": 176,
        "q6_k": 210,
        "iq4_nl": 144,
        "iq4_xs": 136,
        "nf4": 144,
    }.items(),
)
def test_256_values_take_the_bytes_that_their_own_files_give_them(name, nbytes, device):
    assert af.empty((3, 256), name, device=device).nbytes == 3 * nbytes
    assert af.dtype(name).bits_per_value == nbytes / 32


@pytest.mark.parametrize("format", [af.q4_k, af.iq4_nl, FITTED[-2]], ids=str)
def test_tensors_of_one_element_or_none(format, device):
    for shape in [(), (1,), (0,), (3, 0), (0, 40)]:
        x = af.full(shape, -3.0, device=device).astype(format)
        np.testing.assert_allclose(values_of(x), np.full(shape, -3.0), rtol=0.01)


@pytest.mark.parametrize("format", [af.q4_1, af.q2_k, af.iq4_nl], ids=str)
def test_uniform_samples_stay_in_their_range(format, device):
    values = values_of(af.random.default_rng(0).random((40, 256), dtype=format, device=device))
    assert values.min() >= 0 and values.max() < 1 and abs(values.mean() - 0.5) < 0.04


def test_a_tapered_element_is_used_where_it_is_precise(device):
    values = weights((4, 64))
    table = af.TableFormat(oracle.decode(af.posit8, range(256)))
    for element, rule in itertools.product((af.posit8, table), ("nearest", "floor")):
        x = af.quantize(
            af.asarray(values, device=device), af.BlockFormat(element, 32, "f16"), scale_rule=rule
        )
        assert squared_error(x, values) < 2.0**-10 * (values**2).sum()


@pytest.mark.parametrize("rule", ["nearest", "search", "rceil"])
@pytest.mark.parametrize(
    ("element", "data", "step"), [("int4", [1.0, 2.0, 10.0], 2), ("uint8", [-3.0, -1.0, 0.5], 0.25)]
)
def test_a_scale_makes_up_for_zero_points_that_do_not_reach(element, data, step, rule, device):
    format = af.BlockFormat(element, 16, "f16", zero_point="uint4", scale_rule=rule)
    assert abs(values_of(af.asarray(data, device=device).astype(format)) - data).max() <= step / 2


def test_a_range_beyond_float32_keeps_its_signs(device):
    x = af.asarray([-3e38, 3e38], device=device).astype(af.BlockFormat("uint4", 32, "f32", offset="f32"))
    assert (values_of(x) * [-1, 1] > 8e37).all()


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "iq4_xs", "block[uint4:32:f16:zero_point=uint4]"])
def test_rceil_clips_nothing(name, device):
    data = weights((8, 256)) * np.repeat(2.0 ** -np.arange(8, dtype=np.float32), 32)
    x = af.asarray(data, device=device)
    up, down = (values_of(af.quantize(x, name, scale_rule="rceil", rounding=mode)) for mode in ("up", "down"))
    assert ((down <= data) & (data <= up)).all()


def test_rows_that_are_written_by_index_keep_their_bits(device):
    x = af.asarray(weights((8, 256)), device=device).astype(af.q4_k)
    y = af.zeros_like(x)
    y[af.arange(8, device=device)] = x
    assert_equal(y, values_of(x))
    with pytest.raises(af.Error, match="whole superblocks"):
        y[:, :32] = 1


@pytest.mark.parametrize(
    "format", [af.q2_k, af.q4_k, af.BlockFormat("int4", 8, af.BlockFormat("int8", 64, "f16"))]
)
@pytest.mark.parametrize("shape", [(90, 584), (300, 1400), (700, 3000)])
def test_tiles_that_are_transposed_find_their_superblocks(format, shape):
    x = af.asarray(weights(shape)).astype(format)
    values = x.astype("f32").numpy()
    for wide in ("f32", "f64"):
        assert np.array_equal(af.add(x.T, af.zeros(shape[::-1], wide)).numpy(), values.T)
