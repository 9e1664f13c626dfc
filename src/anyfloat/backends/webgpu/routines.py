"""The WGSL routines in `library/`, of which a shader gets those that it calls."""

import re
from functools import cache
from importlib import resources

from anyfloat.ir import Target

_NAME = re.compile(r"\b\w+(?=\(|\s*[{,)])")
_DEFINITION = re.compile(r"^(?:fn|struct) (\w+).*?^}", re.MULTILINE | re.DOTALL)


@cache
def _library(has_int64: bool, has_float64: bool) -> dict[str, str]:
    """The source of each routine, by name. Later files replace routines of earlier ones."""
    names = ["words", "float32", "float64"]
    if has_int64:
        names.append("native_int64")
    if has_float64:
        names.append("native_float64")
    folder = resources.files(__package__) / "library"
    texts = (re.sub(r" *//.*", "", (folder / f"{name}.wgsl").read_text("utf-8")) for name in names)
    return {match[1]: match[0] for text in texts for match in _DEFINITION.finditer(text)}


def routines_for(body: str, target: Target) -> list[str]:
    library = _library(target.has("int64"), target.has("float64"))
    found: dict[str, str] = {}
    pending = [body]
    while pending:
        for name in dict.fromkeys(_NAME.findall(pending.pop())):
            if name in library and name not in found:
                pending.append(found.setdefault(name, library[name]))
    return list(found.values())
