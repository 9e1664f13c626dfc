"""A mix of formats as text and as data."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from anyfloat.formats import Format
from anyfloat.sweep.entries import name_of
from anyfloat.sweep.layers import short_name
from anyfloat.sweep.search import Mix
from anyfloat.sweep.tables import WIDTH, bytes_text, clipped, finite


def mix_to_dict(mix: Mix) -> dict[str, Any]:
    checks = [
        {"bytes": each.bytes, "search_error": finite(each.search_error), "error": finite(each.error)}
        for each in mix.checks
    ]
    return {
        "max_error": mix.max_error,
        "max_bytes": mix.max_bytes,
        "verified": mix.verified,
        "held_out": mix.is_held_out,
        "calibrated": mix.is_calibrated,
        **checks[-1],
        "checks": checks,
        "formats": {name: format.name for name, format in mix.formats.items()},
    }


def members(formats: Mapping[str, Format], sizes: Mapping[str, int] | None = None) -> list[str]:
    """The sites of each format. Layers that differ only in their number share a line."""
    lines = ["The mix:"]
    for format in sorted(dict.fromkeys(formats.values()), key=lambda each: -each.bits):
        names = [name for name, each in formats.items() if each is format]
        size = f" matrices, {bytes_text(sum(sizes[name] for name in names))}" if sizes else ""
        lines += textwrap.wrap(f"{name_of(format)}: {len(names)} of {len(formats)}{size}", WIDTH)
        kinds: dict[str, list[int]] = {}
        for name in names:
            if short_name(name) != name:
                lines.append("  " + clipped(short_name(name, with_code=True), WIDTH - 2, keeps_end=False))
            else:
                numbers = re.findall(r"\.(\d+)\.", name)[:1]
                kinds.setdefault(re.sub(r"\.\d+\.", ".*.", name, count=1), []).extend(map(int, numbers))
        for kind, depths in sorted(kinds.items()):
            text = f"{kind} {_runs(depths)}"
            lines += textwrap.wrap(text, WIDTH, initial_indent="  ", subsequent_indent="    ")
    return lines


def _runs(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def verdict(mix: Mix, metric: str, text: Callable[[float], str], inputs: str = "inputs") -> list[str]:
    sentences = []
    for number, check in enumerate(mix.checks):
        found = f"{'A tighter' if number else 'The'} search found a mix of {bytes_text(check.bytes)}"
        if mix.is_held_out:
            unused = "further unused ones" if number else "unused ones, those of the table"
            sentences.append(
                f"{found}. Its {metric} is {text(check.search_error)} on the search's own {inputs} and "
                f"{text(check.error)} on {unused}."
            )
        else:
            sentences.append(f"{found}. Run again on the same {inputs}, its {metric} is {text(check.error)}.")
    limits = []
    if mix.max_error is not None:
        limits.append(f"{mix.max_error:g}")
    if mix.max_bytes is not None:
        limits.append(bytes_text(mix.max_bytes))
    opening = "Verified: that is" if mix.verified else "NOT verified: that is not"
    return textwrap.wrap(" ".join([*sentences, f"{opening} within {' and '.join(limits)}."]), WIDTH)
