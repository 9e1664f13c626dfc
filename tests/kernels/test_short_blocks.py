"""Blocks that follow each other are quantized in one pass."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import blocks
from tests.support.values import assert_equal

FORMATS = [
    af.q8_0,
    af.mxint8,
    af.mxfp4,
    af.BlockFormat("e2m3", 16, "e8m0"),
    af.BlockFormat("int5", 128, "f16"),
]


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_codes_and_scales_follow_the_rule(format):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((37, 128)) * 2.0 ** rng.integers(-9, 9, (37, 1))).astype(np.float32)
    values[3] = 0
    x = af.asarray(values)
    codes, scales, _ = blocks.quantized(values.astype(np.float64), format)
    assert_equal(x.astype(format).codes, codes)
    assert_equal(x.astype(format).scales, scales)
    assert [each.name for each in af.explain(lambda: x.astype(format))] == ["quantize_blocks"]
