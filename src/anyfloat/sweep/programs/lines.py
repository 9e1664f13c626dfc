"""Which code is the user's, and which line of it is running."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

from anyfloat.core import interception


@cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return ("<frozen", *(os.path.join(each, "") for each in folders))


def enter(function: Callable[[], Any]) -> Any:
    """Call the program. No frame outside this one is part of it."""
    return function()


class UserCode:
    """All that is not installed is the user's, and so is the package of the function that is swept."""

    def __init__(self, function: Any) -> None:
        package = str(getattr(function, "__module__", None) or "").partition(".")[0]
        is_library = package in ("anyfloat", "numpy", "scipy", "torch") or package in sys.stdlib_module_names
        self._package = None if is_library else package
        self._known: dict[CodeType, bool] = {}
        #: It stands for the ops that no line of the user's has called, as when an op itself is swept.
        self.whole = str(getattr(function, "__name__", type(function).__name__))

    def has_module(self, name: Any, file: str | None = None) -> bool:
        package = str(name).partition(".")[0]
        if package in ("anyfloat", "__main__", self._package):
            return package != "anyfloat"
        if file is None:
            file = getattr(sys.modules.get(name), "__file__", None)
        return (
            package not in sys.stdlib_module_names
            if file is None
            else not file.startswith(_library_folders())
        )

    def has_frame(self, frame: FrameType) -> bool:
        code = frame.f_code
        if (known := self._known.get(code)) is None:
            name = frame.f_globals.get("__name__")
            # Code that a library has generated, such as a named tuple's, has no file.
            file = None if code.co_filename == "<string>" and name in sys.modules else code.co_filename
            known = self._known[code] = self.has_module(name, file)
        return known

    def frame(self) -> FrameType | None:
        """The innermost frame of the user's."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not enter.__code__:
            if self.has_frame(frame):
                return frame
            frame = frame.f_back
        return None

    def line(self) -> str:
        """The line that is running, as "file:line"."""
        if origin := interception.origin():
            return origin.line or self.whole
        frame = self.frame()
        return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else self.whole
