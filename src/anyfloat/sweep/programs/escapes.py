"""The lines at which values leave a row's format."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from anyfloat.sweep.programs.lines import UserCode

#: These methods of a tensor give a truth value, an integer or text, so no float leaves by them.
_HARMLESS = frozenset(("__bool__", "__format__", "__index__", "__int__", "__repr__"))
#: These functions print, log or save what they are given.
_PRINTERS = frozenset(
    (
        "print",
        "debug",
        "info",
        "warning",
        "warn",
        "error",
        "write",
        "save",
        "savetxt",
        "savez",
        "savez_compressed",
        "dump",
        "dumps",
    )
)
#: A value only passes through these on its way out of the function.
_CONTAINERS = (ast.Tuple, ast.List, ast.Dict, ast.ListComp, ast.DictComp)


class Escapes:
    """A watcher for `interception.watching`."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        #: What took the values at each line.
        self.takers: dict[str, str] = {}

    def __call__(self, x: Any, taker: str) -> None:
        if x is not None and x.dtype.kind not in "fc":
            return
        user = self._code.frame()
        package = ""
        frame: FrameType | None = sys._getframe(1)
        while frame and user and frame is not user:
            if frame.f_code.co_name in _HARMLESS:
                return
            outer = str(frame.f_globals.get("__name__")).partition(".")[0]
            package = package if outer in ("anyfloat", "numpy") else outer
            frame = frame.f_back
        if user and _is_only_shown(user.f_code, user.f_lasti, is_number=taker == "Python" and not package):
            return
        if package != "matplotlib":
            self.add(self._code.line(), package if package and x is not None else taker)

    def add(self, line: str, taker: str) -> None:
        self.takers.setdefault(line, taker)


@lru_cache(maxsize=1024)
def _is_only_shown(code: CodeType, instruction: int, *, is_number: bool) -> bool:
    """Whether what an instruction reads is only printed, or as a number is only compared or returned."""
    path = _path_to(code, instruction)
    if any(isinstance(each, ast.Call) and _name_of(each) in _PRINTERS for each in path):
        return True
    if not is_number or not path or _name_of(path[-1]) not in ("float", "complex", "item", "tolist"):
        return False
    parent = next((each for each in reversed(path[:-1]) if not isinstance(each, _CONTAINERS)), None)
    if isinstance(parent, ast.Compare) or _name_of(parent) == "append":
        return True
    return isinstance(parent, ast.Return | ast.Lambda)


def _name_of(node: ast.AST | None) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _path_to(code: CodeType, instruction: int) -> list[ast.AST]:
    """The nodes around an instruction, from the outermost in. There are none if the source is not at hand."""
    first, last, start, end = next(islice(code.co_positions(), instruction // 2, None))
    node = _parsed("".join(linecache.getlines(code.co_filename)))
    path = list[ast.AST]()

    def contains(each: Any) -> bool:
        if not hasattr(each, "end_col_offset"):  # such as a comprehension, whose children have positions
            return any(map(contains, ast.iter_child_nodes(each)))
        return (each.lineno, each.col_offset) <= (first, start) and (last, end) <= (
            each.end_lineno,
            each.end_col_offset,
        )

    while node and start is not None:
        if node := next(filter(contains, ast.iter_child_nodes(node)), None):
            path.append(node)
    return path


@lru_cache(maxsize=16)
def _parsed(source: str) -> ast.AST | None:
    try:
        return ast.parse(source)
    except SyntaxError:
        return None
