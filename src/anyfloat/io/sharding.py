"""Saving a checkpoint as shards with an index."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from anyfloat.errors import ArgumentError
from anyfloat.io import commits, safetensors, shards
from anyfloat.io.checks import LONGEST_JSON, shown
from anyfloat.io.contents import Value, spec_of
from anyfloat.io.staging import Stage, existing_mode, staging

#: A shard's default size is that of huggingface_hub.
DEFAULT_BYTES = 5 * 10**9
#: The tensors of each shard, with their sizes in bytes.
_Groups = list[dict[str, int]]


def write(path: str, values: Mapping[str, Value], limit: int, is_plain: bool) -> None:
    """Write shards of up to `limit` bytes, and their index.

    Replacing the index is the one step from the old checkpoint to the new, so no shard may be overwritten
    before it. Where the usual names are taken, the shards get tagged ones. An index that is a link is not
    followed, since shards are found beside the link.
    """
    index = Path(path).absolute()
    groups = _groups(values, limit)
    usual = shards.names_for(index.name, len(groups))
    tagged = shards.names_for(index.name, len(groups), os.urandom(4).hex())
    if not all(map(shards.is_shard_name, tagged)):
        raise ArgumentError(
            f"save: an index cannot list shards named after {shown(index.name)}; use a plainer name"
        )
    mode = existing_mode(path)
    with staging(index.parent, path) as stage:
        for name, group in zip(tagged, groups, strict=True):
            with stage.open(name, mode) as file:
                safetensors.write(file, {each: values[each] for each in group}, is_plain)
        stage.take_turn(index.name)
        if _are_free(index.parent, usual):
            for source, target in zip(tagged, usual, strict=True):
                os.replace(stage.new / source, stage.new / target)
            _commit(stage, index, mode, usual, groups)
            return
        _commit(stage, index, mode, tagged, groups)
    # The old shards have gone, so their names may be free. Without hard links, the tagged ones stay.
    with suppress(OSError), staging(index.parent, path) as stage:
        stage.take_turn(index.name)
        if shards.own(index) == set(tagged) and _are_free(index.parent, usual):
            for source, target in zip(tagged, usual, strict=True):
                os.link(index.parent / source, stage.new / target)
            _commit(stage, index, mode, usual, groups)


def _groups(values: Mapping[str, Value], limit: int) -> _Groups:
    """Deal the tensors into shards, in order. A tensor over the limit has a shard to itself."""
    groups: _Groups = []
    used = 0
    for name, value in values.items():
        nbytes = sum(spec_of(value).plane_bytes)
        if not groups or used + nbytes > limit:
            groups.append({})
            used = 0
        groups[-1][name] = nbytes
        used += nbytes
    return groups


def _are_free(folder: Path, names: list[str]) -> bool:
    """Whether no file has these names and no index lists them.

    An index may list a shard that is missing, and must not come to list a new one.
    """
    return (
        not any(os.path.lexists(folder / name) for name in names) and shards.unlisted(folder, names) == names
    )


def _commit(stage: Stage, index: Path, mode: int | None, names: list[str], groups: _Groups) -> None:
    content = {
        "metadata": {"total_size": sum(sum(group.values()) for group in groups)},
        "weight_map": {tensor: name for name, group in zip(names, groups, strict=True) for tensor in group},
    }
    text = json.dumps(content, indent=2).encode() + b"\n"
    if len(text) > LONGEST_JSON:
        raise ArgumentError(
            f"save: the index would have {len(text)} bytes, and at most {LONGEST_JSON} are read; "
            "spread the tensors over several checkpoints"
        )
    with stage.open(index.name, mode) as file:
        file.write(text)
    commits.in_order(stage.path, index.name, shards.own(index))
