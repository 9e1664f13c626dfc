"""Tables of 80 columns, and the numbers in them."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence

WIDTH = 80
#: A longer name of a format gets a line of its own, which leaves the numbers their room.
_LONGEST_NAME = 18
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def table(
    corner: str,
    names: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    failures: Sequence[str | None],
    longest: int = _LONGEST_NAME,
) -> list[str]:
    """The lines of a table. A row that has a failure shows it in place of its cells."""
    widths = [max(map(len, (heading, *cells))) + 2 for heading, cells in columns.items()]
    heading = "".join(map(str.rjust, columns, widths))
    indent = name_width([corner, *names], longest)
    lines = [corner.ljust(indent) + heading, "-" * (indent + len(heading))]
    for name, failure, cells in zip(names, failures, zip(*columns.values(), strict=True), strict=True):
        if failure:
            lines += named(name, indent, textwrap.wrap(f"failed: {failure}", WIDTH - indent - 2), gap=2)
        else:
            lines += named(name, indent, ["".join(map(str.rjust, cells, widths))])
    return lines


def name_width(names: Sequence[str], longest: int = _LONGEST_NAME) -> int:
    return max(len(name) for name in names if len(name) <= longest)


def named(name: str, indent: int, texts: Sequence[str], gap: int = 0) -> list[str]:
    lines = [" " * (indent + gap) + text for text in texts]
    if len(name) > indent:
        return [*textwrap.wrap(name, WIDTH), *lines]
    return [name + lines[0][len(name) :], *lines[1:]]


def clipped(text: str, room: int, *, keeps_end: bool) -> str:
    """Shorten a text to some columns, with dots at its beginning or at its end."""
    if len(text) <= room:
        return text
    return "..." + text[3 - room :] if keeps_end else text[: room - 3] + "..."


def error_text(error: float) -> str:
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


def read_bytes(text: str) -> int | None:
    """Read a size, or give None if the text is not one.

    >>> read_bytes("1.5kB"), read_bytes("64 MiB"), read_bytes("2e3"), read_bytes("1.2.3")
    (1500, 67108864, 2000, None)
    """
    match = re.fullmatch(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[0-9]+)?)\s*([kmg]i?|)b?", text.lower())
    count = float(match[1]) * _UNITS[match[2]] if match else math.inf
    return int(count) if count < 2**63 else None


def seconds_text(seconds: float) -> str:
    return _scaled(seconds * 1e6, (" us", " ms", " s"))
