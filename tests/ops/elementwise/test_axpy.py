"""axpy, and the tests of closeness."""

import math

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.tensors import assert_values, read, sample


@pytest.mark.parametrize(
    "format", [af.float32, af.bfloat16, af.float6_e2m3fn, af.int8, af.complex64, af.mxfp4], ids=str
)
def test_axpy_rounds_once(format, device):
    generator = np.random.default_rng(0)
    (x, first), (y, second) = (
        sample(format, (37,), generator, device),
        sample(format, (3, 37), generator, device),
    )
    exact = (3 * first - 2 * second).astype({"c": np.complex64, "i": np.int32, "f": np.float32}[format.kind])
    assert af.axpy(3, x, y, beta=-2) is y
    assert_values(y, read(af.asarray(exact).astype(format)))


def test_axpy_is_one_kernel_and_reads_before_it_writes(device):
    y = af.arange(5, dtype=af.float32, device=device)
    af.axpy(af.asarray(10.0, device=device), y[:-1], y[1:])
    assert y.tolist() == [0, 1, 12, 23, 34]
    assert af.axpy(2, y, af.full(5, math.nan, device=device), beta=0).tolist() == [0, 2, 24, 46, 68]
    assert len(af.explain(lambda x, y: af.axpy(0.5, x, y, beta=2), y.copy(), y)) == 1


@pytest.mark.needs_float64
def test_derivatives_of_axpy(device):
    assert_derivatives(
        lambda x: af.axpy(x[0], x[1], x[2].copy(), beta=x[3]) + af.axpy(x[0], x[3], x[1].copy(), beta=0),
        lambda x: x[0] * x[1] + x[3] * x[2] + x[0] * x[3],
        np.arange(8).reshape(4, 2) / 4 + 0.5j,
        device,
    )


def test_bad_updates():
    x = af.zeros(3, af.int32)
    for arguments in ((0.5, x, x), (1, x, np.zeros(3)), (1, af.zeros(2, af.int32), x), ("1", x, x)):
        with pytest.raises(af.Error, match=r"^axpy: "):
            af.axpy(*arguments)


@pytest.mark.parametrize("kind", [np.float32, np.complex64])
def test_isclose_agrees_with_numpy(kind, device):
    numbers = [0, 1e-9, 1e-7, 1, 1.000005, 1.0001, 2, -2, 1e30, math.inf, -math.inf, math.nan]
    values = np.array(numbers + [1 + 1e-6j, 1 + 1e-4j] * (kind is np.complex64), kind)
    x = af.asarray(values, device=device)
    for options in ({}, {"equal_nan": True}, {"rtol": 0.6, "atol": 0}):
        assert_values(af.isclose(x[:, None], x, **options), np.isclose(values[:, None], values, **options))
    assert (af.allclose(x, x), af.allclose(x, x, equal_nan=True)) == (False, True)


def test_integers_are_subtracted_exactly(device):
    x = af.asarray([2**62, -(2**63), 2**63 - 1], device=device)
    assert af.isclose(x, 2**62 + 1, rtol=0, atol=1).tolist() == [True, False, False]
    assert af.isclose(x, 2**62 + 2, rtol=0, atol=1).tolist() == [False] * 3
    assert af.isclose(x, af.flip(x), rtol=0, atol=1).tolist() == [False, True, False]
