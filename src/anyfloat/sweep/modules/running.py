"""A module's sweep from beginning to end: the rows, then any report on its layers and any mix."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from anyfloat.core import interception, tape
from anyfloat.errors import OperandError
from anyfloat.formats import Format
from anyfloat.frontends.torch.importing import imported
from anyfloat.models.checkpoints.choices import Patterns
from anyfloat.nn.module import Module
from anyfloat.sweep.entries import Entry, name_of, read_entries
from anyfloat.sweep.jobs import Job
from anyfloat.sweep.layers import Layer
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import is_torch, library_of
from anyfloat.sweep.metrics import Metric, metric_for
from anyfloat.sweep.modules.mixing import searched_mix
from anyfloat.sweep.modules.rows import measured, ranked_layers
from anyfloat.sweep.modules.scoring import Scorer
from anyfloat.sweep.modules.variants import Variant
from anyfloat.sweep.report import Report, Row, described
from anyfloat.sweep.request import Batch, Request
from anyfloat.sweep.room import check_fits
from anyfloat.sweep.search import Assignment, Mix
from anyfloat.sweep.trials import no_progress, reason
from anyfloat.transforms import pytree

_LADDER = "float32,float16,bfloat16,e4m3,e5m2,fp8_channel,mxfp8,mxint8,q8_0,mxfp6,nvfp4,q4_0,mxfp4"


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
    job = Job(bool(request.limits), request.layers, bool(request.calibrate))
    given = job.usual_formats(_LADDER) if request.formats is None else request.formats
    entries = read_entries(given, request.compute)
    job.check(entries, request.compute)
    request.progress(0, 1, "reference")
    _check_inputs(batches)
    library = library_of([module, *pytree.leaves(batches)])
    mode_notes = _mode_notes(module)
    if is_torch(module):
        module = imported(module, *batches[0], shares=True)
    variant = Variant(module, request.device, kept, request.mode)
    assignments = {each: _assignment(each, variant) for each in entries}
    largest = max(_bytes(each, variant) for each in assignments.values())
    check_fits(largest, "a copy of the weights", variant.device)
    metric = metric or metric_for(request, library, variant.wide)
    layers = list[Layer]()
    mix = None
    with tape.recording(False):
        scorer = Scorer(variant, batches, metric, request)
        rows, ledgers = _rows(scorer, assignments)
        if request.layers:
            for format, ledger in ledgers.items():
                layers += ranked_layers(scorer, format, ledger)
        if request.limits and ledgers:
            mix, row = _mix(scorer, list(ledgers), request)
            rows.append(row)
    treatment = "weights and activations" if any(row.compute for row in rows) else "weights"
    subject = f"{name}, on {inputs}" if inputs else name
    rounding = ", calibrated" if request.calibrate else request.manner
    title = f"{subject}, with {described(treatment)}{rounding}"
    notes = [*_notes(scorer, rows), *_calibration_notes(scorer, request, calibration), *mode_notes]
    remake = partial(_row_model, module, batches, metric, replace(request, progress=no_progress), kept)
    models = {
        row.label: partial(remake, row, formats)
        for row, formats in zip(rows, [*assignments.values(), *([mix.formats] if mix else [])], strict=True)
        if not row.failure
    }
    return Report(title, rows, treatment, layers, mix, {}, metric.name, notes, models)


def _check_inputs(batches: Sequence[Batch]) -> None:
    for each in pytree.leaves(batches):
        if any(kind.__name__ in ("DataLoader", "Dataset") for kind in type(each).__mro__):
            raise OperandError(
                f"sweep: got a {type(each).__name__} for an input; give the module's arguments for one batch"
            )


def _row_model(
    module: Module,
    batches: Sequence[Batch],
    metric: Metric,
    request: Request,
    kept: Collection[str],
    row: Row,
    formats: Assignment,
) -> Module:
    with interception.suspended(), tape.recording(False):
        variant = Variant(module, request.device, kept, request.mode)
        needs_uses = measured(Scorer(variant, batches, metric, request), row, formats).needs_uses
        return variant.released(row.compute, needs_uses=needs_uses)


def _assignment(entry: Entry, variant: Variant) -> Assignment:
    """Give a row's format for each weight that it has one for."""
    if entry.single_format:
        return dict.fromkeys(variant.weights, entry.single_format)
    return variant.matched(Patterns("formats", entry.formats, "sweep"))


def _bytes(formats: Assignment, variant: Variant) -> int:
    return sum(variant.bytes_in(name, format) for name, format in formats.items() if format.kind == "f")


def _rows(scorer: Scorer, assignments: Mapping[Entry, Assignment]) -> tuple[list[Row], dict[Format, Ledger]]:
    """Give the rows, and the ledger of each single format that has run."""
    rows = []
    ledgers: dict[Format, Ledger] = {}
    for done, (entry, formats) in enumerate(assignments.items()):
        scorer.progress(done, len(assignments), entry.label)
        row = Row(entry.single_format, compute=entry.compute, label=entry.label)
        if scorer.calibration:
            scorer.calibration.forget()
        try:
            row, ledger, _ = measured(scorer, row, formats)
        except Exception as error:
            row = replace(row, failure=reason(error))
        else:
            if row.format:
                ledgers.setdefault(row.format, ledger)
        rows.append(row)
    return rows, ledgers


def _mix(scorer: Scorer, formats: Sequence[Format], request: Request) -> tuple[Mix, Row]:
    compute = request.compute
    mix = searched_mix(scorer, formats, compute, request.limits)
    label = f"mix@{name_of(compute)}" if compute else "mix"
    row, _, needs_uses = measured(scorer, Row(None, compute=compute, label=label), mix.formats)
    return mix._replace(model=scorer.variant.released(compute, needs_uses=needs_uses)), row


def _notes(scorer: Scorer, rows: Sequence[Row]) -> list[str]:
    variant = scorer.variant
    ends = "left out, as they are stored" if variant.has_kept else "included"
    notes = [
        scorer.metric.note.format(variant.wide),
        f"The format is that of the weight matrices, with any embedding and head {ends}",
        f"All else is {variant.wide}",
    ]
    if any(row.compute for row in rows):
        notes.append(
            f"a@b: weights in a, and the activations that meet them in a product "
            f"({len(scorer.survey.inputs)} of {len(variant.weights)} matrices) rounded to b. "
            f"A row with no @ has {variant.wide} activations"
        )
    return notes + [
        f"With its activations in {row.label} too, it would overflow in the layer {row.first_overflow}"
        for row in rows
        if row.first_overflow and not row.overflow
    ]


def _mode_notes(module: Any) -> list[str]:
    """Say if a module of either library has layers that would act otherwise after `eval`."""
    kinds = (kind.__name__ for each in module.modules() if each.training for kind in type(each).__mro__)
    if not any("Dropout" in each or "BatchNorm" in each for each in kinds):
        return []
    return ["It ran in training mode, with dropout or batch statistics; for inference, call eval() first"]


def _calibration_notes(scorer: Scorer, request: Request, inputs: str) -> list[str]:
    if not scorer.calibration:
        return []
    if request.calibrate is True and scorer.is_held_out:
        inputs = "the search's own inputs"
    elif request.calibrate is True:
        inputs = "the inputs that are measured, so others will have more error"
    return [f"Weights are calibrated on {inputs}", *scorer.calibration.shortfalls()]
