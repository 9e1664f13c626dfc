"""What a function's code can get at, read from its instructions."""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import NamedTuple

#: A variable, and then the attributes that are taken of it at once, as in `np.random.rand`.
Path = tuple[str, ...]

_GLOBAL_OPS = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_OPS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}


class Uses(NamedTuple):
    """The uses of a function and of all that are defined inside it, whether or not their lines run."""

    globals: set[Path]
    cells: set[Path]
    #: Every name that may be an attribute's.
    names: set[str]
    imports: set[str]
    #: Whether it has a `try` statement.
    has_handlers: bool
    #: Whether it matches a class pattern, which reads attributes that it does not name.
    has_patterns: bool


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested(each)


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    codes = list(nested(code))
    instructions = [each for part in codes for each in dis.get_instructions(part)]
    instructions = [each for each in instructions if each.opname != "EXTENDED_ARG"]

    def paths(ops: set[str]) -> Iterator[Path]:
        for number, each in enumerate(instructions):
            if each.opname in ops:
                following = map(instructions.__getitem__, range(number + 1, len(instructions)))
                attributes = takewhile(lambda later: later.opname in _ATTRIBUTE_OPS, following)
                yield (each.argval, *[later.argval for later in attributes])

    templates = [each for part in codes for each in part.co_consts if isinstance(each, str) and "{" in each]
    fields = [name for each in templates for name in re.findall(r"\.(\w+)", each)]  # as in "{0.scale}"
    ops = [each.opname for each in instructions]
    return Uses(
        set(paths(_GLOBAL_OPS)),
        set(paths(_CELL_OPS)),
        {*fields, *(name for part in codes for name in part.co_names)},
        {each.argval for each in instructions if each.opname == "IMPORT_NAME"},
        any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairwise(ops)),
        "MATCH_CLASS" in ops,
    )
