"""A checkpoint in several safetensors files, with an index that says which holds each tensor."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from anyfloat.errors import ArgumentError, FileFormatError
from anyfloat.io import safetensors
from anyfloat.io.atomic import existing_mode, flush_names, replacing
from anyfloat.io.checks import LONGEST_JSON, Unreadable, json_object, shown
from anyfloat.io.contents import Value, spec_of
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile

SUFFIX = ".index.json"
#: As in huggingface_hub.
DEFAULT_BYTES = 5 * 10**9


def _places(file: OpenFile) -> dict[str, str]:
    if file.size > LONGEST_JSON:
        raise Unreadable(f"it has {file.size} bytes, and an index has at most {LONGEST_JSON}")
    places = json_object("the index", file.stream.read()).get("weight_map")
    if not isinstance(places, dict):
        raise Unreadable(f"weight_map must map tensors to files, and is {shown(places)}")
    for place in places.values():
        if not is_shard_name(place):
            raise Unreadable(
                f"it names the shard {shown(place)}",
                "A shard must be a .safetensors file in or below the index's folder",
            )
    return places


def read(index: OpenFile) -> dict[str, LazyTensor]:
    places, shards = _places(index), {}
    for place in dict.fromkeys(places.values()):
        shard = OpenFile(os.path.join(os.path.dirname(index.path), place), is_mapped=index.is_mapped)
        with shard.reading():
            shards[place] = safetensors.read(shard)
    for name, place in places.items():
        if name not in shards[place]:
            raise Unreadable(f"it places the tensor {shown(name)} in {shown(place)}, which does not have it")
    return {name: shards[place][name] for name, place in places.items()}


def is_shard_name(place: Any) -> bool:
    """By the rules of every system, so that an index means the same everywhere.

    Links are followed, since a Hugging Face cache is made of them.
    """
    if not isinstance(place, str) or not place.isprintable() or not place.lower().endswith(".safetensors"):
        return False
    parts = place.replace("\\", "/").split("/")
    return ":" not in place and all(part != ".." and 0 < len(part.encode()) <= 255 for part in parts)


def write(path: str, values: Mapping[str, Value], limit: int) -> None:
    """Replacing the index is the one step from the old checkpoint to the new.

    So no shard may be overwritten before it. Where the usual names are taken, the shards get passing ones.
    """
    folder, index = os.path.split(path)
    stem = re.sub(r"(\.safetensors)?\.index\.json$", "", index, flags=re.IGNORECASE)
    groups = _groups(values, limit)
    usual = [f"{stem}-{number + 1:05}-of-{len(groups):05}.safetensors" for number in range(len(groups))]
    passing = [f"{name.removesuffix('.safetensors')}.{os.urandom(4).hex()}.safetensors" for name in usual]
    if not all(map(is_shard_name, passing)):
        raise ArgumentError(
            f"save: an index cannot list shards named after {shown(index)}; use a plainer name"
        )
    mode = existing_mode(path)
    old = set() if mode is None else _listed(path, stem)
    # An old index may list a shard that is missing, and must not come to list a new one.
    is_taken = any(name in old or os.path.lexists(os.path.join(folder, name)) for name in usual)
    names = passing if is_taken else usual
    try:
        for name, group in zip(names, groups, strict=True):
            with replacing(os.path.join(folder, name)) as file:
                if mode is not None:
                    with suppress(OSError):  # some file systems have no permissions to set
                        os.chmod(file.name, mode)
                safetensors.write(file, group)
        _write_index(path, names, groups)
    except BaseException:
        _remove(folder, set(names) - _listed(path, stem))  # an interrupt may come after the step
        raise
    _remove(folder, old)
    if is_taken:
        _rename(path, stem, passing, usual, groups)


def _nbytes(value: Value) -> int:
    return sum(spec_of(value).plane_bytes)


def _groups(values: Mapping[str, Value], limit: int) -> list[dict[str, Value]]:
    """In order. A tensor over the limit has a shard to itself."""
    groups: list[dict[str, Value]] = []
    used = 0
    for name, value in values.items():
        if not groups or used + _nbytes(value) > limit:
            groups.append({})
            used = 0
        groups[-1][name] = value
        used += _nbytes(value)
    return groups


def _listed(path: str, stem: str) -> set[str]:
    """The shards that an index lists and that are named after it.

    Any other may belong to another checkpoint.
    """
    pattern = re.escape(stem) + r"-\d{5,}-of-\d{5,}(\.[0-9a-f]{8})?\.safetensors"
    try:
        file = OpenFile(path)
        with file.reading():
            return {place for place in _places(file).values() if re.fullmatch(pattern, place)}
    except (OSError, FileFormatError):
        return set()


def _write_index(path: str, names: list[str], groups: list[dict[str, Value]]) -> None:
    index = {
        "metadata": {"total_size": sum(_nbytes(value) for group in groups for value in group.values())},
        "weight_map": {tensor: name for name, group in zip(names, groups, strict=True) for tensor in group},
    }
    text = json.dumps(index, indent=2).encode() + b"\n"
    if len(text) > LONGEST_JSON:
        raise ArgumentError(
            f"save: the index would have {len(text)} bytes, and at most {LONGEST_JSON} are read; "
            "spread the tensors over several checkpoints"
        )
    flush_names(os.path.dirname(path))
    # Shards are found beside a link, so the file that it leads to would be left without its own.
    with replacing(path, follows_link=False) as file:
        file.write(text)
    flush_names(os.path.dirname(path))


def _rename(
    path: str, stem: str, passing: list[str], usual: list[str], groups: list[dict[str, Value]]
) -> None:
    """Each shard has both names while the index changes. Without hard links, the passing ones stay."""
    folder = os.path.dirname(path)
    _remove(folder, usual)
    with suppress(OSError):
        for source, target in zip(passing, usual, strict=True):
            os.link(os.path.join(folder, source), os.path.join(folder, target))
        _write_index(path, usual, groups)
    if listed := _listed(path, stem):
        _remove(folder, {*passing, *usual} - listed)


def _remove(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):  # a file too many does no harm
            os.unlink(os.path.join(folder, name))
