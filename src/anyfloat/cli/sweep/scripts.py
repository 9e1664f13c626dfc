"""`file.py:function`: running the user's file, and finding the function's inputs."""

import inspect
import io
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from anyfloat.cli.sweep.outlines import Script
from anyfloat.cli.sweep.whole_scripts import sweep_whole_script
from anyfloat.errors import ArgumentError, Error
from anyfloat.sweep.dispatch import is_module, parameters, required_parameters, sweep_call
from anyfloat.sweep.libraries import is_swept
from anyfloat.sweep.report import Report
from anyfloat.sweep.request import THE_DEVICE, THE_FORMAT, Request
from anyfloat.sweep.trials import reason, same_seed
from anyfloat.transforms import pytree

Function = Callable[..., Any]
Call = tuple[Function, tuple[Any, ...], dict[str, Any]]

_PROVIDERS = ("inputs", "make_inputs", "get_inputs", "example_inputs", "sweep_inputs", "INPUTS")
_FORMAT_NAMES = ("dtype", "format", "fmt")
#: The script runs under this name. The file's own could hide a module of that name, and it is not `__main__`.
_MODULE_NAME = "__anyfloat_sweep__"


class ScriptError(Error):
    """The user's file raised."""


def sweep_script(path: Path, name: str, words: Sequence[str], request: Request) -> Report:
    """Sweep a function or a module of a file, or else all of the file. `words` are its own arguments."""
    source = path.read_bytes()
    with _errors_at(path):
        code = compile(source, str(path), "exec", dont_inherit=True)
        script = Script(path, source)
    variable = "" if name in script.procedures else name
    with _as_script(path, words) as module, same_seed():
        if variable:
            with _errors_at(path), _quiet_if(name in script.variables):
                exec(code, vars(module))
        if not variable or (name in script.variables and not callable(vars(module).get(name))):
            with _errors_at(path):
                return sweep_whole_script(script, variable, request)
        function, arguments, keywords = _call_of(path, module, name)
        hint = ""
        if len(arguments) == 1 and arguments[0] is THE_FORMAT:
            hint = f" ({name} was given a format; if it takes a tensor, {_how_to_provide(function)})"
        with _errors_at(path, hint):
            return sweep_call(f"{path.name}:{name}", function, arguments, keywords, request)


def _quiet_if(is_quiet: bool) -> AbstractContextManager[object]:
    return redirect_stdout(io.StringIO()) if is_quiet else nullcontext()


@contextmanager
def _as_script(path: Path, words: Sequence[str]) -> Iterator[types.ModuleType]:
    """Give the file what `python file.py` would: its neighbours to import, and its arguments."""
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    before = sys.argv, sys.path[:]
    sys.argv = [str(path), *words]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        yield module
    finally:
        sys.argv, sys.path[:] = before
        del sys.modules[_MODULE_NAME]


@contextmanager
def _errors_at(path: Path, hint: str = "") -> Iterator[None]:
    """In place of a traceback, report the last line of the user's file that an exception passed."""
    try:
        yield
    except (BrokenPipeError, ScriptError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ScriptError(f"{place}: {reason(error)}{hint}") from error


def _call_of(path: Path, module: types.ModuleType, name: str) -> Call:
    names = vars(module)
    function = names.get(name)
    if not callable(function):
        defined = [key for key, value in names.items() if callable(value) and _is_defined_here(value)]
        raise ArgumentError(
            f"sweep: {path} has no function {name!r}; the file defines {', '.join(defined) or 'none'}"
        )
    with _errors_at(path):
        call = _with_inputs(function.forward if is_module(function) else function, name, names)
        if is_module(function):
            call = call and (function, *call[1:])
        elif call is None and not required_parameters(function):
            call = _returned_call(function()) or (function, (), {})
    if call is None:
        raise ArgumentError(f"sweep: cannot tell what to cast for {name}; {_how_to_provide(function)}")
    return call


def _is_defined_here(value: Any) -> bool:
    return getattr(value, "__module__", None) == _MODULE_NAME


def _with_inputs(function: Function, name: str, names: dict[str, Any]) -> Call | None:
    declared = parameters(function)
    for_format = [key for key in declared if key in _FORMAT_NAMES and not _is_foreign_dtype(declared[key])]
    keywords = dict.fromkeys(for_format, THE_FORMAT)
    keywords |= {"device": THE_DEVICE} if "device" in declared else {}
    required = [key for key in required_parameters(function) if key not in keywords]
    own = f"{name}_inputs"
    # A function that needs no inputs leaves the file's general ones to its neighbours.
    takes_inputs = bool(required) or _takes_any_number(function)
    candidates = (own, *_PROVIDERS) if takes_inputs else (own,)
    provider = next((key for key in candidates if key in names and key != name), None)
    arguments: tuple[Any, ...] = ()
    if provider:
        given = names[provider]() if callable(names[provider]) else names[provider]
        if isinstance(given, dict) and given.keys() <= declared.keys():
            keywords |= given
        else:
            is_many = isinstance(given, tuple) or (isinstance(given, list) and len(required) != 1)
            rest = list(given) if is_many else [given]
            keywords |= dict(zip((key for key in declared if key not in keywords), rest, strict=False))
            if len(keywords) < len(rest) + len(for_format):
                return function, tuple(rest), {}  # more than there are names for: *args, or a mistake
    elif (
        required and all(key in names for key in required) and any(_has_swept(names[key]) for key in required)
    ):
        keywords |= {key: names[key] for key in required}
    elif len(required) == 1 and not keywords and not any(map(_has_swept, declared.values())):
        return function, (THE_FORMAT,), {}
    elif required:
        return None
    keywords = {key: default for key, default in declared.items() if _has_swept(default)} | keywords
    # By position as far as possible, which also suits parameters that cannot be named.
    for key in _positional(function):
        if key not in keywords:
            break
        arguments += (keywords.pop(key),)
    return (function, arguments, keywords) if arguments or keywords else None


def _is_foreign_dtype(default: Any) -> bool:
    """Whether a parameter's default shows that it goes to NumPy or PyTorch, which cannot take our formats."""
    is_type = isinstance(default, type) and issubclass(default, np.generic | float | complex)
    return is_type or isinstance(default, np.dtype) or type(default).__module__ == "torch"


def _kinds(function: Function) -> dict[str, Any]:
    try:
        return {key: each.kind for key, each in inspect.signature(function).parameters.items()}
    except (TypeError, ValueError):
        return {"args": inspect.Parameter.VAR_POSITIONAL}


def _takes_any_number(function: Function) -> bool:
    return inspect.Parameter.VAR_POSITIONAL in _kinds(function).values()


def _positional(function: Function) -> list[str]:
    return [key for key, kind in _kinds(function).items() if kind < inspect.Parameter.VAR_POSITIONAL]


def _has_swept(value: Any) -> bool:
    return any(map(is_swept, pytree.leaves(value)))


def _returned_call(returned: Any) -> Call | None:
    """The call that a function has returned as `fn, args` or `fn, x, y`, if it has."""
    if not isinstance(returned, tuple | list) or len(returned) < 2 or not callable(returned[0]):
        return None
    function, *rest = returned
    is_packed = len(rest) == 1 and isinstance(rest[0], tuple | list)
    return function, tuple(rest[0] if is_packed else rest), {}


def _how_to_provide(function: Function) -> str:
    wanted = [key for key in required_parameters(function) if key not in _FORMAT_NAMES]
    if not required_parameters(function):
        return "let it take the format, as in `def work(dtype): ...`, or end it with `return fn, (x, y)`"
    return f"add `def inputs(): return {', '.join(wanted or ['x'])}` to the file, with example tensors"
