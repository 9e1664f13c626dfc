"""A text as the windows of tokens that a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from anyfloat.errors import ArgumentError, Error
from anyfloat.models.reading import TextFile
from anyfloat.models.text.prefixes import first_tokens
from anyfloat.sweep.jobs import FEWEST_TOKENS, SEARCH_PARTS


class Window(NamedTuple):
    """The model reads `opening` and all of `tokens` but the last, and predicts all of them but the first."""

    opening: Sequence[int]
    tokens: Sequence[int]


class Text:
    def __init__(self, text: str | TextFile, name: str, tokenizer: Any, context_length: int) -> None:
        self.name = name
        self._text = text
        self._tokenizer = tokenizer
        #: The number of tokens is known once the end has been read. A long text is never read to its end.
        self.length: int | None = None
        # A model that was trained with a token before every text goes astray without it, in any window.
        plain = tokenizer.encode("a", special=False)
        self._opening = list(takewhile(lambda each: each not in plain, tokenizer.encode("a", special=True)))
        self._room = max(context_length - len(self._opening), 1)

    def first(self, count: int, fewest: int = FEWEST_TOKENS) -> list[int]:
        """The first `count` tokens, or as many as there are."""
        tokens, length = first_tokens(self._tokenizer, self._text, count)
        self.length = self.length if length is None else length
        if length is not None and length < fewest:
            raise ArgumentError(
                f"sweep: {self.name} is too short: it has {length} of the {fewest} tokens that are needed at "
                "least; give a longer one"
            )
        return tokens

    def windows(self, count: int, length: int) -> list[Window]:
        return self.cut(self.first(count), length)

    def cut(self, tokens: Sequence[int], length: int) -> list[Window]:
        """Each window begins with the last one's last token, so none goes unpredicted."""
        step = min(length, self._room)
        return [Window(self._opening, tokens[at : at + step + 1]) for at in range(0, len(tokens) - 1, step)]

    def chat_opening(self, length: int) -> list[int] | None:
        """The tokens before a model's answer, if it has a template, and room for so many after them."""
        try:
            opening: list[int] = self._tokenizer.chat([{"role": "user", "content": "Write something."}])
        except Error:
            return None
        return opening if len(opening) <= min(length, self._room - length) else None

    def parts(self, count: int, length: int) -> list[list[Window]]:
        """Windows with no token in common, dealt in turn so that each part has some of every subject."""
        tokens = self.first(count, FEWEST_TOKENS * SEARCH_PARTS)
        rounds = -(-len(tokens) // (SEARCH_PARTS * min(length, self._room + 1)))
        step = len(tokens) // (SEARCH_PARTS * rounds)
        windows = [
            Window(self._opening, tokens[n * step : (n + 1) * step]) for n in range(SEARCH_PARTS * rounds)
        ]
        return [windows[part::SEARCH_PARTS] for part in range(SEARCH_PARTS)]


def predictions(windows: Sequence[Window]) -> int:
    return sum(len(each.tokens) - 1 for each in windows)
