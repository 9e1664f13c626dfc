"""First and second derivatives of a function of one tensor, against differences of a NumPy reference."""

import numpy as np

import anyfloat as af

#: The five-point rule is off by about STEP^4 from truncation and 2^-52 / STEP from rounding.
STEP = 2.0**-11


def _slope(function, x, direction):
    near, far = (function(x + each * direction) - function(x - each * direction) for each in (STEP, 2 * STEP))
    return (8 * near - far) / (12 * STEP)


def assert_derivatives(function, reference, values, device):
    """Of a loss that is not linear in the result, so that a linear op's second derivative is used too."""
    generator = np.random.default_rng(0)

    def noise(like):
        parts = generator.normal(size=(2, *np.shape(like)))
        return np.asarray(parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0])

    weights, direction = noise(reference(values)), noise(values)
    x, placed_weights, placed_direction = (
        af.asarray(each, device=device) for each in (values, weights, direction)
    )

    def loss(y, weights):
        return (y * weights + y * y * weights / 4).real.sum()

    def expected_gradient(at):
        result = np.zeros_like(at)
        for index in np.ndindex(at.shape):
            for unit in (1, 1j)[: 1 + np.iscomplexobj(at)]:
                along = np.zeros_like(at)
                along[index] = unit
                result[index] += unit * _slope(lambda each: loss(reference(each), weights), at, along)
        return result

    gradient = af.grad(lambda x: loss(function(x), placed_weights))
    second = af.grad(lambda x: (gradient(x) * placed_direction.conj()).real.sum())
    np.testing.assert_allclose(gradient(x).numpy(), expected_gradient(values), rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(
        second(x).numpy(), _slope(expected_gradient, values, direction), rtol=1e-6, atol=1e-6
    )
