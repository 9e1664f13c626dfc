"""Gradients of products whose partial products leave the range of their format, against Fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import anyfloat as af
from tests.support import exact

ROWS = [
    [2.0**100, 2.0**100, 2.0**-99, 2.0**-99, 3],
    [2.0**-100, 2.0**-100, 2.0**100, 2.0**100, -5],
    [2.0**120, 2.0**120, 0, 2.0**-125, 7],
    [0, 2.0**127, 2.0**127, 0, 2.0**127],
    [2.0**-126, 2.0**-126, 2.0**126, 2.0**127, 0.75],
]


def of_the_others(row, index):
    return math.prod(Fraction(each) for n, each in enumerate(row) if n != index)


def test_of_a_product(device):
    weights = [1, 2.0**-20, 2.0**20, 1, 8]
    x = af.asarray(ROWS, device=device)
    gradient = af.grad(lambda x: (af.prod(x, 1) * af.asarray(weights, device=device)).sum())(x)
    for found, row, weight in zip(gradient.tolist(), ROWS, weights, strict=True):
        expected = exact.rounded(af.float32, [Fraction(weight) * of_the_others(row, n) for n in range(5)])
        np.testing.assert_array_equal(found, expected)


def test_of_running_products(device):
    gradient = af.grad(lambda x: af.cumprod(x, 1)[:, 3:].sum())(af.asarray(ROWS, device=device))
    for found, row in zip(gradient.tolist(), ROWS, strict=True):
        sums = [sum(of_the_others(row[:end], n) for end in (4, 5) if n < end) for n in range(5)]
        np.testing.assert_allclose(found, exact.rounded(af.float32, sums), rtol=2e-7)


@pytest.mark.parametrize("format", ["f64", "complex64"])
def test_of_a_long_product_whose_halves_are_out_of_range(format, device):
    unit = 1j if format == "complex64" else 1
    x = af.asarray([4.0 * unit] * 600 + [0.25] * 600, format).to_device(device)
    gradient = af.grad(lambda x: af.prod(x).real)(x)
    assert gradient.tolist() == [0.25 * unit] * 600 + [4] * 600


def test_of_subnormal_factors():
    x = af.asarray([2.0**-149, 3 * 2.0**-149, 2.0**127, 2.0**127, 2.0**44])
    assert af.grad(af.prod)(x).tolist() == [math.inf, math.inf, 3 * 2.0**-127, 3 * 2.0**-127, 3 * 2.0**-44]


def test_second_derivatives_at_zeros(device):
    x = af.asarray([0, 0, 2.0**100, 2.0**100, 2.0**-120, 3], device=device)
    for product in (af.prod, lambda x: af.cumprod(x)[-1]):
        row = af.grad(lambda x, product=product: af.grad(product)(x)[0])(x)
        assert row.tolist() == [0, 3 * 2.0**80, 0, 0, 0, 0]
