"""A model's sweep from beginning to end: the rows, then any mix and any ranking."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from anyfloat import memory
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.models import load_tokenizer
from anyfloat.random import default_rng
from anyfloat.runtime.devices import DeviceLike
from anyfloat.sweep.entries import STORED, Entry, name_of
from anyfloat.sweep.language.ranking import ranked
from anyfloat.sweep.language.report import ModelReport, ModelRow
from anyfloat.sweep.language.request import Request
from anyfloat.sweep.language.rows import Checkpoint, WatchedReference
from anyfloat.sweep.language.scoring import Reference, hidden_states
from anyfloat.sweep.language.texts import Text, Window, predictions
from anyfloat.sweep.language.variants import Variant
from anyfloat.sweep.layers import Layer
from anyfloat.sweep.metrics import softmax_projection
from anyfloat.sweep.modules.estimates import FEWEST_PASSES, estimated_options
from anyfloat.sweep.search import Measure, Options, Search
from anyfloat.sweep.trials import Progress, no_progress

#: These are the default numbers of tokens. Each job then takes a minute or two for 135M weights on 2 cores.
_TOKENS = 1024
_RANKING_TOKENS = 256
_SEARCH_TOKENS = 3072
#: A search has shorter windows, since a backward pass holds all of a window's activations.
_WINDOW = 512
_SEARCH_WINDOW = 256


def run(
    name: str | os.PathLike[str], request: Request, device: DeviceLike, progress: Progress = no_progress
) -> ModelReport:
    progress(0, 1, "loading")
    sweep = _Sweep(name, request, device, progress)
    report = sweep.with_mix() if request.limits else sweep.plain()
    return sweep.with_layers(report) if request.ranked else report


class _Sweep:
    def __init__(
        self, name: str | os.PathLike[str], request: Request, device: DeviceLike, progress: Progress
    ) -> None:
        self._request = request
        self._progress = progress
        self._checkpoint = Checkpoint(name, request, device)
        self._reference = self._checkpoint.reference
        context_length = self._checkpoint.model.context_length
        self._text = Text(request.text, request.text_name, load_tokenizer(name), context_length)

    def _rows(self, reference: WatchedReference) -> list[ModelRow]:
        entries = list(self._request.entries)
        if self._request.adds_stored and self._checkpoint.is_quantised:
            entries.insert(1, Entry(None, name=STORED))
        rows = []
        for done, entry in enumerate(entries):
            self._progress(done, len(entries), entry.label)
            rows.append(self._checkpoint.row(entry, reference))
        return rows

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
        )

    def plain(self) -> ModelReport:
        count = self._request.tokens or (_RANKING_TOKENS if self._request.ranked else _TOKENS)
        reference = self._reference(self._text.windows(count, _WINDOW))
        return self._report(self._rows(reference), reference, len(self._text.first(count)))

    def with_layers(self, report: ModelReport) -> ModelReport:
        count = len(self._text.first(self._request.tokens or _RANKING_TOKENS))
        reference = self._reference(self._text.windows(count, _WINDOW))
        variant = self._checkpoint.variant()
        layers = list[Layer]()
        for format in self._request.ranked:
            if format in _usable(report.rows) or all(row.format is not format for row in report.rows):
                layers += ranked(variant, reference, format, self._progress)
        return replace(report, layers=layers, layer_tokens=count)

    def with_mix(self) -> ModelReport:
        """Search for a mix and verify it. The rows are measured on the text that it is first verified on."""
        searched, *unused = self._text.parts(self._request.tokens or _SEARCH_TOKENS, _SEARCH_WINDOW)
        tokens = sum(len(each.tokens) for each in searched)
        held_out = self._reference(unused[0])
        rows = self._rows(held_out)
        reference = self._reference(searched)
        if not _usable(rows):
            return self._report(rows, held_out, tokens)
        variant = self._checkpoint.variant()
        options = options_of(variant, searched, _usable(rows), self._progress)
        self._checkpoint.round_activations(variant.model, Entry(None, self._request.compute))

        def divergence(against: Reference, formats: Mapping[str, Format]) -> float:
            variant.become(formats)
            return self._checkpoint.score(variant.model, against).kl

        verifiers: list[Measure] = [
            partial(divergence, held_out),
            lambda formats: divergence(self._reference(unused[1]), formats),
        ]
        fixed_bytes = variant.model.nbytes - sum(x.nbytes for x in variant.originals.values())
        search = Search(options, partial(divergence, reference), fixed_bytes, 1, self._progress)
        mix = search.verified(self._request.limits, verifiers, is_held_out=True)
        variant.become(mix.formats)
        compute = self._request.compute
        label = f"mix@{name_of(compute)}" if compute else "mix"
        row = ModelRow(label, None, compute, formats=variant.model.formats)
        rows.append(self._checkpoint.measured(row, variant.model, held_out))
        return replace(self._report(rows, held_out, tokens), mix=mix._replace(model=variant.model))


def options_of(
    variant: Variant, windows: Sequence[Window], formats: Sequence[Format], progress: Progress
) -> Options:
    """Estimate the divergence that each matrix causes in each format."""
    model = variant.model
    generator = default_rng(0)
    # A KL is half the squared change in this metric, and is a mean over the predictions.
    factor = math.sqrt(len(windows) / (2 * predictions(windows)))

    def probe(window: Window) -> Tensor:
        return softmax_projection(model._logits(hidden_states(model, window)), generator) * factor

    probes = [partial(probe, each) for each in windows] * -(-FEWEST_PASSES // len(windows))
    options = estimated_options(variant.originals, probes, variant.matrix_in, formats, progress)
    memory.empty_cache(model.device)
    return options


def _usable(rows: Sequence[ModelRow]) -> list[Format]:
    """The formats that could be loaded. One that overflows in the whole model may yet suit some layers."""
    return list(dict.fromkeys(row.format for row in rows if row.format is not None and row.bytes))
