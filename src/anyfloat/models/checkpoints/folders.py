"""Reading a model's folder while saves may replace it. Each of them gives the folder another config.json."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

from anyfloat.errors import Error, ModelError
from anyfloat.io import shards
from anyfloat.io.opened import ReplacedError
from anyfloat.io.staging import clear_leftovers
from anyfloat.models.checkpoints.weights import FILE
from anyfloat.models.gguf.files import GgufModel
from anyfloat.models.reading import read_json, read_model_text
from anyfloat.models.sources import Source

CONFIG = "config.json"
INDEX = FILE + shards.SUFFIX
Edition: TypeAlias = tuple[int, int] | None
_T = TypeVar("_T")
_MOST_READS = 100
_TOKENIZER_CONFIG = "tokenizer_config.json"
_TEMPLATE = "chat_template.jinja"
_NAMED_TEMPLATES = "additional_chat_templates"
#: The hub is not asked for a list of files, so of a model there only these templates are found.
_USUAL_NAMES = ("tool_use", "rag")


def edition_of(folder: Path, name: str = CONFIG) -> Edition:
    """What tells a file in a folder from any that a save puts in its place."""
    try:
        status = os.stat(folder / name)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _editions_of_model(folder: Path) -> tuple[Edition, Edition]:
    return edition_of(folder), edition_of(folder, FILE) or edition_of(folder, INDEX)


def read_whole(source: Source, read: Callable[[], _T]) -> _T:
    """Call `read` so that all the files that it sees belong to one model.

    It runs again if a save has come between them, so it should only open the weights and leave their values
    for later.
    """
    folder = source.folder
    for _ in range(_MOST_READS):
        if source.gguf:
            with suppress(ReplacedError):
                return read()
            source.gguf = GgufModel(source.gguf.path, source.name)
            continue
        if folder is None:
            return read()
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
        #: The editions of the config and the weights, in each folder that the model has been in.
        self._homes: dict[str, tuple[Edition, Edition]] = {}
        if source.folder:
            self.note_home(source.folder)
            self.read()

    def note_home(self, folder: Path) -> None:
        """Note that a folder holds this model now."""
        self._homes[os.path.realpath(folder)] = _editions_of_model(folder)

    def is_home(self, folder: Path) -> bool:
        """Whether the model came from a folder or was saved there, and no other has taken its place.

        Another model replaces both the config and the weights. A change to one of them is an edit.
        """
        noted = self._homes.get(os.path.realpath(folder), (None, None))
        return any(old and old == new for old, new in zip(noted, _editions_of_model(folder), strict=True))

    def read(self) -> tuple[dict[str, bytes], list[str]]:
        """The files' contents, and the names that could not be asked for. Edits since loading count."""
        folder = self._source.folder
        if folder and not self.is_home(folder):
            return self._kept, []
        paths, unknown = self._source.files(self._names)
        self._kept = {name: path.read_bytes() for name, path in paths.items()}
        if _TEMPLATE in paths:
            self._fold_templates(paths)
        return self._kept, unknown

    def _fold_templates(self, paths: Mapping[str, Path]) -> None:
        """Named chat templates lie in a subfolder. They are kept as a list in the tokenizer's config."""
        self._source.files(f"{_NAMED_TEMPLATES}/{name}.jinja" for name in _USUAL_NAMES)  # it fetches them
        named = {
            each.stem: each for each in sorted(paths[_TEMPLATE].parent.glob(f"{_NAMED_TEMPLATES}/*.jinja"))
        }
        if not named:
            return
        config = read_json(paths[_TOKENIZER_CONFIG]) if _TOKENIZER_CONFIG in paths else {}
        config["chat_template"] = [
            {"name": name, "template": read_model_text(path)}
            for name, path in ({"default": paths[_TEMPLATE]} | named).items()
        ]
        self._kept[_TOKENIZER_CONFIG] = json.dumps(config, indent=2).encode()
        del self._kept[_TEMPLATE]
