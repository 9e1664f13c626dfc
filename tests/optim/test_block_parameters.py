"""Stochastic updates of parameters in block formats, which have no copy in float32."""

import numpy as np
import pytest

import anyfloat as af
from tests.support.values import values_of


@pytest.mark.parametrize("name", ["iq4_nl", "iq4_xs", "q4_k", "q4_1", "block[uint4:32:f16:zero_point=uint4]"])
def test_weights_rest_without_a_gradient_and_follow_one_without_bias(name):
    data = np.random.default_rng(0).standard_normal((16, 256)).astype(np.float32)
    weight = af.asarray(data).astype(name).requires_grad_()
    optimizer = af.optim.SGD([weight], lr=0.1, update="stochastic")

    def after(steps, gradient):
        weight.grad = af.full(weight.shape, gradient)
        for _ in range(steps):
            optimizer.step()
        return values_of(weight.detach())

    settled = after(100, 0.0)
    assert abs(settled - data).max() < 1.5
    assert np.array_equal(after(100, 0.0), settled)
    moves = after(200, 0.02) - settled
    assert abs(moves.mean() + 0.4) < 4 * moves.std() / moves.size**0.5
