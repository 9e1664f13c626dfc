"""A module's sweep from beginning to end: the rows, then any report on its layers and any mix."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from anyfloat.core import interception, tape
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, GradientError
from anyfloat.formats import Format
from anyfloat.frontends.torch.importing import imported
from anyfloat.models.checkpoints.choices import Patterns
from anyfloat.ops import streams
from anyfloat.random import default_rng
from anyfloat.sweep.entries import (
    CALIBRATED_WEIGHTS,
    RANKED_WEIGHTS,
    SEARCHED_WEIGHTS,
    Entry,
    name_of,
    read_entries,
)
from anyfloat.sweep.layers import Layer, Site, ranked
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import frozen, is_torch, library_of
from anyfloat.sweep.measures import losses
from anyfloat.sweep.metrics import Metric, Score, metric_for
from anyfloat.sweep.modules.calibration import ModuleCalibration
from anyfloat.sweep.modules.estimates import FEWEST_PASSES, estimated_options
from anyfloat.sweep.modules.uses import Survey, Uses
from anyfloat.sweep.modules.variants import Variant
from anyfloat.sweep.ranges import Range
from anyfloat.sweep.report import Report, Row, described
from anyfloat.sweep.request import Batch, Request
from anyfloat.sweep.room import check_fits
from anyfloat.sweep.search import Mix, Option, Search
from anyfloat.sweep.trials import best_time, reason, same_seed, timed
from anyfloat.transforms import pytree

_LADDER = "float32,float16,bfloat16,e4m3,e5m2,fp8_channel,mxfp8,mxint8,q8_0,mxfp6,nvfp4,q4_0,mxfp4"
_PARTS = 3


class _Case(NamedTuple):
    batch: Batch
    reference: Any


def sweep_module(
    name: str,
    module: Any,
    batches: Sequence[Batch],
    request: Request,
    metric: Metric | None = None,
    inputs: str = "",
    kept: Collection[str] = (),
    calibration: str = "other inputs",
) -> Report:
    """Run some calls with the weights in each format.

    `inputs` says in the title what the batches hold. `kept` are a language model's embedding and head, if
    they are to stay as they are. `calibration` says what any calls to calibrate on hold.
    """
    usual = SEARCHED_WEIGHTS if request.limits else RANKED_WEIGHTS if request.layers else _LADDER
    if request.calibrate and usual is _LADDER:
        usual = CALIBRATED_WEIGHTS
    if request.calibrate and request.layers and not request.limits:
        raise ArgumentError("sweep: layers are ranked as they are rounded to nearest; leave calibration out")
    entries = read_entries(usual if request.formats is None else request.formats, request.compute)
    if request.limits and any(each.compute is not request.compute for each in entries):
        raise ArgumentError("sweep: a mix has one compute format; give it as compute, and not after an @")
    request.progress(0, 1, "reference")
    library = library_of([module, *pytree.leaves(batches)])
    if is_torch(module):
        module = imported(module, *batches[0], shares=True)
    variant = Variant(module, request.device, kept, request.mode)
    with tape.recording(False):
        sweep = _Sweep(
            variant, batches, entries, request, metric or metric_for(request.metric, library, variant.wide)
        )
        return sweep.report(f"{name}, on {inputs}," if inputs else f"{name},", calibration)


def _assignment(entry: Entry, variant: Variant) -> dict[str, Format]:
    """Give a row's format for each weight that it has one for."""
    if entry.single_format:
        return dict.fromkeys(variant.weights, entry.single_format)
    patterns = Patterns("formats", entry.formats, "sweep")
    formats = {name: format for name in variant.weights if (format := patterns.of_layer([name]))}
    patterns.check_all_used()
    return formats


class _Sweep:
    def __init__(
        self,
        variant: Variant,
        batches: Sequence[Batch],
        entries: list[Entry],
        request: Request,
        metric: Metric,
    ) -> None:
        self._variant = variant
        self._entries = entries
        self._request = request
        self._metric = metric
        self._formats = {each: _assignment(each, variant) for each in entries}
        sizes = [
            sum(variant.bytes_in(name, format) for name, format in formats.items() if format.kind == "f")
            for formats in self._formats.values()
        ]
        check_fits(max(sizes), "a copy of the weights", variant.device)
        self._survey = Survey(variant.weights, variant.wide, variant.others)
        self._cases = [_Case(each, frozen(self._run(each, self._survey))) for each in batches]
        variant.learn_axes(self._survey)
        own = metric.total([metric.compare(each.reference, each.reference) for each in self._cases])
        self._baseline = own.error
        self._ledgers: dict[Entry, Ledger] = {}
        self._needs_uses = False
        # A search has one part of the batches. The next is for the table and for verifying, and the last for
        # verifying a tighter search.
        count = min(len(batches), _PARTS) if request.limits else 1
        self._is_held_out = count > 1
        self._searched, *unused = (self._cases[part::count] for part in range(count))
        self._verifying = unused or [self._searched]
        self._shown = self._verifying[0]
        self._calibration = None
        if request.calibrate:
            own_calls = [each.batch for each in self._searched]
            calls = own_calls if request.calibrate is True else request.calibrate
            self._calibration = ModuleCalibration(variant, calls, metric, request.progress)

    def _become(self, formats: Mapping[str, Format], compute: Format | None) -> None:
        if self._calibration:
            self._calibration.become(formats, compute)
        else:
            self._variant.become(formats)

    def _run(self, batch: Batch, uses: Uses | None) -> Any:
        arguments, keywords = self._variant.own_copy(batch)
        with same_seed(), streams.rounding_apart(), interception.intercepting(uses):
            return self._variant.module(*arguments, **keywords)

    def _uses(self, compute: Format | None, ledger: Ledger | None = None) -> Uses:
        variant = self._variant
        return Uses(variant.weights, variant.wide, compute, ledger, variant.others, variant.mode)

    def _score(self, cases: Sequence[_Case], compute: Format | None, ledger: Ledger | None = None) -> Score:
        uses = self._uses(compute, ledger)
        parts = [self._metric.compare(frozen(self._run(each.batch, uses)), each.reference) for each in cases]
        # An imported module keeps its activations wide by itself.
        self._needs_uses = compute is not None or (uses.is_needed and not self._variant.is_imported)
        return self._metric.total(parts)

    def _measured(self, row: Row, formats: Mapping[str, Format], ledger: Ledger) -> Row:
        variant = self._variant
        self._become(formats, row.compute)
        for name in dict.fromkeys([*self._survey.axes, *variant.weights]):
            if variant.weights[name].dtype is not variant.originals[name].dtype:
                ledger.count(name, losses(variant.originals[name], variant.weights[name]))
        score = self._score(self._shown, row.compute, ledger)

        def trial() -> float:
            uses = self._uses(row.compute) if self._needs_uses else None
            return timed(lambda: self._run(self._shown[0].batch, uses))

        if not self._needs_uses and variant.is_imported:
            trial()  # `jit` captures the first call
        lost = ledger.total()
        return replace(
            row,
            **score._asdict(),
            **vars(lost),
            bytes=variant.nbytes,
            seconds=best_time(trial),
            first_overflow=ledger.first_overflow or self._whole_model_overflow(row),
        )

    def _whole_model_overflow(self, row: Row) -> str | None:
        """Where the activations would overflow after `.to(format)`, which narrows them too."""
        format = row.format
        if format and format.is_float and format.bits >= 16 and not row.compute:
            return self._survey.first_beyond(format.max)
        return None

    def _row(self, entry: Entry) -> Row:
        row = Row(entry.single_format, compute=entry.compute, label=entry.label)
        ledger = Ledger()
        if self._calibration:
            self._calibration.forget()
        try:
            row = self._measured(row, self._formats[entry], ledger)
        except Exception as error:
            return replace(row, failure=reason(error))
        self._ledgers[entry] = ledger
        return row

    def report(self, subject: str, calibration: str) -> Report:
        request = self._request
        rows = []
        for done, entry in enumerate(self._entries):
            request.progress(done, len(self._entries), entry.label)
            rows.append(self._row(entry))
        usable: dict[Format, Ledger] = {}
        for entry, ledger in self._ledgers.items():
            if entry.single_format:
                usable.setdefault(entry.single_format, ledger)
        layers = [layer for each in usable.items() for layer in self._layers(*each)] if request.layers else []
        mix = None
        if request.limits and usable:
            mix = self._mix(list(usable))
            label = f"mix@{name_of(request.compute)}" if request.compute else "mix"
            rows.append(
                self._measured(Row(None, compute=request.compute, label=label), mix.formats, Ledger())
            )
            mix = mix._replace(model=self._variant.released(request.compute, needs_uses=self._needs_uses))
        treatment = "weights and activations" if any(row.compute for row in rows) else "weights"
        title = (
            f"{subject} with {described(treatment)}{', calibrated' * bool(self._calibration)}{request.manner}"
        )
        notes = [*self._notes(rows), *self._calibration_notes(calibration)]
        return Report(title, rows, treatment, layers, mix, {}, self._metric.name, notes)

    def _calibration_notes(self, calibration: str) -> list[str]:
        if not self._calibration:
            return []
        if self._request.calibrate is not True:
            notes = [f"Weights are calibrated on {calibration}"]
        elif self._is_held_out:
            notes = ["Weights are calibrated on the search's own inputs"]
        else:
            notes = ["Weights are calibrated on the inputs that are measured, so others will have more error"]
        return notes + self._calibration.shortfalls()

    def _notes(self, rows: Sequence[Row]) -> list[str]:
        wide = self._variant.wide
        ends = "left out, as they are stored" if self._variant.has_kept else "included"
        notes = [
            self._metric.note.format(wide),
            f"The format is that of the weight matrices, with any embedding and head {ends}",
            f"All else is {wide}",
        ]
        if any(row.compute for row in rows):
            notes.append(
                f"a@b: weights in a, and the activations that meet them in a product "
                f"({len(self._survey.inputs)} of {len(self._variant.weights)} matrices) rounded to b. "
                f"A row with no @ has {wide} activations"
            )
        return notes + [
            f"With its activations in {row.label} too, it would overflow in the layer {row.first_overflow}"
            for row in rows
            if row.first_overflow and not row.overflow
        ]

    def _alone(self, name: str, format: Format, cases: Sequence[_Case]) -> Score:
        self._variant.become({name: format})
        return self._score(cases, None)

    def _layers(self, format: Format, ledger: Ledger) -> list[Layer]:
        variant = self._variant
        sites = {}
        scores = {}
        for done, (name, x) in enumerate(variant.originals.items()):
            self._request.progress(done, len(variant.originals), name)
            sites[name] = Site(Range.of(x), self._survey.inputs.get(name))
            scores[name] = self._alone(name, format, self._shown[:1])
        sizes = {name: variant.bytes_in(name, format) for name in sites}
        return ranked(format, sites, scores, sizes, ledger, self._metric.power)

    def _estimated(self, formats: Mapping[str, Sequence[Format]]) -> dict[str, list[Option]]:
        variant = self._variant
        if self._calibration:
            return self._calibration.options(formats)
        generator = default_rng(0)

        def probe(case: _Case) -> Tensor | None:
            result = self._run(case.batch, self._uses(None))
            return self._metric.probe(result, generator)

        cases = list(self._searched) * -(-FEWEST_PASSES // len(self._searched))
        try:
            probes = [partial(probe, each) for each in cases]
            return estimated_options(
                variant.weights, probes, variant.weight_in, formats, self._request.progress
            )
        except GradientError:  # as for a write to a view
            return {}

    def _options(self, formats: Sequence[Format]) -> dict[str, list[Option]]:
        variant = self._variant
        variant.become({})
        progress = self._request.progress
        options = self._estimated(
            {
                name: [each for each in formats if variant.bytes_in(name, each) < x.nbytes]
                for name, x in variant.originals.items()
            }
        )
        # A weight that no gradient reaches may matter all the same, such as one that chooses experts.
        for done, (name, x) in enumerate(variant.originals.items()):
            if name not in options:
                progress(done, len(variant.originals), name)
                options[name] = [Option(x.dtype, x.nbytes, 0.0)]
                for format in formats:
                    error = max(self._alone(name, format, self._searched).error - self._baseline, 0.0)
                    if error < 1e100:
                        options[name].append(
                            Option(format, variant.bytes_in(name, format), error**self._metric.power)
                        )
        return {name: options[name] for name in variant.originals}

    def _mix(self, formats: Sequence[Format]) -> Mix:
        request = self._request

        def error_on(cases: Sequence[_Case], chosen: Mapping[str, Format]) -> float:
            self._become(chosen, request.compute)
            return self._score(cases, request.compute).error

        measure = partial(error_on, self._searched)
        search = Search(
            self._options(formats),
            measure,
            self._variant.fixed_bytes,
            self._metric.power,
            request.progress,
            is_costly=bool(self._calibration),
        )
        verifiers = [partial(error_on, each) for each in self._verifying]
        mix = search.verified(request.limits, verifiers, is_held_out=self._is_held_out)
        return mix._replace(is_calibrated=bool(self._calibration))
