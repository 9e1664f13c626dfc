"""A few rows times a matrix of narrow codes, taken in words: with floats, and with integers."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime.devices import CPU
from tests.support.grid import sampled

MATRICES = [
    af.q4_0,
    af.q8_0,
    af.mxfp4,
    af.mxint8,
    af.nvfp4,
    af.float4_e2m1fn,
    af.BlockFormat(af.uint4, 8, af.bfloat16),
    af.BlockFormat(af.int8, None, af.float32),
    af.BlockFormat(af.int8, 4, af.float4_e2m1fn),
    af.BlockFormat(af.int4, (4, 256), af.float32),
    af.BlockFormat(af.FloatFormat(2, 1), 64, af.float8_e8m0fnu),
    *(af.q4_1, af.q5_0, af.q5_1, af.q2_k, af.q3_k, af.q4_k, af.q5_k, af.q6_k, af.iq4_nl, af.iq4_xs, af.nf4),
    af.nf4.element,
    af.TableFormat([np.nan, -1.5, 0, 0.25, 2]),
    af.BlockFormat(af.TableFormat(np.sin(np.arange(16.0))), 32, af.float16),
    af.BlockFormat(af.uint4, 128, af.float16, zero_point=af.uint4),
    af.BlockFormat(af.uint4, 32, af.float16, zero_point=af.float16, tensor_scale=af.float32),
    af.BlockFormat(af.uint4, None, af.float32, zero_point=af.uint4),
    af.BlockFormat("uint3", 16, af.bfloat16, zero_point="uint3"),
    af.BlockFormat("int7", 8, af.float16, offset=af.float16, tensor_scale=af.float32),
    af.BlockFormat(af.uint4, (2, 32), af.BlockFormat("uint5", (3, 4), af.float16), offset=af.float16),
]
ROWS = [None, af.q8_0, af.mxint8, af.BlockFormat(af.int8, None, af.float32)]


def _values(x):
    return x.astype(af.float64).numpy()


def _names(*operands, **keywords):
    return {each.name for each in af.explain(lambda x, y: af.matmul(x, y, **keywords), *operands)}


@pytest.mark.parametrize(("matrix", "compute"), sampled(MATRICES, ROWS, 2))
def test_products_of_any_size_and_of_slices(matrix, compute):
    rng = np.random.default_rng(0)
    for rows, columns, depth in ((1, 37, 584), (3, 6, 8192 + 328)):
        x = af.asarray(rng.standard_normal((rows, depth), np.float32))
        x = x.astype(compute) if compute else x
        w = af.asarray(rng.standard_normal((columns + 1, depth + 264), np.float32)).astype(matrix)[1:, 256:-8]
        exact, sizes = _values(x) @ _values(w).T, np.abs(_values(x)) @ np.abs(_values(w)).T
        assert np.all(np.abs(_values(af.matmul(x, w.T, dtype="f32")) - exact) <= 2.0**-20 * sizes)


@pytest.mark.parametrize(("matrix", "compute"), sampled(MATRICES, ROWS, 2))
def test_products_with_lines_that_follow_each_other(matrix, compute):
    rng = np.random.default_rng(3)
    for columns, depth in ((39, 160), (9, 8192)):
        x = af.asarray(rng.standard_normal((1, depth), np.float32))
        x = x.astype(compute) if compute else x
        sizes = 2.0 ** rng.integers(-2, 3, (columns, depth // 16)).repeat(16, 1)
        w = af.asarray(rng.standard_normal((columns, depth)) * sizes, dtype="f32").astype(matrix)
        exact, sizes = _values(x) @ _values(w).T, np.abs(_values(x)) @ np.abs(_values(w)).T
        assert np.all(np.abs(_values(af.matmul(x, w.T, dtype="f32")) - exact) <= 2.0**-20 * sizes)


@pytest.mark.parametrize("matrix", [af.q4_0, af.q8_0, af.mxfp4, af.mxint8])
def test_a_block_compute_multiplies_integers_exactly_at_their_ends(matrix):
    codes = np.random.default_rng(1).choice([-2, 127 / 64], (2, 96)).astype(np.float32)
    x, w = af.ones((2, 96)).astype(af.mxint8), af.ones((5, 96)).astype(matrix)
    x.codes[...] = af.asarray(codes * 64)
    w.codes[...] = af.asarray(
        np.random.default_rng(2).choice([matrix.element.min, matrix.element.max], (5, 96))
    )
    w.scales[...] = 1
    np.testing.assert_array_equal(_values(af.matmul(x, w.T, compute=af.mxint8)), codes @ _values(w).T)
    has_instruction = CPU._driver.target.has("maddubs")
    assert ("gemv_quantized_integers" in _names(af.ones(96), w.T, compute=af.q8_0)) == has_instruction
    assert "gemv_quantized_integers" not in _names(af.ones(96), w.T)


@pytest.mark.parametrize("compute", [None, af.q8_0])
def test_only_what_is_in_a_slice_makes_it_nan(compute):
    values = np.ones((3, 224), np.float32)
    values[0, 200], values[1, 3] = np.nan, np.inf
    w = af.asarray(values).astype(af.mxfp4)[:, :160]
    result = af.matmul(af.full(160, 127.0), w.T, compute=compute).numpy()
    np.testing.assert_array_equal(result, [160 * 127, np.nan, 160 * 127])


@pytest.mark.parametrize(
    "matrix", [af.q4_1, af.q4_k, af.q5_k, "block[uint4:32:f16:zero_point=uint4]"], ids=str
)
def test_an_offset_keeps_single_values_and_infinities(matrix):
    w = af.asarray(np.random.default_rng(4).standard_normal((9, 512), np.float32)).astype(matrix)
    x = np.zeros((2, 512), np.float32)
    x[0, 77], x[1, 300] = 1, np.inf
    for rows in (x[:1], x):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal((af.asarray(rows) @ w.T).numpy(), rows @ _values(w).T)


@pytest.mark.parametrize("matrix", [af.q4_k, af.q6_k, af.iq4_xs], ids=str)
def test_lines_whose_packed_scales_begin_inside_a_byte(matrix):
    rng = np.random.default_rng(5)
    w = af.asarray(rng.standard_normal((6, 2048 + 96), np.float32)).astype(matrix)
    for view in (w, w[1:], w[3:4, :2048], w[:, 256:], w[:, 32:]):
        x = af.asarray(rng.standard_normal(view.shape[1], np.float32))
        exact, sizes = _values(view) @ _values(x), np.abs(_values(view)) @ np.abs(_values(x))
        assert np.all(np.abs(_values(x @ view.T) - exact) <= 2.0**-20 * sizes)


@pytest.mark.parametrize("matrix", [af.q5_0, af.q4_k, af.q6_k, af.nf4, af.iq4_nl], ids=str)
def test_the_formats_that_people_ship_are_taken_in_words(matrix):
    is_looked_up = matrix.element.is_integer or CPU._driver.target.has("lookup")
    assert ("gemv_quantized" in _names(af.ones(512), af.ones((64, 512), matrix).T)) == is_looked_up
