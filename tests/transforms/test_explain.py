"""`explain` shows a call's kernels, and leaves no trace of it."""

import pytest

import anyfloat as af


@pytest.mark.parametrize("target", ["cpu", "cpu:avx512", "cpu:avx2", "cpu:x86-64", "cpu:neon"])
def test_kernels_come_in_order_with_their_source(target):
    kernels = af.explain(lambda x, *, axis: af.exp(x).sum(axis), af.ones((4, 50)), axis=1, target=target)
    assert ["exp" in kernels[0].name, "sum" in kernels[1].name, len(kernels)] == [True, True, 2]
    assert all(f"@{kernel.name}(" in kernel.source and kernel.target.startswith(target) for kernel in kernels)


def test_views_run_no_kernel():
    assert af.explain(lambda x: x.T[::2].reshape(2, 2, 2), af.ones((4, 4))) == []


def test_writes_are_undone_even_after_an_error():
    x, blocks = af.arange(5).astype("e2m1"), af.ones((2, 32), "mxfp4")

    def function():
        x[1:] += 1
        af.fuse(lambda a, b: (b, a))(x[:2], x[2:4], out=(x[:2], x[2:4]))
        blocks[1] = 16
        raise KeyError

    with pytest.raises(KeyError):
        af.explain(function)
    assert (x.tolist(), blocks.tolist()) == ([0, 1, 2, 3, 4], [[1] * 32] * 2)


@pytest.mark.parametrize(
    "make",
    [lambda: af.full(50, 96.0), lambda: af.full(50, 96.0, "mxfp4"), lambda: af.full_like(af.ones(50), 96)],
)
def test_a_tensor_that_the_function_makes_and_keeps_has_its_first_values(make):
    state = {}

    def step():
        if not state:
            state["total"] = make()
        state["total"] *= 2

    af.explain(step)
    assert state["total"].tolist() == [96] * 50


def test_gradients_and_records_are_as_before():
    w, plain = af.asarray([3.0], requires_grad=True), af.zeros(1)
    view, loss = plain[:], (w * w).sum()

    def step():
        loss.backward()
        plain[0] = w[0]
        with af.no_grad():
            w[...] -= w.grad

    af.explain(step)
    assert (w.item(), w.grad, plain.requires_grad, (view + 1).item()) == (3, None, False, 1)
    loss.backward(retain_graph=True)
    af.explain(step)
    assert (w.item(), w.grad.item()) == (3, 6)


def test_no_random_numbers_are_used_up():
    generator = af.random.default_rng(1)
    af.explain(generator.random, 4)
    assert generator.random(4).tolist() == af.random.default_rng(1).random(4).tolist()


def test_bad_arguments():
    for target in ("cpu:z80", "abacus"):
        with pytest.raises(af.DeviceError, match=target.removeprefix("cpu:")):
            af.explain(af.exp, af.ones(1), target=target)
    with pytest.raises(af.OperandError, match=r"^explain: "):
        af.explain(af.ones(1))
