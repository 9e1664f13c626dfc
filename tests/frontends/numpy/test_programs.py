"""Whole programs that were written for NumPy, run unchanged on tensors."""

import numpy as np
import pytest

import anyfloat as af


def conjugate_gradients(field):
    matrix = field @ field.T / 8
    matrix.flat[:: len(matrix) + 1] += 2
    b = field[0]
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    for _ in range(6):
        if np.linalg.norm(r) < 1e-12:
            break
        q = np.dot(matrix, p)
        before = r.dot(r)
        alpha = before / np.vdot(p, q)
        x += alpha * p
        r = r - alpha * q
        p = r + (np.inner(r, r) / before) * p
    return x


def heat(field):
    u = field.copy()
    for _ in range(10):
        padded = np.pad(u, 1, mode="edge")
        u = u + 0.2 * (
            np.diff(padded, 2, axis=0)[:, 1:-1] + np.diff(padded, 2, axis=1)[1:-1] - np.tanh(u) / 9
        )
    return u


def shallow_water(field):
    h = 1 + 0.1 * np.exp(-(field**2))
    u = np.zeros_like(h)
    v = np.zeros_like(h)
    for _ in range(10):
        dt = 0.2 / np.max(np.hypot(u, v) + np.sqrt(9.81 * h))
        u = u - dt * 9.81 * (np.roll(h, -1, axis=1) - h)
        v = v - dt * 9.81 * (np.roll(h, -1, axis=0) - h)
        h = h - dt * (h * u - np.roll(h * u, 1, axis=1) + h * v - np.roll(h * v, 1, axis=0))
    return np.stack([h, np.gradient(v, axis=1) - np.gradient(u, axis=0)])


def runge_kutta(field):
    def pendulum(state):
        angle, speed = state
        return np.stack([speed, -np.sin(angle) - 0.1 * speed])

    state = field[:2, 0]
    path = []
    for _ in np.arange(0, 1, 0.125):
        dt = np.float64(0.125)
        k1 = pendulum(state)
        k2 = pendulum(state + dt / 2 * k1)
        k3 = pendulum(state + dt / 2 * k2)
        k4 = pendulum(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return np.vstack(path)


def jacobi(field):
    u = np.zeros_like(field)
    u[0, :] = 1
    for _ in range(10):
        old = np.copy(u)
        u[1:-1, 1:-1] = (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - field[1:-1, 1:-1]
        ) / 4
        if np.allclose(u, old):
            break
    return u


def spectral_derivative(field):
    n = field.shape[-1]
    k = np.fft.rfftfreq(n, 1 / n).tolist()
    return np.fft.irfft(np.multiply(1j * np.fft.rfft(field), k), n)


def k_means(field):
    points = field.reshape(-1, 2) / 4 + np.repeat(np.arange(4), 8)[:, None]
    centres = points[::8].copy()
    for _ in range(3):
        labels = np.argmin(np.linalg.norm(points[:, np.newaxis] - centres, axis=2), axis=1)
        for cluster in range(len(centres)):
            if np.any(labels == cluster):
                centres[cluster] = np.mean(points[labels == cluster], axis=0)
    return centres


PROGRAMS = [conjugate_gradients, heat, shallow_water, runge_kutta, jacobi, spectral_derivative, k_means]
FIELD = np.random.default_rng(0).normal(size=(8, 8))


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_gives_numpys_result(program):
    result = program(af.asarray(FIELD))
    assert isinstance(result, af.Tensor)
    np.testing.assert_allclose(result.numpy(), program(FIELD), rtol=0, atol=1e-13, strict=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_stays_in_a_narrow_format(program):
    result = program(af.asarray(FIELD, "fp16"))
    assert result.dtype is af.float16
    np.testing.assert_allclose(result.numpy(), program(FIELD), rtol=0, atol=0.01)


@pytest.mark.parametrize("program", PROGRAMS)
def test_its_gradient_is_its_slope(program):
    direction = np.random.default_rng(1).normal(size=FIELD.shape)

    def loss(field):
        return np.sum(np.sin(program(field)))

    slope = (loss(FIELD + 1e-6 * direction) - loss(FIELD - 1e-6 * direction)) / 2e-6
    assert np.sum(af.grad(loss)(af.asarray(FIELD)).numpy() * direction) == pytest.approx(slope, rel=1e-6)
