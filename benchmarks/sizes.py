"""Everyday ops on small and mid-sized tensors, where a call's overhead and waking the threads decide."""

import operator
import warnings
from functools import partial

import anyfloat as af
from benchmarks.ops import softmax, working_peers
from benchmarks.results import Result, geometric_mean, normal
from benchmarks.timing import race

POWERS = (10, 13, 16, 18, 20)
#: For the geometric mean at each size. A call from Python costs more than NumPy's whole op on 2^10 values.
AIMS = {10: None, 13: None, 16: 1, 18: 1.3, 20: 1.3}


def cases(format, power):
    """A name, a function of a module and some operands, and the operands."""
    shape = (1 << power // 2, 1 << (power + 1) // 2)
    x = normal(shape, format)
    y = normal(shape, format, 1)
    rows = af.random.default_rng(3).integers(shape[0], size=shape[0])
    yield "`x + y`", lambda xp, x, y: x + y, (x, y)
    yield "`x * 0.5`", lambda xp, x: x * 0.5, (x,)
    yield "`x += y`", lambda xp, x, y: operator.iadd(x, y), (x.copy(), y)
    yield "`x[1:] - x[:-1]`", lambda xp, x: x[1:] - x[:-1], (x,)
    yield "`x + y.T`", lambda xp, x, y: x + y.T, (x, y.T.copy())
    yield "`exp(x)`", lambda xp, x: xp.exp(x), (x,)
    yield "`where(x > 0, x, y)`", lambda xp, x, y: xp.where(x > 0, x, y), (x, y)
    yield "`sum(x)`", lambda xp, x: x.sum(), (x,)
    yield "`sum(x, 0)`", lambda xp, x: xp.sum(x, 0), (x,)
    yield "`max(x, 1)`", lambda xp, x: xp.max(x, 1), (x,)
    yield "`argmax(x, 1)`", lambda xp, x: xp.argmax(x, 1), (x,)
    yield "`var(x, 1)`", lambda xp, x: xp.var(x, 1), (x,)
    yield "`softmax(x)`", softmax, (x,)
    yield "`cumsum(x, 1)`", lambda xp, x: xp.cumsum(x, 1), (x,)
    yield "`concat([x, y])`", lambda xp, x, y: xp.concat([x, y], axis=0), (x, y)
    yield "`x[rows]`", lambda xp, x, rows: x[rows], (x, rows)
    yield "`x[mask]`", lambda xp, x, mask: x[mask], (x, y > 0)
    yield "`sort(x, 1)`", lambda xp, x: xp.sort(x, 1), (x,)
    yield "`x @ vector`", lambda xp, x, v: x @ v, (x, y[0].copy())
    yield "`x @ y.T`", lambda xp, x, y: x @ y.T, (x, y)
    yield "`einsum('ij,ij->i')`", lambda xp, x, y: xp.einsum("ij,ij->i", x, y), (x, y)


def sizes(rounds, formats=("float32", "bfloat16"), powers=POWERS, only=""):
    with warnings.catch_warnings(action="ignore"):
        for format in formats:
            for power in powers:
                results = []
                column = f"{format}, 2^{power}"
                for case, function, operands in (each for each in cases(format, power) if only in each[0]):
                    peers = working_peers(function, operands)
                    ours = {"ours": partial(function, af, *operands)}
                    times = race(ours, peers, rounds=rounds, seconds=0.02, warms_peers=False)
                    fastest = min(peers, key=times.get)
                    results.append(Result(case, column, times["ours"], fastest, times[fastest], None))
                    yield results[-1]
                yield geometric_mean(results, column, AIMS.get(power))
