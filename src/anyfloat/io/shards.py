"""A checkpoint in several safetensors files, with an index that says which holds each tensor."""

import os
from typing import Any, BinaryIO

from anyfloat.core.tensor import Tensor
from anyfloat.io import safetensors
from anyfloat.io.checks import LONGEST_JSON, Unreadable, json_object, reading, shown


def read(file: BinaryIO, size: int, folder: str) -> dict[str, Tensor]:
    if size > LONGEST_JSON:
        raise Unreadable(f"it has {size} bytes, and an index has at most {LONGEST_JSON}")
    places = json_object("the index", file.read()).get("weight_map")
    if not isinstance(places, dict):
        raise Unreadable(f"weight_map must map tensors to files, and is {shown(places)}")
    for place in places.values():
        if not _is_shard_name(place):
            raise Unreadable(
                f"it names the shard {shown(place)}",
                "A shard must be a .safetensors file in or below the index's folder",
            )
    shards = {}
    for place in dict.fromkeys(places.values()):
        with reading(os.path.join(folder, place)) as (shard, shard_size):
            shards[place] = safetensors.read(shard, shard_size)
    for name, place in places.items():
        if name not in shards[place]:
            raise Unreadable(f"it places the tensor {shown(name)} in {shown(place)}, which does not have it")
    return {name: shards[place][name] for name, place in places.items()}


def _is_shard_name(place: Any) -> bool:
    """By the rules of every system, so that an index means the same everywhere.

    Links are followed, since a Hugging Face cache is made of them.
    """
    if not isinstance(place, str) or not place.isprintable() or not place.lower().endswith(".safetensors"):
        return False
    parts = place.replace("\\", "/").split("/")
    return ":" not in place and all(part != ".." and 0 < len(part.encode()) <= 255 for part in parts)
