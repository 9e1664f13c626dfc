"""A text as the windows of tokens that a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from anyfloat.errors import ArgumentError
from anyfloat.sweep.language.request import FEWEST_TOKENS, SEARCH_PARTS


class Window(NamedTuple):
    """The model reads `opening` and all of `tokens` but the last, and predicts all of them but the first."""

    opening: Sequence[int]
    tokens: Sequence[int]


class Text:
    def __init__(self, text: str, name: str, tokenizer: Any, context_length: int) -> None:
        self.name, self.tokens = name, list(tokenizer.encode(text, special=False))
        # A model that was trained with a token before every text goes astray without it, in any window.
        plain = tokenizer.encode("a", special=False)
        self._opening = list(takewhile(lambda each: each not in plain, tokenizer.encode("a", special=True)))
        self._room = max(context_length - len(self._opening), 1)

    def _first(self, count: int, fewest: int) -> list[int]:
        if len(self.tokens) < fewest:
            raise ArgumentError(
                f"sweep: {self.name} is too short: it has {len(self.tokens)} of the {fewest} tokens that are "
                "needed at least; give a longer one"
            )
        return self.tokens[:count]

    def windows(self, count: int, length: int) -> list[Window]:
        """Of the first `count` tokens.

        Each begins with the last one's last token, so none goes unpredicted.
        """
        tokens, step = self._first(count, FEWEST_TOKENS), min(length, self._room)
        return [Window(self._opening, tokens[at : at + step + 1]) for at in range(0, len(tokens) - 1, step)]

    def parts(self, count: int, length: int) -> list[list[Window]]:
        """Windows with no token in common, dealt in turn so that each part has some of every subject."""
        tokens = self._first(count, FEWEST_TOKENS * SEARCH_PARTS)
        rounds = -(-len(tokens) // (SEARCH_PARTS * min(length, self._room + 1)))
        step = len(tokens) // (SEARCH_PARTS * rounds)
        windows = [
            Window(self._opening, tokens[n * step : (n + 1) * step]) for n in range(SEARCH_PARTS * rounds)
        ]
        return [windows[part::SEARCH_PARTS] for part in range(SEARCH_PARTS)]


def predictions(windows: Sequence[Window]) -> int:
    return sum(len(each.tokens) - 1 for each in windows)
