"""The report on each layer of a model or each line of a program."""

from __future__ import annotations

import linecache
import math
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from anyfloat.formats import Format
from anyfloat.sweep.entries import name_of
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.measures import Losses
from anyfloat.sweep.metrics import Score
from anyfloat.sweep.ranges import OUTLIER_FACTOR, Range
from anyfloat.sweep.tables import WIDTH, bytes_text, clipped, count_text, finite, table


class Layer(NamedTuple):
    """What a format does to one layer's weight, or to one input or source line of a program.

    - `error`, `top1`: those of the whole work, with this alone in the format
    - `bytes`: its size in the format. That of a line is its largest result's
    - `share`: its part in the error that all of them cause together
    - `largest`, `smallest`: the magnitudes of its values in the reference, without zeros and infinities
    - `largest_input`, `smallest_input`: for a layer, those of the activations that meet its weight
    - `outliers`: the channels of those activations, or of a line's results, that are far above the rest
    - `overflow`, `underflow`: its values that passed the range or fell to zero, with everything in the format
    - `is_first_overflow`: whether that run first overflowed here
    """

    name: str
    format: Format
    error: float
    top1: float
    bytes: int
    share: float = math.nan
    largest: float = math.nan
    smallest: float = math.nan
    largest_input: float = math.nan
    smallest_input: float = math.nan
    outliers: tuple[int, ...] = ()
    overflow: int = 0
    underflow: int = 0
    is_first_overflow: bool = False

    @property
    def kl(self) -> float:
        """The error of a language model."""
        return self.error

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: finite(each) for name, each in self._asdict().items() if isinstance(each, float)}
        return self._asdict() | numbers | {"format": self.format.name, "outliers": list(self.outliers)}


class Site(NamedTuple):
    """What the reference held at a site, and for a layer what it was given."""

    values: Range
    inputs: Range | None = None


def ranked(
    format: Format,
    sites: Mapping[str, Site],
    scores: Mapping[str, Score],
    sizes: Mapping[str, int],
    ledger: Ledger,
    power: int,
) -> list[Layer]:
    """Put together a format's layers, with those that cause most error first."""
    parts = {name: min(max(each.error, 0.0), 1e100) ** power for name, each in scores.items()}
    whole = sum(parts.values()) or 1.0
    found = []
    for name, (values, inputs) in sites.items():
        lost = ledger.losses.get(name, Losses())
        found.append(
            Layer(
                name,
                format,
                scores[name].error,
                scores[name].top1,
                sizes[name],
                parts[name] / whole,
                values.largest,
                values.smallest,
                inputs.largest if inputs and inputs.largest else math.nan,
                inputs.smallest if inputs and inputs.largest else math.nan,
                (inputs or values).outliers,
                lost.overflow,
                lost.underflow,
                name == ledger.first_overflow,
            )
        )
    return sorted(found, key=lambda each: -each.error)


def short_name(site: str, *, with_code: bool = False) -> str:
    """A source line as "name.py:12", perhaps followed by its text. Any other site keeps its name."""
    file, _, number = site.rpartition(":")
    if not file or not number.isdigit():
        return site
    code = linecache.getline(file, int(number)).strip() if with_code else ""
    return f"{os.path.basename(file)}:{number}  {code}".strip()


def layer_tables(
    layers: Sequence[Layer], heading: str, metric: str, error_text: Callable[[float], str]
) -> list[list[str]]:
    """The paragraphs for some layers. `{}` in the heading stands for the format."""
    paragraphs = []
    for format, group in groupby(layers, lambda each: each.format):
        own = list(group)
        paragraphs += [
            textwrap.wrap(heading.format(name_of(format)), WIDTH),
            _errors(own, metric, error_text),
        ]
        paragraphs += [_ranges(own), _notes(own)]
    return paragraphs


def _listed(layers: Sequence[Layer], columns: dict[str, list[str]]) -> list[str]:
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    room = WIDTH - sum(max(map(len, (heading, *cells))) + 2 for heading, cells in columns.items())
    is_program = any(short_name(each.name) != each.name for each in layers)
    names = [
        clipped(short_name(each.name, with_code=True), room, keeps_end=not is_program) for each in layers
    ]
    return table("line" if is_program else "layer", names, columns, [None] * len(layers), longest=room)


def _errors(layers: Sequence[Layer], metric: str, error_text: Callable[[float], str]) -> list[str]:
    columns = {
        metric: [error_text(each.error) for each in layers],
        "share": [f"{each.share:.1%}" for each in layers],
        "top-1": ["" if math.isnan(each.top1) else f"{each.top1:.1%}" for each in layers],
        "size": [bytes_text(each.bytes) for each in layers],
    }
    return _listed(layers, columns)


def _ranges(layers: Sequence[Layer]) -> list[str]:
    def magnitude(value: float) -> str:
        return "" if math.isnan(value) else f"{value:.2g}"

    def count(value: int) -> str:
        return count_text(value) if value else ""

    columns = {
        "largest": [magnitude(each.largest) for each in layers],
        "smallest": [magnitude(each.smallest) for each in layers],
        "input": [magnitude(each.largest_input) for each in layers],
        "outliers": [count(len(each.outliers)) for each in layers],
        "overflow": [count(each.overflow) + ("*" if each.is_first_overflow else "") for each in layers],
        "to zero": [count(each.underflow) for each in layers],
    }
    return _listed(layers, columns)


def _notes(layers: Sequence[Layer]) -> list[str]:
    notes = ["largest, smallest: magnitudes in the reference, without zeros"]
    if any(not math.isnan(each.largest_input) for each in layers):
        notes.append("input: the largest activation that meets the weight")
    if any(each.outliers for each in layers):
        notes.append(f"outliers: channels that reach over {OUTLIER_FACTOR} times the median channel")
    if any(each.is_first_overflow for each in layers):
        notes.append("*: the first overflow")
    return notes
