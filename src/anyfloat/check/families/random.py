"""Random bits, against Threefry-2x32-20 in NumPy, and the samplers that are made of them."""

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import close, same, values_of, within
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import Array

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_COUNT = 10_001
_SEED = 7


def _threefry(key: Array, counters: Array) -> Array:
    """A random uint64 for each counter. The key is an array of one."""
    low, high = key.view(np.uint32)
    keys = np.array([low, high, low ^ high ^ 0x1BD11BDA], np.uint32)
    first, second = (counters.view(np.uint32).reshape(-1, 2) + keys[:2]).T
    for step in range(20):
        rotation = _ROTATIONS[step % 8]
        first = first + second
        second = ((second << rotation) | (second >> (32 - rotation))) ^ first
        if step % 4 == 3:
            injection = step // 4 + 1
            first = first + keys[injection % 3]
            second = second + keys[(injection + 1) % 3] + injection
    return np.stack([first, second], 1).view(np.uint64)[:, 0]


def _bits(probe: Probe) -> None:
    key = _threefry(np.random.SeedSequence(_SEED).generate_state(1, np.uint64), np.zeros(1, np.uint64))
    result = af.random.default_rng(_SEED).integers(0, 1 << 64, _COUNT, af.uint64, device=probe.device)
    same("integers", result, _threefry(key, np.arange(_COUNT, dtype=np.uint64)))


def _uniform(probe: Probe) -> None:
    result, on_cpu = (
        af.random.default_rng(_SEED).random(_COUNT, device=each) for each in (probe.device, "cpu")
    )
    # By Kolmogorov and Smirnov's statistic, at a level of 1e-7.
    within("quantiles", np.sort(values_of(result)), np.linspace(0, 1, _COUNT), 3 / np.sqrt(_COUNT))
    same("the CPU's bits", result, values_of(on_cpu))


def _normal(probe: Probe) -> None:
    result, on_cpu = (
        af.random.default_rng(_SEED).standard_normal(_COUNT, device=each) for each in (probe.device, "cpu")
    )
    values = values_of(result)
    within("mean and deviation", np.array([values.mean(), values.std()]), np.arange(2), 5 / np.sqrt(_COUNT))
    close("the CPU's samples", result, values_of(on_cpu), np.maximum(np.abs(values), 1), 32)


CASES: Cases = {"bits": _bits, "uniform": _uniform, "normal": _normal}
