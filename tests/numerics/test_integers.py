"""Integer operations against Python's unbounded integers."""

import numpy as np
import pytest

from anyfloat.numerics import integers
from tests.support.kernels import evaluate, runnable_targets

pytestmark = pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)


def expected_power(base, exponent, bits):
    if exponent < 0:
        return base ** (exponent % 2) if abs(base) == 1 else 0
    return pow(base, exponent, 1 << bits)


REFERENCES = {
    "floor_divide": lambda x, y, bits: x // y if y else 0,
    "remainder": lambda x, y, bits: x % y if y else 0,
    "power": expected_power,
    "shift_left": lambda x, count, bits: x << count if 0 <= count < bits else 0,
    "shift_right": lambda x, count, bits: x >> (count if 0 <= count < bits else bits),
}


def operand_pairs(dtype):
    """Every pair from the edges of the type, small numbers, and random ones of each length."""
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = [
        info.min,
        info.min + 1,
        info.max - 1,
        info.max,
        *range(-3, 8),
        31,
        32,
        33,
        63,
        64,
        65,
        256,
        1 << 32,
    ]
    spread = random.integers(info.min, info.max, 32, dtype) >> np.arange(0, info.bits, info.bits // 32, dtype)
    numbers = np.array([n for n in edges if info.min <= n <= info.max] + spread.tolist(), dtype)
    return [grid.ravel() for grid in np.meshgrid(numbers, numbers)]


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("name", REFERENCES)
def test_equals_python(name, dtype, lanes, target):
    x, y = operand_pairs(dtype)
    bits = 8 * x.itemsize
    exact = [REFERENCES[name](a, b, bits) % (1 << bits) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    result = evaluate(getattr(integers, name), x, y, target=target, lanes=lanes)
    np.testing.assert_array_equal(result, np.array(exact, np.uint64).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_multiply_high(dtype, target):
    x, y = operand_pairs(dtype)
    exact = [(a * b) >> (8 * x.itemsize) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert evaluate(integers.multiply_high, x, y, target=target).tolist() == exact
