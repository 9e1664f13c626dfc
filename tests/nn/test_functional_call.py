"""A module that runs on other tensors, against the same module with those as its own."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.nn.utils import functional_call


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3, 3)
        self.second = nn.Linear(3, 3)
        self.second.weight = self.first.weight

    def forward(self, x):
        return af.checkpoint(self.second, af.tanh(self.first(x)))


def test_per_example_gradients():
    model = Tied()
    rows = af.random.standard_normal((4, 3))
    parameters = {name: x.detach() for name, x in model.named_parameters()}
    gradient = af.grad(lambda parameters, x: functional_call(model, parameters, x).sum())
    found = af.vmap(gradient, in_axes=(None, 0))(parameters, rows)
    for number, row in enumerate(rows):
        model.zero_grad()
        model(row).sum().backward()
        for name, x in model.named_parameters():
            np.testing.assert_allclose(found[name][number].numpy(), x.grad.numpy(), atol=1e-6)


def test_an_ensemble_under_jit():
    models = [Tied() for _ in range(3)]
    each = [dict(model.named_parameters()) for model in models]
    stacked = {name: af.stack([own[name].detach() for own in each]) for name in each[0]}
    run = af.jit(af.vmap(lambda own, x: functional_call(models[0], own, x), in_axes=(0, None)))
    for x in af.random.standard_normal((4, 3)):
        expected = [model(x).tolist() for model in models]
        np.testing.assert_allclose(run(stacked, x).numpy(), expected, atol=1e-6)


def test_bad_input():
    with pytest.raises(af.ArgumentError, match="no 'weight'"):
        functional_call(Tied(), {"weight": af.ones(1)}, af.ones(3))
    with pytest.raises(af.GradientError, match="functional_call"):
        af.grad(lambda x: nn.Parameter(x).sum())(af.ones(3))
