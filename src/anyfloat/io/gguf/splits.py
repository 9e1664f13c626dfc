"""Opening a whole model, which is one file or several that llama-gguf-split has made."""

import errno
import os
import re
from typing import Any, NamedTuple

from anyfloat.io.checks import Unreadable
from anyfloat.io.gguf.reading import Part, joined, read_part
from anyfloat.io.lazy import LazyTensor
from anyfloat.io.opened import OpenFile

_NUMBERED = re.compile(r"(.*)-\d{5}-of-\d{5}(\.gguf)", re.DOTALL | re.IGNORECASE)
#: Files beyond this many are open only while they are read.
_MOST_OPEN = 16


class Whole(NamedTuple):
    #: The metadata of the first file. The others have only their place in the split.
    metadata: dict[str, Any]
    tensors: dict[str, LazyTensor]
    #: This changes when any of the files is replaced or written to.
    edition: list[tuple[int, int]]


def open_whole(path: str, *, with_metadata: bool) -> Whole:
    """Open a model by any one of its files."""
    given = OpenFile(path)
    with given.reading():
        own = read_part(given, with_metadata=with_metadata)
        paths = _paths(path, own.split_number("count"))
    parts = []
    edition = []
    for number, each in enumerate(paths):
        file = given if each == path else _opened(each, number, len(paths))
        with file.reading():
            keeps_all = with_metadata and not number
            part = own if file is given else read_part(file, with_metadata=keeps_all)
            if len(paths) > 1:
                _check_place(part, number, own)
        status = os.fstat(file.stream.fileno())
        edition.append((status.st_ino, status.st_mtime_ns))
        parts.append(part)
        if number >= _MOST_OPEN and file is not given:
            file.close_between_reads()
    with given.reading():
        count = sum(len(each.tensors) for each in parts)
        if len(paths) > 1 and count != (expected := own.split_number("tensors.count")):
            raise Unreadable(f"its {len(paths)} files have {count} tensors, and should have {expected}")
        return Whole(parts[0].metadata, joined(parts, is_whole=True), edition)


def _paths(path: str, count: int) -> list[str]:
    if count <= 1:
        return [path]
    match = _NUMBERED.fullmatch(path)
    if match and count < 100_000:
        paths = [f"{match[1]}-{number:05}-of-{count:05}{match[2]}" for number in range(1, count + 1)]
        if path in paths:
            return paths
    raise Unreadable(
        f"it is one of {count} files, and its name does not lead to the others",
        f"Give them names such as model-00001-of-{count:05}.gguf",
    )


def _opened(path: str, number: int, count: int) -> OpenFile:
    try:
        return OpenFile(path)
    except FileNotFoundError:
        text = f"Part {number + 1} of the {count} of a split model is missing"
        raise FileNotFoundError(errno.ENOENT, text, path) from None


def _check_place(part: Part, number: int, other: Part) -> None:
    is_akin = all(part.split_number(name) == other.split_number(name) for name in ("count", "tensors.count"))
    if not is_akin or part.split_number("no") != number:
        raise Unreadable(
            f"its metadata says that it is not part {number + 1} of this model",
            "Download all the parts again, under their own names",
        )
