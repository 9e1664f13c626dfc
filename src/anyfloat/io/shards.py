"""A checkpoint in several safetensors files, with an index that says which holds each tensor."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from anyfloat.errors import FileFormatError
from anyfloat.io import safetensors
from anyfloat.io.checks import LONGEST_JSON, Unreadable, json_object, shown
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile

SUFFIX = ".index.json"
#: A file under another name is taken for an index if it has a weight_map so near its start.
_SNIFFED_BYTES = 4096


def _weight_map(file: OpenFile) -> dict[str, str]:
    if file.size > LONGEST_JSON:
        raise Unreadable(f"it has {file.size} bytes, and an index has at most {LONGEST_JSON}")
    weight_map = json_object("the index", file.stream.read()).get("weight_map")
    if not isinstance(weight_map, dict):
        raise Unreadable(f"weight_map must map tensors to files, and is {shown(weight_map)}")
    for shard_name in weight_map.values():
        if not is_shard_name(shard_name):
            raise Unreadable(
                f"it names the shard {shown(shard_name)}",
                "A shard must be a .safetensors file in or below the index's folder",
            )
    return weight_map


def read(index: OpenFile) -> dict[str, LazyTensor]:
    weight_map = _weight_map(index)
    shard_names = dict.fromkeys(weight_map.values())
    # A shard that stays open outlasts a save over it, but a process may have only so many files open.
    stay_open = sys.platform == "win32" or not 0 < os.sysconf("SC_OPEN_MAX") < 4 * len(shard_names)
    shards = {}
    for shard_name in shard_names:
        shard = OpenFile(os.path.join(os.path.dirname(index.path), shard_name), is_mapped=index.is_mapped)
        with shard.reading():
            shards[shard_name] = safetensors.read(shard)
        if not stay_open:
            shard.close_between_reads()
    for name, shard_name in weight_map.items():
        if name not in shards[shard_name]:
            raise Unreadable(
                f"it places the tensor {shown(name)} in {shown(shard_name)}, which does not have it"
            )
    return {name: shards[shard_name][name] for name, shard_name in weight_map.items()}


def is_shard_name(shard_name: Any) -> bool:
    """Whether an index may name this shard, by every system's rules so that it means the same everywhere.

    Links are followed, since a Hugging Face cache is made of them.
    """
    if (
        not isinstance(shard_name, str)
        or not shard_name.isprintable()
        or not shard_name.lower().endswith(".safetensors")
    ):
        return False
    parts = shard_name.replace("\\", "/").split("/")
    return ":" not in shard_name and all(part != ".." and 0 < len(part.encode()) <= 255 for part in parts)


def _stem(index: str) -> str:
    return re.sub(r"(\.safetensors)?\.index\.json$", "", index, flags=re.IGNORECASE)


def names_for(index: str, count: int, tag: str | None = None) -> list[str]:
    """The shards' names in the Hugging Face layout, for an index's name.

    A tag is eight hexadecimal digits.
    """
    ending = ".safetensors" if tag is None else f".{tag}.safetensors"
    return [f"{_stem(index)}-{number:05}-of-{count:05}{ending}" for number in range(1, count + 1)]


def own(index: Path) -> set[str]:
    """The shards that an index lists and that are named after it. Any other may be someone else's file."""
    pattern = re.escape(_stem(index.name)) + r"-\d{5,}-of-\d{5,}(\.[0-9a-f]{8})?\.safetensors"
    return {shard_name for shard_name in _listed(index) if re.fullmatch(pattern, shard_name)}


def unlisted(folder: Path, names: Iterable[str], but_for: str | None = None) -> list[str]:
    """The names that no index in a folder leads to, even by a link. The index `but_for` does not count."""
    indexes = [name for name in os.listdir(folder) if name != but_for]
    listed = {
        os.path.realpath(folder / shard_name) for name in indexes for shard_name in _listed(folder / name)
    }
    return [name for name in names if os.path.realpath(folder / name) not in listed]


def _listed(path: Path) -> set[str]:
    """The shards of a file that may be an index, whatever it has been renamed to."""
    if not os.path.isfile(path):
        return set()
    try:
        file = OpenFile(str(path))
        if SUFFIX not in path.name.lower() and b"weight_map" not in file.stream.read(_SNIFFED_BYTES):
            return set()
        file.stream.seek(0)
        with file.reading():
            return set(_weight_map(file).values())
    except (FileNotFoundError, PermissionError, FileFormatError):
        return set()
