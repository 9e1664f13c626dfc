"""Writes docs/api.md, which a test holds the package to: `python -m tools.api_reference`."""

import importlib
import inspect
import re
from pathlib import Path

import anyfloat as af
from anyfloat.formats import Format

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = "linalg fft lib.stride_tricks random memory autograd nn nn.functional nn.init nn.utils"
MODULES += " optim optim.lr_scheduler models distributed"
HEADING = """# API reference

Every public name, with its signature. `help()` on one gives its description and an example.
All else is private, and may change, but for what [sweep.md](sweep.md) and [pytorch.md](pytorch.md) show.
"""


def _signature(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    text = str(inspect.Signature([each for each in shown if not each.name.startswith("_")]))
    return re.sub(r"<[^<>]*>", "...", text)


def _members(kind):
    """Those that it does not have from a public class."""
    public = (af.Tensor, af.nn.Module, af.optim.Optimizer, af.optim.lr_scheduler.LRScheduler, af.models.Model)
    inherited = {name for base in public if base is not kind and issubclass(kind, base) for name in dir(base)}
    ours = (vars(base) for base in kind.__mro__ if base.__module__.startswith("anyfloat"))
    for name in sorted({name for each in ours for name in each if name[0] != "_"} - inherited):
        member = inspect.getattr_static(kind, name)
        if isinstance(member, staticmethod | classmethod) or inspect.isfunction(member):
            yield f"    .{name}{_signature(getattr(kind, name))}"
        else:
            yield f"    .{name}"


def _entries(module):
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if inspect.isclass(value) and issubclass(value, BaseException):
            yield f"{name}: {', '.join(each.__name__ for each in value.__bases__)}"
        elif inspect.isclass(value):
            yield name + _signature(value)
            yield from _members(value)
        elif not inspect.ismodule(value):
            yield name + (_signature(value) if callable(value) and not isinstance(value, Format) else "")


def page():
    names = ["anyfloat", *(f"anyfloat.{each}" for each in MODULES.split())]
    sections = ((name, "\n".join(_entries(importlib.import_module(name)))) for name in names)
    return HEADING + "".join(f"\n## {name}\n\n```text\n{text}\n```\n" for name, text in sections)


if __name__ == "__main__":
    PAGE.write_text(page())
