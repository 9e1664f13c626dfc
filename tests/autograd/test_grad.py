"""`grad`, `value_and_grad` and `no_grad`."""

import collections
import math
import threading

import numpy as np
import pytest

import anyfloat as af

Pair = collections.namedtuple("Pair", "left right")


def test_gradients_have_the_form_of_the_arguments():
    def function(tree, factor):
        return (tree["pair"].left * tree["pair"].right * factor).sum()

    tree = {"pair": Pair(af.full(2, 2.0, "bf16"), af.full(2, 3.0, "e2m1")), "unused": [af.ones(1)]}
    value, (gradients, by_factor) = af.value_and_grad(function, (0, -1))(tree, 0.5)
    left, right = gradients["pair"].left, gradients["pair"].right
    assert (value.item(), value.requires_grad, by_factor.item()) == (6, False, 12)
    assert (left.dtype, left.tolist(), right.dtype, right.tolist()) == (
        af.bfloat16,
        [1.5] * 2,
        af.float32,
        [1] * 2,
    )
    assert gradients["unused"][0].tolist() == [0]


def test_higher_derivatives():
    function, x = (lambda x: af.exp(2 * x)), af.asarray(0.5, "float64")
    for order in (1, 2, 3):
        function = af.grad(function)
        assert function(x).item() == pytest.approx(2**order * math.e, rel=1e-14)


def test_a_hessian_through_views_and_writes():
    def function(x):
        y = x * 1
        y[0] = x[1] * x[2]
        return (y[::-1] * x).sum()  # x0 x2 + x1^2 + x1 x2^2

    x = af.asarray([1.0, 2.0, 3.0])
    rows = [af.grad(lambda x, n=n: af.grad(function)(x)[n])(x).tolist() for n in range(3)]
    assert rows == [[0, 0, 1], [0, 2, 6], [1, 6, 4]]


def test_nested_derivatives_do_not_confuse_their_variables():
    one = af.asarray(1.0)
    assert af.grad(lambda x: x * af.grad(lambda y: x + y)(one))(one).item() == 1
    assert af.grad(lambda x: x * af.grad(lambda y: x * y)(x))(one).item() == 2


def test_grad_touches_no_grad_attribute_and_works_with_backward():
    w = af.asarray(3.0, requires_grad=True)
    slope = af.grad(lambda x: x * x * w)(w)
    assert (slope.item(), w.grad) == (18, None)
    slope.backward()
    assert w.grad.item() == 12
    with af.no_grad():
        slope = af.grad(lambda x: x * x)(w)
    assert (slope.item(), slope.requires_grad) == (6, False)


def test_no_grad_belongs_to_its_thread():
    w, seen = af.ones(1, requires_grad=True), []
    inside, done = threading.Event(), threading.Event()

    @af.no_grad()
    def wait():
        inside.set()
        done.wait()
        seen.append((w * 2).requires_grad)

    thread = threading.Thread(target=wait)
    thread.start()
    inside.wait()
    seen.append((w * 2).requires_grad)
    done.set()
    thread.join()
    with pytest.raises(KeyError), af.no_grad():
        raise KeyError
    assert [*seen, (w * 2).requires_grad] == [True, False, True]


@pytest.mark.parametrize(
    "call",
    [
        lambda: af.grad(lambda x: x)(af.ones(2)),
        lambda: af.grad(lambda x: 1.0)(af.ones(())),
        lambda: af.grad(lambda x: x * 1j)(af.ones(())),
        lambda: af.grad(af.sum)(af.arange(2)),
        lambda: af.grad(af.sum, 1)(af.ones(2)),
        lambda: af.grad(af.ones(2)),
    ],
)
def test_bad_calls(call):
    with pytest.raises(af.Error, match="grad: "):
        call()


def filled(x):
    array = np.zeros(2)
    array[...] = x
    return array


@pytest.mark.parametrize("convert", [lambda x: np.array([x[0], x[1]]), np.asarray, filled, np.eye(2).dot])
def test_an_array_made_of_what_is_being_differentiated_is_refused(convert):
    x = af.asarray([1.0, 2.0], dtype="float64")
    with pytest.raises(af.GradientError, match="no gradient would flow"):
        af.grad(lambda x: (x * convert(x)).sum())(x)
    assert af.grad(lambda x: (x * convert(x.detach())).sum())(x).tolist() == [1, 2]
    assert convert(x.requires_grad_()).tolist() == [1, 2]
