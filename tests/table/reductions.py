"""Reductions."""

import numpy as np

from tests.table.rows import Reduction

ROWS = [
    Reduction("sum", np.sum, "total", adds=True, of_nothing=0),
    Reduction("mean", np.mean, "inexact", adds=True, of_nothing=np.nan),
    Reduction("max", np.max),
    Reduction("min", np.min),
    Reduction("argmax", np.argmax, "position", takes_several_axes=False),
    Reduction("argmin", np.argmin, "position", takes_several_axes=False),
    Reduction("any", np.any, "bool", of_nothing=False),
    Reduction("all", np.all, "bool", of_nothing=True),
]
