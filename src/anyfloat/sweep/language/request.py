"""What a sweep of a model is asked for, checked before anything is loaded."""

from __future__ import annotations

import math
from importlib import resources
from numbers import Real
from typing import NamedTuple

from anyfloat.core.arguments import as_integer
from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, dtype
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import beginning
from anyfloat.nn import KVCache
from anyfloat.sweep.entries import RANKED_WEIGHTS, SEARCHED_WEIGHTS, Entries, Entry, read_entries, read_format
from anyfloat.sweep.request import Limits, checked_limits

#: Fewer tokens than these measure nothing.
FEWEST_TOKENS = 8
#: A search has a part of the text to itself, and keeps two to verify on.
SEARCH_PARTS = 3

_LADDER = (
    "float32,bfloat16,float16,e4m3,e5m2,fp8_channel,mxfp8,mxint8,q8_0,q8_0@q8_0,mxfp6,nvfp4,q4_0,q4_0@q8_0,"
    "mxfp4,mxfp4@q8_0"
)
#: Servers call the formats of a KV cache so.
_CACHE_NAMES = {"fp8": "e4m3", "fp8_e4m3": "e4m3", "fp8_e5m2": "e5m2"}


class Request(NamedTuple):
    text: str | TextFile
    text_name: str
    entries: list[Entry]
    compute: Format | None
    tokens: int | None
    #: The layers are ranked in each of these formats.
    ranked: list[Format]
    limits: Limits
    #: If this is true, the embedding and the output head stay as they are stored, with unrounded inputs.
    keep_head: bool = False
    cache_dtype: Format | None = None
    #: If this is true, a quantised checkpoint gets a further row, for itself as it is served.
    adds_stored: bool = False


def checked_request(
    text: str | TextFile | None,
    formats: Entries,
    compute: FormatLike | None,
    tokens: int | None,
    layers: bool,
    max_kl: float | None,
    text_name: str = "the text",
    *,
    keep_head: bool = False,
    cache_dtype: FormatLike | None = None,
    max_bytes: int | str | None = None,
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
    limits = checked_limits(max_kl, max_bytes)
    fewest = FEWEST_TOKENS * (SEARCH_PARTS if limits else 1)
    if tokens is not None and (tokens := as_integer("sweep", "tokens", tokens)) < fewest:
        raise ArgumentError(f"sweep: needs at least {fewest} tokens, got a bound of {tokens}; allow more")
    common = None if compute is None else read_format(compute)
    if common is not None and common.kind != "f":
        raise FormatError(f"sweep: compute must be a real float or block format such as q8_0, got {common}")
    if limits:
        usual = SEARCHED_WEIGHTS
    elif layers:
        usual = RANKED_WEIGHTS
    else:
        usual = _LADDER
    entries = read_entries(usual if formats is None else formats, common)
    singles = [each.single_format for each in entries if each.single_format is not None]
    cache = None if cache_dtype is None else _cache_format(cache_dtype)
    if layers and (cache or any(each.compute for each in entries)):
        option = "the KV cache's format" if cache else "compute"
        raise ArgumentError(
            f"sweep: layers are ranked by the format of their weights alone; leave {option} out"
        )
    if limits and any(each.compute is not common for each in entries if each.single_format):
        raise ArgumentError("sweep: a mix has one compute format; give it as --compute, and not after an @")
    if (layers or limits) and not singles:
        job = "a search chooses from" if limits else "layers are ranked in"
        raise ArgumentError(f"sweep: {job} single formats, and the list has none; add one, such as q4_0")
    ranked = [dtype(RANKED_WEIGHTS)] if formats is None else list(dict.fromkeys(singles))
    return Request(
        text,
        text_name,
        entries,
        common,
        tokens,
        ranked if layers else [],
        limits,
        bool(keep_head),
        cache,
        adds_stored=formats is None and usual is _LADDER,
    )


def _cache_format(given: FormatLike) -> Format:
    format = read_format(_CACHE_NAMES.get(given.lower(), given) if isinstance(given, str) else given)
    if format.kind in "iu":
        raise FormatError(f"sweep: a KV cache in {format} would have no scales; use q8_0 or q4_0")
    KVCache(dtype=format)  # it refuses a format that no cache can have
    return format
