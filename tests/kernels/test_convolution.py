"""The CPU's direct convolutions, over several bands and tasks, against sums of shifted arrays."""

import itertools

import numpy as np
import pytest

import anyfloat as af
from tests.support.threads import assert_same_at_any_thread_count
from tests.support.values import values_of

conv2d = af.nn.functional.conv2d


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def expected(x, weight, strides, padding, dilations, groups, gradient=None):
    """The result, or the input's gradient. Borders are no terms."""
    spans = zip(x.shape[2:], weight.shape[2:], strides, padding, dilations, strict=True)
    places = [np.arange((n + 2 * p - (k - 1) * d - 1) // s + 1) * s - p for n, k, s, p, d in spans]
    result = np.zeros((len(x), groups, len(weight) // groups, *map(len, places)))
    grouped = x.reshape(len(x), groups, -1, *x.shape[2:]).astype(float)
    of_input = np.zeros_like(grouped)
    for tap in itertools.product(*map(range, weight.shape[2:])):
        reads = [each + t * d for each, t, d in zip(places, tap, dilations, strict=True)]
        inside = [
            np.flatnonzero((each >= 0) & (each < n)) for each, n in zip(reads, x.shape[2:], strict=True)
        ]
        source = (..., *np.ix_(*(each[own] for each, own in zip(reads, inside, strict=True))))
        target = (..., *np.ix_(*inside))
        own = weight[(..., *tap)].reshape(groups, -1, weight.shape[1])
        result[target] += np.einsum("ngcyx,goc->ngoyx", grouped[source], own)
        if gradient is not None:
            of_input[source] += np.einsum("ngoyx,goc->ngcyx", gradient.reshape(result.shape)[target], own)
    return result.reshape(len(x), -1, *result.shape[3:]) if gradient is None else of_input.reshape(x.shape)


@pytest.mark.parametrize(
    ("format", "shape", "outputs", "taps", "strides", "padding", "dilations", "groups"),
    [
        ("f32", (2, 70, 23, 19), 20, (3, 3), (1, 1), (1, 1), (1, 1), 1),
        ("f32", (5, 9, 7, 7), 50, (1, 1), (1, 1), (0, 0), (1, 1), 1),
        ("f32", (1, 6, 31, 40), 8, (1, 1), (2, 2), (1, 0), (1, 1), 2),
        ("f32", (1, 3, 5, 2500), 7, (2, 4), (2, 3), (3, 2), (2, 2), 1),
        ("f32", (2, 40, 15, 35), 40, (7, 7), (1, 1), (3, 3), (1, 1), 40),
        ("f32", (1, 3, 130, 90), 6, (3, 2), (2, 2), (1, 2), (3, 1), 3),
        ("f32", (2, 3, 12, 139), 5, (4, 4), (4, 4), (0, 1), (1, 1), 1),
        ("f64", (2, 5, 9, 21), 7, (3, 3), (1, 2), (1, 1), (1, 1), 1),
    ],
)
def test_results_and_the_gradient_of_the_input(
    format, shape, outputs, taps, strides, padding, dilations, groups
):
    x, weight, bias = (
        integers(*shape),
        integers(outputs, shape[1] // groups, *taps, seed=1),
        integers(outputs),
    )
    options = (strides, padding, dilations, groups)
    tensor = af.asarray(x, format).requires_grad_()
    result = conv2d(tensor, af.asarray(weight, format), af.asarray(bias, format), *options)
    np.testing.assert_array_equal(
        result.detach().numpy(), expected(x, weight, *options) + bias[:, None, None]
    )
    gradient = integers(*result.shape, seed=2)
    result.backward(af.asarray(gradient))
    np.testing.assert_array_equal(tensor.grad.numpy(), expected(x, weight, *options, gradient))


@pytest.mark.parametrize("groups", [1, 4])
def test_a_border_is_no_term_and_a_zero_is(groups):
    x, weight = abs(integers(1, 4, 9, 20)), integers(4, 4 // groups, 3, 3)
    x[x == 0] = -0.0
    weight[1, 0, 0, 2] = np.inf
    options = ((1, 1), (1, 1), (1, 1), groups)
    with np.errstate(invalid="ignore"):
        exact = expected(x, weight, *options)
    assert np.isnan(exact).any() and np.isfinite(exact[0, 1, 0]).all()
    np.testing.assert_array_equal(conv2d(af.asarray(x), af.asarray(weight), None, *options).numpy(), exact)


def test_operands_in_any_order_and_in_packed_formats():
    x = af.asarray(integers(2, 11, 13, 8), "bf16").transpose(0, 3, 1, 2)[..., ::-1, :]
    weight = af.asarray(integers(10, 8, 3, 3, seed=1), "e2m1")
    options = ((1, 1), (1, 1), (1, 1), 1)
    exact = af.asarray(expected(values_of(x), values_of(weight), *options)).astype("bf16")
    assert conv2d(x, weight, None, *options).tolist() == exact.tolist()


def test_a_norm_a_residual_and_an_activation_join_the_kernel():
    layer, norm = af.nn.Conv2d(8, 8, 3, padding=1), af.nn.BatchNorm2d(8).eval()
    x = af.random.default_rng(0).standard_normal((2, 8, 14, 14))

    def block(x):
        return af.nn.functional.relu(norm(layer(x)) + x)

    with af.no_grad():
        jitted = af.jit(block)
        assert [jitted(x).tolist() for _ in range(2)] == [block(x).tolist()] * 2
        assert [each.name for each in af.explain(jitted, x)] == ["convolution"]


def test_the_threads_change_no_bit():
    generator = af.random.default_rng(0)
    x, weight = generator.standard_normal((2, 70, 20, 20)), generator.standard_normal((40, 70, 3, 3))
    assert_same_at_any_thread_count(lambda: conv2d(x, weight, padding=1))
