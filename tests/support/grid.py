"""The formats that generic tests run in, and seeded samples of a grid of cases."""

import random

import numpy as np
import pytest

import anyfloat as af
from anyfloat.formats import BUILT_IN

USER_DEFINED = [
    af.FloatFormat(5, 6),
    af.FloatFormat(3, 3, specials="p3109"),
    af.FloatFormat(4, 4, signed=False, subnormals=False),
    af.FloatFormat(9, 3),  # few bits, but beyond float32's range
    af.FloatFormat(8, 14),
    af.FloatFormat(10, 40),
    af.ComplexFormat(af.bfloat16),
    af.ComplexFormat(af.float4_e2m1fn),
    af.BlockFormat(af.int4, 8, af.float16),
    af.BlockFormat(af.float8_e4m3fn, (2, 4), af.float32),
    af.FloatFormat(5, 4, flush_subnormals=True),
    af.PositFormat(6, es=1),
    af.FixedFormat(12, 6),
    af.TableFormat([0.5, -np.inf, 3, -0.25, 0, np.nan, -2, 1, np.inf, -0.0, 12, -1, 0.25, 2, -5]),
    af.TableFormat([0, *(sign * 2 ** (n / 3) for n in range(-15, 16) for sign in (1, -1))]),  # logarithmic
    af.dtype("int12"),
    af.dtype("uint40"),
    af.ComplexFormat(af.posit8),
    af.BlockFormat(af.uint4, 8, af.float16, zero_point=af.uint4),
    af.BlockFormat(af.TableFormat([0.3, -1.1, 0, 1, -0.4, 0.65]), 8, af.bfloat16),
]
FORMATS = [*BUILT_IN.values(), *USER_DEFINED]
FLOATS = [format for format in FORMATS if isinstance(format, af.FloatFormat)]
#: Posits, fixed point and tables.
OPEN = [format for format in FORMATS if format.is_float and format not in FLOATS]
INTEGERS = [format for format in FORMATS if format.kind in "iu"]
BLOCKS = [format for format in FORMATS if isinstance(format, af.BlockFormat)]
#: Whether `sampled` gives every pair. `--whole-grid` sets it before any test is collected.
is_whole = False


def sampled(rows, columns, times, *, where=lambda row, column: True):
    """Pairs as parameters: some that show each row and column `times` times, or all under `--whole-grid`."""
    pairs = [(row, column) for row in rows for column in columns if where(row, column)]
    seen, chosen = {}, set()
    order = random.Random(0).sample(range(len(pairs)), len(pairs))
    for needs in (all, any):  # first the pairs that serve both their row and their column
        for number in order:
            keys = list(enumerate(map(_label, pairs[number])))
            if number not in chosen and needs(seen.get(key, 0) < times for key in keys):
                chosen.add(number)
                seen.update({key: seen.get(key, 0) + 1 for key in keys})
    return [
        pytest.param(*pair, id=_label(pair))
        for number, pair in enumerate(pairs)
        if is_whole or number in chosen
    ]


def _label(case):
    return "-".join(map(_label, case)) if type(case) is tuple else str(case)
