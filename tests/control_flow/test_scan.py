"""`scan`, against the Python loop that it stands for."""

import gc
import weakref
from operator import itemgetter

import numpy as np
import pytest

import anyfloat as af
import anyfloat.nn.functional as F
from anyfloat.transforms.pytree import leaves, map_leaves
from tests.support.grid import FORMATS, sampled
from tests.support.replays import counted
from tests.support.values import assert_equal, values_of
from tests.table import ELEMENTWISE
from tests.table.checks import hard_operands

STEPS = 9


def looped(fn, carry, xs=None, length=STEPS):
    ys = []
    for number in range(length):
        carry, y = fn(carry, None if xs is None else map_leaves(itemgetter(number), xs))
        ys.append(list(leaves(y)))
    return carry, [None if each[0] is None else af.stack(each) for each in zip(*ys, strict=True)]


def assert_same(got, expected, tolerance=0):
    for x, reference in zip(leaves(got), leaves(expected), strict=True):
        if reference is not None:
            reference = values_of(af.asarray(reference))
            np.testing.assert_allclose(values_of(x), reference, rtol=0, atol=tolerance * abs(reference).max())


def normal(*shape, seed=0, device="cpu", dtype="float32"):
    return af.asarray(np.random.default_rng(seed).normal(size=shape), dtype, device=device)


def _lorenz(state, x):
    a, b, c = state
    return state + 0.01 * af.stack([10 * (b - a), a * (28 - c) - b, a * b - 8 / 3 * c]) + x, state[::-1]


def _in_place(state, x):
    x *= 2
    state = state.copy()
    state[1:] = state[1:] + x[:2]
    return state, {"x": x, "none": None}


def _complex(state, x):
    z = af.stack([state[0] + 1j * x[0], state[1] * 1j + x[1]]) * (0.5 + 0.1j)
    return af.concat([z.real, z.imag[:1]]), z


def _nested(state, x):
    return af.scan(lambda inner, each: (af.sin(inner + each), None), state, af.tile(x, 2))[0], x


def _noisy(state, x):
    return (state * F.dropout(x, 0.5) + 1).astype("e4m3", rounding="stochastic").astype("float32"), state


BODIES = {
    "few numbers": _lorenz,
    "in place": _in_place,
    "complex": _complex,
    "product": lambda state, x: (af.tanh(af.outer(x, x) @ state), af.softmax(state)),
    "small products": lambda state, x: (
        af.matmul(af.outer(x, x), state, accumulate="bf16") / 8 + state @ af.outer(x, state) / 8,
        af.einsum("i,i", x, state, alpha=0.3, compute="e4m3"),
    ),
    "indices": lambda state, x: (state[af.argsort(x)] + x, state[af.argmax(x)]),
    "host": lambda state, x: (af.fft.irfft(af.fft.rfft(state), 3) / 2 + x, state),
    "nested": _nested,
    "random": _noisy,
    "jit inside": af.jit(_lorenz),
    "grad inside": lambda state, x: (state - 0.1 * af.grad(lambda s: af.sin(s * x).sum())(state), None),
    "vmap inside": lambda state, x: (af.vmap(lambda a, b: af.cos(a) * b)(state, x), x),
    "precision": af.precision(rounding="up")(_lorenz),
}


@pytest.mark.parametrize("name", BODIES)
def test_it_gives_the_bits_of_the_loop_from_one_run_of_the_function(name, device):
    fn, runs = counted(BODIES[name], wrap=lambda function: function)
    jitted = af.jit(lambda init, xs: af.scan(fn, init, xs))
    whole = normal(3 * STEPS + 1, 3, device=device)
    for first, call in [(0, af.scan), (1, af.scan), (0, af.scan), (STEPS, af.scan), (0, None), (4, None)]:
        init, xs = whole[first + STEPS], whole[first : first + STEPS]
        af.random.seed(first)
        expected = looped(BODIES[name], init.copy(), xs.copy())
        af.random.seed(first)
        runs.clear()
        assert_same(call(fn, init, xs) if call else jitted(init, xs), expected)
        assert len(runs) <= 1
    assert whole.tolist() == normal(3 * STEPS + 1, 3).tolist()


def test_jit_replays_a_scan_with_what_it_closes_over(device):
    def run(w, xs):
        scale = w * 2
        last, ys = af.scan(lambda state, x: (state * scale + x * w, state), af.zeros(3, device=device), xs)
        return last + 1, ys * 2

    jitted, runs = counted(run)
    for seed in range(3):
        w, xs = normal(3, seed=seed, device=device), normal(STEPS, 3, seed=seed, device=device)
        assert_same(jitted(w, xs), run(w, xs))
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("row", "format"), sampled(ELEMENTWISE, FORMATS, 1, where=lambda row, x: x.kind in row.kinds)
)
def test_every_elementwise_op_keeps_its_bits_in_registers(row, format):
    operands = [x[:, None] for x in hard_operands(row, [format] * len(row.domains), "cpu")]
    _, ys = af.scan(lambda _, given: (None, row.function(*given)), None, operands)
    assert_equal(ys, values_of(row.function(*operands)))


def test_carries_that_trade_places_and_block_formats(device):
    def fn(carry, x):
        return {"b": carry["a"], "a": carry["b"], "sum": (carry["sum"] + x).astype("mxfp8")}, (carry["a"], x)

    init = {
        "a": af.ones(2, device=device),
        "b": af.zeros(2, device=device),
        "sum": af.zeros(40, "mxfp8", device=device),
    }
    xs = normal(STEPS, 40, device=device).astype("nvfp4")
    last, ys = af.scan(fn, init, xs)
    expected, expected_ys = looped(fn, init, xs)
    assert_same(([last[key] for key in init], ys), ([expected[key] for key in init], expected_ys))
    assert last["sum"].dtype is af.mxfp8


@pytest.mark.parametrize("length", [0, 1, 3, 40])
@pytest.mark.parametrize("reverse", [False, True])
def test_python_numbers_take_the_format_that_they_meet(length, reverse):
    xs = af.full(length, 3, "e4m3")
    (total, count), (sums, counts) = af.scan(
        lambda c, x: ((c[0] + x, c[1] + 1), c), (0.0, 0), xs, reverse=reverse
    )
    expected = [0, 3, 6, 9, 12, 15, 18, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64] + [64] * 30
    step = -1 if reverse else 1
    assert (total.item(), count.item()) == (expected[length], length)
    assert (sums.tolist()[::step], counts.tolist()[::step]) == (expected[:length], list(range(length)))
    assert length < 2 or total.dtype is sums.dtype is xs.dtype


def test_a_function_with_effects_or_branches_runs_every_step():
    seen = []

    def noting(total, x):
        seen.append(len(seen))
        return total + x * len(seen), None

    ones = af.ones(STEPS)
    assert af.scan(noting, af.zeros(()), ones)[0].item() == 45 and len(seen) == STEPS
    assert af.jit(lambda: af.scan(noting, af.zeros(()), ones)[0])().item() == 45 + STEPS**2
    collatz = af.scan(lambda n, _: (n // 2 if n % 2 == 0 else 3 * n + 1, n), af.asarray(6), length=STEPS)
    assert collatz[1].tolist() == [6, 3, 10, 5, 16, 8, 4, 2, 1]


def test_later_calls_see_changed_variables_and_tensors():
    scale, shift, calls = 2.0, af.ones(()), af.zeros(())

    def fn(total, _):
        calls[...] += 1
        return total * scale + shift, None

    for scale in (2.0, 2.0, 2.0, 2.0, 3.0):
        shift += 1
        assert af.scan(fn, af.zeros(()), length=5)[0].item() == shift.item() * (scale**5 - 1) / (scale - 1)
    assert calls.item() == 25


def _recurrent(scan, name):
    def loss(w, init, xs):
        scaled = w * 0.5

        def fn(state, x):
            new, y = BODIES[name](state * scaled + w, x * 1)
            return new, [abs(each) for each in leaves(y) if each is not None]

        last, ys = scan(fn, init, xs)
        return sum(af.sin(each).sum() for each in (last, *ys))

    return loss


@pytest.mark.parametrize("name", BODIES)
def test_gradients_are_those_of_the_loop(name, device):
    given = [normal(*shape, seed=n, device=device) / 2 for n, shape in enumerate([(3,), (3,), (STEPS, 3)])]
    results = []
    for scan, wrap in [(looped, None), (af.scan, None), (af.scan, af.jit)]:
        gradient = af.value_and_grad(_recurrent(scan, name), (0, 1, 2))
        if wrap:
            gradient = wrap(gradient)
        af.random.seed(0)
        results.append([gradient(*given) for _ in range(2)])
    assert_same(results[1], results[0], 1e-4)
    assert_same(results[2], results[1])


@pytest.mark.parametrize(
    "transform",
    [
        af.hessian,
        lambda loss: lambda *given: af.jvp(loss, given, given),
        lambda loss: (
            lambda w, init, xs: af.vmap(af.grad(loss), (0, None, None))(af.stack([w, init]), init, xs)
        ),
        lambda loss: lambda w, init, xs: af.vmap(loss, (None, None, 1))(w, init, af.stack([xs, -xs], 1)),
        lambda loss: af.grad(lambda w, init, xs: af.vmap(lambda init: loss(w, init, xs))(xs[:4]).sum()),
        lambda loss: af.grad(lambda *given: af.checkpoint(loss, *given)),
    ],
)
@pytest.mark.parametrize("name", ["few numbers", "product"])
def test_it_composes(transform, name):
    given = [normal(*shape, seed=n, dtype="float64") / 2 for n, shape in enumerate([(3,), (3,), (STEPS, 3)])]
    expected = transform(_recurrent(looped, name))(*given)
    jitted, runs = counted(transform(_recurrent(af.scan, name)))
    jitted(*[-x for x in given])
    assert_same(jitted(*given), expected, 1e-12)
    assert_same(transform(_recurrent(af.scan, name))(*given), expected, 1e-12)
    assert len(runs) == 1


def test_a_long_loop_takes_a_few_runs_of_the_function_for_its_gradient():
    w = af.asarray(1.0, dtype="float64", requires_grad=True)
    fn, runs = counted(lambda state, _: (state * w, None), wrap=lambda function: function)
    af.scan(fn, af.ones((), "float64"), length=50_000)[0].backward()
    assert w.grad.item() == 50_000 and len(runs) <= 4


def test_a_function_keeps_the_layer_that_it_had_and_other_changes_are_noticed():
    weights = [af.asarray(each, requires_grad=True) for each in (2.0, 3.0)]
    state = af.ones(())
    for w in weights:
        state, _ = af.scan(lambda state, _: (state * w, None), state, length=5)  # noqa: B023
    state.backward()
    assert [w.grad.item() for w in weights] == [5 * 2**4 * 3**5, 5 * 3**4 * 2**5]
    for replacement in (weights[1], af.asarray(2.0, requires_grad=True)):
        layer = {"w": weights[0]}
        state, _ = af.scan(lambda state, _: (state * layer["w"], None), af.ones(()), length=5)  # noqa: B023
        layer["w"] = replacement
        with pytest.raises(af.GradientError, match="has changed meanwhile"):
            state.backward()


def test_running_statistics_count_each_step_once():
    norm = af.nn.BatchNorm1d(3)
    total, _ = af.scan(lambda total, x: (total + norm(x).sum(), None), af.zeros(()), normal(STEPS, 4, 3))
    total.backward()
    assert norm.num_batches_tracked.item() == STEPS and norm.bias.grad.tolist() == [4 * STEPS] * 3


def test_precision_and_a_sweep_reach_every_step():
    def total(xs):
        return af.scan(lambda total, x: (total + x, None), af.zeros((), xs.dtype), xs)[0]

    with af.precision("bf16"):
        assert total(af.ones(300)).item() == 256
    (row,) = af.sweep(total, np.ones(300), formats="bf16").rows
    assert row.error == pytest.approx(44 / 300) and not row.escapes


def test_a_step_that_raises_stops_the_loop(device):
    table = af.arange(5.0, device=device)
    with pytest.raises(IndexError, match="out of range"):
        af.scan(lambda n, _: (n + 1, table[n]), af.asarray(0, device=device), length=STEPS)[1].tolist()


def test_a_function_and_what_it_holds_go_with_their_last_user():
    def made():
        big = af.ones(3)
        return lambda state, _: (state + big, None), weakref.ref(big)

    fn, held = made()
    for _ in range(3):
        af.scan(fn, af.ones(3), length=STEPS)
    del fn
    gc.collect()
    assert held() is None


@pytest.mark.parametrize("length", [1, STEPS])
@pytest.mark.parametrize(
    ("fn", "error", "text"),
    [
        (
            lambda c, x: (af.concat([c, c]), x),
            af.ShapeError,
            r"carry changes its shape from \(2,\) to \(4,\)",
        ),
        (lambda c, x: (c.astype("bf16"), x), af.OperandError, "carry changes its format from float32"),
        (lambda c, x: ((c, c), x), af.ShapeError, "carry changes from Tensor to"),
        (lambda c, x: c, af.OperandError, "must return the carry and an output"),
        (lambda c, x: (c, "text"), af.OperandError, "the output must be tensors"),
    ],
)
def test_a_bad_function_is_refused(fn, error, text, length):
    with pytest.raises(error, match=text):
        af.scan(fn, af.ones(2), length=length)


@pytest.mark.parametrize(
    ("xs", "length", "error", "text"),
    [
        (None, None, af.ArgumentError, "needs xs, or a length"),
        (None, -1, af.ArgumentError, "from 0 up"),
        (np.ones(3), 4, af.ShapeError, "must be equal, got 3, 4"),
        ([1.0, 2.0], None, af.ShapeError, "asarray"),
    ],
)
def test_bad_inputs_are_refused(xs, length, error, text):
    with pytest.raises(error, match=text):
        af.scan(lambda c, x: (c, x), None, xs, length)


def test_a_step_that_does_nothing():
    assert af.scan(lambda carry, _: (carry, None), af.ones(2), length=STEPS)[0].tolist() == [1, 1]
    assert af.scan(lambda *_: (None, None), None, length=STEPS) == (None, None)


def test_a_loop_of_no_steps_writes_nothing(device):
    count = af.zeros((), device=device)

    def step(carry, x):
        count[...] += 1
        return carry + x, carry

    def run(init):
        return af.scan(step, init, af.zeros((0, 2), device=device))

    jitted = af.jit(run)
    for call in (run, jitted, jitted, jitted):
        carry, ys = call(af.ones(2, device=device))
        assert (carry.tolist(), ys.shape, count.item()) == ([1, 1], (0, 2), 0)
    assert af.vmap(run)(af.ones((3, 2), device=device))[1].shape == (3, 0, 2)
    assert af.grad(lambda init: run(init)[0].sum())(af.ones(2, device=device)).tolist() == [1, 1]
    assert count.item() == 0
