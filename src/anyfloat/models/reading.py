"""Text and JSON files, in any of the encodings that editors write."""

from __future__ import annotations

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError
from anyfloat.io.checks import LONGEST_JSON

#: With more code pages than this one, a short text such as "déjà vu" would pass for Russian.
_ENCODINGS = (
    *("ascii", "cp1252", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
#: No Western word has six such characters in a row. Another alphabet's words do, when read as Windows-1252.
_NOT_WESTERN = re.compile(r"(?:([\xa1-\xff])(?!\1)){6}")
#: A terminal's log has these control characters, for which chardet would take it to be binary data.
_CONTROLS_AS_TABS = bytes.maketrans(b"\a\b\x1a\x1b", b"\t\t\t\t")


def decoded(data: bytes, name: object, *, is_whole: bool = True) -> str:
    """The text, with every line ending as "\\n". Unless it `is_whole`, it may end within a character."""
    import chardet

    encoding = chardet.detect(
        data.translate(_CONTROLS_AS_TABS),
        max_bytes=len(data) + 1,
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    refusal = f"{name} is not text in UTF-8, UTF-16 or Windows-1252"
    if encoding is None:
        raise FileFormatError(f"{refusal}; give a plain text file, saved as UTF-8")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, is_whole)
    except UnicodeError as error:
        raise FileFormatError(f"{refusal} ({error}); save it again as UTF-8") from None
    if "\0" in text:
        raise FileFormatError(f"{refusal}: it has null bytes; give a plain text file, saved as UTF-8")
    if encoding == "cp1252" and (run := _NOT_WESTERN.search(text)):
        raise FileFormatError(f"{refusal}: it would read as {run[0]!r}; save it again as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decoded(Path(path).read_bytes(), path)


class TextFile:
    """A file of which only the beginning may be needed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._whole = None if path.is_file() else read_text(path)  # a pipe cannot be read twice

    def beginning(self, size: int) -> tuple[str, bool]:
        """The text of the first `size` bytes, and whether that is all of it."""
        if self._whole is not None:
            return self._whole[:size], size >= len(self._whole)
        length = self._path.stat().st_size
        with self._path.open("rb") as file:
            data = file.read(length if size >= length else size - size % 4)  # whole units of UTF-16 or 32
        return decoded(data, self._path, is_whole=size >= length), size >= length


def read_model_text(path: Path) -> str:
    """A config, tokenizer or template. One that is too large is refused before it is read."""
    if (size := path.stat().st_size) > LONGEST_JSON:
        raise FileFormatError(
            f"{path} has {size} bytes, and such a file may have at most {LONGEST_JSON} (100 MB); check that "
            "it is the right file"
        )
    return read_text(path)


def read_json(path: Path) -> dict[str, Any]:
    text = read_model_text(path)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:  # an integer of too many digits is no JSONDecodeError
        raise FileFormatError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FileFormatError(f"{path} must hold a JSON object, and holds a {type(value).__name__}")
    return value
