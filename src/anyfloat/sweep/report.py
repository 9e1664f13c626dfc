"""What a sweep found, as data and as a table."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anyfloat.formats import Format

WIDTH = 80
#: A longer name of a format gets a line of its own, which leaves the numbers their room.
_LONGEST_NAME = 18


@dataclass(frozen=True)
class Row:
    """How the work went in one format.

    - `error`: the relative 2-norm error of all results together, against float64
    - `bytes`: the size of the inputs that were cast, scales included
    - `seconds`: the best time of a few runs, without compilation and without the casts of the inputs
    - `overflow`: values of the inputs and results that were clamped, or became infinite or NaN
    - `clipped`: values that a block format clamped although a larger scale would have held them
    - `underflow`: values of the inputs and results that fell to zero
    - `worst`: for a checkpoint, the names and errors of the tensors that suffer most
    - `failure`: why the work did not run in this format. `error` and `seconds` are then NaN
    """

    format: Format
    error: float = math.nan
    bytes: int = 0
    seconds: float = math.nan
    overflow: int = 0
    clipped: int = 0
    underflow: int = 0
    worst: tuple[tuple[str, float], ...] = ()
    failure: str | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """A row for each format. It prints as a table."""

    title: str
    rows: list[Row]

    def to_dict(self) -> dict[str, Any]:
        """The report as data for strict JSON, in which an infinity or a NaN is None.

        >>> import anyfloat as af
        >>> af.sweep(af.exp, af.ones(4), formats=["bf16"]).to_dict()["rows"][0]["bytes"]
        8
        """
        rows = [
            vars(row)
            | {
                "format": row.format.name,
                "error": finite(row.error),
                "seconds": finite(row.seconds),
                "worst": [{"name": name, "error": finite(error)} for name, error in row.worst],
            }
            for row in self.rows
        ]
        return {"title": self.title, "rows": rows}

    def __repr__(self) -> str:
        parts = (textwrap.wrap(self.title, WIDTH), _table(self.rows), _worst(self.rows), _notes(self.rows))
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _table(rows: Sequence[Row]) -> list[str]:
    columns = {
        "error": [_error_text(row.error) for row in rows],
        "overflow": [count_text(row.overflow) for row in rows],
        "clipped": [count_text(row.clipped) for row in rows],
        "to zero": [count_text(row.underflow) for row in rows],
        "bytes": [bytes_text(row.bytes) for row in rows],
        "time": ["" if row.failure else seconds_text(row.seconds) for row in rows],
    }
    if not any(row.clipped for row in rows):
        del columns["clipped"]
    return table("format", [row.format.name for row in rows], columns, [row.failure for row in rows])


def table(
    corner: str,
    names: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    failures: Sequence[str | None],
    gap: int = 2,
    longest: int = _LONGEST_NAME,
) -> list[str]:
    """The lines of a table. A row that has a failure shows it in place of its cells."""
    widths = [max(map(len, (heading, *cells))) + gap for heading, cells in columns.items()]
    heading = "".join(map(str.rjust, columns, widths))
    indent = _name_width([corner, *names], longest)
    lines = [corner.ljust(indent) + heading, "-" * (indent + len(heading))]
    for name, failure, cells in zip(names, failures, zip(*columns.values(), strict=True), strict=True):
        if failure:
            lines += _named(name, indent, textwrap.wrap(f"failed: {failure}", WIDTH - indent - 2), gap=2)
        else:
            lines += _named(name, indent, ["".join(map(str.rjust, cells, widths))])
    return lines


def _worst(rows: Sequence[Row]) -> list[str]:
    rows = [row for row in rows if row.worst]
    indent = _name_width(["format", *(row.format.name for row in rows)])
    lines = []
    for row in rows:
        name, error = row.worst[0]
        number = f"{_error_text(error):>10}  "
        room = WIDTH - indent - len(number)
        lines += _named(
            row.format.name, indent, [number + (name if len(name) <= room else "..." + name[3 - room :])]
        )
    return ["The tensors that suffer most:", *lines] if lines else []


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = ["error: relative 2-norm, against float64"]
    if any(row.overflow for row in rows):
        notes.append("overflow: values clamped to the format's largest, or made infinite or NaN")
    if any(row.clipped for row in rows):
        notes.append("clipped: values clamped because their block's scale was rounded down")
    return notes


def _name_width(names: Sequence[str], longest: int = _LONGEST_NAME) -> int:
    return max(len(name) for name in names if len(name) <= longest)


def _named(name: str, indent: int, texts: Sequence[str], gap: int = 0) -> list[str]:
    lines = [" " * (indent + gap) + text for text in texts]
    if len(name) > indent:
        return [*textwrap.wrap(name, WIDTH), *lines]
    return [name + lines[0][len(name) :], *lines[1:]]


def _error_text(error: float) -> str:
    return f"{error:.2e}" if error else "0"


def _scaled(number: float, units: Sequence[str]) -> str:
    """Write a number to three digits, in the first unit that keeps it under 1000.

    Each unit is 1000 times the last.
    """
    for unit in units[:-1]:
        if number < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:.3g}{units[-1]}" if number < 999.5 else f"{number:.0f}{units[-1]}"


def count_text(count: int) -> str:
    return f"{count:,}" if count < 10**6 else _scaled(count / 10**6, ("M", "G", "T"))


def bytes_text(count: float) -> str:
    return _scaled(count, (" B", " kB", " MB", " GB", " TB"))


def seconds_text(seconds: float) -> str:
    return _scaled(seconds * 1e6, (" us", " ms", " s"))
