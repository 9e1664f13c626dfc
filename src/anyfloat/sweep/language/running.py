"""A model's sweep from beginning to end: the rows, then any mix and any ranking."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from anyfloat.core.tensor import Tensor
from anyfloat.errors import Error
from anyfloat.formats import Format
from anyfloat.models import load_tokenizer
from anyfloat.models.reading import TextFile
from anyfloat.quantization.calibration import Calibrator
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.entries import STORED, Entry, name_of
from anyfloat.sweep.jobs import FEWEST_TOKENS, RANKING_TOKENS, SEARCH_PARTS, Job
from anyfloat.sweep.language.calibration import (
    built_in_text,
    calibration_windows,
    calibrator_for,
    check_is_enough,
)
from anyfloat.sweep.language.checkpoint import Checkpoint
from anyfloat.sweep.language.mixing import Choices, calibrated_losses, nearest_losses
from anyfloat.sweep.language.ranking import ranked
from anyfloat.sweep.language.report import ModelReport, ModelRow
from anyfloat.sweep.language.request import Calibration, Request
from anyfloat.sweep.language.rows import Rows, WatchedReference
from anyfloat.sweep.language.scoring import Reference
from anyfloat.sweep.language.texts import Text, predictions
from anyfloat.sweep.layers import Layer
from anyfloat.sweep.search import Assignment, Measure, Mix, Search
from anyfloat.sweep.trials import Progress, no_progress

#: A search has shorter windows, since a backward pass holds all of a window's activations.
_WINDOW = 512
_SEARCH_WINDOW = 256
#: Two texts that begin with this many equal tokens are taken for one.
_ALIKE = 64
_FEWEST_MEASURED = FEWEST_TOKENS * SEARCH_PARTS


def run(
    name: str | os.PathLike[str], request: Request, device: DeviceLike, progress: Progress = no_progress
) -> ModelReport:
    progress(0, 1, "loading")
    sweep = Sweep(Checkpoint(name, request, device, keeps_half=True), request, progress)
    report = sweep.with_mix() if request.limits else sweep.plain()
    return sweep.with_layers(report) if request.ranked else report


class Sweep:
    """The work on one checkpoint. Whatever is wrong with the texts is raised when it is made."""

    def __init__(self, checkpoint: Checkpoint, request: Request, progress: Progress) -> None:
        self._request = request
        self._progress = progress
        self._checkpoint = checkpoint
        self._rows = Rows(checkpoint, request)
        self._tokenizer = load_tokenizer(checkpoint.name)
        self._text = self._read(request.text, request.text_name)
        #: This many of the text's tokens are for measuring.
        self._tokens = request.tokens or Job(bool(request.limits), bool(request.ranked)).usual_tokens
        self.calibrator: Calibrator | None = None
        #: This says what the calibrator has read.
        self.calibration: str | None = None
        if request.calibration and (request.entries or not request.files):
            self._prepare(request.calibration)
        self._entries = list(request.entries)
        if request.has_usual_entries and request.limits and checkpoint.target:
            self._entries = [
                Entry(each, request.compute) for each in checkpoint.target.candidates()
            ] or self._entries

    def _read(self, text: str | TextFile, name: str) -> Text:
        return Text(text, name, self._tokenizer, self._checkpoint.model.context_length)

    def _prepare(self, calibration: Calibration) -> None:
        """A text that begins as the measured one does is shared: its first tokens are for measuring alone."""
        given = calibration.text
        text = self._read(built_in_text() if given is None else given, calibration.name)
        if given is not None:
            check_is_enough(text.name, text.first(calibration.tokens + self._tokens, 0), 0)
        measured = self._text.first(self._tokens)
        skipped = 0
        if text.first(len(measured))[:_ALIKE] == measured[:_ALIKE]:
            if self._request.tokens is None:
                self._tokens = min(
                    self._tokens, max(len(text.first(4 * self._tokens)) // 4, _FEWEST_MEASURED)
                )
            skipped = self._tokens
        windows = calibration_windows(text, calibration.tokens, skipped, is_built_in=given is None)
        self.calibrator = calibrator_for(self._checkpoint.model, windows, self._progress)
        noun = "other tokens" if skipped else "tokens"
        self.calibration = f"{predictions(windows):,} {noun} of {text.name}"

    def _table(self, reference: WatchedReference, calibrator: Calibrator | None) -> list[ModelRow]:
        entries = list(self._entries)
        if self._request.adds_stored and self._checkpoint.is_quantized:
            entries.insert(1, Entry(None, name=STORED))
        rows = []
        for done, entry in enumerate(entries):
            self._progress(done, len(entries), entry.label)
            rows.append(self._rows.row(entry, reference, calibrator))
        for done, path in enumerate(self._request.files):
            self._progress(done, len(self._request.files), path)
            row = self._rows.row_of_file(path, reference)
            if not row.failure and not self._reads_alike(path, reference.windows[0].tokens):
                row = ModelRow(
                    row.label, None, None, file=path, failure="it is another model: its tokenizer differs"
                )
            rows.append(row)
        return rows

    def _reads_alike(self, path: str, tokens: Sequence[int]) -> bool:
        """Whether some ids are the same words to another file's tokenizer. One that has none runs on ids."""
        try:
            theirs = load_tokenizer(path).decode(tokens)
        except (Error, OSError):
            return True
        return theirs.split() == self._tokenizer.decode(tokens).split()

    def _report(self, rows: list[ModelRow], reference: Reference, tokens: int) -> ModelReport:
        longest = max(len(each.tokens) for each in reference.windows)
        return ModelReport(
            self._checkpoint.name,
            str(self._checkpoint.model.device),
            self._text.name,
            tokens,
            self._text.length,
            longest - 1,
            reference.own_score.perplexity,
            rows,
            keep_head=self._request.keep_head,
            cache_dtype=self._request.cache_dtype,
            scaled_cache=self._checkpoint.serving.scaled_cache,
            calibration=self.calibration,
            target=self._request.to,
            kept=tuple(self._checkpoint.kept),
            activations=self._checkpoint.activations,
        )

    def reference(self) -> WatchedReference:
        return self._rows.reference(self._text.windows(self._tokens, _WINDOW))

    def plain(self) -> ModelReport:
        reference = self.reference()
        rows = self._table(reference, self.calibrator)
        return self._report(rows, reference, len(self._text.first(self._tokens)))

    def with_layers(self, report: ModelReport) -> ModelReport:
        count = len(self._text.first(self._request.tokens or RANKING_TOKENS))
        reference = self._rows.reference(self._text.windows(count, _WINDOW))
        variant = self._checkpoint.variant(self._checkpoint.reached)
        layers = list[Layer]()
        for format in self._request.ranked:
            if format in _usable(report.rows) or all(row.format is not format for row in report.rows):
                layers += ranked(variant, reference, format, self._progress)
        return replace(report, layers=layers, layer_tokens=count)

    def with_mix(self) -> ModelReport:
        """Search for a mix and verify it. The rows are measured on the text that it is first verified on."""
        compute = self._request.compute
        formats = list(dict.fromkeys(each.single_format for each in self._entries if each.single_format))
        if self.calibrator:  # a size that no mix reaches is refused before any row is run
            self.choices([each for each in formats if each.kind == "f"] or formats)
        searched, verifying, _ = self._text.parts(self._tokens, _SEARCH_WINDOW)
        tokens = sum(len(each.tokens) for each in searched)
        held_out = self._rows.reference(verifying)
        rows = self._table(held_out, None)
        # A target may hold a format in some layers, though not in the whole model.
        usable = [each for each in formats if each.kind == "f"] if self._checkpoint.target else _usable(rows)
        if not usable:  # only the mix would have been calibrated
            return replace(self._report(rows, held_out, tokens), calibration=None)
        mix = self.mix(self.choices(usable), held_out)
        label = f"mix@{name_of(compute)}" if compute else "mix"
        row = ModelRow(label, None, compute, formats=mix.model.formats)
        rows.append(self._rows.measured(row, mix.model, held_out))
        return replace(self._report(rows, held_out, tokens), mix=mix)

    def choices(self, formats: Sequence[Format] = (), pinned: Mapping[str, Format] = {}) -> Choices:
        """What a search may choose. One that would calibrate is refused if it cannot meet its size."""
        candidates = formats or [each.single_format for each in self._entries if each.single_format]
        choices = Choices(self._checkpoint, candidates, pinned, self._request.compute)
        if self.calibrator:
            choices.check_can_meet(self._request.limits.max_bytes)
        return choices

    def mix(self, choices: Choices, held_out: Reference | None = None) -> Mix:
        searched, *unused = self._text.parts(self._tokens, _SEARCH_WINDOW)
        reference = self._rows.reference(searched)
        variant = self._checkpoint.variant()
        if self.calibrator:
            losses = calibrated_losses(self.calibrator, choices)
        else:
            losses = nearest_losses(variant, searched, choices, self._progress)
        self._checkpoint.round_activations(variant.model, Entry(None, self._request.compute))
        made: dict[tuple[Format, ...], dict[str, Tensor]] = {}

        def become(chosen: Assignment) -> None:
            formats = choices.spread(chosen)
            if (key := tuple(formats.values())) not in made:
                if not self.calibrator:
                    made.clear()
                made[key] = self._checkpoint.weights_in(variant.model, formats, self.calibrator)
            variant.become({name: each for name, each in formats.items() if name not in made[key]}, made[key])

        def divergence(against: Reference, chosen: Assignment) -> float:
            become(chosen)
            return self._rows.score(variant.model, against).kl

        verifiers: list[Measure] = [
            lambda chosen: divergence(held_out or self._rows.reference(unused[0]), chosen),
            lambda chosen: divergence(self._rows.reference(unused[1]), chosen),
        ]
        is_calibrated = self.calibrator is not None
        search = Search(
            choices.options(losses),
            partial(divergence, reference),
            choices.fixed_bytes,
            1,
            self._progress,
            is_costly=is_calibrated,
        )
        mix = search.verified(self._request.limits, verifiers, is_held_out=True)
        become(mix.formats)
        formats = choices.spread(mix.formats)
        reached = {name: formats[name] for name in self._checkpoint.reached}
        return mix._replace(model=variant.model, formats=reached, is_calibrated=is_calibrated)


def _usable(rows: Sequence[ModelRow]) -> list[Format]:
    """The formats that could be loaded. One that overflows in the whole model may yet suit some layers."""
    return list(dict.fromkeys(row.format for row in rows if row.format is not None and row.bytes))
