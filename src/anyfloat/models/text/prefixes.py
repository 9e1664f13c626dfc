"""The first tokens of a long text, without the cost of tokenizing it all."""

from __future__ import annotations

from typing import Any

from anyfloat.models.reading import TextFile

#: A text of up to this length is tokenized whole.
_SHORT = 1 << 15


def beginning(text: str | TextFile, size: int) -> tuple[str, bool]:
    """Up to `size` characters, and whether they are the whole text."""
    return (text[:size], size >= len(text)) if isinstance(text, str) else text.beginning(size)


def first_tokens(tokenizer: Any, text: str | TextFile, count: int) -> tuple[list[int], int | None]:
    """The first `count` ids of the whole text, and how many it has in all if that has become known.

    A cut changes the tokens just before it. So the piece is doubled until that leaves its first ids alone.
    """
    size = _SHORT if beginning(text, _SHORT)[1] else 1024 + 6 * count
    earlier_ids: list[int] = []
    earlier_length = 0
    while True:
        piece, is_whole = beginning(text, size)
        ids = tokenizer.encode(piece, special=False)
        if is_whole:
            return ids[:count], len(ids)
        # Mere whitespace settles nothing, since how it is split depends on what ends it.
        if len(earlier_ids) > count and earlier_ids[:count] == ids[:count] and piece[earlier_length:].strip():
            return ids[:count], None
        earlier_ids = ids
        earlier_length = len(piece)
        size = 2 * size + 1
