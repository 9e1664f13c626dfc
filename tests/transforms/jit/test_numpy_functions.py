"""NumPy's functions on tensors, inside a jitted function."""

import numpy as np

import anyfloat as af
from tests.support.replays import counted


def test_they_are_replayed():
    jitted, runs = counted(lambda x: np.float64(2) * np.roll(np.square(x), 1))
    for values in ([1.0, 2.0], [3.0, 4.0], [5.0, 6.0]):
        assert jitted(af.asarray(values)).tolist() == [2 * values[1] ** 2, 2 * values[0] ** 2]
    assert len(runs) == 1
