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
