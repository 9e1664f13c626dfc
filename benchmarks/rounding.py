"""Arithmetic in each rounding mode, beside pychop's rounding of NumPy's result."""

import operator
from functools import partial

import anyfloat as af
from benchmarks.results import Result, normal
from benchmarks.timing import race

SIZE = 1 << 20
#: pychop's number for each mode.
MODES = {
    "nearest_even": 1,
    "up": 2,
    "down": 3,
    "toward_zero": 4,
    "stochastic": 5,
    "nearest_away": 8,
    "odd": 9,
}
FORMATS = (af.float8_e5m2, af.float16)
OPS = (operator.add, operator.mul, operator.truediv)


def _ours(op, mode, x, y):
    with af.precision(rounding=mode):
        return op(x, y)


def _theirs(op, chop, x, y):
    return chop(op(x, y))


def rounding(rounds):
    from pychop import Chop

    for format in FORMATS:
        tensors = [normal(SIZE, format), abs(normal(SIZE, format, 1)) + 0.01]
        arrays = [x.astype("float64").numpy() for x in tensors]
        for mode, number in MODES.items():
            chop = Chop(format.exponent_bits, format.mantissa_bits, rmode=number)
            for op in OPS:
                peers = {"pychop": partial(_theirs, op, chop, *arrays)}
                times = race({"ours": partial(_ours, op, mode, *tensors)}, peers, rounds=rounds, seconds=0.03)
                yield Result(f"`+ * /`, {mode}", format.name, times["ours"], "pychop", times["pychop"], 10)
