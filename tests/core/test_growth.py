"""Ten times the work costs about ten times as much. It is counted here, and timed by a benchmark."""

import sys

import numpy as np
import pytest

import anyfloat as af
from anyfloat.runtime.plans import listening
from tests.support.derivatives import assert_derivatives


def filled(h, count, key=lambda step: step):
    out = af.zeros((count, h.size), h.dtype, device=h.device)
    for step in range(count):
        out[key(step)] = h * step
    return out.sum()


def recurrence(h, count):
    """Each row is read twice before the next is written."""
    out, loss = af.zeros((count, h.size), h.dtype, device=h.device), 0
    for step in range(1, count):
        row = out[step - 1] + h
        loss = loss + out[step - 1].sum()
        out[step] = row
    return loss + out.sum()


def cost_of_backward(loss):
    """The elements that are written, and the most bytes that are held beyond those at the start."""
    written, held = [], []

    def listen(plan, views, scalars):
        written.append(views[-1].size)
        held.append(af.memory.info(loss.device).allocated)

    before = af.memory.info(loss.device).allocated
    with listening(listen):
        loss.backward()
    return sum(written), max(held) - before


@pytest.mark.parametrize(
    ("function", "expected"),
    [(filled, 60 * 59 / 2), (recurrence, 59 * 58 / 2 + 60 * 59 / 2)],
)
def test_rows_that_are_assigned_in_turn(function, expected, device):
    h = af.ones(256, device=device, requires_grad=True)
    written, held = cost_of_backward(function(h, 60))
    assert h.grad.tolist() == [expected] * 256
    assert written < 12 * 60 * 256
    assert held < 4 * 60 * h.nbytes


def test_rows_that_are_assigned_through_indices(device):
    h = af.ones(256, device=device, requires_grad=True)
    _, held = cost_of_backward(filled(h, 60, lambda step: [step]))
    assert h.grad.tolist() == [60 * 59 / 2] * 256
    assert held < 5 * 60 * h.nbytes


def test_a_tensor_that_grows_by_concat_holds_no_old_gradient(device):
    h = af.ones((1, 256), device=device, requires_grad=True)
    whole = h
    for _ in range(60):
        whole = af.concat([h * 2, whole]) * 1
    assert cost_of_backward(whole.sum())[1] < 5 * whole.nbytes
    assert h.grad.tolist() == [[121] * 256]


@pytest.mark.needs_float64
def test_derivatives_of_both_orders_through_assignments(device):
    def function(x):
        out = x * x
        for step in range(1, 3):
            out[step] = out[step - 1].copy() * x[step]
        out[[0, 0]] = out[1:] * 2
        return out * out[1]

    assert_derivatives(function, function, np.random.default_rng(0).normal(size=(3, 2)), device)


def groups(count):
    weights = [af.ones(2, requires_grad=True) for _ in range(count)]
    optimizer = af.optim.SGD([{"params": [each]} for each in weights[: count // 2]])
    for each in weights[count // 2 :]:
        optimizer.add_param_group({"params": each})


def jitted_ops(count):
    af.jit(lambda x: sum([x * number for number in range(count)]))(af.ones(2))


def jitted_arguments(count):
    af.jit(lambda given: [x + 1 for x in given])([af.ones(2) for _ in range(count)])


@pytest.mark.parametrize("work", [groups, jitted_ops, jitted_arguments])
def test_the_lines_of_python_that_run(work):
    def lines(count):
        total = 0

        def trace(frame, event, argument):
            nonlocal total
            total += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            work(count)
        finally:
            sys.settrace(before)
        return total

    work(500)
    assert lines(500) < 11 * lines(50)
