"""Text and JSON files, in any of the encodings that editors write."""

from __future__ import annotations

import codecs
import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyfloat.errors import FileFormatError
from anyfloat.io.checks import LONGEST_JSON

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

    _Path = Path
else:
    _Path = type(Path())  # before Python 3.12, Path itself takes no subclass

#: These are empty files, with or without a byte order mark.
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)
#: Western text in Windows-1252 has none of these byte sequences, and text in other encodings does.
_NOT_WESTERN = re.compile(
    rb"""(?=[\x80-\xff]) (?:
      # A character in UTF-8, but for those that are also a Western letter with closing punctuation.
        [\xc2\xc3][\x80-\xbf] | [\xc4\xc5][\x80-\xbf][a-z] | [\xe1\xe2\xef\xf0][\x80-\xbf]{2}
      | (?: (?<![A-Za-z\x84\x91\x93\xab\xbb]) | (?!.[\x85\x91-\x99\xa0\xab\xae\xb2\xb3\xbb]) )
        (?: [\xc4-\xd6\xd8-\xdf][\x80-\xbf] | [\xe3-\xed][\x80-\xbf]{2} )
      # A long word of another alphabet, kana in Shift JIS, or two short words.
      | (?: ([\xa1-\xff]) (?!\1) ){6} | [\x82\x83].[\x82\x83]
      | (?<![A-Za-z]) [\xa1-\xfd][\xa1-\xff]{1,4} [ ,]+ [\xa1-\xfd][\xa1-\xff]++ (?![A-Za-z])
    )
    # One short word, in a text without an ASCII letter.
    | \A [^A-Za-z\xc0-\xff]*+ [\xc0-\xff][\xa1-\xff]{3} [^A-Za-z]*+ \Z
    """,
    re.VERBOSE,
)


def decoded(data: bytes, name: object) -> str:
    """Return the text of a file's bytes, with every line ending as "\\n"."""
    from bs4.dammit import UnicodeDammit

    if data in _EMPTY:
        return ""
    # A byte order mark comes before these. The last fits any bytes, so that no statistical guess is made.
    found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", "latin-1"])
    if cause := _misreading(data, found):
        raise FileFormatError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252: {cause}; save it as plain text in UTF-8"
        )
    return str(found.unicode_markup).replace("\r\n", "\n").replace("\r", "\n")


def _misreading(data: bytes, found: UnicodeDammit) -> str | None:
    """Return the sign, if there is one, that the decoded text is not what was written."""
    text = str(found.unicode_markup)
    encoding = found.original_encoding
    marked = found.detector.sniffed_encoding
    if marked and encoding != marked:
        return f"it has the byte order mark of {marked.upper()}, and then bytes that are not valid in it"
    # With no mark, the byte order is that of the first character, which tells only in a Latin alphabet.
    is_doubtful = not marked and b"\0" in data and 2 * len(text.encode("latin-1", "ignore")) <= len(text)
    if "\0" in text or is_doubtful:
        return "it has null bytes, as binary data and UTF-16 without a byte order mark do"
    if encoding == "latin-1" or (encoding == "cp1252" and _NOT_WESTERN.search(data)):
        return "it is in another code page, or is UTF-8 with stray bytes"
    return None


def _whole_characters(data: bytes) -> bytes:
    """Return the first bytes of a file without the part of a character in which they may end."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))("ignore")
    decoder.decode(data)
    return data[: len(data) - len(decoder.getstate()[0])]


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
        if size >= self._path.stat().st_size:
            return read_text(self._path), True
        with self._path.open("rb") as file:
            return decoded(_whole_characters(file.read(size)), self._path), False


class HeldFile(_Path):
    """A model's file that is in memory alone. Its path serves for messages."""

    data: bytes

    @classmethod
    def of(cls, model: str, name: str, data: bytes | None) -> HeldFile | None:
        if data is None:
            return None
        file = cls(model, name)
        file.data = data
        return file

    def read_bytes(self) -> bytes:
        return self.data


def read_model_text(path: Path) -> str:
    """Read a config, a tokenizer or a template. One that is too large is refused before it is read."""
    size = len(path.data) if isinstance(path, HeldFile) else path.stat().st_size
    if size > LONGEST_JSON:
        raise FileFormatError(
            f"{path} has {size} bytes, and such a file may have at most {LONGEST_JSON} (100 MB); check that "
            "it is the right file"
        )
    return decoded(path.read_bytes(), path)


def read_json(path: Path) -> dict[str, Any]:
    text = read_model_text(path)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:  # an integer of too many digits is no JSONDecodeError
        raise FileFormatError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FileFormatError(f"{path} must hold a JSON object, and holds a {type(value).__name__}")
    return value
