"""Where a model's files are: in a folder, or on the Hugging Face hub."""

from __future__ import annotations

import codecs
import errno
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from anyfloat.errors import DownloadError, FileFormatError, OperandError
from anyfloat.runtime import disk_cache

#: The longer marks come first, since they begin as the shorter do.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decoded(data: bytes, name: object) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with every line ending as "\\n"."""
    encoding = next((each for mark, each in _MARKS if data.startswith(mark)), None)
    if not encoding:  # Text has no null bytes, but for the high ones of UTF-16.
        even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
        encoding = "utf-8-sig" if not even + odd else "utf-16-le" if odd > even else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FileFormatError(f"{name} is not text in UTF-8 or UTF-16; convert it")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | os.PathLike[str]) -> str:
    return decoded(Path(path).read_bytes(), path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise FileFormatError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FileFormatError(f"{path} must hold a JSON object, and holds a {type(value).__name__}")
    return value


def _noted_absent(config: str, name: str, is_absent: bool) -> bool:
    """Whether the revision with this config is known to lack a file, which is noted if it `is_absent`.

    The hub's package keeps no such note of a mirror's answer, and without one the model needs a network.
    """
    with suppress(OSError, RuntimeError):  # no cache folder that can be written
        note = disk_cache.folder() / "absent-1" / disk_cache.key_for(config, name)
        if is_absent:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()
        return note.exists()
    return False


class Source:
    def __init__(self, name_or_folder: str | os.PathLike[str]) -> None:
        if not isinstance(name_or_folder, str | os.PathLike):
            raise OperandError(
                f"models.load: expected a hub name or a folder, got {type(name_or_folder).__name__}"
            )
        self.name, path = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
        # A model is saved with the files of its folder, perhaps from another working directory.
        self.folder = path.absolute() if self.name and path.is_dir() else None
        if self.folder:
            return
        if path.is_file():
            raise FileFormatError(
                f"models.load: {path} is a file; give the folder that has it and its config.json"
            )
        if not isinstance(name_or_folder, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise FileNotFoundError(errno.ENOENT, "No such folder", self.name)

    def file(self, name: str) -> Path | None:
        """None if the model has no such file. What has been downloaded once is used with no network."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        try:
            import huggingface_hub as hub
        except ImportError:
            raise DownloadError(
                f"{self.name} is no folder, and the hub needs a package: pip install 'anyfloat[models]'"
            ) from None
        try:
            if (known := hub.try_to_load_from_cache(self.name, name)) is not None:
                return Path(known) if isinstance(known, str) else None
            return Path(hub.hf_hub_download(self.name, name))
        except Exception as error:  # its transports raise errors of their own
            answers = (getattr(each, "response", None) for each in (error, error.__cause__))
            # Mirrors do not tell a missing file from a missing model, and every model has a config.
            is_absent = any(getattr(each, "status_code", None) == 404 for each in answers)
            if name != "config.json":
                config = hub.try_to_load_from_cache(self.name, "config.json")
                if (isinstance(config, str) and _noted_absent(config, name, is_absent)) or is_absent:
                    return None
            cause = str(error).strip().partition("\n")[0]
            raise DownloadError(
                f"{self.name} is no folder, and its {name} could not be fetched from the Hugging Face hub. "
                "Check the "
                f"name, the network and any access token, or give a folder ({type(error).__name__}: {cause})"
            ) from error

    def needed(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise FileNotFoundError(errno.ENOENT, f"The model has no {name}", self.name)
        return path
