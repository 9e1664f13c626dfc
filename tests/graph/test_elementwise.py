"""Fused replays have the bits of the plain function, in fewer kernels."""

import random
from functools import partial

import numpy as np
import pytest

import anyfloat as af
from tests.graph.support import replayed, sample
from tests.support.replays import counted


def chain(x, y):
    z = af.exp(x * 0.5 - y)
    return af.where(z > 1, z * af.sigmoid(z), abs(y) / (z + 3))


@pytest.mark.parametrize("format", ["f32", "bf16", "f16", "e4m3", "e2m1", "mxfp4", "int8", "e5m10", "e8m15"])
def test_a_chain_is_one_kernel(format, device):
    def arguments(seed):
        return sample((5, 64), format, device, seed), sample((64,), format, device, seed + 9)

    assert replayed(lambda x, y: chain(x, y + x), arguments) == 1


def scatter(x, y):
    z = x * 2
    x[1:] = y[:-1]
    return z + x


def in_place(x, y):
    x += x * y + 1
    return y


def shifted_in_place(x, y):
    x[1:] += x[:-1] * 2
    return y


def assigned(x, y):
    x[::2] = y[1::2] * 2 + 1
    return x


def filled(x, y):
    z = x * 2
    z[0] = 1
    return z + y


EDGES = {
    "a result is kept": (lambda x, y: ((z := x * y), z + 1), 2),
    "two kernels read it": (lambda x, y: ((z := x * y) + 1, z * 3), 3),
    "transposed": (lambda x, y: (x * 2).T + y, 2),
    "one for each row": (lambda x, y: af.rsqrt(abs(x[:, :1])) * y, 1),
    "broadcast": (lambda x, y: af.exp(x[0]) + y, 2),
    "its operand is written": (scatter, 3),
    "in place": (in_place, 1),
    "in place, shifted": (shifted_in_place, 3),
    "its result is written": (filled, 3),
    "of a higher rank": (lambda x, y: af.add(x[0], (y[:1] * 2)[0], out=x[0]), 1),
    "assigned": (assigned, 1),
    "copies": (lambda x, y: x.T.copy().copy(), 1),
    "copies between": (lambda x, y: (x.T.copy() * y).copy() + 1, 1),
    "dead code": (lambda x, y: (x @ y, x + y)[1], 1),
    "rounded up": (lambda x, y: (x * y).astype("e2m1", rounding="up").astype("f32") * 3, 1),
    "fused already": (lambda x, y: af.fuse(chain)(x + 1, y) * 2, 1),
    "with compute": (lambda x, y: af.fuse(chain, compute="e4m3")(x + 1, y) * 2, 1),
}


@pytest.mark.parametrize("name", EDGES)
def test_only_what_can_wait_is_fused(name, device):
    function, most = EDGES[name]
    assert replayed(function, lambda seed: [sample((8, 8), "bf16", device, seed + n) for n in (0, 5)]) <= most


def test_two_tensors_on_one_numpy_array():
    def function(x, y):
        z = x * 2
        y += 1
        return z + 1

    array = np.zeros(8, np.float32)
    step, runs = counted(partial(function, af.asarray(array), af.asarray(array)))
    assert [step()[0].item() for _ in range(3)] == [1, 3, 5] and len(runs) == 1


def test_a_long_chain_of_many_tensors_is_cut(device):
    def function(*tensors):
        return sum(af.tanh(each) for each in tensors)

    assert (
        2 <= replayed(function, lambda seed: [sample((9,), "f32", device, seed + n) for n in range(40)]) <= 10
    )


STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y,
    lambda x, y: x / y,
    lambda x, y: x - 0.1,
    lambda x, y: af.sqrt(abs(x)),
    lambda x, y: af.exp(x),
    lambda x, y: af.maximum(x, y),
    lambda x, y: af.where(x > y, x, 3),
    lambda x, y: -x,
    *(
        lambda x, y, format=format: x.astype(format)
        for format in ("bf16", "f16", "e5m2", "e2m3", "f32", "int8")
    ),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_chains_of_mixed_formats(seed, device):
    generator = random.Random(seed)
    formats = generator.choices(["f32", "bf16", "f16", "e4m3", "q8_0", "int16"], k=2)
    steps = [(generator.choice(STEPS), generator.randrange(number + 2)) for number in range(8)]

    def function(*values):
        for step, other in steps:
            values += (step(values[-1], values[other]),)
        return values[-1]

    assert (
        replayed(function, lambda n: [sample((3, 32), each, device, n + len(each)) for each in formats]) == 1
    )


def padded(x, y):
    whole = af.zeros((10, 10), x.dtype, device=x.device)
    whole[1:-1, 1:-1] = x * y
    return whole.T + 1


def accumulated(x, y):
    whole = af.zeros((10, 10), x.dtype, device=x.device)
    whole[1:-1, 1:-1] += x
    return whole.T + 1


def read_before_a_write(x, y):
    whole = af.zeros((8, 8), x.dtype, device=x.device)
    first = whole.T + x
    whole[1:] = y[1:]
    return first.T + whole


@pytest.mark.parametrize(("function", "kernels"), [(padded, 2), (accumulated, 3), (read_before_a_write, 4)])
def test_zeros_are_made_once_unless_a_replay_would_see_the_last_ones_writes(function, kernels, device):
    assert (
        replayed(function, lambda seed: [sample((8, 8), "e2m3", device, seed + n) for n in (0, 5)]) == kernels
    )
