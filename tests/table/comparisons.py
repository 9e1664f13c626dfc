"""Comparisons, tests and `where`."""

import operator

import numpy as np

from tests.table.rows import ANY, Elementwise

_COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

ROWS = [
    *(
        Elementwise(name, getattr(np, name), "bool", domains=(ANY, ANY), integer=function)
        for name, function in _COMPARISONS.items()
    ),
    Elementwise("isnan", np.isnan, "bool", integer=lambda x: False),
    Elementwise("isinf", np.isinf, "bool", integer=lambda x: False),
    Elementwise("isfinite", np.isfinite, "bool", integer=lambda x: True),
    Elementwise("where", np.where, domains=(ANY,) * 3, integer=lambda c, x, y: x if c else y, conditions=1),
]
