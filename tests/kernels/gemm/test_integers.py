"""The blocked GEMM on small integers, whichever instructions this CPU has for them."""

from itertools import product

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime.devices import CPU
from tests.support.grid import sampled
from tests.support.threads import assert_same_at_any_thread_count
from tests.support.values import values_of

MATRICES = [
    *(
        af.q8_0,
        af.q4_0,
        af.q4_1,
        af.q5_0,
        af.q2_k,
        af.q4_k,
        af.q6_k,
        af.iq4_nl,
        af.iq4_xs,
        af.mxfp4,
        af.nvfp4,
    ),
    af.int4,
    af.BlockFormat("e2m3", 64, "e8m0"),
    af.BlockFormat(af.uint4, 128, af.float16, zero_point=af.uint4),
    af.BlockFormat(af.uint8, 32, af.float16, zero_point=af.uint8),
    af.BlockFormat(af.int8, None, af.float32),
    af.BlockFormat(af.int4, (4, 1024), af.bfloat16),
    af.BlockFormat(af.uint4, 32, af.float16, offset=af.float16, tensor_scale=af.float32),
]
ROWS = [af.q8_0, af.mxint8, af.BlockFormat(af.int8, None, af.float32)]
#: Few rows and many, over several chunks of K that end inside a block.
SHAPES = [(7, 70, 2048 + 328), (75, 90, 584)]


def stored(values, format, *, is_k_major):
    """Lines along K, in a format that blocks them so, with K or the lines closest in memory."""
    x = af.asarray(values if is_k_major else values.T.copy())
    axes = (0, 1) if is_k_major else (1, 0)
    x = af.quantize(x, format, axis=axes[-len(format.tile) :]) if format.is_block else x.astype(format)
    return x if is_k_major else x.T


def kernel_of(x, y, **options):
    return af.explain(lambda x, y: af.matmul(x, y, **options), x, y)[-1].name


@pytest.mark.parametrize(("matrix", "left"), sampled(MATRICES, [*product(ROWS, [True, False])], 1))
def test_blocks_are_rescaled(matrix, left):
    rows, is_k_major = left
    rng = np.random.default_rng(0)
    m, n, k = SHAPES[(MATRICES.index(matrix) + is_k_major) % 2]
    sizes = 2.0 ** rng.integers(-2, 3, (m + n, k // 8)).repeat(8, 1)
    values = (rng.standard_normal((m + n, k)) * sizes).astype(np.float32)
    x, w = stored(values[:m], rows, is_k_major=is_k_major), stored(values[m:], matrix, is_k_major=is_k_major)
    exact, bound = values_of(x) @ values_of(w).T, abs(values_of(x)) @ abs(values_of(w)).T
    assert (abs(values_of(af.matmul(x, w.T, dtype="f32")) - exact) <= 2.0**-20 * bound).all()


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "mxfp4"])
def test_weights_may_be_on_the_left_and_be_views(name):
    rng = np.random.default_rng(1)
    w = af.asarray(rng.standard_normal((80, 1024), np.float32)).astype(name)[3:, 256:-8]
    x = af.asarray(rng.standard_normal((70, 800), np.float32)).astype(af.q8_0)[::-1, 32:-8]
    exact, bound = values_of(w) @ values_of(x).T, abs(values_of(w)) @ abs(values_of(x)).T
    assert (abs(values_of(w @ x.T) - exact) <= 2.0**-20 * bound).all()


@pytest.mark.parametrize(
    ("left", "right", "is_k_major"),
    [
        (af.int8, af.int8, True),
        (af.int8, af.int8, False),
        (af.uint8, af.int8, True),
        (af.int8, af.uint8, False),
        (af.uint8, af.uint8, True),
        (af.int4, af.int8, False),
    ],
)
def test_plain_integers_are_exact_at_their_ends(left, right, is_k_major):
    rng = np.random.default_rng(2)
    first, second = (
        rng.choice([f.min, f.max, f.max - 1], (size, 2301)) for f, size in ((left, 37), (right, 70))
    )
    first[0], first[1], second[0], second[1] = left.min, left.max, right.min, right.max
    x, w = stored(first, left, is_k_major=is_k_major), stored(second, right, is_k_major=not is_k_major)
    np.testing.assert_array_equal(af.matmul(x, w.T, dtype="int32").numpy(), first @ second.T)


def test_sums_wrap_as_their_accumulator_does():
    x = af.full((40, 140_000), -128, dtype=af.int8)
    assert (af.matmul(x, x.T, dtype="int32").numpy() == 128 * 128 * 140_000 - 2**32).all()


def test_floats_are_rounded_by_an_integer_compute():
    values = np.random.default_rng(3).uniform(-140, 140, (50, 300)).astype(np.float32)
    whole = np.clip(np.trunc(values), -128, 127)
    x = af.asarray(values)
    np.testing.assert_array_equal(af.matmul(x, x.T, compute="int8").numpy(), whole @ whole.T)


@pytest.mark.parametrize("rows", [af.mxint8, af.q8_0])
def test_scales_overflow_and_underflow_only_where_the_result_does(rows):
    rng = np.random.default_rng(4)
    left, right = ([-74, 50, -100], [-74, 60]) if rows is af.mxint8 else ([-12, 8], [-126, 108])
    x, w = (
        af.asarray(rng.integers(-3, 4, (40, 320)) * 2.0 ** np.resize(exponents, 40)[:, None]).astype(format)
        for exponents, format in (
            (left, af.BlockFormat(af.int8, 32, rows.scale, scale_rule="floor")),
            (right, af.mxfp4),
        )
    )
    exact = values_of(x) @ values_of(w).T
    np.testing.assert_allclose((x @ w.T).numpy(), exact, rtol=0, atol=2.0**-145)


def test_a_block_that_is_not_finite_spoils_only_its_own_line():
    values = np.ones((40, 320), np.float32)
    values[5, 70] = np.inf
    result = af.matmul(af.asarray(values), af.asarray(values).astype(af.q4_0).T, compute=af.q8_0).numpy()
    is_own = np.arange(40) == 5
    np.testing.assert_array_equal(np.isnan(result), is_own[:, None] | is_own)


def test_only_an_8_bit_compute_takes_integers():
    target = CPU._driver.target
    x, w = af.ones((64, 512)), af.ones((64, 512)).astype(af.q4_0).T
    has_products = target.has("maddubs") or target.has("sdot")
    assert (kernel_of(x, w, compute=af.q8_0) == "gemm_blocked_integers") == has_products
    assert (
        kernel_of(x, w)
        == kernel_of(x, w.astype(af.float32).astype(af.nf4), compute=af.q8_0)
        == "gemm_blocked"
    )


def test_the_threads_change_no_bit():
    rng = np.random.default_rng(5)
    x, w = (af.asarray(rng.standard_normal((size, 2600), np.float32)) for size in (150, 300))
    w = w.astype(af.q4_k)
    assert_same_at_any_thread_count(lambda: af.matmul(x, w.T, compute=af.q8_0))
