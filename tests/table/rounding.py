"""Whole numbers, bounds and signs."""

import operator
from functools import partial

import numpy as np

from tests.table.rows import ANY, Elementwise

_REPLACEMENTS = {"nan": 0.5, "posinf": 2.0, "neginf": 1.0}

ROWS = [
    *(Elementwise(name, getattr(np, name), kinds="biuf", integer=int) for name in ("floor", "ceil", "trunc")),
    Elementwise("round", np.round, integer=operator.pos),
    Elementwise("frac", lambda x: np.modf(x)[0], "inexact", "biuf"),
    Elementwise(
        "clip",
        lambda x: np.clip(x, 0, 1),
        kinds="biuf",
        integer=lambda x: min(max(x, 0), 1),
        signs_zeros=False,
        options=(("min", False), ("max", True)),  # bools, which change no format
    ),
    Elementwise(
        "nan_to_num", partial(np.nan_to_num, **_REPLACEMENTS), integer=int, options=(*_REPLACEMENTS.items(),)
    ),
    Elementwise("signbit", np.signbit, "bool", "biuf", integer=lambda x: x < 0),
    Elementwise("copysign", np.copysign, "inexact", "biuf", domains=(ANY, ANY)),
]
#: Its value depends on the format, so it is checked in tests/ops/elementwise/test_rounding.py.
NEXTAFTER = Elementwise("nextafter", np.nextafter, "inexact", "biuf", domains=(ANY, ANY))
