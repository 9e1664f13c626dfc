"""An LU factorization whose every operation is rounded, beside the same elimination in NumPy."""

from functools import partial

import numpy as np

import anyfloat as af
from benchmarks.results import Result, normal
from benchmarks.timing import race

ORDER = 1000


def _eliminated(matrix):
    """Right-looking elimination with partial pivoting, in the array's own arithmetic."""
    a = matrix.copy()
    for k in range(len(a)):
        pivot = k + np.argmax(abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
    return a


def factorizations(rounds):
    x = normal((ORDER, ORDER), "float16")
    ours = partial(af.linalg.lu_factor, x, compute="float16")
    peer = partial(_eliminated, x.numpy())
    assert ours().lu.numpy().tobytes() == peer().tobytes()
    times = race({"ours": ours}, {"peer": peer}, rounds=rounds, seconds=1, warms_peers=False)
    rate = f"{2e-9 / 3 * ORDER**3 / times['ours']:.1f} GFLOP/s"
    case = f"`lu_factor` of order {ORDER:,}"
    yield Result(case, "float16", times["ours"], "NumPy's elimination", times["peer"], 20, rate)
