"""The first tokens of a long text, without the cost of tokenizing it all."""

from __future__ import annotations

import re
from typing import Any

from anyfloat.models.reading import TextFile

#: A text of up to this length is tokenized whole.
_SHORT = 1 << 15
#: Tokens within this many characters of a cut are never used.
_MARGIN = 1024
_WORD_BOUNDARY = re.compile(r"\S\s+\S")


def beginning(text: str | TextFile, size: int) -> tuple[str, bool]:
    """Return up to `size` characters, and whether they are the whole text."""
    return (text[:size], size >= len(text)) if isinstance(text, str) else text.beginning(size)


def first_tokens(tokenizer: Any, text: str | TextFile, count: int) -> tuple[list[int], int | None]:
    """Return the first `count` ids of the whole text, and how many it has in all if that has become known.

    A cut changes the tokens just before it, but not those that lie whole words and `_MARGIN` characters back.
    Within one long word or run of whitespace, the ids count only once a piece twice as long has them too.
    """
    size = _SHORT if beginning(text, _SHORT)[1] else min(2 * _MARGIN + 6 * count, _SHORT)
    earlier: list[int] = []
    while True:
        piece, is_whole = beginning(text, size)
        if is_whole:
            ids = tokenizer.encode(piece, special=False)
            return ids[:count], len(ids)
        margin = piece[-_MARGIN:]
        sequel = _sequel(text, size, len(piece))
        ids = tokenizer.encode(piece + sequel, special=False)
        usable = len(ids) - len(tokenizer.encode(margin + sequel, special=False))
        if usable < count:  # The tokens so far tell how much text is needed.
            estimate = size * (count + count // 10) // max(usable, 1) + _MARGIN
            size = max(min(estimate, 16 * count), size + size // 2)
        elif _WORD_BOUNDARY.search(margin) or ids[:count] == earlier:
            return ids[:count], None
        else:
            earlier = ids[:count]
            size = 2 * size + 1


def _sequel(text: str | TextFile, size: int, start: int) -> str:
    """Return some of what follows `beginning(text, size)`, which has `start` characters.

    How whitespace is split depends on its last line break and on what ends it. So of a long run, those are
    kept and the middle is left out.
    """
    more = 4 * _MARGIN
    while True:
        longer, is_whole = beginning(text, size + more)
        words = longer[start:].lstrip()
        if is_whole or len(words) >= _MARGIN:
            break
        more *= 2
    run = longer[start : len(longer) - len(words)]
    line_break = "\n" if "\n" in run[:-_MARGIN] else ""
    return line_break + run[-_MARGIN:] + words[:_MARGIN]
