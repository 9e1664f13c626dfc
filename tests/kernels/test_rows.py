"""Rows of every length, as one kernel and in parts, against NumPy in float64."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.grid import sampled
from tests.support.values import assert_rounded, values_of

SHAPES = [(300, 5), (70, 31), (9, 100), (3, 2, 1500), (2, 70_001)]


@pytest.mark.parametrize(("shape", "format"), sampled(SHAPES, [af.float32, af.float6_e2m3fn, af.mxfp4], 1))
def test_lengths(shape, format, device):
    x = af.asarray(np.random.default_rng(0).normal(size=shape).astype(np.float32), format, device=device)
    values = values_of(x)
    weights = np.exp(values)
    for got, expected in [
        (af.softmax(x), weights / weights.sum(-1, keepdims=True)),
        (af.softmax(x.mT, -2).mT, weights / weights.sum(-1, keepdims=True)),
        (af.logsumexp(x, -1), np.log(weights.sum(-1))),
        (af.var(x[..., 1:], -1), values[..., 1:].var(-1)),
    ]:
        assert_rounded(got, expected, 2.0**-19 * np.maximum(expected, expected.mean()), np.float32)


@pytest.mark.parametrize("target", ["cpu", "webgpu", "cuda"])
def test_a_row_in_the_cache_takes_one_kernel(target):
    x = af.ones((8, 500))
    assert [each.name for each in af.explain(af.softmax, x, target=target)] == ["row_softmax"]
    assert len(af.explain(af.softmax, x[:, ::2], target=target)) > 2
