"""Long runs of narrow codes, which some machines decode by table, against gfloat."""

import numpy as np
import pytest

import anyfloat as af
from tests.support import oracle
from tests.support.grid import FLOATS

NARROW = [
    format for format in dict.fromkeys([*FLOATS, *oracle.random_formats(60, seed=8)]) if format.bits <= 8
] + [af.FloatFormat(1, 0, specials="finite"), af.FloatFormat(2, 0, specials="finite"), af.FloatFormat(2, 1)]


@pytest.mark.parametrize("format", NARROW, ids=str)
def test_every_code_in_every_lane(format, device):
    codes = np.random.default_rng(0).integers(0, 1 << format.bits, 1 << 14, dtype=np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, count=format.bits, bitorder="little")
    x = af.asarray(np.packbits(bits, bitorder="little"), device=device).view(format)
    expected = oracle.decode(format, range(1 << format.bits))[codes]
    if af.float32.holds(format):
        for part in (slice(None), slice(3, 1000)):
            oracle.assert_same(x[part].astype(af.float32).numpy(), expected[part])
    else:
        oracle.assert_same(x.tolist(), expected)
