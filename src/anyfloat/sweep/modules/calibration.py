"""Calibrating a module on some calls."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from anyfloat.core import interception, tape
from anyfloat.formats import Format, FormatLike
from anyfloat.frontends.torch.importing import imported
from anyfloat.models.checkpoints.choices import Choice, Patterns, real_format
from anyfloat.nn.module import Module
from anyfloat.quantization.calibration import Calibrator
from anyfloat.quantization.workload import Workload
from anyfloat.random import default_rng
from anyfloat.sweep.libraries import is_torch
from anyfloat.sweep.metrics import Metric, RelativeError
from anyfloat.sweep.modules.uses import Survey, Uses
from anyfloat.sweep.modules.variants import Variant
from anyfloat.sweep.request import Batch
from anyfloat.sweep.trials import Progress, no_progress, same_seed


def _call(variant: Variant, batch: Batch) -> Any:
    with interception.suspended():
        arguments, keywords = variant.own_copy(batch)
    return variant.module(*arguments, **keywords)


def _uses(variant: Variant, compute: Format | None = None) -> Uses:
    return Uses(variant.weights, variant.wide, compute, None, variant.others)


def calibrator_for(
    variant: Variant, batches: Sequence[Batch], metric: Metric, progress: Progress
) -> Calibrator:
    """The variant must have its original weights whenever this is used."""
    workload = Workload(
        variant.weights,
        variant.axes,
        [partial(_call, variant, each) for each in batches],
        partial(metric.probe, generator=default_rng(0)),
        variant.wide,
        partial(_uses, variant),
    )
    return Calibrator(workload, progress)


def calibrated_copy(
    module: Any, dtype: Choice, batches: Sequence[Batch], compute: FormatLike | None
) -> Module:
    patterns = Patterns("dtype", dtype, "calibrate")
    rounded = None if compute is None else real_format("compute", compute)
    variant = Variant(imported(module, *batches[0], shares=True) if is_torch(module) else module, None)
    formats = {name: format for name in variant.weights if (format := patterns.of_layer([name]))}
    patterns.check_all_used()
    with tape.recording(False), same_seed():
        survey = Survey(variant.weights, variant.wide, variant.others)
        with interception.intercepting(survey):
            _call(variant, batches[0])
        variant.learn_axes(survey)
        calibrator = calibrator_for(variant, batches, RelativeError(), no_progress)
        found = calibrator.rounded(formats, dict.fromkeys(variant.weights, rounded) if rounded else {})
        variant.become({}, found.weights)
        uses = _uses(variant, rounded)
        with interception.intercepting(uses):
            _call(variant, batches[0])
    if found.uncalibrated:
        warnings.warn(
            f"calibrate: {len(found.uncalibrated)} of {len(formats)} matrices, such as "
            f"{found.uncalibrated[0]}, are rounded to nearest, since no product read them whole",
            stacklevel=3,
        )
    return variant.released(rounded, needs_uses=bool(rounded) or (uses.is_needed and not variant.is_imported))
