"""Reading a model's folder while saves may replace it. Each of them gives the folder another config.json."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar

from anyfloat.errors import Error, ModelError
from anyfloat.io.staging import clear_leftovers
from anyfloat.models.sources import Source

CONFIG = "config.json"
Edition: TypeAlias = tuple[int, int] | None
_T = TypeVar("_T")
_MOST_READS = 100


def edition_of(folder: Path) -> Edition:
    """A stamp of the folder's config, which stays the same until another model is saved there."""
    try:
        status = os.stat(folder / CONFIG)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def read_whole(source: Source, read: Callable[[], _T]) -> _T:
    """Call `read` so that all the files that it sees belong to one model.

    It runs again if a save has come between them, so it should only open the weights and leave their values
    for later.
    """
    folder = source.folder
    if folder is None:
        return read()
    for _ in range(_MOST_READS):
        if edition_of(folder) is None:  # where there are no links, a killed save may have moved it aside
            clear_leftovers(folder)
        before = edition_of(folder)
        try:
            result = read()
        except (Error, OSError):
            if edition_of(folder) == before:
                raise
        else:
            if edition_of(folder) == before:
                return result
    raise ModelError(f"models.load: {source.name} was saved again each time it was read; load a copy of it")


class Companions:
    """The files that go with a model, such as its tokenizer's.

    Those of a folder are kept, since it may be gone or hold another model by the time this one is saved.
    """

    def __init__(self, source: Source, names: tuple[str, ...]) -> None:
        self._source = source
        self._names = names
        self._kept: dict[str, bytes] = {}
        self._edition = source.folder and edition_of(source.folder)
        if source.folder:
            self.read()

    def note_save(self, folder: Path) -> None:
        """A model that is saved where it came from still has its files there."""
        own = self._source.folder
        if own and edition_of(own) == edition_of(folder):
            self._edition = edition_of(own)

    def read(self) -> tuple[dict[str, bytes], list[str]]:
        """The files' contents, and the names that could not be asked for. Edits since loading count."""
        folder = self._source.folder
        if folder and edition_of(folder) != self._edition:
            return self._kept, []
        paths, unknown = self._source.files(self._names)
        self._kept = {name: path.read_bytes() for name, path in paths.items()}
        return self._kept, unknown
