"""The lines at which values leave a row's format."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType, FrameType
from typing import Any, Literal

from anyfloat.sweep.programs.lines import UserCode

#: These methods of a tensor give a truth value, an integer or text, so no float leaves by them.
_HARMLESS = frozenset(("__bool__", "__format__", "__index__", "__int__", "__repr__"))
#: These functions make text of what they are given.
_PRINTERS = frozenset(("print", "dumps"))
#: These log or save it. A function of such a name whose result is used is the user's own, and computes.
_LOGGERS = frozenset(
    "debug dump error info save savetxt savez savez_compressed warn warning write".split()  # noqa: SIM905
)
#: These give a tensor's values as Python's numbers.
_NUMBER_READERS = ("float", "complex", "item", "tolist")
#: A value only passes through these on its way out of the function.
_CONTAINERS = (ast.Tuple, ast.List, ast.Dict, ast.ListComp, ast.DictComp)

#: What becomes of a value. One that is observed is compared, formatted, dropped or appended to a list.
Fate = Literal["printed", "observed", "returned", "used"]


class Escapes:
    """A watcher for `interception.watching`, which notes the user's line for each value that leaves."""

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
        if user and self._is_only_shown(user, is_number=taker == "Python" and not package):
            return
        if package != "matplotlib":
            self.add(self._code.line(), package if package and x is not None else taker)

    def add(self, line: str, taker: str) -> None:
        self.takers.setdefault(line, taker)

    def _is_only_shown(self, frame: FrameType, *, is_number: bool) -> bool:
        """Whether what a frame reads is only printed, or as a number only compared, listed or returned."""
        name, fate = _fate(frame.f_code, frame.f_lasti)
        if fate != "printed" and not (is_number and name in _NUMBER_READERS):
            return False
        # A number that a helper returns is whatever its caller makes of it.
        while fate == "returned" and (caller := frame.f_back) and self._code.has_frame(caller):
            name, fate = _fate(caller.f_code, caller.f_lasti)
            if name != frame.f_code.co_name:  # the caller only handed it to other code, as a sort key is
                return True
            frame = caller
        return fate != "used"


@lru_cache(maxsize=1024)
def _fate(code: CodeType, instruction: int) -> tuple[str, Fate]:
    """The name of the function that an instruction calls, if any, and what becomes of its result."""
    path = _path_to(code, instruction)
    name = _name_of(path[-1]) if path else ""
    for outer, inner in pairwise(path):
        if _name_of(inner) in _PRINTERS or (_name_of(inner) in _LOGGERS and isinstance(outer, ast.Expr)):
            return name, "printed"
    parent = next((each for each in reversed(path[:-1]) if not isinstance(each, _CONTAINERS)), None)
    if isinstance(parent, ast.Compare | ast.FormattedValue | ast.Expr) or _name_of(parent) == "append":
        return name, "observed"
    return name, "returned" if isinstance(parent, ast.Return | ast.Lambda) else "used"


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
