"""The check's own rounding, against gfloat's."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.check import reference
from anyfloat.check.comparing import Mismatch, close, same
from tests.support import oracle


@pytest.mark.parametrize("name", ["f16", "e4m3", "e5m2fnuz", "e8m0", "e2m1", "binary8p1", "posit8"])
def test_rounding(name):
    format = af.dtype(name)
    inputs = oracle.hard_inputs(format, np.float32, np.random.default_rng(0))[::3]
    with np.errstate(all="ignore"):
        inputs = inputs.astype(np.float64)
        for mode in [*oracle.MODES, "odd"] if name in ("f16", "e4m3", "e2m1") else ["nearest_even"]:
            expected = oracle.rounded(format, inputs, mode)
            np.testing.assert_array_equal(reference.rounded(inputs, format, mode), expected, mode)


def test_small_departures_count():
    with pytest.raises(Mismatch, match=r"1 of 2 wrong; at \[1\], got -0.0, expected 0.0"):
        same("x", np.array([np.nan, -0.0]), np.array([np.nan, 0.0]))
    for wrong in (1 + 2.0**-7, np.nan, np.inf):
        with pytest.raises(Mismatch):
            close("x", af.asarray([wrong], af.bfloat16), np.ones(1), np.ones(1))
