"""The loss scaler sees an overflow in a format that clamps."""

import collections

import pytest

import anyfloat as af
from anyfloat import nn

CLAMPING = ["e4m3", "e4m3fnuz", "e5m2fnuz", "e3m2", "e2m1", "block[e2m1:16:e4m3]", "block[e2m1:16:e3m2]"]
PRODUCTS = {
    "linear": lambda x, w: nn.functional.linear(x, w[None]),
    "matmul": lambda x, w: x[None] @ w[:, None],
    "einsum": lambda x, w: af.einsum("i,ij->j", x, w[:, None]),
    "convolution": lambda x, w: nn.functional.conv1d(x[None, None], w[None, None]),
}


def scaled_gradient(w, loss_of, *, wrap=lambda step: step, scaler=None):
    """The last unscaled gradient of 20 steps that change nothing, and the scale."""
    scaler, optimizer = scaler or af.optim.LossScaler(), af.optim.SGD([w], lr=0)

    @wrap
    def step():
        optimizer.zero_grad()
        scaler.scale(loss_of()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    for _ in range(20):
        step()
    return w.grad.tolist(), scaler.get_scale()


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
def test_the_default_scaler_with_e4m3(wrap, device):
    layer, x = nn.Linear(2, 1, device=device), af.ones(2, device=device)
    loss = af.autocast("e4m3")(lambda: layer(x).sum())
    assert scaled_gradient(layer.weight, loss, wrap=wrap) == ([[1, 1]], 256)


@pytest.mark.parametrize(
    ("format", "product"),
    [
        *((each, "linear") for each in CLAMPING),
        *((each, name) for name in list(PRODUCTS)[1:] for each in CLAMPING[::3]),
    ],
)
def test_the_scale_falls_until_nothing_is_clamped(format, product, device):
    x, w = af.ones(2, device=device), af.ones(2, device=device, requires_grad=True)
    loss = af.autocast("bf16", gradient=format)(lambda: -PRODUCTS[product](x, w).sum())
    gradient, scale = scaled_gradient(w, loss)
    assert gradient == pytest.approx([-1, -1], rel=0.13)  # a block's scale is rounded
    assert 1 < scale < 2**16
    assert w.tolist() == [1, 1]


def test_a_block_scale_of_float16_overflows_too():
    x, w = af.ones(2), af.ones(2, requires_grad=True)
    loss = af.autocast("q4_0")(lambda: 1024 * PRODUCTS["linear"](x, w).sum())
    assert scaled_gradient(w, loss) == ([1024, 1024], 256)


@pytest.mark.parametrize("specials", ["fn", "fnuz", "finite"])
def test_a_parameter_of_16_bits_without_an_infinity(specials, device):
    w = af.ones(1, af.FloatFormat(4, 11, specials=specials), device=device, requires_grad=True)
    assert scaled_gradient(w, w.sum)[0] == [1]


def test_an_infinity_from_further_back_is_not_clamped_away():
    w, scaler = af.zeros(1, requires_grad=True), af.optim.LossScaler(init_scale=1)
    loss = af.autocast("e2m1")(lambda: af.sqrt(w @ af.ones(1)))
    assert scaled_gradient(w, loss, scaler=scaler)[1] == 2.0**-20
    assert w.tolist() == [0]


def test_without_a_scaler_the_format_clamps_as_it_is_defined_to():
    w = af.ones(1, requires_grad=True)
    with af.autocast("e4m3"):
        loss = 1000 * (w @ af.ones(1))
    loss.backward()
    assert w.grad.tolist() == [448]


CONTINUATIONS = {
    "seed": lambda hidden, gradient: hidden.backward(gradient),
    "surrogate": lambda hidden, gradient: (hidden * gradient).sum().backward(),
}


@pytest.mark.parametrize("wrap", [lambda step: step, af.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("carry_on", CONTINUATIONS.values(), ids=CONTINUATIONS)
def test_a_backward_pass_in_two_parts(carry_on, wrap, device):
    w, x = af.ones(2, device=device, requires_grad=True), af.ones(2, device=device)
    scaler, optimizer = af.optim.LossScaler(), af.optim.SGD([w], lr=0)
    encoder = af.autocast("e4m3")(lambda: PRODUCTS["linear"](x, w))
    second_part = wrap(lambda gradient: carry_on(encoder(), gradient))
    for _ in range(3):  # with no scaler at work, e4m3 clamps
        optimizer.zero_grad()
        second_part(af.full(1, 1000.0, device=device))
        assert w.grad.tolist() == [448, 448]
    for _ in range(20):
        optimizer.zero_grad()
        detached = encoder().detach().requires_grad_()
        scaler.scale(detached.sum()).backward()
        second_part(detached.grad)
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert (w.grad.tolist(), scaler.get_scale()) == ([1, 1], 256)


def test_a_named_tuple_of_losses_is_scaled():
    losses = collections.namedtuple("Losses", "first second")(af.ones(()), af.full((), 2.0))
    scaled = af.optim.LossScaler(init_scale=8.0).scale(losses)
    assert (scaled.first.item(), scaled.second.item()) == (8, 16)
