"""`sweep`: a function or a module in each format."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from anyfloat.core import interception
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.formats import FormatLike
from anyfloat.process.interrupts import loaded
from anyfloat.sweep.entries import Entries, read_format
from anyfloat.sweep.request import THE_FORMAT, Batch, Request, checked_limits
from anyfloat.sweep.trials import errors_named

if TYPE_CHECKING:
    from anyfloat.sweep.report import Report


def sweep(
    fn: Callable[..., Any],
    *args: Any,
    formats: Entries = None,
    rounding: str | None = None,
    compute: FormatLike | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    max_error: float | None = None,
    max_bytes: int | str | None = None,
    layers: bool = False,
    calibrate: bool | Iterable[Any] = False,
) -> Report:
    """Run `fn(*args)` in each format, and report its error, its bytes and its time.

    `fn` is a function of anyfloat, NumPy or PyTorch arrays: every op is rounded to the format, the arrays
    that it makes or finds take the format too, and the reference is float64. Or it is a module of anyfloat or
    PyTorch: its weight matrices take the format, and with `compute` so do the activations that meet them. It
    works on copies, and starts from the same random seed each time. A function that needs one argument and is
    given none gets the format itself. `formats` defaults to a ladder from float32 to fp4. `rounding`
    is a mode for all that takes a row's format, as in `af.precision`.

    `metric(result, reference)` gives an error in place of the relative 2-norm. With `max_error` or
    `max_bytes`, a search finds a format for each source line or weight, which is the report's `mix`. With
    `layers`, the report has their ranges and their shares of the error. `calibrate` is a list of batches on
    which a module's weights are rounded, as by the function of that name, or True for `args` themselves.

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
    request = Request(
        formats,
        activations,
        metric,
        checked_limits(max_error, max_bytes),
        bool(layers),
        calibrate=calibrate if isinstance(calibrate, bool) else _calls("sweep", calibrate),
        rounding=rounding,
    )
    if not args and not is_module(fn) and len(required_parameters(fn)) == 1:
        args = (THE_FORMAT,)
    name = type(fn).__name__ if is_module(fn) else str(getattr(fn, "__name__", ""))
    return sweep_call(name if name.isidentifier() else "The function", fn, args, {}, request)


def calibrate(module: Any, dtype: Any, batches: Iterable[Any], *, compute: FormatLike | None = None) -> Any:
    """A copy of a module with its weight matrices in a format, rounded so that its results change least.

    The module is anyfloat's or PyTorch's, and the copy is anyfloat's. `dtype` is a format, or a mapping from
    patterns such as `"*.mlp.*"` to formats. Each batch is an input, a tuple of them, or a dict of keywords.
    Together they should give each layer many more rows than it has inputs. With `compute`, the copy rounds
    the activations that meet a weight to that format.

    Each weight is rounded as by `quantize` with a `hessian`, after it has been moved to make up for the
    layers before it. One that no product reads whole is rounded to nearest, with a warning.

    >>> import anyfloat as af
    >>> layer = af.nn.Linear(32, 8)
    >>> af.calibrate(layer, "q4_0", [af.random.normal(size=(256, 32))]).weight.dtype
    q4_0
    """
    if not is_module(module):
        raise OperandError(f"calibrate: expected a module, got {type(module).__name__}; see quantize")
    with interception.suspended(), errors_named("calibrate"):
        return loaded(_module_calibration)(module, dtype, _calls("calibrate", batches), compute)


def _calls(op: str, batches: Any) -> list[Batch]:
    if isinstance(batches, Mapping | str) or hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise OperandError(
            f"{op}: needs a list of batches to calibrate on, got {type(batches).__name__}; for one, write [x]"
        )
    calls = list(map(_call_for, batches))
    if not calls:
        raise ArgumentError(f"{op}: the list of batches to calibrate on is empty; give some inputs")
    return calls


def _call_for(batch: Any) -> Batch:
    """Give the call for a batch. A list of tensors is several inputs, as a data loader gives them."""
    if isinstance(batch, Mapping):
        return (), dict(batch)
    is_several = isinstance(batch, list) and all(hasattr(each, "shape") and each.shape for each in batch)
    return tuple(batch) if is_several or isinstance(batch, tuple) else (batch,), {}


def _module_calibration() -> Callable[..., Any]:
    from anyfloat.sweep.modules.calibration import calibrated_copy

    return calibrated_copy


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
        elif request.calibrate:
            raise ArgumentError(
                "sweep: only a module has weights to calibrate; leave that out for a function"
            )
        elif request.compute:
            raise ArgumentError("sweep: compute is for a module; a function has every op in the row's format")
        else:
            report = loaded(_function_sweep)(name, function, arguments, keywords, request)
    return report


def _module_sweep() -> Callable[..., Report]:
    """Import the work when it is first needed, which keeps `import anyfloat` quick."""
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
