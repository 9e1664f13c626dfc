"""Rounding all of a model's weights, each under the Hessian of the inputs that it really gets.

The reference and the rounded model run side by side. Each weight is first moved to make up for the errors of
those before it, and is then rounded with feedback.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import anyfloat as af
from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.process.locks import cached_property
from anyfloat.quantization import matrices
from anyfloat.quantization.feedback import wide_format, widths_of
from anyfloat.quantization.lockstep import Arrival, Arrivals, Rounded, lockstep
from anyfloat.quantization.moments import Drift, Hessian, hedged
from anyfloat.quantization.sensitivities import Sensitivities
from anyfloat.quantization.workload import Progress, Workload, as_tokens


class Calibrated(NamedTuple):
    """Weights in their new formats. The `uncalibrated` met no input whole, and are rounded to nearest."""

    weights: dict[str, Tensor]
    uncalibrated: list[str]


def gains_from_calibration(stored: Format, format: Format) -> bool:
    return format is not stored and (format.is_block or (format.bits < 16 and not format.holds(stored)))


class Calibrator:
    """Rounds a workload's weights. What does not depend on the formats is kept for the next time."""

    def __init__(self, workload: Workload, progress: Progress) -> None:
        self.workload = workload
        self.progress = progress

    @cached_property
    def sensitivities(self) -> Sensitivities:
        with interception.suspended():
            found = Sensitivities(self.workload, self.progress)
        af.memory.empty_cache(next(iter(self.workload.weights.values())).device)
        return found

    def rounded(
        self,
        formats: Mapping[str, Format],
        compute: Mapping[str, Format] = {},
        tensor_scales: Mapping[str, Tensor] = {},
    ) -> Calibrated:
        """Round the weights that `formats` names.

        `compute` has the formats that their inputs will be rounded to, and `tensor_scales` any fixed ones.
        """
        with interception.suspended(), tape.recording(False):
            return _Pass(self, formats, compute, tensor_scales).run()


class _Pass:
    """One rounding of all the weights, in the order in which the model uses them."""

    def __init__(
        self,
        calibrator: Calibrator,
        formats: Mapping[str, Format],
        compute: Mapping[str, Format],
        tensor_scales: Mapping[str, Tensor],
    ) -> None:
        self._calibrator = calibrator
        self._workload = calibrator.workload
        self._formats = formats
        self._tensor_scales = tensor_scales
        self._rounded = Rounded(compute, self._workload.wide)
        self._calibrated = set[str]()

    def run(self) -> Calibrated:
        workload = self._workload
        weights = self._rounded.weights
        wanted = []
        pending = []
        for name, x in workload.weights.items():
            format = self._formats.get(name, x.dtype)
            if gains_from_calibration(x.dtype, format):
                wanted.append(name)
            if name in wanted and matrices.takes_feedback(x, format, (workload.axes[name],)):
                pending.append(name)
            elif format is not x.dtype:
                weights[name] = self._to_nearest(name)
        if pending:
            self._calibrate(pending)
        weights |= {name: self._to_nearest(name) for name in pending if name not in weights}
        return Calibrated(weights, [name for name in wanted if name not in self._calibrated])

    def _calibrate(self, names: list[str]) -> None:
        shared = self._calibrator.sensitivities.shared
        progress = self._calibrator.progress
        for name in filter(shared.__contains__, names):
            progress(len(self._calibrated), len(names), name)
            self._round(name, shared[name], None)
        others = [name for name in names if name not in shared]
        with lockstep(self._workload, others, [self._rounded, None]) as steps:
            for name, arrivals in steps:
                progress(len(self._calibrated), len(names), name)
                self._round(name, *self._moments(name, arrivals))

    def _to_nearest(self, name: str) -> Tensor:
        x = self._workload.weights[name]
        return matrices.to_nearest(x, self._formats[name], self._workload.axes[name])

    def _matrix(self, name: str) -> Tensor:
        x = self._workload.weights[name]
        wide = wide_format(self._workload.wide, self._formats[name])
        return matrices.as_matrix(x.detach().astype(wide, copy=False), self._workload.axes[name])

    def _moments(self, name: str, arrivals: Arrivals) -> tuple[Hessian, Drift]:
        wide = self._workload.wide
        matrix = self._matrix(name)
        hessian = Hessian()
        drift = Drift(matrix)
        every = zip(*arrivals, self._calibrator.sensitivities.importances, strict=True)
        for own, reference, importances in every:
            if own is None or not own.input.size:
                continue
            x = as_tokens(own.input, own.axis, wide)
            # Where tokens are routed, these may be others than the reference's.
            is_paired = reference is not None and reference.input.shape == own.input.shape
            importance = importances.get(name)
            if importance is not None and not (is_paired and len(importance) == len(x)):
                importance = af.broadcast_to(importance.mean(), (len(x),))
            weighted = hessian.add(x, hedged(importance))
            if reference is None or not is_paired:
                continue
            inputs = as_tokens(reference.input, own.axis, wide) - x
            drift.add(weighted, inputs, _residuals(own, reference, len(matrix), wide))
        return hessian, drift

    def _round(self, name: str, hessian: Hessian, drift: Drift | None) -> None:
        format = self._formats[name]
        if hessian.sum is None or not hessian.is_usable(name):
            self._rounded.weights[name] = self._to_nearest(name)
            return
        factor = hessian.factor(widths_of(format, len(hessian.sum)), wide_format(self._workload.wide, format))
        target = self._matrix(name) if drift is None else drift.target(factor)
        matrix = matrices.rounded(target, format, hessian.sum, factor, None, self._tensor_scales.get(name))
        shape = self._workload.weights[name].shape
        self._rounded.weights[name] = matrices.from_matrix(matrix, shape, self._workload.axes[name])
        self._calibrated.add(name)


def _residuals(own: Arrival, reference: Arrival, outputs: int, wide: Format) -> Tensor | None:
    """The error of the residual stream that a product is added to, if it is."""
    if own.addend is None or reference.addend is None or own.addend.shape != (*own.input.shape[:-1], outputs):
        return None
    return as_tokens(reference.addend, -1, wide) - as_tokens(own.addend, -1, wide)
