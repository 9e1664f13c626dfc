"""`anyfloat.fft`, with NumPy's arguments too."""

from typing import Any

import numpy as np

import anyfloat as af
from anyfloat.frontends.autoray.lookup import find


def __getattr__(name: str) -> Any:
    return find(af.fft, np.fft, name)
