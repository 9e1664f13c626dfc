"""The rounding modes, of casts and of arithmetic."""

from functools import partial

import numpy as np

import anyfloat as af
from anyfloat.check.comparing import require, same, values_of, within
from anyfloat.check.families.formats import hard_inputs
from anyfloat.check.probe import Cases, Probe
from anyfloat.check.reference import rounded
from anyfloat.formats import ROUNDING_MODES

_FORMATS = (af.float16, af.bfloat16, af.float8_e4m3fn, af.float4_e2m1fn)


def _casts(probe: Probe, mode: str) -> None:
    inputs = np.concatenate([hard_inputs(probe, format, af.float32) for format in _FORMATS])
    casts = af.fuse(lambda x: tuple(x.astype(format, rounding=mode) for format in _FORMATS))
    for format, result in zip(_FORMATS, casts(af.asarray(inputs, device=probe.device)), strict=True):
        same(f"cast to {format}", result, rounded(inputs, format, mode), inputs)


def _stochastic(probe: Probe) -> None:
    x, values = probe.put(np.tile(probe.random.uniform(-8, 8, 8), (2048, 1)), af.float32)
    results = []
    for each in (x, x.to_device("cpu")):
        af.random.seed(0)
        results.append(values_of(each.astype(af.float8_e4m3fn, rounding="stochastic")))
    below, above = (rounded(values, af.float8_e4m3fn, mode) for mode in ("down", "up"))
    require("a neighbour", (results[0] == below) | (results[0] == above), input=values, got=results[0])
    # One sample's standard deviation is at most half a step.
    within("the mean", results[0].mean(0), values[0], 5 * (above - below)[0] / 2 / np.sqrt(len(values)))
    same("the CPU's bits", results[0], results[1], values)


def _arithmetic(probe: Probe, mode: str) -> None:
    x, left = probe.normal((1001,), af.bfloat16)
    y, right = probe.put(probe.random.lognormal(0, 6, 1001), af.bfloat16)
    with af.precision(rounding=mode):
        added = x + y
        quotient = x / y
    same("x + y", added, rounded(left + right, af.bfloat16, mode), left)
    same("x / y", quotient, rounded(left / right, af.bfloat16, mode), left)


def _narrow_accumulator(probe: Probe) -> None:
    x, values = probe.normal((33, 40), af.bfloat16)
    accumulator = np.zeros(33)
    for column in values.T:
        accumulator = rounded(accumulator + column, af.bfloat16)
    same("sum", x.sum(axis=1, accumulate=af.bfloat16), accumulator)


CASES: Cases = {
    **{mode: partial(_casts, mode=mode) for mode in ROUNDING_MODES if mode != "stochastic"},
    "stochastic": _stochastic,
    "arithmetic-up": partial(_arithmetic, mode="up"),
    "narrow-accumulator": _narrow_accumulator,
}
