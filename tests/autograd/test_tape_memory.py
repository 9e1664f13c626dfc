"""What the backward pass lets go of, and when."""

import gc

import pytest

import anyfloat as af


def test_the_tape_is_freed_while_backward_runs():
    seen = []

    class Probe(af.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.copy())
        backward = staticmethod(lambda ctx, gradient: seen.append(af.memory.info().allocated) or gradient)

    x = y = af.ones(1 << 14, requires_grad=True)
    gc.collect()
    before = af.memory.info().allocated
    for _ in range(3):
        y = Probe.apply(y)
        for _ in range(10):
            y = af.tanh(y)
    y.sum().backward()
    held = [(each - before) // x.nbytes for each in seen]
    assert held[0] - held[1] == held[1] - held[2] == 10 and held[2] <= 3


@pytest.mark.slow
def test_a_graph_100_000_deep_is_run_and_freed_without_recursion():
    x = af.zeros((), requires_grad=True)
    gc.collect()
    before, y = af.memory.info().allocated, x
    for _ in range(100_000):
        y = y + x
    y.backward(retain_graph=True)  # so that it is freed whole, from its end
    assert x.grad.item() == 100_001
    y = x.grad = None
    assert af.memory.info().allocated == before


def test_a_second_backward_changes_no_gradient_even_of_leaves_that_it_reaches_first():
    early, late = (af.full((), 3.0, requires_grad=True) for _ in range(2))
    square = early * early
    square.backward()
    for loss in (square + late * late, late * late + square):
        with pytest.raises(af.GradientError, match="retain_graph"):
            loss.backward()
        assert early.grad.item() == 6 and late.grad is None
