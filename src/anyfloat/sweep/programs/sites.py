"""A program's inputs and source lines, each in a format of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.formats import ComplexFormat, Format, float32, float64, real_part
from anyfloat.runtime.block_specs import block_spec
from anyfloat.runtime.devices import CPU, resolve
from anyfloat.runtime.views import dense_spec
from anyfloat.sweep.layers import Layer, Site, ranked, short_name
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import handed_over
from anyfloat.sweep.metrics import Metric, Score
from anyfloat.sweep.programs.calls import Call
from anyfloat.sweep.programs.reference import import_graph
from anyfloat.sweep.programs.treatments import ByLine, Observer
from anyfloat.sweep.ranges import Range
from anyfloat.sweep.request import Limits
from anyfloat.sweep.search import Mix, Option, Search
from anyfloat.sweep.trials import Progress


class Sites:
    """The inputs and lines that a wide run has met, which can be ranked or searched."""

    def __init__(
        self, call: Call, metric: Metric, reference: Any, progress: Progress, mode: str | None
    ) -> None:
        self._mode = mode
        self._call = call
        self._metric = metric
        self._reference = reference
        self._progress = progress
        #: The format of a site that is given none.
        self._widest = float64 if resolve(call.device)._holds(float64) else float32
        self._ranges: dict[str, Range] = {}
        #: The shape of each site's largest value, and whether that is complex.
        self._largest: dict[str, tuple[tuple[int, ...], bool]] = {}
        self._scores: dict[tuple[str, Format], Score] = {}
        self._baseline = self._scored(call.results(self.treatment({}, self._observe))).error

    def _observe(self, site: str, wanted: Tensor, got: Tensor) -> None:
        self._ranges.setdefault(site, Range()).add(wanted)
        if site not in self._largest or wanted.size > math.prod(self._largest[site][0]):
            self._largest[site] = wanted.shape, wanted.dtype.kind == "c"

    def treatment(self, formats: Mapping[str, Format], observer: Observer | None = None) -> ByLine:
        return ByLine(formats, self._widest, self._call.code, observer, self._mode)

    def _scored(self, results: Any) -> Score:
        return self._metric.score([self._metric.compare(results, self._reference)])

    def _score(self, formats: Mapping[str, Format]) -> Score:
        try:
            return self._scored(self._call.results(self.treatment(formats)))
        except Exception:  # as when it no longer converges
            return Score(math.inf)

    def _alone(self, site: str, format: Format) -> Score:
        if (site, format) not in self._scores:
            self._progress(list(self._ranges).index(site), len(self._ranges), short_name(site))
            self._scores[site, format] = self._score({site: format})
        return self._scores[site, format]

    def _bytes(self, site: str, format: Format) -> int:
        shape, is_complex = self._largest[site]
        if is_complex and format.is_float:
            return dense_spec(ComplexFormat(format), shape, CPU).plane_bytes[0]
        parts = 2 if is_complex else 1
        if format.is_block:
            return parts * sum(block_spec(format.as_block, shape, (-1,), CPU).plane_bytes)
        return parts * dense_spec(format, shape, CPU).plane_bytes[0]

    def bytes_in(self, format: Format) -> int:
        part = real_part(format)
        return sum(self._bytes(site, part) for site in self._ranges)

    def layers(self, format: Format, ledger: Ledger) -> list[Layer]:
        sites = {name: Site(each) for name, each in self._ranges.items()}
        scores = {name: self._alone(name, format) for name in sites}
        sizes = {name: self._bytes(name, format) for name in sites}
        return ranked(format, sites, scores, sizes, ledger, self._metric.power)

    def _options(self, site: str, formats: Sequence[Format], max_error: float | None) -> list[Option]:
        """Measure a site alone in each format, down to the first width at which none is within the limit."""
        options = [Option(self._widest, self._bytes(site, self._widest), 0.0)]
        for _, alike in groupby(sorted(formats, key=lambda each: -each.bits), lambda each: round(each.bits)):
            errors = {format: self._alone(site, format).error for format in alike}
            options += [
                Option(
                    format, self._bytes(site, format), max(error - self._baseline, 0.0) ** self._metric.power
                )
                for format, error in errors.items()
                if error < 1e100
            ]
            if max_error is not None and min(errors.values()) > max_error:
                break
        return options

    def mix(self, formats: Sequence[Format], limits: Limits) -> Mix:
        options = {site: self._options(site, formats, limits.max_error) for site in self._ranges}

        def measure(chosen: Mapping[str, Format]) -> float:
            return self._score(chosen).error

        search = Search(options, measure, 0, self._metric.power, self._progress)
        mix = search.verified(limits, [measure], is_held_out=False)
        return mix._replace(model=self._mixed(mix.formats))

    def _mixed(self, formats: Mapping[str, Format]) -> Any:
        first = self._call
        widest = self._widest
        mode = self._mode

        @functools.wraps(first.given, updated=())
        def mixed(*arguments: Any, **keywords: Any) -> Any:
            call = Call(first.given, arguments, keywords, first.device)
            call.take_after(first)
            if first.library == "torch":
                import_graph(call)
            return handed_over(
                call.results(ByLine(formats, widest, call.code, None, mode)), first.library, float64
            )

        return mixed
