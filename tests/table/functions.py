"""Powers, exponentials and their kin."""

import numpy as np

from tests.support import exact
from tests.table.rows import ANY, POSITIVE, Elementwise


def _integer_power(base, exponent):
    if exponent < 0:
        return base ** (exponent % 2) if abs(base) == 1 else 0
    return pow(base, exponent, 2**64)


ROWS = [
    Elementwise("sqrt", np.sqrt, "inexact", domains=(POSITIVE,), fraction=exact.square_root, complex_ulps=4),
    Elementwise("exp", np.exp, "inexact", ulps=2, complex_ulps=4),
    Elementwise("log", np.log, "inexact", domains=(POSITIVE,), ulps=2, complex_ulps=4),
    Elementwise("tanh", np.tanh, "inexact", ulps=2, complex_ulps=4),
    Elementwise("pow", np.power, domains=(POSITIVE, ANY), integer=_integer_power, ulps=4, complex_ulps=4),
]
