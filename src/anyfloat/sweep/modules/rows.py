"""What is measured of a module in a row's formats, and with one weight at a time in a format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from anyfloat.formats import Format
from anyfloat.sweep.layers import Layer, Site, ranked
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.measures import losses
from anyfloat.sweep.modules.scoring import Scorer
from anyfloat.sweep.modules.uses import Survey
from anyfloat.sweep.ranges import Range
from anyfloat.sweep.report import Row
from anyfloat.sweep.trials import best_time


class Measurement(NamedTuple):
    row: Row
    ledger: Ledger
    #: Whether the module gives the row's results only under its interceptor.
    needs_uses: bool


def measured(scorer: Scorer, row: Row, formats: Mapping[str, Format]) -> Measurement:
    """Fill in a row. The variant is left in the row's formats."""
    variant = scorer.variant
    scorer.become(formats, row.compute)
    ledger = Ledger()
    for name in dict.fromkeys([*scorer.survey.axes, *variant.weights]):  # in the order of their use
        if variant.weights[name].dtype is not variant.originals[name].dtype:
            ledger.count(name, losses(variant.originals[name], variant.weights[name]))
    uses = variant.uses(row.compute, ledger)
    score = scorer.score(scorer.shown, uses)
    needs_uses = variant.needs(uses)
    trial = partial(scorer.seconds, variant.uses(row.compute) if needs_uses else None)
    if not needs_uses and variant.is_imported:
        trial()  # `jit` captures the first call
    row = replace(
        row,
        **score._asdict(),
        **vars(ledger.sum()),
        bytes=variant.nbytes,
        seconds=best_time(trial),
        first_overflow=ledger.first_overflow or _whole_model_overflow(scorer.survey, row),
    )
    return Measurement(row, ledger, needs_uses)


def _whole_model_overflow(survey: Survey, row: Row) -> str | None:
    """Where the activations would overflow after `.to(format)`, which narrows them too."""
    format = row.format
    if format and format.is_float and format.bits >= 16 and not row.compute:
        return survey.first_beyond(format.max)
    return None


def ranked_layers(scorer: Scorer, format: Format, ledger: Ledger) -> list[Layer]:
    """Measure each weight alone in a format, on one batch. The ledger is that of the format's row."""
    variant = scorer.variant
    sites = {}
    scores = {}
    for done, (name, x) in enumerate(variant.originals.items()):
        scorer.progress(done, len(variant.originals), name)
        sites[name] = Site(Range.of(x), scorer.survey.inputs.get(name))
        scores[name] = scorer.score_alone(name, format, scorer.shown[:1])
    sizes = {name: variant.bytes_in(name, format) for name in sites}
    return ranked(format, sites, scores, sizes, ledger, scorer.metric.power)
