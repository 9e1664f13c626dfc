"""`backward` through everything that is not one op's own derivative."""

import gc

import numpy as np
import pytest

import anyfloat as af
from tests.support.tensors import assert_values, random_view


def leaf(values, dtype=None):
    return af.asarray(values, dtype, requires_grad=True)


def test_gradients_through_random_views(device):
    generator = np.random.default_rng(0)
    for _ in range(12):
        x = af.zeros((4, 6, 5), device=device, requires_grad=True)
        view, places, steps = random_view(x, np.arange(120).reshape(4, 6, 5), generator)
        weights = np.asarray(generator.integers(-9, 9, view.shape), np.float32)
        view.backward(af.asarray(weights, device=device))
        assert_values(x.grad, np.bincount(places.ravel(), weights.ravel(), 120).reshape(4, 6, 5), steps)


def assigned(m, x):
    y = x * x
    y[1:, ::2] = x[0, :2] * 3
    y[0, 0] = 7
    y[...] = y[::-1]
    return y


def updated(m, x):
    y = x + 1
    y *= y
    y -= x[0]
    return m.multiply(y, x[::-1], out=y)


def filled(m, x):
    y = m.zeros((2, 4), dtype="float64")
    y[0] = x[1]
    y[1] = y[0] * 2 + x.sum(axis=0)
    return y


def shared(m, x):
    y = m.tanh(x)
    return y * y + y[:, :1] * y[0] + x.T[::-1].T


def differences(loss, values, direction=1):
    steps = np.eye(values.size).reshape(-1, *values.shape) * 1e-6 * direction
    return np.reshape([(loss(values + step) - loss(values - step)) / 2e-6 for step in steps], values.shape)


@pytest.mark.parametrize("function", [assigned, updated, filled, shared])
def test_writes_broadcasts_and_shared_values_against_differences(function):
    values = np.random.default_rng(0).normal(size=(3, 4))
    x = leaf(values)
    (function(af, x) ** 2).sum().backward()
    expected = differences(lambda a: (function(np, a) ** 2).sum(), values)
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-6, atol=1e-7)


def test_a_complex_gradient_is_that_of_the_real_part_plus_i_times_the_imaginary():
    def loss(z):
        return (abs(z * z + z.conj()) + z.imag * z.real + (z[::-1] * (2 + 1j)).imag).sum()

    values = np.array([1 + 2j, -0.5 + 0.25j])
    z, x = leaf(values), leaf([2.0])
    loss(z).backward()
    expected = differences(loss, values) + 1j * differences(loss, values, 1j)
    np.testing.assert_allclose(z.grad.numpy(), expected, rtol=1e-7)
    (x * (3 + 4j)).imag.sum().backward()
    assert (x.grad.dtype, x.grad.item()) == (af.float32, 4)


@pytest.mark.parametrize(
    ("name", "gradient"),
    [("bf16", "bf16"), ("float64", "float64"), ("e2m1", "float32"), ("mxfp4", "float32")],
)
def test_casts_pass_gradients_straight_through(name, gradient):
    weights = af.asarray([0.375, 100.0, -3.0])
    x, narrow = leaf([0.1, 2.0, 900.0]), leaf([1.0, 2.0, 3.0], name)
    ((x.astype(name).astype("float32") + narrow) * weights).sum().backward()
    assert x.grad.tolist() == narrow.grad.tolist() == weights.tolist()
    assert narrow.grad.dtype is af.dtype(gradient)
    assert not x.astype("int8").requires_grad


def test_gradients_flow_through_a_write_of_whole_blocks():
    x, blocks = af.ones(32, requires_grad=True), af.zeros((2, 32), "mxfp4")
    blocks[1] = x * 2
    blocks *= 4
    blocks.sum().backward()
    assert x.grad.tolist() == [8] * 32


def test_a_chain_deeper_than_pythons_stack():
    x = y = leaf(0.0)
    for _ in range(20_000):
        y = y + x
    y.backward()
    del y
    assert x.grad.item() == 20_001


def test_narrow_gradients_add_up_wide():
    x = leaf([1.0], "bf16")
    for _ in range(600):
        x.sum().backward()
    assert (x.grad.dtype, x.grad.item()) == (af.bfloat16, 600)
    x.grad[...] = 0
    af.broadcast_to(x, (600,)).sum().backward()
    assert x.grad.item() == 600
    x.grad = None
    sum(x for _ in range(600)).backward()
    assert x.grad.item() == 600


def test_map_leaves_owns_its_gradient():
    x, y, seed = leaf([1.0]), leaf([1.0]), af.ones(1)
    (x + y).backward(seed)
    x.backward(seed)
    assert (x.grad.item(), y.grad.item(), seed.item()) == (2, 1, 1)
    x.grad = np.frombuffer(np.float32(5).tobytes(), np.float32)
    x.backward(seed)
    assert x.grad.item() == 6


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y.fill(0),
        lambda y: y[1:].__imul__(2),
        lambda y: y.detach().fill(0),
        lambda y: y.view("uint8").fill(0),
        lambda y: af.exp(y, out=y),
    ],
)
def test_changing_what_backward_needs_raises(change):
    x, y = leaf([1.0, 2.0]), af.ones(2)
    product, total = (x * y).sum(), (x + y).sum()
    change(y)
    with pytest.raises(af.GradientError, match=r"multiply.*changed in place"):
        product.backward()
    total.backward()
    assert x.grad.tolist() == [1, 1]


def test_writes_that_cannot_be_tracked_raise():
    x = leaf([1.0, 2.0])
    y, plain = x * 1, af.zeros(2)
    for write in (lambda: y[:1].__iadd__(1), lambda: plain[:].fill(x), lambda: af.exp(x, out=plain[::-1])):
        with pytest.raises(af.GradientError, match="write to a view"):
            write()
    with pytest.raises(af.GradientError, match="no_grad"):
        x += 1
    stale = plain[:]
    plain += x
    with pytest.raises(af.GradientError, match="make the view again"):
        stale.sum()
    with af.no_grad():
        x[0] -= 5
    assert (x.tolist(), x.requires_grad, y.tolist()) == ([-4, 2], True, [1, 2])


def test_backward_twice_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(af.GradientError, match="retain_graph"):
        y.backward()
    assert x.grad.item() == 12


def test_memory_is_freed_without_the_cycle_collector():
    x = af.ones(1 << 16, requires_grad=True)
    gc.collect()
    gc.disable()
    try:
        before = af.memory.info().allocated
        for runs_backward in (False, True):
            loss = af.tanh(af.exp(x * 2)).sum()
            assert af.memory.info().allocated >= before + 2 * x.nbytes
            if runs_backward:
                loss.backward()
            else:
                del loss
            assert af.memory.info().allocated < before + runs_backward * x.nbytes + 1000
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.backward(),
        lambda x: x.backward(af.ones(3)),
        lambda x: x.detach().sum().backward(),
        lambda x: (x * 2).requires_grad_(False),
        lambda x: setattr(x, "grad", af.ones(3)),
        lambda x: af.arange(2).requires_grad_(),
    ],
)
def test_bad_calls(call):
    with pytest.raises(af.Error):
        call(leaf([1.0, 2.0]))


def test_an_empty_tensor_keeps_its_record_through_a_write():
    y = af.ones(0, requires_grad=True) * 2
    y *= 2
    assert y.requires_grad
