"""Which products go to cuBLASLt, and that none depends on it.

The stand-in checks each call against the header.
"""

import numpy as np
import pytest

import anyfloat as af
from tests.devices.test_cuda import LIBRARY_FORMATS, plain_products
from tests.kernels.gemm.test_matmul import check, exact, operand

pytestmark = [pytest.mark.only_on("cuda:2"), pytest.mark.emulated]


def counter(name):
    from tests.emulation import counter

    return counter(name)


def calls(left, right, **options):
    """How many products the library ran, in a call whose result is right."""
    before = counter("products").value
    check(left, right, **options)
    return counter("products").value - before


def assert_rounded_once(got, left, right, alpha=1, added=0, terms_of_mma=16):
    """Tensor cores lose up to an ulp of float32 with each MMA. The epilogue's few steps are as wide."""
    a, b = exact(left), exact(right)
    expected = alpha * (a @ b) + added
    ulps = 2 + -(-a.shape[-1] // terms_of_mma)
    wide_ulp = 2.0 ** (-52 if got.dtype is af.float64 else -23)
    bound = ulps * wide_ulp * (abs(alpha) * (abs(a) @ abs(b)) + abs(added))
    info = af.finfo(got.dtype)
    half_ulp = 2 ** np.floor(np.log2(np.maximum(abs(expected) + bound, info.smallest_normal))) * info.eps / 2
    assert np.all(abs(exact(got) - expected) <= bound + half_ulp)


def calls_adding(left, right, addend, alpha=1, beta=1, **options):
    """How many products and bias epilogues the library ran, in a call whose result is right."""
    added = float(beta) * exact(addend)
    before = counter("products").value, counter("biases").value
    got = af.einsum("...ik,...kj->...ij", left, right, alpha=alpha, beta=beta, addend=addend, **options)
    assert_rounded_once(got, left, right, alpha, added)
    return counter("products").value - before[0], counter("biases").value - before[1]


def kernels(function, *arguments, **options):
    return [each.name for each in af.explain(function, *arguments, **options)]


@pytest.mark.parametrize("format", LIBRARY_FORMATS)
def test_strided_batched_products_are_taken(format, gpu):
    generator = np.random.default_rng(0)
    x, y = (operand(generator, (3, 41, 50), format, gpu) for _ in range(2))
    for left, right in plain_products(x, y):
        assert calls(left, right) == 1
    assert calls(x[0], y[0].T, dtype=af.result_type(x, af.float32)) == 1
    out = af.zeros((45, 41), format, device=gpu)
    af.matmul(x[0], y[0].T, out=out[2:43].T)
    assert out[2:43].T.tolist() == (x[0] @ y[0].T).tolist() and not out[43:].any() and not out[:2].any()


@pytest.mark.parametrize("format", ["float16", "bfloat16", "float32", "float64"])
def test_a_bias_or_a_residual_takes_no_kernel_of_ours(format, gpu):
    generator = np.random.default_rng(5)
    shapes = ((2, 64, 70), (2, 70, 72), (2, 64, 72), (2, 80))
    x, w, residual, biases = (operand(generator, shape, format, gpu) for shape in shapes)
    bias = biases[0, :72]
    assert kernels(af.nn.functional.linear, x, w[0].T, bias) == ["cublaslt_matmul"]
    assert kernels(af.einsum, "bik,bkj->bij", x, w, beta=1, addend=residual) == ["cublaslt_matmul"]
    assert kernels(af.einsum, "bik,bkj->bij", x, w, alpha=3) == ["cublaslt_matmul"]
    assert_rounded_once(af.einsum("bik,bkj->bij", x, w, alpha=3), x, w, 3)
    for each in (bias, biases[1, :72]):
        assert calls_adding(x, w, each) == calls_adding(x, w[0], each, alpha=-0.5) == (1, 1)
    # The bias epilogue has no beta, no batch axis, and needs 16 bytes of alignment.
    assert calls_adding(x, w, bias, beta=0.75) == calls_adding(x, w, biases[:, None, :72]) == (1, 0)
    assert calls_adding(x, w, biases[0, 1:73]) == (1, 0)
    assert calls_adding(x, w, residual) == calls_adding(x, w, residual[1], alpha=2, beta=-3.0) == (1, 0)
    assert calls_adding(x[0, :5], w[0, :, :9], residual[1, 3:8, 1:10]) == (1, 0)
    assert calls_adding(x[0, :1], w[0], bias) == (1, 0)
    assert calls_adding(x, w, residual, beta=2, out=residual) == (1, 0)
    assert calls_adding(x[0], w[0], residual[0, 0], out=residual[0])[0] == 1
    wide = af.result_type(x, af.float32)
    assert calls_adding(x, w, bias.astype(wide), dtype=wide) == (1, 1)


def test_a_narrow_bias_is_not_added_after_split_k(gpu):
    generator = np.random.default_rng(6)
    x, w, bias = (operand(generator, shape, "bfloat16", gpu) for shape in ((20, 256), (256, 24), (24,)))
    assert calls_adding(x, w, bias) == (1, 0)
    assert calls_adding(x, w, bias.astype(af.float32), dtype=af.float32) == (1, 1)


def test_epilogues_that_blas_lacks_take_a_kernel_of_ours(gpu):
    generator = np.random.default_rng(7)
    x, addend = (operand(generator, (64, 64), "float16", gpu) for _ in range(2))
    for options in (
        {"addend": addend.T},
        {"addend": addend[:, :1]},
        {"addend": addend.astype(af.float32), "dtype": af.float16},
        {"addend": addend, "beta": af.asarray(2, af.float16, device=gpu)},
        {"addend": addend, "dtype": af.bfloat16, "out": af.empty_like(x)},
    ):
        assert len(kernels(af.einsum, "ik,kj->ij", x, x, **{"beta": 1} | options)) == 2
    assert calls_adding(x, x, addend.T) == (1, 0)


def test_an_alpha_of_zero_keeps_nan(gpu):
    x = af.full((3, 3), np.nan, device=gpu)
    ones = af.ones_like(x)
    for alpha in (0.0, 1e-60):
        assert np.isnan(exact(af.einsum("ik,kj->ij", x, x, alpha=alpha, beta=1, addend=ones))).all()
    assert calls_adding(ones, ones, ones, alpha=2.0) == (1, 0)


@pytest.mark.parametrize("format", ["float16", "float32"])
def test_jit_moves_no_addition_into_the_library(format, gpu):
    generator = np.random.default_rng(8)
    x, w, bias = (operand(generator, shape, format, gpu) for shape in ((64, 64), (64, 64), (64,)))
    for function in (lambda x: x @ w + bias, lambda x: af.nn.functional.linear(x, w, bias) + x):
        jitted = af.jit(function)
        assert jitted(x).tolist() == jitted(x).tolist() == function(x).tolist()
        assert kernels(jitted, x) == kernels(function, x)


def test_sums_on_tensor_cores_are_low_by_no_more_than_the_docs_say(gpu):
    values = np.random.default_rng(9).uniform(0.5, 1, (8, 4096))
    x = af.asarray(values, af.float16, device=gpu)
    wanted = exact(x) @ exact(x).T
    ulps = (wanted - exact(af.matmul(x, x.T, dtype=af.float32))) / np.spacing(wanted.astype(np.float32))
    assert ulps.min() > 4 and ulps.max() <= 4096 / 16
    np.testing.assert_allclose(
        exact(af.matmul(x, x.T, dtype=af.float32, accumulate=af.float64)), wanted, 2.0**-24
    )


@pytest.mark.parametrize("format", ["float16", "float32"])
def test_a_large_product_is_taken_with_a_bias_too(format, gpu):
    generator = np.random.default_rng(4)
    x, w, bias = (operand(generator, shape, format, gpu) for shape in ((2, 40, 70), (64, 70), (64,)))
    layer = af.jit(lambda x: af.nn.functional.relu(af.nn.functional.linear(x, w, bias)) + 1)
    affine = af.nn.functional.linear(x, w, bias)
    assert_rounded_once(affine, x, w.T, added=exact(bias))
    for _ in range(2):
        before = counter("products").value
        got = layer(x).numpy()
        assert counter("products").value == before + 1
        assert np.array_equal(got, np.maximum(affine.numpy(), 0) + 1)


def test_all_others_use_our_kernels(gpu):
    generator = np.random.default_rng(1)
    x, half, small = (operand(generator, (40, 40), format, gpu) for format in ("float32", "float16", "e4m3"))
    for left, right, options in [
        (x, half, {}),
        (small, small, {}),
        (x[::2, ::2], x[:20], {}),
        (x[::-1], x, {}),
        (x, x, {"dtype": "float16"}),
        (x, x, {"accumulate": "float64"}),
        (half, half, {"dtype": "bfloat16"}),
        (x[:, :0], x[:0], {}),
    ]:
        assert calls(left, right, **options) == 0
    for options in (
        {"compute": "bfloat16"},
        {"accumulate": "float16"},
        {"dtype": "bf16", "out": af.empty_like(x)},
    ):
        assert all("cublas" not in each.name for each in af.explain(af.matmul, x, x, **options))


def test_ten_bits_only_when_asked_for(gpu):
    x = operand(np.random.default_rng(3), (2, 64, 70), "float32", gpu)
    assert calls(x, x.mT) == 1 and counter("compute_type").value == 68
    for left, right in ((x, x.mT), (x.mT, x[1])):
        got = af.matmul(left, right, compute=af.tfloat32)
        assert counter("compute_type").value == 77
        assert_rounded_once(got, left.astype(af.tfloat32), right.astype(af.tfloat32), terms_of_mma=8)
    bias = x[0, 0, :64]
    got = af.einsum("bik,bjk->bij", x, x, compute=af.tfloat32, beta=1, addend=bias)
    assert counter("compute_type").value == 77
    rounded = x.astype(af.tfloat32)
    assert_rounded_once(got, rounded, rounded.mT, added=exact(bias), terms_of_mma=8)


@pytest.mark.parametrize("moment", [1, 2])
def test_a_refusal_removes_no_op(moment, gpu):
    x = operand(np.random.default_rng(2), (30 + moment, 3000), "float16", gpu)
    counter("refusing").value = moment
    try:
        assert calls(x, x.T) == calls(x, x.T) == 0
    finally:
        counter("refusing").value = 0


@pytest.mark.parametrize("moment", [1, 2, 3])
def test_a_refusal_removes_no_bias(moment, gpu):
    x = operand(np.random.default_rng(2), (8 + moment, 16), "float16", gpu)
    counter("refusing").value = moment
    try:
        for beta in (1, 2):
            assert calls_adding(x, x.T, x[0, : len(x)], alpha=3, beta=beta) == (moment == 3, 0)
    finally:
        counter("refusing").value = 0


def test_it_can_be_turned_off(gpu, monkeypatch):
    monkeypatch.setenv("ANYFLOAT_CUBLAS", "0")
    x = af.ones((23, 29), device=gpu)
    assert calls(x, x.T) == 0
