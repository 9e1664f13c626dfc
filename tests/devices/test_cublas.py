"""Which products go to cuBLASLt, and that none depends on it.

The stand-in checks each call against the header.
"""

import numpy as np
import pytest

import anyfloat as af
from tests.devices.test_cuda import LIBRARY_FORMATS, plain_products
from tests.kernels.gemm.test_matmul import check, operand

pytestmark = [pytest.mark.only_on("cuda:2"), pytest.mark.emulated]


def counter(name):
    from tests.emulation import counter

    return counter(name)


def calls(left, right, **options):
    """How many products the library ran, in a call whose result is right."""
    before = counter("products").value
    check(left, right, **options)
    return counter("products").value - before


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


@pytest.mark.parametrize("format", ["float16", "float32"])
def test_a_large_product_is_taken_with_a_bias_too(format, gpu):
    generator = np.random.default_rng(4)
    x, w, bias = (operand(generator, shape, format, gpu) for shape in ((2, 40, 70), (64, 70), (64,)))
    layer = af.jit(lambda x: af.nn.functional.relu(af.nn.functional.linear(x, w, bias)) + 1)
    exact = x.numpy().astype(float) @ w.numpy().astype(float).T + bias.numpy()
    for _ in range(2):
        before = counter("products").value
        got = layer(x).numpy()
        assert counter("products").value == before + 1
        np.testing.assert_allclose(got, np.maximum(exact, 0) + 1, rtol=2 * np.finfo(format).eps)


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
        rounded = (each.astype(af.tfloat32).numpy().astype(float) for each in (left, right))
        got = af.matmul(left, right, compute=af.tfloat32).numpy()
        assert counter("compute_type").value == 77
        np.testing.assert_allclose(got, np.matmul(*rounded), rtol=2.0**-23)


@pytest.mark.parametrize("moment", [1, 2])
def test_a_refusal_removes_no_op(moment, gpu):
    x = operand(np.random.default_rng(2), (30 + moment, 3000), "float16", gpu)
    counter("refusing").value = moment
    try:
        assert calls(x, x.T) == calls(x, x.T) == 0
    finally:
        counter("refusing").value = 0


def test_it_can_be_turned_off(gpu, monkeypatch):
    monkeypatch.setenv("ANYFLOAT_CUBLAS", "0")
    x = af.ones((23, 29), device=gpu)
    assert calls(x, x.T) == 0
