"""What the files in version2/ hold. NumPy works out each value from the codes that were stored."""

from pathlib import Path

import numpy as np

import anyfloat as af
from tests.stored.contents import REAL

FOLDER = Path(__file__).with_name("version2")
#: Quotients are rounded alike on every machine. They have all the digits of float64.
SEVENTHS = np.array([0, -0.0, np.nan, np.inf, -np.inf, *np.arange(1, 296) / 7 * (-1) ** np.arange(295)])
QUARTERS = np.arange(-20, 20) / 4
IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
#: Two superblocks of 256 and a short one.
SHAPE = (2, 600)


def _spread(choices, block=1):
    """One of some numbers for each block, in no order, repeated for each of its values."""
    rows, columns = np.indices(SHAPE)
    return np.asarray(choices, float)[(rows * 1000 + columns // block + 3) ** 3 % 10007 % len(choices)]


def _blocks(codes, block, scales, offsets=None):
    values = _spread(codes) * _spread(scales, block)
    return values if offsets is None else values + _spread(offsets, block)


def _superblocks(codes, block, scales, *, has_minima=False):
    values = _blocks(codes, block, scales) * _spread([0.5, 2, -0.125], 256)
    return values - _spread(scales[::-1], block) * _spread([0.25, 4, 1], 256) if has_minima else values


_Q4_K = _superblocks(range(16), 32, range(64), has_minima=True)
_QUARTERS = af.TableFormat(QUARTERS)
#: By name: the format and the values. The first need only version 1 of the stored form.
TENSORS = {
    **{
        name: (af.dtype(name), REAL) for name in ("posit8", "posit32", "posit10es1", "fixed12_6", "binary8p3")
    },
    "int12": (af.dtype("int12"), REAL * 300),
    "flushing": (af.dtype("e5m4_ftz"), REAL),
    "q4_1": (af.q4_1, _blocks(range(16), 32, [0.5, 3], [-2, 1.5])),
    "q5_0": (af.q5_0, _blocks(range(-16, 16), 32, [0.5, -3])),
    "q5_1": (af.q5_1, _blocks(range(32), 32, [0.5, 3], [-2, 1.5])),
    "iq4_nl": (af.iq4_nl, _blocks(IQ4, 32, [0.5, -3])),
    "nf4": (af.nf4, _blocks([-1, 0, 0.7229568362236023, 1], 64, [0.5, 4])),
    "zero points": (
        af.BlockFormat("uint4", 128, "float16", zero_point="uint4"),
        (_spread(range(16)) - _spread(range(16), 128)) * _spread([0.5, 3], 128),
    ),
    "q2_k": (af.q2_k, _superblocks(range(4), 16, range(16), has_minima=True)),
    "q3_k": (af.q3_k, _superblocks(range(-4, 4), 16, range(-32, 32))),
    "q4_k": (af.q4_k, _Q4_K),
    "q5_k": (af.q5_k, _superblocks(range(32), 32, range(64), has_minima=True)),
    "q6_k": (af.q6_k, _superblocks(range(-32, 32), 16, range(-128, 128))),
    "iq4_xs": (af.iq4_xs, _superblocks(IQ4, 32, range(-32, 32))),
    "cut superblocks": (af.q4_k, _Q4_K.T[590:200:-3]),
    "no superblocks": (af.q6_k, np.zeros((0, 3))),
    "ternary": (af.TableFormat([-1, 0, 1]), np.sign(REAL)),
    "table": (af.TableFormat(SEVENTHS), SEVENTHS[::-1].reshape(20, 15)),
    "scalar": (_QUARTERS, np.array(-2.25)),
    "complex table": (af.ComplexFormat(_QUARTERS), REAL / 2 + 0.25j),
    "blocks of tables": (
        af.BlockFormat(_QUARTERS, 32, af.BlockFormat(af.TableFormat([1, 3, 5]), 8, "float16")),
        _superblocks(QUARTERS, 32, [1, 3, 5]),
    ),
}
