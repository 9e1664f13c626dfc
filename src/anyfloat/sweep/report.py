"""What a sweep found, as data and as tables."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyfloat.errors import ArgumentError
from anyfloat.formats import Format
from anyfloat.sweep.entries import EntryLike, read_entry
from anyfloat.sweep.layers import Layer, layer_tables, short_name
from anyfloat.sweep.mixes import members, mix_to_dict, verdict
from anyfloat.sweep.search import Mix
from anyfloat.sweep.tables import (
    WIDTH,
    bytes_text,
    clipped,
    count_text,
    error_text,
    finite,
    name_width,
    named,
    seconds_text,
    table,
)

#: At most this many escapes are printed. A row has them all.
_MOST_ESCAPES = 12


def described(treatment: str) -> str:
    """A treatment of a model, for a title."""
    if treatment == "weights":
        return "weights in each format"
    return f"{treatment} in each row's formats (weights@activations)"


class Record:
    """The base of a report's dataclasses. A pickle that lacks some fields gets their defaults."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)


@dataclass(frozen=True)
class Row(Record):
    """How the work went in one format.

    - `format`: it is None for a row that is a mix, and `label` is the name in the table
    - `error`: by default the relative 2-norm error of all results together, against the reference
    - `bytes`: the size of a function's inputs or of a module, scales included
    - `seconds`: the best time of a few runs, without compilation and without the casts of the inputs
    - `overflow`: values that were clamped, or became infinite or NaN
    - `clipped`: values that a block format clamped although a larger scale would have held them
    - `underflow`: values that fell to zero
    - `worst`: the names and errors of a checkpoint's tensors, or a function's results, that suffer most
    - `failure`: why the work did not run in this format. `error` and `seconds` are then NaN
    - `escapes`: the source lines at which values left the format, each as "file:line"
    - `first_overflow`: the input, source line or layer at which a value first overflowed
    - `compute`: the format that activations were rounded to before they met a weight, if any
    - `standard_error`, `top1`: NaN, unless the metric has them
    """

    format: Format | None
    error: float = math.nan
    bytes: int = 0
    seconds: float = math.nan
    overflow: int = 0
    clipped: int = 0
    underflow: int = 0
    worst: tuple[tuple[str, float], ...] = ()
    failure: str | None = None
    escapes: tuple[str, ...] = ()
    first_overflow: str | None = None
    compute: Format | None = None
    standard_error: float = math.nan
    top1: float = math.nan
    label: str = ""

    def __post_init__(self) -> None:
        if not self.label:
            object.__setattr__(self, "label", self.format.name if self.format else "mix")

    def to_dict(self) -> dict[str, Any]:
        numbers = {name: finite(each) for name, each in vars(self).items() if isinstance(each, float)}
        others = {
            "format": self.format.name if self.format else "mix",
            "compute": self.compute and self.compute.name,
            "worst": [{"name": name, "error": finite(error)} for name, error in self.worst],
            "escapes": list(self.escapes),
        }
        return vars(self) | numbers | others


@dataclass(frozen=True, repr=False)
class Report(Record):
    """A row for each format. It prints as tables.

    - `treatment`: what every row put in its format, as the title says too
    - `layers`: the report on each layer or source line, if that was asked for
    - `mix`: the outcome of the search, if there was a limit
    - `takers`: for each of the rows' escapes, what took the values there
    """

    title: str
    rows: list[Row]
    treatment: str = "weights"
    layers: list[Layer] = field(default_factory=list)
    mix: Mix | None = None
    takers: Mapping[str, str] = field(default_factory=dict)
    #: The heading of the column of errors, and the lines under the table.
    metric: str = "error"
    notes: Sequence[str] = ("error: relative 2-norm, against float64",)
    #: For a module, what makes each row's model again, by the row's label.
    _models: Mapping[str, Callable[[], Any]] = field(default_factory=dict, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}}

    def model(self, row: Row | EntryLike) -> Any:
        """A copy of the swept module as a row ran it, with packed weights. The row may be given by its name.

        It is made now, from the weights that the module has now.

        >>> import anyfloat as af
        >>> af.sweep(af.nn.Linear(32, 4), af.ones(32), formats="bf16,q4_0").model("q4_0").weight.dtype
        q4_0
        """
        if not self._models:
            raise ArgumentError(
                "model: only the report of a module has its rows' models, and a pickle of it has none; for a "
                "function, see af.precision"
            )
        if isinstance(row, Row):
            label = row.label
        else:
            label = row if isinstance(row, str) and row in self._models else read_entry(row).label
        if label not in self._models:
            raise ArgumentError(f"model: no row {label} has run; choose among {', '.join(self._models)}")
        return self._models[label]()

    def to_dict(self) -> dict[str, Any]:
        """The report as data for strict JSON, in which an infinity or a NaN is None.

        >>> import anyfloat as af
        >>> af.sweep(af.exp, af.ones(4), formats=["bf16"]).to_dict()["rows"][0]["bytes"]
        8
        """
        return {
            "title": self.title,
            "treatment": self.treatment,
            "metric": self.metric,
            "rows": [row.to_dict() for row in self.rows],
            "takers": dict(self.takers),
            "layers": [each.to_dict() for each in self.layers],
            "mix": self.mix and mix_to_dict(self.mix),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        parts = [textwrap.wrap(self.title, WIDTH), self._table(), _worst(self.rows), self._escapes()]
        parts.append([line for note in self._notes() for line in textwrap.wrap(note, WIDTH)])
        parts += layer_tables(self.layers, "With one at a time in {}:", self.metric, error_text)
        if self.mix:
            parts += [members(self.mix.formats), verdict(self.mix, self.metric, error_text)]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def _table(self) -> list[str]:
        rows = self.rows
        columns = {
            self.metric: [error_text(row.error) for row in rows],
            "+-": [f"{row.standard_error:.1e}" if row.standard_error > 0 else "" for row in rows],
            "top-1": ["" if math.isnan(row.top1) else f"{row.top1:.1%}" for row in rows],
            "overflow": [count_text(row.overflow) for row in rows],
            "clipped": [count_text(row.clipped) for row in rows],
            "to zero": [count_text(row.underflow) for row in rows],
            "bytes": [bytes_text(row.bytes) for row in rows],
            "time": ["" if row.failure else seconds_text(row.seconds) for row in rows],
            "escapes": [str(len(row.escapes) or "") for row in rows],
        }
        # Beside a standard error and top-1, there is no room for what does no harm.
        if any(columns["top-1"]):
            del columns["clipped"], columns["to zero"]
        elif not any(row.clipped for row in rows):
            del columns["clipped"]
        shown = {name: cells for name, cells in columns.items() if any(cells)}
        return table("format", [row.label for row in rows], shown, [row.failure for row in rows])

    def _escapes(self) -> list[str]:
        lines = list(dict.fromkeys(line for row in self.rows for line in row.escapes))
        if not lines:
            return []
        text = textwrap.wrap(
            "Values left the format at these lines, so the rows with escapes did not wholly run in it, and "
            "their errors may be too small:",
            WIDTH,
        )
        for line in lines[:_MOST_ESCAPES]:
            entry = f"{short_name(line)}, to {self.takers.get(line, 'other code')}"
            code = short_name(line, with_code=True).partition("  ")[2]
            whole = f"{entry}: {code}" if code else entry
            text.append("  " + textwrap.shorten(whole, WIDTH - 2, placeholder=" ..."))
        if len(lines) > _MOST_ESCAPES:
            text.append(f"  and {len(lines) - _MOST_ESCAPES} more")
        return text

    def _notes(self) -> list[str]:
        notes = list(self.notes)
        if any(row.overflow for row in self.rows):
            notes.append("overflow: values clamped to the format's largest, or made infinite or NaN")
        if "clipped" in self._table()[0]:
            notes.append("clipped: values clamped because their block's scale was rounded down")
        firsts: dict[str, list[str]] = {}
        for row in self.rows:
            if row.first_overflow and row.overflow:
                firsts.setdefault(row.first_overflow, []).append(row.label)
        return notes + [
            f"The first overflow in {', '.join(labels)} is at {short_name(site, with_code=True)}"
            for site, labels in firsts.items()
        ]


def _worst(rows: Sequence[Row]) -> list[str]:
    rows = [row for row in rows if row.worst]
    indent = name_width(["format", *(row.label for row in rows)])
    lines = []
    for row in rows:
        name, error = row.worst[0]
        number = f"{error_text(error):>10}  "
        room = WIDTH - indent - len(number)
        lines += named(row.label, indent, [number + clipped(name, room, keeps_end=True)])
    return ["The tensors that suffer most:", *lines] if lines else []
