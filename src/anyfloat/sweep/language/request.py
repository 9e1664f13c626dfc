"""What a sweep of a model is asked for, checked before anything is loaded."""

from __future__ import annotations

import math
from functools import partial
from importlib import resources
from numbers import Real
from typing import Any, NamedTuple

from anyfloat.core.arguments import as_integer
from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, dtype
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import beginning
from anyfloat.sweep.ladder import Formats, each_once

#: Fewer tokens than these measure nothing.
FEWEST_TOKENS = 8
#: A search has a part of the text to itself, and keeps two to verify on.
SEARCH_PARTS = 3

_LADDER = (
    "float32,bfloat16,float16,e4m3,e5m2,fp8_channel,mxfp8,mxint8,q8_0,q8_0@q8_0,mxfp6,nvfp4,q4_0,q4_0@q8_0,"
    "mxfp4,mxfp4@q8_0"
)
_MIXED = "bfloat16,q8_0,mxfp6,nvfp4,q4_0,mxfp4"
_RANKED = "mxfp4"
_SHORT_NAMES = ("fp8_tensor", "fp8_channel", "fp8_128x128")


def name_of(format: Format) -> str:
    return next((name for name in _SHORT_NAMES if dtype(name) is format), format.name)


class Entry(NamedTuple):
    """The `dtype=` and `compute=` of one row."""

    format: Format
    compute: Format | None = None

    @property
    def label(self) -> str:
        return "@".join(name_of(each) for each in self if each is not None)


class Request(NamedTuple):
    text: str | TextFile
    text_name: str
    entries: list[Entry]
    compute: Format | None
    tokens: int | None
    #: The layers are ranked in each of these formats.
    ranked: list[Format]
    max_kl: float | None


def checked_request(
    text: str | TextFile | None,
    formats: Formats,
    compute: FormatLike | None,
    tokens: int | None,
    layers: bool,
    max_kl: float | None,
    text_name: str = "the text",
) -> Request:
    if text is None:
        text_name = "the built-in text"
        text = resources.files(__package__).joinpath("text.txt").read_text(encoding="utf-8")
    if not isinstance(text, str | TextFile):
        raise OperandError(f"sweep: the text must be a str, got {type(text).__name__}; read the file first")
    opening, is_whole = beginning(text, 1 << 20)
    if is_whole and not opening.strip():
        raise ArgumentError(f"sweep: {text_name} is empty; give some text, or none for the built-in one")
    if max_kl is not None and not (isinstance(max_kl, Real) and 0 < max_kl < math.inf):
        raise ArgumentError(f"sweep: the largest KL must be a positive number such as 0.05, got {max_kl!r}")
    fewest = FEWEST_TOKENS * (SEARCH_PARTS if max_kl else 1)
    if tokens is not None and (tokens := as_integer("sweep", "tokens", tokens)) < fewest:
        raise ArgumentError(f"sweep: needs at least {fewest} tokens, got a bound of {tokens}; allow more")
    common = None if compute is None else dtype(compute)
    if common is not None and common.kind != "f":
        raise FormatError(f"sweep: compute must be a real float or block format such as q8_0, got {common}")
    if max_kl:
        usual = _MIXED
    elif layers:
        usual = _RANKED
    else:
        usual = _LADDER
    entries = each_once(usual if formats is None else formats, partial(_entry, common))
    if layers and any(each.compute for each in entries):
        raise ArgumentError(
            "sweep: layers are ranked by the format of their weights alone; leave compute out"
        )
    if max_kl and any(each.compute is not common for each in entries):
        raise ArgumentError("sweep: a mix has one compute format; give it as --compute, and not after an @")
    ranked = [dtype(_RANKED)] if formats is None else [each.format for each in entries]
    return Request(
        text, text_name, entries, common, tokens, ranked if layers else [], max_kl and float(max_kl)
    )


def _entry(common: Format | None, given: Any) -> Entry:
    """Read a row's formats. `q4_0@q8_0` is q4_0 with `compute=q8_0`."""
    if not isinstance(given, str) or "@" not in given:
        return Entry(dtype(given), common)
    format, _, compute = given.partition("@")
    return Entry(dtype(format), dtype(compute))
