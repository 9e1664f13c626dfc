"""Calibrating a module on some calls."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format, FormatLike
from anyfloat.frontends.torch.importing import imported
from anyfloat.models.checkpoints.choices import Choice, Patterns, real_format
from anyfloat.nn.module import Module
from anyfloat.quantization.calibration import Calibrator
from anyfloat.quantization.estimates import estimated_losses
from anyfloat.quantization.workload import Workload
from anyfloat.random import default_rng
from anyfloat.sweep.libraries import is_torch
from anyfloat.sweep.metrics import Metric, RelativeError
from anyfloat.sweep.modules.variants import Variant, check_weight_format
from anyfloat.sweep.request import Batch
from anyfloat.sweep.search import Option
from anyfloat.sweep.trials import Progress, no_progress, same_seed


def _call(variant: Variant, batch: Batch) -> Any:
    with interception.suspended():
        arguments, keywords = variant.own_copy(batch)
    return variant.module(*arguments, **keywords)


@contextmanager
def _evaluating(module: Module) -> Iterator[None]:
    """Dropout would pass for rounding errors, and running statistics would move."""
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.train(mode)  # a parent comes before its children


class ModuleCalibration:
    """Gives a variant calibrated weights, and keeps those of each mix until it is told to forget them."""

    def __init__(
        self, variant: Variant, batches: Sequence[Batch], metric: Metric, progress: Progress
    ) -> None:
        workload = Workload(
            variant.weights,
            variant.axes,
            [partial(_call, variant, each) for each in batches],
            partial(metric.probe, generator=default_rng(0)),
            variant.wide,
            variant.uses,
        )
        self._calibrator = Calibrator(workload, progress)
        self._variant = variant
        self._made: dict[tuple[Any, ...], dict[str, Tensor]] = {}
        self._uncalibrated = dict[str, None]()

    def forget(self) -> None:
        self._made.clear()

    def become(self, formats: Mapping[str, Format], compute: Format | None) -> None:
        variant = self._variant
        key = (compute, *formats.items())
        if key not in self._made:
            for format in formats.values():
                check_weight_format(format)
            variant.become({})
            inputs = dict.fromkeys(variant.weights, compute) if compute else {}
            with same_seed(), _evaluating(variant.module):
                self._made[key], uncalibrated = self._calibrator.rounded(formats, inputs)
            self._uncalibrated |= dict.fromkeys(uncalibrated)
        variant.become({}, self._made[key])

    def options(self, formats: Mapping[str, Sequence[Format]]) -> dict[str, list[Option]]:
        """The options of each weight that a gradient reaches, beginning with the format that it has."""
        variant = self._variant
        variant.become({})
        with same_seed(), _evaluating(variant.module):
            found = estimated_losses(self._calibrator, formats)
        return {
            name: [
                Option(format, variant.bytes_in(name, format), loss)
                for format, loss in ({variant.originals[name].dtype: 0.0} | own).items()
                if loss < math.inf
            ]
            for name, own in found.items()
        }

    def shortfalls(self) -> list[str]:
        """A sentence on the weights that could not be calibrated, if there were any."""
        if not (names := list(self._uncalibrated)):
            return []
        return [
            f"Rounded to nearest: {len(names)} of {len(self._variant.weights)} matrices, such as {names[0]}, "
            "which the result does not depend on or no product reads whole"
        ]


def calibrated_copy(
    module: Any, dtype: Choice, batches: Sequence[Batch], compute: FormatLike | None
) -> Module:
    patterns = Patterns("dtype", dtype, "calibrate")
    rounded = None if compute is None else real_format("compute", compute, "calibrate")
    variant = Variant(imported(module, *batches[0], shares=True) if is_torch(module) else module, None)
    formats = variant.matched(patterns)
    with tape.recording(False), same_seed(), _evaluating(variant.module):
        survey = variant.survey()
        with interception.intercepting(survey):
            _call(variant, batches[0])
        variant.learn_axes(survey)
        calibration = ModuleCalibration(variant, batches, RelativeError(), no_progress)
        calibration.become(formats, rounded)
        uses = variant.uses(rounded)
        with interception.intercepting(uses):
            _call(variant, batches[0])
    for each in calibration.shortfalls():
        warnings.warn(f"calibrate: {each}", stacklevel=3)
    return variant.released(rounded, needs_uses=variant.needs(uses))
