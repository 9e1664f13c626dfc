"""A leaf's gradient, across freezing, conversion and writes from outside."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn


def test_a_gradient_outlasts_freezing(device):
    w = af.ones(1, device=device, requires_grad=True)
    w.sum().backward()
    w.requires_grad_(False)
    assert (w.grad.tolist(), w.requires_grad, (w * 2).requires_grad) == ([1], False, False)
    w.requires_grad_(True)
    w.sum().backward()
    assert w.grad.tolist() == [2]


def test_a_frozen_gradient_can_be_cleared_and_converted():
    layer = nn.Linear(1, 1)
    layer(af.ones(1)).sum().backward()
    layer.requires_grad_(False).to("bf16")
    assert (layer.bias.grad.tolist(), layer.bias.grad.dtype) == ([1], af.bfloat16)
    assert not layer.bias.requires_grad
    layer.zero_grad()
    assert layer.requires_grad_().bias.grad is None


@pytest.mark.parametrize(("is_thawed", "expected"), [(True, [3]), (False, None)])
def test_freezing_between_the_forward_and_the_backward_pass(is_thawed, expected):
    w = af.ones(1, requires_grad=True)
    loss = (w * 3).sum()
    w.requires_grad_(False).requires_grad_(is_thawed)
    loss.backward()
    assert (None if w.grad is None else w.grad.tolist()) == expected


def test_a_conversion_between_the_forward_and_the_backward_pass(device):
    layer = nn.Linear(1, 1)
    loss = layer(af.full(1, 3.0)).sum()
    layer.to("bf16").to("f16", device)
    loss.backward()
    assert (layer.weight.grad.tolist(), layer.weight.grad.dtype) == ([[3]], af.float16)


def test_a_narrow_gradient_that_numpy_has_changed():
    w = af.ones(2, dtype="f16", requires_grad=True)
    for _ in range(3):
        w.sum().backward()
    np.clip(w.grad.numpy(), 0, np.float16([1, 5]), out=w.grad.numpy())
    w.sum().backward()
    assert w.grad.tolist() == [2, 4]


@pytest.mark.parametrize("place", [lambda w: w.scales, lambda w: w.scales.numpy()])
def test_a_write_to_the_scales_overrules_the_optimizers_copy(place):
    w = af.ones(32, dtype="mxfp8", requires_grad=True)
    optimizer = af.optim.SGD([w], lr=0.1)
    w.grad = af.zeros(32)
    optimizer.step()
    place(w)[...] = w.scales.item() * 4
    optimizer.step()
    assert w.tolist() == [4] * 32
