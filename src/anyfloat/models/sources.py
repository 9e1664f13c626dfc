"""Where a model's files are: in a folder, on the Hugging Face hub, or within a GGUF file."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from anyfloat.errors import DownloadError, FileFormatError, OperandError
from anyfloat.models.gguf.files import GgufModel
from anyfloat.models.reading import HeldFile
from anyfloat.runtime import disk_cache


def _note_of_absence(config: str, name: str) -> Path:
    """A file that says that the revision with this config lacks another.

    The hub's package keeps no such note of a mirror's answer, and without one the model needs a network.
    """
    return disk_cache.folder() / "absent-1" / disk_cache.key_for(config, name)


def is_gguf(path: Path) -> bool:
    """Whether a path leads to a GGUF file. Those that Ollama keeps have no extension."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.lower().endswith(".gguf") or file.read(4) == b"GGUF"


class Source:
    """A model's files by name. Those on the hub are fetched when they are first asked for."""

    #: With one of these, the files are made from its metadata, and the weights are its `tensors`.
    gguf: GgufModel | None = None

    def __init__(self, name_or_folder: str | os.PathLike[str]) -> None:
        if not isinstance(name_or_folder, str | os.PathLike):
            raise OperandError(
                f"models.load: expected a hub name or a folder, got {type(name_or_folder).__name__}"
            )
        self.name = os.fspath(name_or_folder)
        path = Path(name_or_folder).expanduser()
        # A model is saved with the files of its folder, perhaps from another working directory.
        self.folder = path.absolute() if self.name and path.is_dir() else None
        #: This becomes true once anything has come over the network.
        self.has_fetched = False
        if self.folder:
            return
        if is_gguf(path):
            self.gguf = GgufModel(str(path.absolute()), self.name)
            return
        if self.name.lower().endswith(".gguf"):  # a mistyped path must not be sent to the hub
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name)
        if path.is_file():
            raise FileFormatError(
                f"models.load: {path} is a file; give the folder that has it and its config.json"
            )
        if not isinstance(name_or_folder, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise FileNotFoundError(errno.ENOENT, "No such folder", self.name)

    def _hub(self) -> Any:
        try:
            import huggingface_hub
        except ImportError:
            raise DownloadError(
                f"{self.name} is no folder, and the hub needs a package: pip install 'anyfloat[models]'"
            ) from None
        return huggingface_hub

    def _local(self, name: str) -> tuple[bool, Path | None]:
        """Whether this machine knows of a file, and if so its path, or None if the model lacks it."""
        if self.gguf:
            return True, HeldFile.of(self.name, name, self.gguf.contents(name))
        if self.folder:
            return True, self.folder / name if (self.folder / name).is_file() else None
        if (known := self._hub().try_to_load_from_cache(self.name, name)) is not None:
            return True, Path(known) if isinstance(known, str) else None
        if isinstance(config := self._hub().try_to_load_from_cache(self.name, "config.json"), str):
            with suppress(OSError, RuntimeError):  # no cache folder
                return _note_of_absence(config, name).exists(), None
        return False, None

    def _note_absent(self, name: str) -> None:
        if isinstance(config := self._hub().try_to_load_from_cache(self.name, "config.json"), str):
            with suppress(OSError, RuntimeError):  # no cache folder that can be written
                note = _note_of_absence(config, name)
                note.parent.mkdir(parents=True, exist_ok=True)
                note.touch()

    def file(self, name: str) -> Path | None:
        """A file's path, or None if the model lacks it. What was asked for once is known with no network."""
        is_known, path = self._local(name)
        if is_known:
            return path
        try:
            path = Path(self._hub().hf_hub_download(self.name, name))
        except Exception as error:  # its transports raise errors of their own
            answers = (getattr(each, "response", None) for each in (error, error.__cause__))
            # Mirrors do not tell a missing file from a missing model, and every model has a config.
            if name != "config.json" and any(getattr(each, "status_code", None) == 404 for each in answers):
                self._note_absent(name)
                return None
            cause = str(error).strip().partition("\n")[0]
            raise DownloadError(
                f"{self.name} is no folder, and its {name} could not be fetched from the Hugging Face hub. "
                "Check the name, the network and any access token, or give a folder "
                f"({type(error).__name__}: {cause})"
            ) from error
        self.has_fetched = True
        return path

    def files(self, names: Iterable[str]) -> tuple[dict[str, Path], list[str]]:
        """The paths of the files that the model has, and the names that could not be asked for.

        The hub is not tried again after a failure, since each try may take long.
        """
        found: dict[str, Path | None] = {}
        unknown: list[str] = []
        for name in names:
            with suppress(DownloadError):
                if not unknown or self._local(name)[0]:
                    found[name] = self.file(name)
            if name not in found:
                unknown.append(name)
        return {name: path for name, path in found.items() if path}, unknown

    def needed(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise FileNotFoundError(errno.ENOENT, f"The model has no {name}", self.name)
        return path


class HeldSource(Source):
    """A source whose files have been read already, and are held in memory."""

    def __init__(self, name: str, contents: dict[str, bytes]) -> None:
        self.name = name
        self.folder = None
        self.has_fetched = False
        self._contents = contents

    def _local(self, name: str) -> tuple[bool, Path | None]:
        return True, HeldFile.of(self.name, name, self._contents.get(name))
