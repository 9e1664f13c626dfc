"""`anyfloat sweep file.py`: a script that has no function to name, run from its first line to its last."""

import builtins
import dis
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from types import ModuleType
from typing import Any

from anyfloat.cli.sweep.outlines import KEPT_LOCALS, Script
from anyfloat.errors import ArgumentError
from anyfloat.sweep.dispatch import sweep_call
from anyfloat.sweep.libraries import is_swept
from anyfloat.sweep.programs.stand_ins import stand_in_for
from anyfloat.sweep.report import Report
from anyfloat.sweep.request import Request


def _import(*arguments: Any, **keywords: Any) -> Any:
    module = builtins.__import__(*arguments, **keywords)
    return stand_in_for(module) or module


#: With these, the script's `import numpy` gives what a function's globals get in a sweep.
_BUILTINS = vars(builtins) | {"__import__": _import}


def sweep_whole_script(script: Script, variable: str, request: Request) -> Report:
    """The result is one of its variables, or all the float arrays that its top level and its `main` leave."""
    path = script.path
    code = script.code

    def run() -> dict[str, Any]:
        module = ModuleType("__main__")
        kept: dict[str, Any] = {}
        vars(module).update({KEPT_LOCALS: kept}, __file__=str(path), __builtins__=_BUILTINS)
        command = sys.modules["__main__"]
        try:
            sys.modules["__main__"] = module  # where pickle looks for the script's functions
            with redirect_stdout(io.StringIO()):
                exec(code, vars(module))
        except SystemExit as end:
            if end.code:
                raise
        finally:
            sys.modules["__main__"] = command
        return vars(module) | kept

    with _without_windows():
        found = run()
        judged = [variable] if variable else [name for name, value in found.items() if is_swept(value)]
        functions = [name for name, value in found.items() if _is_own_function(value)]
        loaded = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_NAME"}
        if not variable and functions and loaded.isdisjoint(functions):  # it only defines them
            judged = []
        if not judged or not found.keys() >= set(judged):
            what = f"no variable {variable!r}" if variable else "no array at its top level or in its main()"
            raise ArgumentError(
                f"sweep: {path} leaves {what}; name a function, as in {path}:function; the file defines "
                f"{', '.join(functions) or 'none'}"
            )
        del found

        def results() -> dict[str, Any]:
            names = run()
            return {each: names[each] for each in judged}

        request = replace(request, judges_worst=len(judged) > 1)
        try:
            return sweep_call(f"{path.name}, judged by {', '.join(judged)}", results, (), {}, request)
        finally:
            run()  # so that any files that it writes are not those of the last format


def _is_own_function(value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", None) == "__main__"


@contextmanager
def _without_windows() -> Iterator[None]:
    """A script that shows a plot would wait for its window to be closed."""
    before = os.environ.get("MPLBACKEND")
    os.environ["MPLBACKEND"] = "agg"
    try:
        yield
    finally:
        if before is None:
            del os.environ["MPLBACKEND"]
        else:
            os.environ["MPLBACKEND"] = before
