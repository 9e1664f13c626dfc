"""`scan` beside JAX's, and `vmap` beside the same function written for a batch."""

from functools import partial

import numpy as np

import anyfloat as af
import anyfloat.nn.functional as F
from benchmarks.results import Result, normal
from benchmarks.timing import race

STEPS = 100_000
#: In these, the Python of an eager `vmap` shows.
SHORT = ("standardizing rows", "all distances")


def lorenz(state, _):
    x, y, z = state
    new = (x + 0.001 * (10 * (y - x)), y + 0.001 * (x * (28 - z) - y), z + 0.001 * (x * y - 8 / 3 * z))
    return new, new


def rossler(xp, state, _):
    """A vector, and a step of Runge and Kutta's fourth order."""

    def slope(s):
        return xp.stack([-s[1] - s[2], s[0] + 0.2 * s[1], 0.2 + s[2] * (s[0] - 5.7)])

    first = slope(state)
    second = slope(state + 0.005 * first)
    third = slope(state + 0.005 * second)
    fourth = slope(state + 0.01 * third)
    new = state + 0.01 / 6 * (first + 2 * second + 2 * third + fourth)
    return new, new


def linear(xp, matrix, state, _):
    new = state + 0.001 * xp.tanh(matrix @ state)
    return new, new


def _scans(rounds):
    import jax
    import jax.numpy as jnp

    matrix = np.float32([[0, 1, 0], [-1, 0, 0.5], [0, -0.5, 0]])

    def systems(xp):
        return {
            "Lorenz's system, three scalars": (lorenz, tuple(xp.ones(()) for _ in range(3))),
            "Rössler's system by RK4, a vector": (partial(rossler, xp), xp.ones(3)),
            "a 3 x 3 product in each step": (partial(linear, xp, xp.asarray(matrix)), xp.ones(3)),
        }

    for (name, (step, start)), (their_step, their_start) in zip(
        systems(af).items(), systems(jnp).values(), strict=True
    ):
        ours = partial(af.jit(partial(af.scan, step, length=STEPS)), start)
        theirs = jax.jit(partial(jax.lax.scan, their_step, length=STEPS))
        ours()
        peers = {"JAX": lambda: jax.block_until_ready(theirs(their_start))}  # noqa: B023
        times = race({"ours": ours}, peers, rounds=rounds)
        rate = f"{1e9 * times['ours'] / STEPS:.1f} ns a step"
        yield Result(f"`scan`: {name}", "float32", times["ours"], "JAX", times["JAX"], 1 / 1.5, rate)


def _network(x, first, second):
    return af.softmax(af.tanh(x @ first) @ second)


def _maps():
    """Each case's name, its mapped and its hand-batched function, and their operands."""
    x = normal((4096, 256), "float32")
    weights = [normal(shape, "float32", 1) for shape in ((256, 512), (512, 10))]
    network = af.vmap(_network, (0, None, None))

    def gradient(function):
        return af.grad(lambda *given: (function(*given) ** 2).sum(), (1, 2))

    def standardized(x):
        return (x - x.mean(-1, keepdims=True)) / af.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def attention(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True)

    def convolution(images, filters):
        return F.relu(F.conv2d(images, filters, padding=1))

    def distances(a, b):
        return af.sqrt(((a - b) ** 2).sum(-1))

    yield "a network", network, _network, (x, *weights)
    yield "its gradient", gradient(network), gradient(_network), (x, *weights)
    yield "standardizing rows", af.vmap(standardized), standardized, (x,)
    yield "sorting rows", af.vmap(af.sort), af.sort, (x,)
    yield "attention", af.vmap(attention), attention, [normal((16, 8, 128, 64), "float32")] * 2
    images = (normal((16, 32, 28, 28), "float32"), normal((32, 32, 3, 3), "float32"))
    yield "convolution", af.vmap(convolution, (0, None)), convolution, images
    pairs = af.vmap(af.vmap(distances, (None, 0)), (0, None))
    yield "all distances", pairs, lambda a, b: distances(a[:, None], b), (x[:256, :32], x[:512, :32])
    systems = (normal((4096, 4, 4), "float32"), normal((4096, 4, 1), "float32"))
    yield "solving 4 x 4 systems", af.vmap(af.linalg.solve), af.linalg.solve, systems


def transformations(rounds):
    yield from _scans(rounds)
    cases = list(_maps())
    cases += [
        (f"{name}, under `jit`", af.jit(a), af.jit(b), given) for name, a, b, given in cases if name in SHORT
    ]
    for name, mapped, by_hand, operands in cases:
        times = race(
            {"ours": partial(mapped, *operands), "by hand": partial(by_hand, *operands)}, {}, rounds=rounds
        )
        yield Result(
            f"`vmap`: {name}", "float32", times["ours"], "batched by hand", times["by hand"], 1 / 1.2
        )
