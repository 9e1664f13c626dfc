"""`jvp`, `vjp`, `jacobian` and `hessian`, against derivatives that are worked out by hand."""

import numpy as np
import pytest

import anyfloat as af
import anyfloat.nn.functional as F
from tests.support.replays import counted

A = np.array([[1.0, 2, -1], [0.5, -3, 2]])
X = np.array([0.3, -0.2, 0.7])
V = np.array([1.0, -2, 0.5])
#: Of sin(A x), and of the sum of that.
JACOBIAN = np.cos(A @ X)[:, None] * A
HESSIAN = -(A.T * np.sin(A @ X)) @ A


def sines(x):
    return af.sin(af.asarray(A, x.dtype, device=x.device) @ x)


def total(x):
    return sines(x).sum()


WAYS = {
    "jvp": (lambda x, v: af.jvp(sines, (x,), (v,))[1], JACOBIAN @ V),
    "vjp": (lambda x, v: af.vjp(sines, x)[1](v[:2])[0], V[:2] @ JACOBIAN),
    "jacobian": (lambda x, v: af.jacobian(sines)(x), JACOBIAN),
    "hessian": (lambda x, v: af.hessian(total)(x), HESSIAN),
    "jvp of grad": (lambda x, v: af.jvp(af.grad(total), (x,), (v,))[1], HESSIAN @ V),
    "grad of jvp": (lambda x, v: af.grad(lambda x: af.jvp(total, (x,), (v,))[1])(x), HESSIAN @ V),
    "by the tangent": (lambda x, v: af.jacobian(lambda v: af.jvp(sines, (x,), (v,))[1])(v), JACOBIAN),
    "by the cotangent": (lambda x, v: af.jacobian(af.vjp(sines, x)[1])(v[:2])[0], JACOBIAN.T),
    "jvp of jvp": (lambda x, v: af.jvp(lambda x: af.jvp(total, [x], [v])[1], [x], [v])[1], V @ HESSIAN @ V),
    "vmap of jvp": (
        lambda x, v: af.vmap(lambda v: af.jvp(sines, (x,), (v,))[1], 0, 1)(af.eye(3, device=x.device)),
        JACOBIAN,
    ),
    "jvp of vmap": (lambda x, v: af.jvp(af.vmap(sines), (x[None],), (v[None],))[1][0], JACOBIAN @ V),
    "vmap of hessian": (lambda x, v: af.vmap(af.hessian(total))(af.stack([v, x]))[1], HESSIAN),
}


@pytest.mark.parametrize("way", WAYS)
def test_they_compose_and_are_replayed(way, device):
    function, expected = WAYS[way]
    jitted, runs = counted(function)
    x, v = (af.asarray(each, "float32", device=device) for each in (X, V))
    jitted(v.copy(), x.copy())
    np.testing.assert_allclose(function(x, v).tolist(), expected, rtol=1e-5)
    assert jitted(x, v).tolist() == function(x, v).tolist() and len(runs) == 1


def test_trees_numbers_and_results_without_a_derivative():
    def function(parameters, b):
        return {"y": parameters["a"] * b, "others": (af.argmax(parameters["a"]), af.ones(2), None)}

    a = af.asarray([1.0, 4.0], dtype="bf16")
    primals = ({"a": a, "unused": a}, 3.0)
    _, slopes = af.jvp(function, primals, ({"unused": a, "a": af.ones(2)}, 0.5))
    assert [slopes["y"].tolist(), *(each.tolist() for each in slopes["others"][:2])] == [[3.5, 5], 0, [0, 0]]
    _, pullback = af.vjp(function, *primals)
    for scale in (1, 2):
        of_parameters, of_b = pullback({"others": (0, af.ones(2), None), "y": np.ones(2) * scale})
        assert [x.tolist() for x in (*of_parameters.values(), of_b)] == [[3 * scale] * 2, [0, 0], 5 * scale]
        assert of_parameters["a"].dtype is af.bfloat16
    (by_a, by_b), _ = af.jacobian(lambda a, b: (a * b, b), (0, 1))(a, 3.0)
    assert (by_a.tolist(), by_b.tolist()) == ([[3, 0], [0, 3]], [1, 4])


LAYERS = {
    "conv": lambda x: F.max_pool2d(F.conv2d(x, x[:, :, :2, :2], padding=1), 2),
    "attention": lambda x: F.scaled_dot_product_attention(x, x * 2, af.sin(x), is_causal=True),
    "norms": lambda x: F.gelu(F.layer_norm(x, (4,))) + F.rms_norm(x, (4,)) + F.group_norm(x, 1),
    "loss": lambda x: F.cross_entropy(x[0, 0], af.arange(4)),
    "checkpoint": lambda x: af.checkpoint(lambda y: af.tanh(y @ y), x),
    "lu": lambda x: af.linalg.solve(x + 3 * af.eye(4), x[0, 0], compute="float64"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_jvp_of_layers(name):
    x, v = af.asarray(np.random.default_rng(0).normal(size=(2, 2, 2, 4, 4)))
    function = LAYERS[name]
    expected = (function(x + 1e-6 * v) - function(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(
        af.jvp(function, (x,), (v,))[1].numpy(), expected.numpy(), rtol=1e-6, atol=1e-7
    )


def test_a_tangent_is_rounded_at_each_op_under_precision():
    thirds = af.precision("e4m3")(lambda x: x / 3 * 3)
    assert af.jvp(thirds, (af.ones(()),), (af.full((), 1.25),))[1].item() == 1.25
    assert af.jvp(af.precision("e4m3")(lambda x: x / 3), (af.ones(()),), (1.0,))[1].item() == 0.34375
    assert (
        af.jvp(lambda x: af.precision("e2m1")(lambda: x * 0.7)() * 2.0 + x * 0, (1.0,), (1.0,))[1].item() == 1
    )


class _Opaque(af.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: gradient.detach().numpy() * 2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: af.jvp(af.exp, x, x), af.OperandError, "an entry for each argument"),
        (lambda x: af.jvp(af.exp, (x,), (x, x)), af.ArgumentError, "laid out as"),
        (lambda x: af.jvp(af.exp, (x,), (x[:1],)), af.ShapeError, "tangent has shape"),
        (lambda x: af.jvp(af.exp, (x,), (x * 1j,)), af.OperandError, "is real"),
        (lambda x: af.jvp(_Opaque.apply, (x,), (x,)), af.GradientError, "_Opaque.backward"),
        (lambda x: af.vjp(af.exp, x)[1](1.0), af.ShapeError, "cotangent has shape"),
        (lambda x: af.vjp(lambda x: "text", x), af.GradientError, "must return tensors"),
        (lambda x: af.jacobian(af.argmax)(x), af.GradientError, "real floats"),
        (lambda x: af.jacobian(af.exp, 1)(x), af.ArgumentError, "argnums is 1"),
        (lambda x: af.hessian(x), af.OperandError, "hessian: expected a function"),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        call(af.ones(2))


@pytest.mark.parametrize("power", [0, 1, 3, 4])
def test_second_derivatives_of_whole_powers_at_zero_and_below(power):
    x = af.asarray([-2.0, 0.0, 2.0])
    expected = [power * (power - 1) * each ** max(power - 2, 0) for each in x.tolist()]
    gradient = af.grad(lambda x: (x**power).sum())
    assert af.jvp(gradient, (x,), (af.ones(3),))[1].tolist() == expected
    assert af.diagonal(af.jacobian(gradient)(x)).tolist() == expected
