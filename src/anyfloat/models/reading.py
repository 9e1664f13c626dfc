"""Text and JSON files, in any of the encodings that editors write."""

from __future__ import annotations

import codecs
import json
import os
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError

#: The longer marks come first, since they begin as the shorter do.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decoded(data: bytes, name: object) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with every line ending as "\\n"."""
    encoding = next((each for mark, each in _MARKS if data.startswith(mark)), None)
    if not encoding:  # Text has no null bytes, but for the high ones of UTF-16.
        even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
        encoding = "utf-8-sig" if not even + odd else "utf-16-le" if odd > even else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FileFormatError(f"{name} is not text in UTF-8 or UTF-16; convert it")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decoded(Path(path).read_bytes(), path)


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:  # an integer of too many digits is no JSONDecodeError
        raise FileFormatError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FileFormatError(f"{path} must hold a JSON object, and holds a {type(value).__name__}")
    return value
