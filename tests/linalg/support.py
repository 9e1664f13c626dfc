"""Inputs and checks for linalg and fft."""

import numpy as np
import pytest

import anyfloat as af


def sample(shape, kind="f", seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=shape)
    return values + 1j * random.normal(size=shape) if kind == "c" else values


def slow(*values):
    """A case for `--whole-grid`. Each format and kind compiles its own kernels, for about a second."""
    return pytest.param(*values, marks=pytest.mark.whole_grid)


def tupled(results):
    return tuple(results) if isinstance(results, tuple) else (results,)


def assert_gradients(function, *arrays, device="cpu"):
    """The first and second derivatives along random directions, against central differences in float64."""

    def loss(*tensors):
        parts = enumerate(tupled(function(*tensors)))
        weighted = [
            (y * af.asarray(sample(y.shape, y.dtype.kind, n + 1), device=device)).real for n, y in parts
        ]
        return sum((y + y * y).sum() for y in weighted)

    def slope(function, number):
        direction = af.asarray(sample(arrays[number].shape, arrays[number].dtype.kind, 9), device=device)

        def exact(*tensors):
            gradient = af.grad(lambda x: function(*tensors[:number], x, *tensors[number + 1 :]))(
                tensors[number]
            )
            assert (gradient.shape, gradient.dtype) == (direction.shape, direction.dtype)
            return (gradient * direction.conj()).real.sum()

        tensors = [af.asarray(array, device=device) for array in arrays]
        above, below = (
            function(*tensors[:number], tensors[number] + step * direction, *tensors[number + 1 :]).item()
            for step in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(exact(*tensors).item(), (above - below) / 2e-6, rtol=1e-6, atol=1e-7)
        return exact

    for first in range(len(arrays)):
        derivative = slope(loss, first)
        for second in range(len(arrays)):
            slope(derivative, second)


def assert_rounded_once(result, exact, format, device):
    """NumPy's float64 result, after the one cast that tests/ops/elementwise/test_casts.py checks."""
    assert (result.dtype, result.shape, result.device) == (format, np.shape(exact), device)
    expected = af.asarray(np.asarray(exact)).astype(format)
    np.testing.assert_array_equal(result.tolist(), expected.tolist())


def exact_values(x):
    return np.array(x.tolist(), complex if x.dtype.kind == "c" else float).reshape(x.shape)


def eliminated(a, rounded=lambda x: x):
    """Right-looking elimination with partial pivoting, in the array's own arithmetic or with a rounding."""
    a = rounded(a.copy())
    pivots = []
    for k in range(min(a.shape)):
        pivots.append(k + int(np.argmax(abs(a[k:, k].real) + abs(a[k:, k].imag))))
        a[[k, pivots[-1]]] = a[[pivots[-1], k]]
        a[k + 1 :, k] = rounded(a[k + 1 :, k] / a[k, k])
        a[k + 1 :, k + 1 :] = rounded(a[k + 1 :, k + 1 :] - rounded(a[k + 1 :, k, None] * a[k, k + 1 :]))
    return a, pivots
