"""`inplace=True` changes the input, and gives the values and gradients that the plain layer gives."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat import nn
from anyfloat.nn import functional as F

LAYERS = [
    *(nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.SiLU, nn.Mish),
    *(nn.Hardsigmoid, nn.Hardswish, nn.Dropout, nn.Dropout1d, nn.Dropout2d),
]
VALUES = np.linspace(-7, 7, 24, dtype=np.float32).reshape(6, 2, 2)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_view_is_written_through(layer, device):
    x = af.asarray(VALUES.copy(), device=device)
    af.random.seed(0)
    expected = layer()(x[1:]).tolist()
    af.random.seed(0)
    view = x[1:]
    assert layer(inplace=True)(view) is view
    assert x.tolist() == [VALUES[0].tolist(), *expected] != VALUES.tolist()


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("layer", [nn.ReLU, nn.SiLU, nn.Dropout])
def test_gradients_are_right_when_the_result_is_ignored(layer, wrap, device):
    def loss(x, inplace):
        hidden = x * 2
        before = af.tanh(hidden)  # its derivative needs the old values
        result = layer(inplace=inplace)(hidden)
        return ((hidden if inplace else result) * before).sum()

    gradient = wrap(af.grad(lambda x: loss(x, True)))
    for scale in (1, -0.5):
        x = af.asarray(VALUES * scale, device=device)
        af.random.seed(0)
        expected = af.grad(loss)(x, False).tolist()
        af.random.seed(0)
        assert gradient(x).tolist() == expected


def test_a_tracked_view_takes_the_result(device):
    x = af.asarray([[-1.0, 2.0]], device=device, requires_grad=True)
    hidden = (x * 3).reshape(2)
    F.relu(hidden, inplace=True)
    hidden.sum().backward()
    assert (hidden.tolist(), x.grad.tolist()) == ([0, 6], [[0, 3]])


def test_an_older_view_of_a_tracked_input_is_refused(device):
    hidden = af.asarray([-1.0, 2.0], device=device, requires_grad=True) * 3
    view = hidden[:1]
    F.relu(hidden, inplace=True)
    with pytest.raises(af.GradientError, match="make the view again"):
        view.sum()


def test_a_replay_writes_to_its_argument(device):
    step = af.jit(lambda x: F.relu(x, inplace=True).sum())
    for value in (2.0, 3.0):
        x = af.asarray([-1.0, value], device=device)
        assert (step(x).item(), x.tolist()) == (value, [0, value])


def test_a_fused_value_takes_the_result(device):
    @af.fuse
    def doubled(x):
        y = x * 2
        F.relu(y, inplace=True)
        return y

    assert doubled(af.asarray([-1.0, 2.0], device=device)).tolist() == [0, 4]


@pytest.mark.parametrize("format", ["int8", "e2m1", "mxfp4"])
def test_other_formats_are_written(format, device):
    x = af.asarray([-1, 2], format, device=device)
    assert F.relu(x, inplace=True).tolist() == x.tolist() == [0, 2]


def test_what_may_not_change_only_gives_the_result(device):
    leaf = af.asarray([-1.0, 2.0], device=device, requires_grad=True)
    for x in (leaf, af.broadcast_to(leaf.detach()[:1], (2,))):
        before = x.tolist()
        assert F.relu(x, inplace=True).tolist() == [max(each, 0) for each in before]
        assert x.tolist() == before


@pytest.mark.parametrize("view_of", [lambda x: x[:1], lambda x: x.reshape(2, 1)], ids=["slice", "reshape"])
def test_the_base_of_a_tracked_view_is_refused_and_not_stale(view_of, device):
    hidden = af.asarray([-1.0, 2.0], device=device, requires_grad=True) * 3
    F.relu(view_of(hidden), inplace=True)
    with pytest.raises(af.GradientError, match="assign the result to the base"):
        hidden.sum()


def test_an_argument_of_grad_takes_the_result_and_the_callers_tensor_stays(device):
    def loss(x):
        F.relu(x, inplace=True)
        return x.sum()

    data = af.asarray([-1.0, 2.0, -3.0, 4.0], device=device)
    batches = [data[:2], data[2:]]
    assert [af.grad(loss)(each).tolist() for each in batches] == [[0, 1], [0, 1]]
    assert data.tolist() == [-1, 2, -3, 4]
