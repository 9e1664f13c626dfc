"""Losses in narrow formats, against NumPy in float64 on the rounded inputs."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.nn import functional

LABELS = [0, 7, 3, 3]


def operands(format, device):
    x = af.asarray(np.random.default_rng(0).normal(size=(4, 8)), dtype="f32", device=device).astype(format)
    return x, af.asarray(LABELS, dtype="i32", device=device)


@pytest.mark.parametrize(
    "format",
    [af.bfloat16, af.float8_e4m3fn, af.FloatFormat(5, 6), af.BlockFormat(af.int4, 8, af.float16)],
    ids=str,
)
def test_cross_entropy_is_rounded_once(format, device):
    x, labels = operands(format, device)
    powers, chosen = np.exp(x.tolist()), np.eye(8)[LABELS]
    chances = powers / powers.sum(1, keepdims=True)
    loss = functional.cross_entropy(x.requires_grad_(), labels)
    loss.backward()
    for found, exact in (loss, -(chosen * np.log(chances)).sum() / 4), (x.grad, (chances - chosen) / 4):
        error = 16 * 2.0**-23 * abs(exact)  # the roundings of float32, in which a row is totalled
        low, high = (af.asarray(exact + each).astype(found.dtype).tolist() for each in (-error, error))
        assert np.all((np.array(low) <= found.tolist()) & (np.array(high) >= found.tolist()))


def test_replayed_cross_entropy_has_the_same_bits(device):
    (x, labels), compiled = operands("bf16", device), af.jit(functional.cross_entropy)
    for scale in (1, 2, 3, 4):
        assert compiled(x * scale, labels).item() == functional.cross_entropy(x * scale, labels).item()
