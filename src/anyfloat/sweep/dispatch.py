"""`sweep`: a function or a module in each format."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from anyfloat.core import interception
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import FormatLike
from anyfloat.process.interrupts import loaded
from anyfloat.sweep.entries import Entries, read_format
from anyfloat.sweep.request import THE_FORMAT, Request, checked_limits

if TYPE_CHECKING:
    from anyfloat.sweep.report import Report


def sweep(
    fn: Callable[..., Any],
    *args: Any,
    formats: Entries = None,
    compute: FormatLike | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    max_error: float | None = None,
    max_bytes: int | str | None = None,
    layers: bool = False,
) -> Report:
    """Run `fn(*args)` in each format, and report its error, its bytes and its time.

    `fn` is a function of anyfloat, NumPy or PyTorch arrays: every op is rounded to the format, the arrays
    that it makes or finds take the format too, and the reference is float64. Or it is a module of anyfloat or
    PyTorch: its weight matrices take the format, and with `compute` so do the activations that meet them. It
    works on copies, and starts from the same random seed each time. A function that needs one argument and is
    given none gets the format itself. `formats` defaults to a ladder from float32 to fp4.

    `metric(result, reference)` gives an error in place of the relative 2-norm. With `max_error` or
    `max_bytes`, a search finds a format for each source line or weight, which is the report's `mix`. With
    `layers`, the report has their ranges and their shares of the error.

    The report prints as a table. Its `rows` have `format`, `error`, `bytes`, `seconds`, the counts
    `overflow`, `clipped` and `underflow`, the lines at which values left the format as `escapes`, and
    `failure` for a format in which `fn` raised.

    >>> import anyfloat as af
    >>> report = af.sweep(af.sqrt, af.asarray([0.0001, 2.0, 900.0]), formats=["bf16", "e4m3"])
    >>> [(row.format, round(row.error, 3), row.bytes, row.overflow, row.underflow) for row in report.rows]
    [(bfloat16, 0.0, 6, 0, 0), (float8_e4m3fn, 0.266, 3, 1, 2)]
    """
    if not callable(fn):
        raise OperandError(f"sweep: expected a function, got {type(fn).__name__}; call sweep(fn, *args)")
    activations = None if compute is None else read_format(compute)
    request = Request(formats, activations, metric, checked_limits(max_error, max_bytes), bool(layers))
    if not args and not is_module(fn) and len(required_parameters(fn)) == 1:
        args = (THE_FORMAT,)
    name = type(fn).__name__ if is_module(fn) else str(getattr(fn, "__name__", ""))
    return sweep_call(name if name.isidentifier() else "The function", fn, args, {}, request)


def is_module(value: Any) -> bool:
    """Whether it is a module of anyfloat or of PyTorch. Neither is imported to find out."""
    libraries = (sys.modules.get(each) for each in ("anyfloat.nn", "torch.nn"))
    return any(each is not None and isinstance(value, each.Module) for each in libraries)


def sweep_call(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    request: Request,
) -> Report:
    with interception.suspended():
        if is_module(function):
            report: Report = loaded(_module_sweep)(name, function, [(tuple(arguments), keywords)], request)
        elif request.compute:
            raise ArgumentError("sweep: compute is for a module; a function has every op in the row's format")
        else:
            report = loaded(_function_sweep)(name, function, arguments, keywords, request)
    return report


def _module_sweep() -> Callable[..., Report]:
    """These are imported when they are first used, which keeps `import anyfloat` quick."""
    from anyfloat.sweep.modules.running import sweep_module

    return sweep_module


def _function_sweep() -> Callable[..., Report]:
    from anyfloat.sweep.programs.running import sweep_function

    return sweep_function


def required_parameters(function: Callable[..., Any]) -> list[str]:
    return [name for name, default in parameters(function).items() if default is inspect.Parameter.empty]


def parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """The named parameters, with their defaults."""
    try:
        every = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a built-in may have no signature
        return {}
    return {
        each.name: each.default for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
