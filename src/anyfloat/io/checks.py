"""Checks on what a file says. Nothing in a file is trusted before it has passed them."""

import json
import math
import os
import re
import reprlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NoReturn

from anyfloat.errors import FileFormatError
from anyfloat.layout import Shape
from anyfloat.runtime.views import MAX_RANK

#: The limit of the safetensors format, which also bounds the time that parsing takes.
LONGEST_JSON = 100_000_000
#: Sizes and positions stay below this, so that their bit offsets fit in a signed 64-bit integer.
SIZE_LIMIT = 1 << 56
_LFS_POINTER = b"version https://git-lfs"

#: A pickle of protocol 2 to 5, or the zip file of torch.save. A safetensors file may begin with the same two
#: bytes, but has a brace after its length.
_PICKLE = re.compile(rb"\x80[\x02-\x05](?!.{6}\{)|PK\x03\x04.{26}[^/]*/data\.pkl", re.DOTALL)
_PICKLED = (
    "it is a pickle, which could run any code, so anyfloat never opens one. "
    "If you trust it, load it with the library that wrote it and save it as .safetensors"
)

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 120
_repr.maxlevel = 2
#: A value from a file as one short line.
shown = _repr.repr


class Unreadable(Exception):
    """What is wrong with a file, and the way out. `reading` adds the op and the path."""

    def __init__(self, problem: str, remedy: str = "Download or save it again") -> None:
        self.problem, self.remedy = problem, remedy


@contextmanager
def reading(path: str) -> Iterator[tuple[BinaryIO, int]]:
    """An open file and its size."""
    start = b""
    try:
        mode = os.stat(path).st_mode  # before opening, since a pipe would wait for a writer
        if not stat.S_ISREG(mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
            raise Unreadable(f"it is {kind}", "Give the path of a file, such as model.safetensors")
        with open(path, "rb") as file:
            start = file.read(512)
            if not start:
                raise Unreadable("it is empty")
            if start.startswith(_LFS_POINTER):
                raise Unreadable("it is a git-lfs pointer", "Run `git lfs pull` to get the file itself")
            file.seek(0)
            yield file, os.fstat(file.fileno()).st_size
    except Unreadable as error:
        cause = _PICKLED if _PICKLE.match(start) else f"{error.problem}. {error.remedy}"
        raise FileFormatError(f"load: cannot read {path!r}: {cause}") from None


@contextmanager
def about(name: str) -> Iterator[None]:
    """Say which tensor of a file a problem is in."""
    try:
        yield
    except Unreadable as error:
        raise Unreadable(f"in tensor {shown(name)}, {error.problem}", error.remedy) from None


def json_object(what: str, text: bytes | str) -> dict[str, Any]:
    """Strict JSON: UTF-8, with no repeated key and no NaN."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise Unreadable(f"{what} has the key {shown(key)} twice")
            key.encode()  # an escape can spell half of a surrogate pair
            result[key] = value
        return result

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"found {constant}")

    try:
        decoded = text.decode() if isinstance(text, bytes) else text
        value = json.loads(decoded, object_pairs_hook=unique, parse_constant=refuse)
    except UnicodeError:
        raise Unreadable(f"{what} is not valid UTF-8") from None
    except ValueError as error:
        raise Unreadable(f"{what} is not valid JSON ({error})") from None
    except RecursionError:
        raise Unreadable(f"{what} is nested too deeply") from None
    if not isinstance(value, dict):
        raise Unreadable(f"{what} is not a JSON object")
    return value


def are_integers(given: Any) -> bool:
    """Whether it is a list of integers. True and 1.0 are none."""
    return isinstance(given, list | tuple) and all(type(each) is int for each in given)


def checked_shape(given: Any) -> Shape:
    if isinstance(given, list | tuple) and len(given) > MAX_RANK:
        raise Unreadable(f"the shape has {len(given)} axes, and a tensor has at most {MAX_RANK}")
    if not are_integers(given) or any(size < 0 for size in given):
        raise Unreadable(f"the shape {shown(given)} is not a list of sizes")
    # An empty tensor needs no bytes, but its strides must not overflow either.
    if math.prod(min(size, SIZE_LIMIT) for size in given if size) >= SIZE_LIMIT:
        raise Unreadable("the shape is too large for any tensor")
    return tuple(given)
