"""q8_0 and q4_0 against the gguf package, bit for bit."""

import platform

import ml_dtypes
import numpy as np
import pytest

import anyfloat as af

gguf = pytest.importorskip("gguf")


def hard_blocks():
    generator = np.random.default_rng(0)
    spread = np.ldexp(generator.normal(size=(680, 32)), np.arange(-152, 18).repeat(4)[:, None])
    halves = generator.integers(-254, 255, (200, 32)) / 2
    sixteenths = generator.integers(-16, 17, (200, 32)) / 2
    halves[:, 5], sixteenths[:, 5] = 127, -8
    ties = np.concat([halves, sixteenths]).astype(np.float32)
    both_signs = generator.uniform(-1, 1, (64, 32))
    for row in both_signs:
        row[generator.choice(32, 2, replace=False)] = 3, -3
    zeros = np.array([[0.0] * 32, [-0.0] * 32, [0.0, -0.0] * 16, [-0.0, 0.0] * 16])
    near_overflow = np.linspace(-1, 0.9, 32)[None] * 65519 * 8
    beside = [np.nextafter(ties, toward) for toward in (0, np.inf)]
    scaled = ties * generator.uniform(0.01, 1, (400, 1))
    return np.concat([spread, ties, *beside, scaled, both_signs, zeros, near_overflow]).astype(np.float32)


@pytest.mark.parametrize("source", [np.float32, ml_dtypes.bfloat16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_codes_scales_and_values_equal_those_of_gguf(name, source, device):
    values, kind = hard_blocks().astype(source), gguf.GGMLQuantizationType[name.upper()]
    largest = np.abs(values.astype(np.float32)).max(axis=1)
    is_kept = largest < 65520 * 8
    if platform.machine().lower() not in ("x86_64", "amd64"):  # gguf casts an infinity to an integer there
        is_kept &= (largest == 0) | (largest > 2.0**-120)
    values = values[is_kept]
    with np.errstate(all="ignore"):
        stored = gguf.quantize(values.astype(np.float32), kind)
    codes = stored[:, 2:].view(np.int8)
    if name == "q4_0":
        codes = np.concat([codes & 15, (codes >> 4) & 15], axis=1) - 8
    x = af.asarray(values, device=device).astype(name)
    np.testing.assert_array_equal(x.scales.numpy().view(np.uint8), stored[:, :2])
    np.testing.assert_array_equal(x.codes.numpy().astype(np.int8), codes)
    np.testing.assert_array_equal(x.astype(af.float32).numpy(), gguf.dequantize(stored, kind))
