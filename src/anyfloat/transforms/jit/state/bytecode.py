"""What a function's code can get at, read from its instructions."""

import dis
import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType, MappingProxyType
from typing import NamedTuple

#: A variable, and then the attributes that are taken of it at once, as in `np.random.rand`.
Path = tuple[str, ...]

_GLOBAL_OPS = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_OPS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_WRITING_OPS = {
    f"{verb}_{target}" for verb in ("STORE", "DELETE") for target in ("ATTR", "GLOBAL", "SUBSCR", "SLICE")
}
_WRITING_NAMES = {
    *(name for kind in (list, set, deque, OrderedDict) for name in dir(kind)),
    *("setattr", "delattr", "fill", "put", "copyto"),
} - {*dir(tuple), *dir(frozenset), *dir(MappingProxyType)} | {"__setattr__", "__delattr__"}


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
    #: Whether it stores into anything but its own variables, or names a method that changes a container.
    may_write: bool


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested(each)


def _writes_outer(instruction: dis.Instruction, code: CodeType) -> bool:
    """Whether it assigns to a `nonlocal` variable, or is an operator such as `+=`, which a list obeys."""
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr.endswith("=")
    return instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars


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
    names = {*fields, *(name for part in codes for name in part.co_names)}
    ops = [each.opname for each in instructions]
    return Uses(
        set(paths(_GLOBAL_OPS)),
        set(paths(_CELL_OPS)),
        names,
        {each.argval for each in instructions if each.opname == "IMPORT_NAME"},
        any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairwise(ops)),
        "MATCH_CLASS" in ops,
        not (_WRITING_OPS.isdisjoint(ops) and _WRITING_NAMES.isdisjoint(names))
        or any(_writes_outer(each, code) for each in instructions),
    )
