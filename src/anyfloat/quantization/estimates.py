"""What each weight would lose in each format if it were calibrated, for the search for a mix.

With feedback, a rounding error e in row r and column j loses `share[r] * cost[j] * e**2`. The errors are
those of rounding to nearest, on a sample of the rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

import anyfloat as af
from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.quantization.blocks import quantize
from anyfloat.quantization import matrices
from anyfloat.quantization.calibration import Calibrator
from anyfloat.quantization.feedback import wide_format
from anyfloat.quantization.lockstep import lockstep
from anyfloat.quantization.moments import Hessian
from anyfloat.quantization.workload import as_tokens

_SAMPLED_ROWS = 64


def estimated_losses(
    calibrator: Calibrator, formats: Mapping[str, Sequence[Format]]
) -> dict[str, dict[Format, float]]:
    """The mean square change of the workload's probe, for each weight that a gradient reaches."""
    workload = calibrator.workload
    found = calibrator.sensitivities
    names = [name for name in workload.weights if formats.get(name) and name in found.shares]
    losses: dict[str, dict[Format, float]] = {}

    def estimate(name: str, hessian: Hessian) -> None:
        calibrator.progress(len(losses), len(names), f"estimating {name}")
        if hessian.sum is not None and hessian.is_usable(name):
            matrix = matrices.as_matrix(workload.weights[name], workload.axes[name])
            sample = _sample(matrix, found.shares[name]).astype(workload.wide)
            costs = hessian.factor((), workload.wide).costs(hessian.sum) / len(workload.calls)
            losses[name] = {format: _loss(sample, format, costs) for format in formats[name]}

    with interception.suspended(), tape.recording(False):
        for name in filter(found.shared.__contains__, names):
            estimate(name, found.shared[name])
        with lockstep(workload, [name for name in names if name not in found.shared], [None]) as steps:
            for name, arrivals in steps:
                hessian = Hessian()
                for arrival, importances in zip(arrivals[0], found.importances, strict=True):
                    if arrival and name in importances:
                        hessian.add(as_tokens(arrival.input, arrival.axis, workload.wide), importances[name])
                estimate(name, hessian)
    return losses


def _sample(matrix: Tensor, shares: Tensor) -> Tensor:
    """Rows that stand for equal parts of the whole."""
    sums = np.cumsum(np.asarray(shares.to_device("cpu")), dtype=np.float64)
    marks = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS * sums[-1]
    rows = np.minimum(np.searchsorted(sums, marks), len(matrix) - 1)
    return af.take(matrix, af.asarray(rows, af.int32, device=matrix.device), axis=0)


def _loss(sample: Tensor, format: Format, costs: Tensor) -> float:
    narrow = quantize(sample, format, scale_rule="search") if format.is_block else af.astype(sample, format)
    errors = sample - narrow.astype(wide_format(sample.dtype, format))
    loss: float = (errors * errors * costs).sum().item() / len(sample)
    return loss if math.isfinite(loss) else math.inf
