"""Running a module in some formats on the batches of a sweep, and scoring it against its reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from anyfloat.core import interception
from anyfloat.formats import Format
from anyfloat.ops import streams
from anyfloat.sweep.jobs import SEARCH_PARTS, check_compute
from anyfloat.sweep.libraries import frozen
from anyfloat.sweep.metrics import Metric, Score
from anyfloat.sweep.modules.calibration import ModuleCalibration
from anyfloat.sweep.modules.uses import Uses
from anyfloat.sweep.modules.variants import Variant
from anyfloat.sweep.request import Batch, Request
from anyfloat.sweep.trials import same_seed, timed


class Case(NamedTuple):
    batch: Batch
    reference: Any


class Scorer:
    """A variant with the reference's result for each batch, which is computed when this is made."""

    def __init__(self, variant: Variant, batches: Sequence[Batch], metric: Metric, request: Request) -> None:
        self.variant = variant
        self.metric = metric
        self.progress = request.progress
        self.survey = variant.survey()
        cases = [Case(each, frozen(self.run(each, self.survey))) for each in batches]
        variant.learn_axes(self.survey)
        #: The reference's own error, which a user's metric need not put at zero.
        self.baseline = metric.score([metric.compare(each.reference, each.reference) for each in cases]).error
        count = min(len(batches), SEARCH_PARTS) if request.limits else 1
        self.is_held_out = count > 1
        #: These are the search's cases, the parts that verify its mixes, and the part that the table shows.
        self.searched, *unused = (cases[part::count] for part in range(count))
        self.verifying = unused or [self.searched]
        self.shown = self.verifying[0]
        self.calibration: ModuleCalibration | None = None
        if request.calibrate:
            own_calls = [each.batch for each in self.searched]
            calls = own_calls if request.calibrate is True else request.calibrate
            self.calibration = ModuleCalibration(variant, calls, metric, request.progress)

    def become(self, formats: Mapping[str, Format], compute: Format | None) -> None:
        """Give the weights some formats, calibrated if that was asked for."""
        check_compute(compute)
        if self.calibration:
            self.variant.initial_state.restore()
            self.calibration.become(formats, compute)
        else:
            self.variant.become(formats)

    def run(self, batch: Batch, uses: Uses | None) -> Any:
        """Call the module, from the state and the seed that every call begins with."""
        self.variant.initial_state.restore()
        return self._called(batch, uses)

    def seconds(self, uses: Uses | None) -> float:
        """The time of one batch."""
        self.variant.initial_state.restore()
        return timed(lambda: self._called(self.shown[0].batch, uses))

    def _called(self, batch: Batch, uses: Uses | None) -> Any:
        arguments, keywords = self.variant.own_copy(batch)
        with same_seed(), streams.rounding_apart(), interception.intercepting(uses):
            return self.variant.module(*arguments, **keywords)

    def score(self, cases: Sequence[Case], uses: Uses) -> Score:
        parts = [self.metric.compare(frozen(self.run(each.batch, uses)), each.reference) for each in cases]
        return self.metric.score(parts)

    def score_alone(self, name: str, format: Format, cases: Sequence[Case]) -> Score:
        """Score the module with only one weight in a format, rounded to nearest."""
        self.variant.become({name: format})
        return self.score(cases, self.variant.uses())
