"""NumPy as the oracle of `others.py`: its own functions, and plain definitions of those that it lacks."""

import operator

import numpy as np

import anyfloat as af
from tests.support import blocks


def _logsumexp(x, axis=None):
    return np.logaddexp.reduce(x.astype(float), axis=axis)


def _log_softmax(x):
    return x - _logsumexp(x, -1)[:, None]


def _top_k(x, k):
    indices = np.argsort(-x.astype(np.result_type(x, int)), kind="stable")[:, :k]
    return np.take_along_axis(x, indices, -1), indices


def _scatter_add(x, indices, y):
    result = x.copy()
    np.add.at(result, (np.arange(len(x))[:, None], indices), y)
    return result


def _axpy(alpha, x, y, beta):
    y[...] = alpha * x + beta * y


def _bincount(indices, weights):
    return (np.arange(indices.max() + 1)[:, None] == indices) @ weights


def _lu_factor(x):
    lu = x.astype(np.result_type(x, float))
    pivots = []
    for k in range(len(lu)):
        pivots.append(k + np.argmax(abs(lu[k:, k].real) + abs(lu[k:, k].imag)))
        lu[[k, pivots[k]]] = lu[[pivots[k], k]]
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, np.array(pivots)


def _lu_solve(factors, b):
    lu, pivots = factors
    assert pivots.tolist() == [*range(len(lu))]
    return np.linalg.solve((np.tril(lu, -1) + np.eye(len(lu))) @ np.triu(lu), b)


def _cho_solve(factor, b):
    lower = np.tril(factor[0])
    return np.linalg.solve(lower @ lower.conj().T, b)


_OWN = {
    "argsort": lambda x: np.argsort(x, kind="stable"),
    "astype": lambda x, format: x.astype(format.name),
    "axpy": _axpy,
    "bincount": _bincount,
    "fma": lambda a, b, c: a * b + c,
    "linalg.cho_solve": _cho_solve,
    "linalg.cross": lambda a, b: np.cross(a * 1, b * 1),  # NumPy does not subtract bools
    "linalg.lu_factor": _lu_factor,
    "linalg.lu_solve": _lu_solve,
    "linalg.solve_triangular": lambda a, b: np.linalg.solve(np.triu(a), b),
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "plan_einsum": lambda spec, *_: lambda *operands: np.einsum(spec, *operands),
    "ptp": lambda x: np.ptp(x * 1),
    "quantize": lambda x, format: blocks.quantized(x.astype(float), format)[2],
    "scatter_add": _scatter_add,
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "top_k": _top_k,
    "unique_values": np.unique,
}


def find(name, x):
    """anyfloat's function of a name for a tensor, and the oracle's for an array."""
    if isinstance(x, af.Tensor):
        return operator.attrgetter(name)(af)
    return _OWN.get(name) or operator.attrgetter(name)(np)
