"""Casts, integer ops, comparisons and random bits on a GPU against the CPU, which is held to oracles."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import ROUNDING_MODES, SCALE_RULES
from tests.support import oracle
from tests.support.devices import assert_same_bits
from tests.support.grid import BLOCKS, FLOATS, INTEGERS, sampled
from tests.support.values import anywhere
from tests.table import ELEMENTWISE
from tests.table.checks import hard_operands

TARGETS = [*dict.fromkeys([*FLOATS, *oracle.random_formats(12, seed=3)]), *INTEGERS]


def on_both(function, operands, gpu):
    results = []
    for device in ("cpu", gpu):
        af.random.seed(5)
        results.append(function(*(x.to_device(device) for x in operands)))
    assert results[1].device == gpu
    assert_same_bits(*results)


def any_float32(count):
    """Random bits, so subnormals and NaNs too, and the smallest numbers."""
    bits = np.random.default_rng(0).integers(0, 1 << 32, count, np.uint32)
    return np.concatenate([bits, bits & 0x80FFFFFF, np.arange(99, dtype=np.uint32)]).view(np.float32)


@pytest.mark.parametrize(("mode", "format"), sampled(ROUNDING_MODES, TARGETS, 1))
def test_casts_from_float32(mode, format, gpu):
    hard = oracle.hard_inputs(format, np.float32, np.random.default_rng(1))[::7] if format.kind == "f" else []
    x = af.asarray(np.concatenate([any_float32(3000), hard], dtype=np.float32))
    on_both(lambda x: x.astype(format, rounding=mode), [x], gpu)


@pytest.mark.parametrize("format", [each for each in TARGETS if each.kind == "f"], ids=str)
def test_every_code_decodes_alike(format, gpu):
    x = af.asarray(anywhere(format, np.random.default_rng(2), 5000), format)
    on_both(lambda x: x.astype(af.float32), [x], gpu)


def takes_rule(rule, format):
    try:
        format.check_rule("quantize", rule)
    except af.FormatError:
        return False
    return True


@pytest.mark.parametrize(("rule", "format"), sampled(SCALE_RULES, BLOCKS, 1, where=takes_rule))
def test_blocks_of_every_size_of_number(rule, format, gpu):
    generator = np.random.default_rng(3)
    sizes = 2.0 ** np.linspace(-152, 125, 120)[:, None]
    x = af.asarray((generator.normal(size=(120, 70)) * sizes).astype(np.float32))
    for part in (x, x[:9]):  # under a tensor scale, the small numbers count only on their own
        on_both(lambda x: af.quantize(x, format, scale_rule=rule), [part], gpu)
        on_both(lambda x: x.astype(af.float32), [af.quantize(part, format, scale_rule=rule)], gpu)


def is_exact(row, format):
    return format.kind in row.kinds and row.result != "inexact"


@pytest.mark.parametrize(("row", "format"), sampled(ELEMENTWISE, INTEGERS, 1, where=is_exact))
def test_integer_ops(row, format, gpu):
    on_both(row.function, hard_operands(row, [format] * len(row.domains), "cpu"), gpu)


def test_comparisons_tell_subnormals_apart(gpu):
    x = af.asarray(any_float32(500))
    on_both(lambda x: (x[:, None] < x) | (x[:, None] == 0), [x], gpu)
    on_both(lambda x: af.argmax(x[:500].reshape(-1, 4), axis=1), [x[500:] * 1], gpu)
    on_both(af.argmax, [af.asarray([1e-40, 2e-40], af.mxfp8)], gpu)


@pytest.mark.parametrize("format", ["float32", "bfloat16", "e2m1", "int64", "uint4"])
def test_random_bits(format, gpu):
    def draw(device):
        generator = af.random.default_rng(9)
        if af.dtype(format).kind == "f":
            return generator.random((3, 1001), format, device=device)
        return generator.integers(0, af.iinfo(format).max, (3, 1001), format, device=device)

    assert_same_bits(draw("cpu"), draw(gpu))


@pytest.mark.parametrize("format", ["float32", "e4m3", "int64", "mxfp4"])
def test_ranges_are_computed_in_float64(format, gpu):
    for make in (
        lambda device: af.arange(-1e3, 1e3, 0.1, format, device=device),
        lambda device: af.linspace(1 / 3, 2.0**25 + 1, 777, dtype=format, device=device),
        lambda device: af.full(40, 1 + 2.0**-24 + 2.0**-50, format, device=device),
    ):
        assert_same_bits(make("cpu"), make(gpu))
