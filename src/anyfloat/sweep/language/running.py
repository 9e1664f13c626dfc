"""A model's sweep from beginning to end: the rows, then any mix and any ranking."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from anyfloat.errors import ModelError
from anyfloat.formats import FloatFormat, Format, float32
from anyfloat.models import LanguageModel, load_tokenizer
from anyfloat.process.locks import cached_property
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.language.estimates import estimated_options
from anyfloat.sweep.language.ranking import ranked
from anyfloat.sweep.language.report import Check, Layer, Mix, ModelReport, ModelRow
from anyfloat.sweep.language.request import Entry, Request, name_of
from anyfloat.sweep.language.scoring import Reference, decode_seconds
from anyfloat.sweep.language.search import Search
from anyfloat.sweep.language.texts import Text, Window
from anyfloat.sweep.language.variants import Variant, loaded
from anyfloat.sweep.measures import losses
from anyfloat.sweep.trials import Progress, no_progress, reason

#: These are the default numbers of tokens. Each job then takes a minute or two for 135M weights on 2 cores.
_TOKENS = 1024
_RANKING_TOKENS = 256
_SEARCH_TOKENS = 3072
#: A search has shorter windows, since a backward pass holds all of a window's activations.
_WINDOW = 512
_SEARCH_WINDOW = 256
#: A search aims at this share of the limit, since other text gives another divergence.
_MARGIN = 0.9


def run(
    name: str | os.PathLike[str], request: Request, device: DeviceLike, progress: Progress = no_progress
) -> ModelReport:
    progress(0, 1, "loading")
    sweep = _Sweep(name, request, device, progress)
    report = sweep.with_mix(request.max_kl) if request.max_kl else sweep.plain()
    return sweep.with_layers(report) if request.ranked else report


class _Sweep:
    def __init__(
        self, name: str | os.PathLike[str], request: Request, device: DeviceLike, progress: Progress
    ) -> None:
        self._name = name
        self._request = request
        self._device = device
        self._progress = progress
        # Widening the matrices changes no value, so it is done only if a row needs them so.
        self._model = loaded(name, float32 if Entry(float32) in request.entries else None, None, device)
        self._text = Text(request.text, request.text_name, load_tokenizer(name), self._model.context_length)

    def _reference(self, windows: Sequence[Window]) -> Reference:
        reference = Reference(self._model, windows)
        if reference.own_score.kl:
            raise ModelError(
                f"sweep: {self._name} gives infinite or NaN logits even in float32, so there is nothing to "
                "compare with; check its weights"
            )
        return reference

    @cached_property
    def _largest(self) -> dict[str, float]:
        layers = self._model._matrix_layers()
        return {name: abs(each.weight).max().item() for name, each in layers.items()}

    def _overflow(self, model: LanguageModel) -> int:
        """Count the weights that overflow, which a format with no infinity clamps without a sign of it."""
        originals = self._model._matrix_layers()
        return sum(
            losses(originals[name].weight, each.weight).overflow
            for name, each in model._matrix_layers().items()
            if isinstance(format := each.weight.dtype, FloatFormat) and self._largest[name] > format.max
        )

    def _measured(self, row: ModelRow, model: LanguageModel, reference: Reference) -> ModelRow:
        row = replace(row, bytes=model.nbytes, overflow=self._overflow(model))
        score = reference.own_score if model is self._model else reference.score(model)
        if score.kl == math.inf:
            return replace(row, failure="overflow: the logits are infinite or NaN")
        return replace(row, **score._asdict(), seconds=decode_seconds(model, reference.windows[0]))

    def _row(self, entry: Entry, reference: Reference) -> ModelRow:
        row = ModelRow(entry.label, *entry)
        try:
            model = self._model if entry == Entry(float32) else loaded(self._name, *entry, self._device)
            return self._measured(row, model, reference)
        except Exception as error:
            return replace(row, failure=reason(error))

    def _rows(self, reference: Reference) -> list[ModelRow]:
        rows = []
        for done, entry in enumerate(self._request.entries):
            self._progress(done, len(self._request.entries), entry.label)
            rows.append(self._row(entry, reference))
        return rows

    def _report(self, rows: list[ModelRow], reference: Reference, tokens: int) -> ModelReport:
        longest = max(len(each.tokens) for each in reference.windows)
        return ModelReport(
            os.fspath(self._name),
            str(self._model.device),
            self._text.name,
            tokens,
            self._text.length,
            longest - 1,
            reference.own_score.perplexity,
            rows,
        )

    def plain(self) -> ModelReport:
        count = self._request.tokens or (_RANKING_TOKENS if self._request.ranked else _TOKENS)
        reference = self._reference(self._text.windows(count, _WINDOW))
        return self._report(self._rows(reference), reference, len(self._text.first(count)))

    def with_layers(self, report: ModelReport) -> ModelReport:
        count = len(self._text.first(self._request.tokens or _RANKING_TOKENS))
        reference = self._reference(self._text.windows(count, _WINDOW))
        variant = Variant(loaded(self._name, None, None, self._device))
        layers = list[Layer]()
        for format in self._request.ranked:
            if format in _usable(report.rows) or all(row.format is not format for row in report.rows):
                layers += ranked(variant, reference, format, self._progress)
        return replace(report, layers=layers, layer_tokens=count)

    def with_mix(self, limit: float) -> ModelReport:
        """Search for a mix and verify it. The rows are measured on the text that it is first verified on."""
        searched, *unused = self._text.parts(self._request.tokens or _SEARCH_TOKENS, _SEARCH_WINDOW)
        tokens = sum(len(each.tokens) for each in searched)
        held_out = self._reference(unused[0])
        rows = self._rows(held_out)
        reference = self._reference(searched)
        if not _usable(rows):
            return self._report(rows, held_out, tokens)
        variant = Variant(loaded(self._name, None, None, self._device))
        options = estimated_options(variant, searched, _usable(rows), self._progress)
        for layer in variant.layers.values():
            layer.compute = self._request.compute

        def measure(formats: dict[str, Format]) -> float:
            self._progress(len(search.trials), len(search.trials) + 2, f"mix {len(search.trials) + 1}")
            variant.become(formats)
            return reference.score(variant.model).kl

        search = Search(options, measure)
        aim = _MARGIN * limit
        checks = list[Check]()
        refuted = None
        for windows in unused:
            trial = search.smallest_within(aim)
            variant.become(trial.formats)
            if trial is refuted:  # on other text it might pass by luck
                break
            against = self._reference(windows) if checks else held_out
            checks.append(Check(variant.model.nbytes, trial.kl, against.score(variant.model).kl))
            if checks[-1].kl <= limit:
                break
            aim = _MARGIN * min(aim, trial.kl) * limit / checks[-1].kl
            refuted = trial
        compute = self._request.compute
        label = f"mix@{name_of(compute)}" if compute else "mix"
        rows.append(self._measured(ModelRow(label, None, compute), variant.model, held_out))
        return replace(self._report(rows, held_out, tokens), mix=Mix(variant.model, limit, checks))


def _usable(rows: Sequence[ModelRow]) -> list[Format]:
    """The formats that could be loaded. One that overflows in the whole model may yet suit some layers."""
    return [row.format for row in rows if row.format is not None and row.bytes]
