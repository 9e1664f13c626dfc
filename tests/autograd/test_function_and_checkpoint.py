"""Custom derivatives, checkpoints and autocast."""

import gc
import weakref

import numpy as np
import pytest

import anyfloat as af
from tests.support.derivatives import assert_derivatives
from tests.support.devices import assert_same_bits
from tests.support.values import values_of


class ExpAndSquare(af.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale, y = scale, af.exp(x * scale)
        ctx.save_for_backward(x, y)
        return y, "label", x * x

    @staticmethod
    def backward(ctx, of_exp, _, of_square):
        x, y = ctx.saved_tensors
        return of_exp * y * ctx.scale + 2 * of_square * x, None


@pytest.mark.needs_float64
@pytest.mark.parametrize("both", [False, True])
def test_a_custom_derivative_to_second_order(both, device):
    def ours(x):
        y, _, square = ExpAndSquare.apply(x, 0.5)
        return y * square if both else y

    assert_derivatives(ours, lambda x: np.exp(x / 2) * (x * x if both else 1), np.array([0.3, -1.2]), device)


@pytest.mark.parametrize(
    ("gradients", "text"), [((None, None), "2 gradients for 1 inputs"), (af.ones(3), r"has shape \(3,\)")]
)
def test_a_wrong_custom_derivative(gradients, text):
    class Wrong(af.autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x * 2), staticmethod(lambda ctx, _: gradients)

    with pytest.raises(af.GradientError, match=f"Wrong.backward: .*{text}"):
        Wrong.apply(af.ones(2, requires_grad=True)).sum().backward()


def test_checkpoints_change_no_gradient(device):
    def gradients(call):
        generator = af.random.default_rng(0)
        x, w = (generator.normal(size=(8, 8), device=device, requires_grad=True) for _ in range(2))

        def inner(y):
            return af.tanh(y @ w) * generator.random(y.shape, device=device)

        def outer(y, power):
            return call(inner, inner(y)) ** power, y + 1

        with af.autocast("e4m3"):
            y, z = call(outer, x, power=2)
        (y * z).sum().backward(retain_graph=True)
        y.sum().backward()
        return x.grad, w.grad, generator.random(3, device=device)

    for pair in zip(
        gradients(af.checkpoint),
        gradients(lambda function, *given, **named: function(*given, **named)),
        strict=True,
    ):
        assert_same_bits(*pair)


def test_a_checkpoint_keeps_only_its_arguments_and_notices_changes():
    def chain(y):
        for _ in range(10):
            y = af.tanh(y * w)
        return y

    x, w = af.ones(1 << 18), af.ones(1, requires_grad=True)
    before = af.memory.info().allocated
    loss = af.checkpoint(chain, x).sum()
    assert af.memory.info().allocated - before < x.nbytes
    with af.no_grad():
        w += 1
    with pytest.raises(af.GradientError, match="changed in place"):
        loss.backward()


@pytest.mark.needs_float64
def test_second_derivatives_through_a_checkpoint(device):
    assert_derivatives(
        lambda x: af.checkpoint(lambda y: af.sin(y * y), x),
        lambda x: np.sin(x * x),
        np.array([0.3, -1.2]),
        device,
    )


@pytest.mark.parametrize(("compute", "gradient"), [("bf16", None), ("e4m3", "e5m2"), ("mxfp4", "mxfp8")])
@pytest.mark.parametrize(
    "product", [af.matmul, lambda x, w: af.einsum("ij,jk", x, w)], ids=["matmul", "einsum"]
)
def test_autocast_rounds_operands_and_gradients_apart(compute, gradient, product, device):
    generator = af.random.default_rng(0)
    x, w, seed = (generator.normal(size=(32, 32), device=device) for _ in range(3))

    def rounded(each, format, axis):
        return values_of(
            af.quantize(each, format, axis=axis) if format.startswith("mx") else each.astype(format)
        )

    left, right = rounded(x, compute, 1), rounded(w, compute, 0)
    expected = (
        left @ right,
        rounded(seed, gradient or compute, 1) @ right.T,
        left.T @ rounded(seed, gradient or compute, 0),
    )
    with af.autocast(compute, gradient):
        y = product(x.requires_grad_(), w.requires_grad_())
        y.backward(seed)
        with af.autocast(None):
            assert_same_bits(product(x, w), af.matmul(x, w, compute="f32"))
    for got, exact in zip((y, x.grad, w.grad), expected, strict=True):
        assert got.dtype is af.float32
        np.testing.assert_allclose(got.numpy(), exact, atol=2e-5)


def test_autocast_leaves_other_work_alone():
    x, counts = af.full(2, 1.1), af.full(2, 300)
    plain = [
        each.tolist()
        for each in (x.sum(), counts @ counts, af.einsum("i->", x), x * x, af.matmul(x, x, compute="f16"))
    ]
    with af.autocast("e2m1"):
        assert plain == [
            each.tolist()
            for each in (x.sum(), counts @ counts, af.einsum("i->", x), x * x, af.matmul(x, x, compute="f16"))
        ]
    with pytest.raises(af.FormatError, match="autocast: needs a real float"):
        af.autocast("int8")


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_context_is_freed_without_the_cycle_collector(requires_grad):
    contexts = []

    class Double(af.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            contexts.append(weakref.ref(ctx))
            return x * 2

    gc.disable()
    try:
        Double.apply(af.ones(1, requires_grad=requires_grad))
        assert contexts[0]() is None
    finally:
        gc.enable()
