"""What a sweep of a model is asked for, checked before anything is loaded."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Iterable, Mapping
from importlib import resources
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from anyfloat.core.arguments import as_integer, check_choice
from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, dtype
from anyfloat.models.export.targets import TARGETS
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import beginning
from anyfloat.nn import KVCache
from anyfloat.sweep.entries import Entries, Entry, read_entries, read_format, split_outside_brackets
from anyfloat.sweep.jobs import FEWEST_TOKENS, RANKED_WEIGHTS, SEARCH_PARTS, Job, check_compute, check_tokens
from anyfloat.sweep.request import Limits, checked_limits

#: Calibration takes this many tokens by default, and needs the second number.
CALIBRATION_TOKENS = 16384
FEWEST_CALIBRATION_TOKENS = 512

_LADDER = (
    "float32,bfloat16,float16,e4m3,e5m2,fp8_channel,mxfp8,mxint8,q8_0,q8_0@q8_0,mxfp6,nvfp4,q4_0,q4_0@q8_0,"
    "mxfp4,mxfp4@q8_0"
)
#: Servers call the formats of a KV cache so.
_CACHE_NAMES = {"fp8": "e4m3", "fp8_e4m3": "e4m3", "fp8_e5m2": "e5m2"}


class Calibration(NamedTuple):
    """The text to calibrate on, or None for the built-in one, and the most tokens to use."""

    text: str | TextFile | None = None
    name: str = "the built-in calibration text"
    tokens: int = CALIBRATION_TOKENS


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
    #: If this is true, a quantized checkpoint gets a further row, for itself as it is served.
    adds_stored: bool = False
    #: With limits it is the mix that is calibrated, and otherwise the rows.
    calibration: Calibration | None = None
    #: These are other files of the same model, each of which gets a row.
    files: tuple[str, ...] = ()
    #: The name of a target that rows and mixes must fit. Sizes of a mix are then those of its files.
    to: str | None = None
    #: If this is true, `entries` are the default ones, which a target may replace with its own.
    has_usual_entries: bool = False


def measured_text() -> str:
    """The built-in text that models are scored on. It shares nothing with the one for calibration."""
    return resources.files(__package__).joinpath("text.txt").read_text(encoding="utf-8")


def checked_calibration(
    calibrate: bool | None,
    text: str | TextFile | None,
    name: str | None,
    tokens: int | None,
    *,
    searches: bool,
) -> Calibration | None:
    """By default a search calibrates, and so does anything for which a text or its tokens are given."""
    has_options = text is not None or tokens is not None
    if not isinstance(calibrate, bool | None):
        raise OperandError("sweep: calibrate is True or False; give a text as calibration_text")
    if calibrate is False and has_options:
        raise ArgumentError("sweep: a calibration text or its tokens are given with no calibration; drop one")
    if not ((searches or has_options) if calibrate is None else calibrate):
        return None
    count = CALIBRATION_TOKENS if tokens is None else as_integer("sweep", "calibration_tokens", tokens)
    if count < FEWEST_CALIBRATION_TOKENS:
        raise ArgumentError(
            f"sweep: calibration needs at least {FEWEST_CALIBRATION_TOKENS} tokens, got a bound of {count}"
        )
    if text is None:
        return Calibration(tokens=count)
    _check_text(text, name or "the calibration text")
    return Calibration(text, name or "the calibration text", count)


def _check_text(text: str | TextFile, name: str) -> None:
    if not isinstance(text, str | TextFile):
        raise OperandError(f"sweep: the text must be a str, got {type(text).__name__}; read the file first")
    opening, is_whole = beginning(text, 1 << 20)
    if is_whole and not opening.strip():
        raise ArgumentError(f"sweep: {name} is empty; give some text, or none for the built-in one")


def _files_apart(formats: Entries) -> tuple[Entries, tuple[str, ...]]:
    """Take the rows that are paths of a GGUF file or of a model's folder out of a list."""
    if isinstance(formats, str):
        formats = list(filter(None, split_outside_brackets(formats, ",")))
    if isinstance(formats, os.PathLike):
        formats = [formats]
    if formats is None or isinstance(formats, Mapping) or not isinstance(formats, Iterable):
        return formats, ()
    rows = list(formats)
    files = tuple(dict.fromkeys(map(str, filter(_is_path, rows))))
    for each in files:
        if not Path(each).expanduser().exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), each)
    return [each for each in rows if not _is_path(each)], files


def _is_path(row: object) -> bool:
    if not isinstance(row, str):
        return isinstance(row, os.PathLike)
    return row.lower().endswith(".gguf") or ("[" not in row and ("/" in row or os.sep in row))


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
    calibration: Calibration | None = None,
    to: str | None = None,
) -> Request:
    if text is None:
        text_name = "the built-in text"
        text = measured_text()
    _check_text(text, text_name)
    check_choice("sweep", "to", to, (None, *TARGETS))
    if max_kl is not None and not (isinstance(max_kl, Real) and 0 < max_kl < math.inf):
        raise ArgumentError(f"sweep: the largest KL must be a positive number such as 0.05, got {max_kl!r}")
    limits = checked_limits(max_kl, max_bytes)
    if tokens is not None:
        tokens = as_integer("sweep", "tokens", tokens)
    check_tokens(tokens, FEWEST_TOKENS * (SEARCH_PARTS if limits else 1))
    common = None if compute is None else read_format(compute)
    check_compute(common)
    job = Job(bool(limits), bool(layers), bool(calibration))
    usual = job.usual_formats(_LADDER)
    formats, files = _files_apart(formats)
    entries = [] if files and not formats else read_entries(usual if formats is None else formats, common)
    job.check(entries, common)
    singles = [each.single_format for each in entries if each.single_format is not None]
    cache = None if cache_dtype is None else _cache_format(cache_dtype)
    if layers and (cache or any(each.compute for each in entries)):
        option = "the KV cache's format" if cache else "compute"
        raise ArgumentError(
            f"sweep: layers are ranked by the format of their weights alone; leave {option} out"
        )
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
        calibration=calibration,
        files=files,
        to=to,
        has_usual_entries=formats is None,
    )


def _cache_format(given: FormatLike) -> Format:
    format = read_format(_CACHE_NAMES.get(given.lower(), given) if isinstance(given, str) else given)
    if format.kind in "iu":
        raise FormatError(f"sweep: a KV cache in {format} would have no scales; use q8_0 or q4_0")
    KVCache(dtype=format)  # it refuses a format that no cache can have
    return format
