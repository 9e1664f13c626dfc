"""Checks on what a file says. Nothing in a file is trusted before it has passed them."""

import json
import math
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from anyfloat.layout import Shape
from anyfloat.runtime.views import MAX_RANK

#: This is the limit of the safetensors format, which also bounds the time that parsing takes.
LONGEST_JSON = 100_000_000
#: Sizes and positions stay below this, so that their bit offsets fit in a signed 64-bit integer.
SIZE_LIMIT = 1 << 56

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 120
_repr.maxlevel = 2
#: This function writes a value from a file as one short line.
shown = _repr.repr


class Unreadable(Exception):
    """A file's problem, and the way out. `OpenFile.reading` adds the op and the path."""

    def __init__(self, problem: str, remedy: str = "Download or save it again") -> None:
        self.problem = problem
        self.remedy = remedy


@contextmanager
def about(name: str) -> Iterator[None]:
    """Say which tensor of a file a problem is in."""
    try:
        yield
    except Unreadable as error:
        raise Unreadable(f"in tensor {shown(name)}, {error.problem}", error.remedy) from None


def json_object(what: str, text: bytes | str) -> dict[str, Any]:
    """Parse an object in strict JSON: UTF-8, with no repeated key and no NaN."""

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


def is_unicode(text: str) -> bool:
    """Whether a text can be written as UTF-8, which half of a surrogate pair cannot."""
    return text.encode(errors="replace").decode() == text


def are_integers(given: Any) -> bool:
    """Whether a value is a list of integers. True and 1.0 do not count as integers."""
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
