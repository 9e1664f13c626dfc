"""A model's inputs, and their batches of one shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch

_T = TypeVar("_T")

#: A batch of text has about this many tokens.
BATCH_TOKENS = 256


class Examples(NamedTuple):
    """The keyword arguments of a model for all its inputs at once, with a leading batch axis."""

    tensors: dict[str, torch.Tensor]
    #: This has a row for each example. Its columns span the outputs' positions, and are false for padding.
    counted: torch.Tensor
    batch_size: int
    #: What the title calls them, and what the report says below the table.
    description: str
    notes: tuple[str, ...] = ()
    is_synthetic: bool = False

    def as_synthetic(self, note: str) -> Examples:
        return self._replace(notes=(note,), is_synthetic=True)

    def batches(self, fewest: int) -> list[tuple[dict[str, torch.Tensor], torch.Tensor]]:
        """Give each batch's arguments and mask. The last is filled up with examples that do not count."""
        count = len(self.counted)
        size = min(self.batch_size, -(-count // fewest))
        found = []
        for start in range(0, count, size):
            rows = torch.arange(start, start + size)
            tensors = {name: x[rows % count] for name, x in self.tensors.items()}
            found.append((tensors, self.counted[rows % count] & (rows < count)[:, None]))
        return found


def all_counted(count: int) -> torch.Tensor:
    return torch.ones(count, 1, dtype=torch.bool)


def counted_noun(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def spread(items: Sequence[_T], most: int) -> list[_T]:
    """Take at most some items, evenly spaced, since neighbours in a folder are often alike."""
    count = min(len(items), most)
    return [items[number * len(items) // count] for number in range(count)]
