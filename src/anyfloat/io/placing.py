"""Placing new files in a folder, as `anyfloat convert` does. Nothing is overwritten."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anyfloat.errors import ArgumentError
from anyfloat.io import commits, shards
from anyfloat.io.staging import PREFIX, clear_leftovers, staging


def is_empty(folder: Path) -> bool:
    """Whether a folder holds nothing but stages, once the work of killed saves has been undone."""
    clear_leftovers(folder)
    return all(name.startswith(PREFIX) for name in os.listdir(folder))


def taken(path: Path, how: str) -> ArgumentError:
    return ArgumentError(f"convert: {path} {how}, and nothing is overwritten; remove it or give another OUT")


@contextmanager
def staged(folder: Path, last: str) -> Iterator[Path]:
    """A stage whose files move into `folder` if all goes well. `last`, which leads to the rest, goes last."""
    with staging(folder, str(folder), makes_folder=True) as stage:
        yield stage.new
        stage.take_turn(last)
        names = os.listdir(stage.new)
        free = shards.unlisted(folder, names)
        for name in names:
            if os.path.lexists(folder / name):
                raise taken(folder / name, "exists")
            if name not in free:
                raise taken(folder / name, "is listed by another index")
        commits.in_order(stage.path, last)
