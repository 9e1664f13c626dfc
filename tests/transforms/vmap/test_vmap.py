"""`vmap`: its axes, writes, random numbers and errors, and where it meets gradients, `jit` and precision."""

import gc

import numpy as np
import pytest

import anyfloat as af
import anyfloat.nn.functional as F
from anyfloat.runtime import batches
from tests.support.mapping import assert_maps
from tests.support.replays import counted


def normal(*shape, seed=0, device="cpu", dtype="float32"):
    return af.asarray(np.random.default_rng(seed).normal(size=shape), dtype, device=device)


def close(got, expected, tolerance=1e-5):
    expected = np.asarray(expected.tolist())
    np.testing.assert_allclose(got.tolist(), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_axes_follow_the_trees_of_arguments_and_results():
    x, w = np.arange(24.0).reshape(2, 3, 4), np.arange(4.0)

    def function(pair, name, scale):
        return {"sum": pair["x"] + pair["w"], name: (pair["w"] * 2, 7, None), "scaled": pair["x"] * scale}

    out_axes = {"others": (None, 0, 0), "sum": -1, "scaled": 1}
    got = af.vmap(function, ({"w": None, "x": -2}, None), out_axes)({"x": x, "w": w}, "others", scale=w[:3])
    np.testing.assert_array_equal(got["sum"], np.moveaxis(x + w, 1, -1))
    np.testing.assert_array_equal(got["scaled"], x * w[:3, None])
    assert [np.asarray(each).tolist() for each in got["others"]] == [[0, 2, 4, 6], [7, 7, 7], None]


def test_nested_maps_take_every_pair(device):
    x, y = normal(3, 5, device=device), normal(4, 5, seed=1, device=device)
    distances = af.vmap(af.vmap(lambda a, b: af.linalg.norm(af.sort(a - b)[1:]), (None, 0)), (0, None))(x, y)
    differences = np.sort(np.array(x.tolist())[:, None] - np.array(y.tolist()))
    close(distances, np.linalg.norm(differences[..., 1:], axis=-1))


@pytest.mark.parametrize("size", [0, 1])
def test_batches_of_none_and_of_one(size, device):
    x = af.ones((size, 2, 3), device=device)
    got = af.vmap(lambda x: af.concat([af.softmax(x @ x.T), af.sort(x)[:, :2]]))(x)
    assert got.shape == (size, 4, 2) and got.tolist() == [[[0.5, 0.5]] * 2 + [[1, 1]] * 2] * size


def _assembled(x):
    table = af.asarray([[1.0, 2, 3], [4, 5, 6]], device=x.device)
    table[0, 1:] = x[:2]
    table += x
    af.add.at(table, ([0, 0], af.argsort(x)[:2]), x[1:])
    return table, table[1]


LAYERS = {
    "writes": (_assembled, [(3,)]),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), [(2, 3, 6, 6), (4, 3, 3, 3)]),
    "pool": (lambda x: F.max_pool2d(x, 2) + F.avg_pool2d(x, 2), [(1, 2, 4, 4)]),
    "attention": (lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True), [(2, 5, 8)] * 2),
    "norm": (lambda x, w: F.layer_norm(F.linear(x, w, w[0]), (4,)), [(3, 4), (4, 4)]),
    "embedding": (
        lambda x, w: F.cross_entropy(F.embedding(af.argsort(x), w), af.argsort(-x)),
        [(4,), (4, 4)],
    ),
    "slices": (lambda x, w: (x[1:] * w[0, :3], af.einsum("i,ij,jk->k", x, w, w), w * 2), [(4,), (4, 4)]),
    "host": (lambda x, w: af.linalg.solve(w @ w.T + 1, af.fft.ifft(af.fft.fft(x) * 2).real), [(3,), (3, 3)]),
    "checkpoint": (lambda x, w: af.checkpoint(lambda y: af.tanh(y @ w) * y, x), [(3,), (3, 3)]),
}


def layer(name, shared, device):
    """The function, its operands and their axes. The last operand is shared or mapped."""
    function, shapes = LAYERS[name]
    axes = (0, None if shared else 0)[: len(shapes)]
    pairs = enumerate(zip(shapes, axes, strict=True))
    return (
        function,
        [normal(*(3,) * (axis == 0), *shape, seed=n, device=device) for n, (shape, axis) in pairs],
        axes,
    )


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients_on_both_sides(name, shared, device):
    function, operands, axes = layer(name, shared, device)
    numbers = tuple(range(len(operands)))

    def loss(*given):
        results = function(*given)
        return sum(af.sin(x).sum() for x in (results if isinstance(results, tuple) else [results]))

    def looped(*given):
        return sum(
            loss(*(x if axis is None else x[n] for x, axis in zip(given, axes, strict=True)))
            for n in range(3)
        )

    assert_maps(function, *operands, in_axes=axes, tolerance=1e-5, wrap=af.jit)
    assert_maps(af.grad(loss, numbers), *operands, in_axes=axes, tolerance=1e-4)
    outside = af.grad(lambda *given: af.vmap(loss, axes)(*given).sum(), numbers)(*operands)
    for got, expected in zip(outside, af.grad(looped, numbers)(*operands), strict=True):
        close(got, expected, 1e-4)


def test_second_derivatives_and_backward_pass_through_nested_maps():
    x, y, w = (normal(*shape, seed=n, dtype="float64") for n, shape in enumerate([(3, 2), (4, 2), (2, 2)]))

    def mapped(w, x, y):
        return af.vmap(lambda a: af.vmap(lambda b: af.sin(a @ w @ b) * b[af.argmax(a)])(y))(x).sum()

    def by_hand(w, x, y):
        return (af.sin(x @ w @ y.T) * y.T[af.argmax(x, axis=1)]).sum()

    for got, expected in zip(
        *(af.hessian(each, (0, 1, 2))(w, x, y) for each in (mapped, by_hand)), strict=True
    ):
        for block, reference in zip(got, expected, strict=True):
            close(block, reference, 1e-12)
    leaf = w.copy().requires_grad_()
    mapped(leaf, x, y).backward()
    close(leaf.grad, af.grad(by_hand)(w, x, y), 1e-12)


def test_a_shared_weight_gets_no_gradient_for_each_example():
    w, tokens = normal(64, 32), af.arange(500) % 64
    gradient = af.grad(lambda w: af.vmap(lambda token: (w[token] @ w.T).sum())(tokens).sum())
    nodes = af.make_graph(gradient, w).nodes
    assert max(np.prod(node.shape) for node in nodes if node.shape) == 500 * 64
    close(gradient(w), af.grad(lambda w: (w[tokens] @ w.T).sum())(w))


def test_one_launch_takes_all_examples_and_jit_fuses_them():
    function = af.vmap(lambda x, w: af.tanh(x @ w + 1) * 2, (0, None))
    x, w = normal(50, 8), normal(8, 8)
    assert len(af.explain(function, x, w)) == len(af.explain(lambda x, w: af.tanh(x @ w + 1) * 2, x, w))
    assert len(af.explain(af.jit(function), x, w)) == 1


@pytest.mark.parametrize("format", ["float32", "mxfp4"])
def test_jit_replays_a_map_on_other_arguments(format, device):
    inner = af.jit(lambda x: _assembled(x[:3] * 1)[0] + x.copy()[:3])
    function, runs = counted(af.vmap(inner))
    whole = normal(48, 32, device=device).astype(format)
    for first in (0, 16, 32):
        x = whole[first : first + 4]
        assert function(x).tolist() == [inner(row).tolist() for row in x]
    assert len(runs) == 1


@pytest.mark.parametrize("format", ["e4m3", "mxfp4", "nvfp4", "q4_k"])
def test_each_example_is_rounded_as_it_would_be_alone(format, device):
    x = normal(3, 2, 32, device=device) * af.asarray([1, 30, 0.01], device=device)[:, None, None]
    assert_maps(af.precision(format)(lambda x: af.tanh(x) * x + 1), x)
    assert_maps(lambda x: (x.astype(format), af.matmul(x, x.T, compute=format)), x, tolerance=1e-6)


def test_a_sweep_sees_the_ops_of_a_mapped_function():
    x = normal(6, 40, dtype="float64") * 30
    mapped, by_hand = (
        af.sweep(each, x, formats=["bf16", "e4m3"]).rows
        for each in (af.vmap(lambda x: x * x - x), lambda x: x * x - x)
    )
    assert [(row.error, row.overflow) for row in mapped] == [(row.error, row.overflow) for row in by_hand]
    assert mapped[1].overflow


def test_examples_draw_apart_unless_each_seeds_its_own_generator(device):
    def draws(x):
        own = af.random.default_rng(1).uniform(size=4, device=device)
        return (
            af.random.normal(x, 1.0, size=4, device=device),
            (x * 0 + 1.3).astype("e2m1", rounding="stochastic"),
            own,
        )

    x = af.full(2000, 5.0, device=device)
    af.random.seed(0)
    samples, rounded, own = (np.array(each.tolist()) for each in af.vmap(draws)(x))
    assert abs(samples.mean() - 5) < 0.05 and np.allclose(samples.std(0), 1, atol=0.08)
    assert abs(rounded.mean() - 1.3) < 0.025 and (own == own[0]).all()
    af.random.seed(0)
    assert af.vmap(draws)(x)[0].tolist() == samples.tolist()


def test_writes_reach_the_argument_and_read_everything_first(device):
    x = af.arange(5.0, device=device)

    def add(target, other):
        target += other

    assert af.vmap(add)(x[1:], x[:-1]) is None
    assert x.tolist() == [0, 1, 3, 5, 7]


@pytest.mark.parametrize("changed", [0, 1])
def test_a_change_to_what_the_gradient_needs_is_noticed(changed):
    w, x = af.ones(3, requires_grad=True), af.ones((2, 3))
    results = af.vmap(lambda x: ((x * w).sum(), (y := x + 1) * w, y))(x)
    (x, results[2])[changed][0] = 5
    with pytest.raises(af.GradientError, match="changed in place"):
        results[changed].sum().backward()


def _escape():
    kept = []
    af.vmap(lambda x: kept.append(x * 2))(af.ones((2, 3)))
    return kept[0]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: af.vmap(lambda x: x if x[0] > 0 else -x)(x), af.MappingError, "on the host"),
        (lambda x: af.vmap(lambda x: x.numpy())(x), af.MappingError, "on the host"),
        (lambda x: af.vmap(lambda row: x.__setitem__(0, row))(x), af.MappingError, "they all share"),
        (lambda x: af.vmap(lambda x: x.fill(1))(af.broadcast_to(x[0], (2, 3))), af.MappingError, "a copy"),
        (
            lambda x: af.vmap(lambda x: x.copy().requires_grad_().sum().backward())(x),
            af.MappingError,
            "af.grad",
        ),
        (lambda x: af.vmap(af.exp, out_axes=None)(x), af.MappingError, "differs between"),
        (lambda x: _escape() + 1, af.MappingError, "has returned"),
        (lambda x: _escape().tolist(), af.MappingError, "has returned"),
        (lambda x: af.jit(af.exp)(_escape()), af.MappingError, "has returned"),
        (lambda x: af.vmap(lambda n: x[n])(af.asarray([0, 2])), IndexError, "out of range"),
        (lambda x: af.vmap(af.add)(x, x.T), af.ShapeError, "one size, got 2, 3"),
        (lambda x: af.vmap(af.add, (0,))(x, x), af.ArgumentError, "in_axes has"),
        (lambda x: af.vmap(af.exp, None)(x), af.ArgumentError, "no argument is mapped"),
        (lambda x: af.vmap(af.exp, "0"), af.ArgumentError, "integers and None"),
        (lambda x: af.vmap(af.exp, 2)(x), af.AxisError, "axis 2"),
        (lambda x: af.vmap(af.exp, 0, 2)(x), af.AxisError, "axis 2"),
        (lambda x: af.vmap(af.add)(x, 1.0), af.OperandError, "None in in_axes"),
        (lambda x: af.vmap(lambda x: "text")(x), af.OperandError, "must return tensors"),
    ],
)
def test_errors(call, error, text):
    x = af.ones((2, 3))
    with pytest.raises(error, match=text):
        call(x)
    assert x.tolist() == [[1] * 3] * 2


def test_nothing_is_held_after_a_call():
    gc.collect()
    gc.disable()
    try:
        before = len(batches.in_use)
        af.grad(lambda w: af.vmap(lambda x: _assembled(x * w)[0].sum())(af.ones((4, 3))).sum())(af.ones(3))
        assert len(batches.in_use) == before
    finally:
        gc.enable()
