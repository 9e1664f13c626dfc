"""Turning tokens into text, in whole characters."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from typing import Any

from anyfloat.models.text.tokenizer_classes import has_step

_FALLBACK_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# A byte-level vocabulary spells a printable byte as itself, and the others as the characters from 256 on.
_UNPRINTABLE = (*range(33), *range(127, 161), 173)
_LETTERS = [chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)]
_BYTES = {letter: byte for byte, letter in enumerate(_LETTERS)}


class Detokenizer:
    """A streaming decoder, which takes one text's tokens and gives each time the text that they complete.

    The tokenizer's decoder would replace a whole run of byte tokens if one of them is stray. So bytes are
    first gathered into characters, and it sees those spelt as tokens again.
    """

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._is_byte_level = has_step(decoder, "ByteLevel")
        self._has_fallback = has_step(decoder, "ByteFallback")
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        #: The last whole tokens are kept, since they may decide whether the next begin with a space.
        self._context: list[str] = []

    def add(self, tokens: Iterable[str], *, is_last: bool = False) -> str:
        whole = [each for token in tokens for each in self._completed_by(token)]
        if is_last:
            whole += self._spelt(self._utf8.decode(b"", final=True))
        if not whole:
            return ""
        text = self._text(self._context + whole)[len(self._text(self._context)) :]
        self._context = whole
        return text

    def _text(self, tokens: list[str]) -> str:
        return str(self._decoder.decode(tokens)) if self._decoder and tokens else " ".join(tokens)

    def _completed_by(self, token: str) -> list[str]:
        if self._is_byte_level and all(letter in _BYTES for letter in token):
            return self._spelt(self._utf8.decode(bytes(_BYTES[letter] for letter in token)))
        if self._has_fallback and (match := _FALLBACK_TOKEN.fullmatch(token)):
            return self._spelt(self._utf8.decode(bytes.fromhex(match[1])))
        return [*self._spelt(self._utf8.decode(b"", final=True)), token]

    def _spelt(self, text: str) -> list[str]:
        if self._is_byte_level:
            return ["".join(_LETTERS[byte] for byte in text.encode())] if text else []
        return [f"<0x{byte:02X}>" for byte in text.encode()]
