"""`sweep`: a function in each format."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anyfloat
from anyfloat.core.foreign import from_numpy
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, ArgumentError, DeviceError, FormatError, OperandError, ShapeError
from anyfloat.formats import BlockFormat, Format, dtype, float64, is_inexact, real_part
from anyfloat.ops.elementwise.casts import astype
from anyfloat.runtime.devices import CPU, DeviceLike, resolve
from anyfloat.runtime.plans import Plan, listening
from anyfloat.runtime.views import View
from anyfloat.sweep.ladder import Formats, cast, chosen_formats
from anyfloat.sweep.measures import Distance, Losses, distance, losses, widened
from anyfloat.sweep.report import Report, Row
from anyfloat.sweep.trials import Progress, best_time, no_progress, reason, same_seed, timed
from anyfloat.transforms import pytree

#: These stand among a function's arguments for the format that is being tried, and for the device.
THE_FORMAT = object()
THE_DEVICE = object()


def sweep(fn: Callable[..., Any], *args: Any, formats: Formats = None) -> Report:
    """Run `fn(*args)` in each format, and report its error against float64, its bytes and its time.

    Float and complex tensors and arrays among `args`, in lists, tuples and dicts too, are cast to each
    format; block formats block along the last axis. The rest keep their values. `fn` works on copies and
    starts from the same random seed each time. It may return one tensor or several. If it needs one argument
    and `args` is empty, it is given the format itself. `formats` defaults to a ladder from float32 to fp4.

    The report prints as a table. Its `rows` have `format`, `error`, `bytes`, `seconds`, the counts
    `overflow`, `clipped` and `underflow`, and `failure` for a format in which `fn` raised.

    >>> import anyfloat as af
    >>> report = af.sweep(af.sqrt, af.asarray([0.0001, 2.0, 900.0]), formats=["bf16", "e4m3"])
    >>> [(row.format, round(row.error, 3), row.bytes, row.overflow, row.underflow) for row in report.rows]
    [(bfloat16, 0.0, 6, 0, 0), (float8_e4m3fn, 0.266, 3, 1, 2)]
    """
    if not callable(fn):
        raise OperandError(f"sweep: expected a function, got {type(fn).__name__}; call sweep(fn, *args)")
    if not args and len(required_parameters(fn)) == 1:
        args = (THE_FORMAT,)
    name = str(getattr(fn, "__name__", ""))
    title = f"{name if name.isidentifier() else 'The function'} in each format"
    return sweep_function(title, fn, args, {}, formats)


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


def is_swept(value: Any) -> bool:
    """Whether an argument is one of those that are cast to each format."""
    try:
        return isinstance(value, Tensor | np.ndarray) and is_inexact(dtype(value.dtype))
    except FormatError:
        if value.dtype.kind in "fc":  # such as longdouble, which must not pass for having been swept
            raise
        return False


def sweep_function(
    title: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    formats: Formats,
    device: DeviceLike = None,
    progress: Progress = no_progress,
) -> Report:
    """Run a call in each format.

    What it raises in float64 is passed on, since there is then nothing to compare with.
    """
    work = _Work(function, arguments, keywords, device)
    has_complex = any(x.dtype.kind == "c" for x in work.inputs.values())
    chosen = chosen_formats(formats, for_complex=has_complex)
    progress(0, len(chosen) + 1, "float64")
    references = [
        (x.shape, widened(x))
        for x in _reference_results(work, lambda: _Work(function, arguments, keywords, CPU))
    ]
    rows = []
    for done, format in enumerate(chosen, start=1):
        progress(done, len(chosen) + 1, format.name)
        try:
            rows.append(_row(work, format, references))
        except Exception as error:
            rows.append(Row(format, failure=reason(error)))
    return Report(title, rows)


def _reference_results(work: _Work, on_cpu: Callable[[], _Work]) -> list[Tensor]:
    """The results in float64, from the work's device, or the CPU if that lacks the format or the room."""
    try:
        return work.results(float64, work.inputs_in(float64))
    except (DeviceError, AllocationError) as error:
        if not work.uses_gpu and isinstance(error, AllocationError):
            raise
        first = error
    try:
        work = on_cpu()
        return work.results(float64, work.inputs_in(float64))
    except DeviceError:
        raise DeviceError(
            f"sweep: the reference in float64 failed ({first}), and cannot run on the CPU; pass every tensor "
            "as an argument, and leave devices to the caller"
        ) from None


class _Work:
    """A call that can be made in any format, any number of times, to the same effect."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        device: DeviceLike,
    ) -> None:
        self._function = function
        self._arguments = (tuple(arguments), keywords)
        self._device = device
        leaves = list(pytree.leaves(self._arguments))
        #: The inputs are keyed by their identity, so that an argument that is given twice stays one.
        self.inputs = {id(each): _as_tensor(each) for each in leaves if is_swept(each)}
        if not self.inputs and not any(each is THE_FORMAT for each in leaves):
            raise ArgumentError(
                "sweep: no argument is a float tensor or array, so every format would run alike; pass the "
                "inputs, as in sweep(fn, x, y), or let the function take the format as its one argument"
            )
        if resolve(device) is not CPU and not self.inputs and not any(each is THE_DEVICE for each in leaves):
            raise ArgumentError(
                f"sweep: the function makes its own tensors, so it would not run on {device}; give it a "
                "parameter named device, and make them there"
            )

    @property
    def uses_gpu(self) -> bool:
        return any(resolve(self._device or x.device) is not CPU for x in self.inputs.values())

    def inputs_in(self, format: Format) -> dict[int, Tensor]:
        with same_seed():  # a format may round stochastically
            return {key: cast(x.detach(), format, self._device) for key, x in self.inputs.items()}

    def _call(self, format: Format, inputs: dict[int, Tensor]) -> Callable[[], Any]:
        """One call, with its own copy of all that it could change."""
        copies: dict[int, Any] = {id(THE_FORMAT): format, id(THE_DEVICE): resolve(self._device)}
        for key, x in inputs.items():
            is_tracked = self.inputs[key].requires_grad and is_inexact(x.dtype)
            copies[key] = x.copy().requires_grad_() if is_tracked else x.copy()

        def copied(value: Any) -> Any:
            if id(value) not in copies:
                if isinstance(value, Tensor):
                    copies[id(value)] = astype(value, value.dtype, device=self._device)
                elif isinstance(value, np.ndarray | np.random.Generator | anyfloat.random.Generator):
                    copies[id(value)] = copy.deepcopy(value)
            return copies.get(id(value), value)

        arguments, keywords = pytree.map_leaves(copied, self._arguments, copies=True)
        return lambda: self._function(*arguments, **keywords)

    def results(self, format: Format, inputs: dict[int, Tensor]) -> list[Tensor]:
        call = self._call(format, inputs)
        with same_seed():
            returned = call()
        numbers = Tensor | np.ndarray | np.generic | int | float | complex
        found = [each for each in pytree.leaves(returned) if isinstance(each, numbers)]
        results = [_as_tensor(each) for each in found if not isinstance(each, str)]
        if not results:
            raise OperandError(
                f"sweep: the function returned {type(returned).__name__}, which leaves nothing to compare; "
                "return a tensor or several"
            )
        return results

    def seconds(self, format: Format, inputs: dict[int, Tensor]) -> float:
        call = self._call(format, inputs)
        with same_seed():
            return timed(call)


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return from_numpy(value if isinstance(value, np.ndarray) else np.asarray(value))


def _row(work: _Work, format: Format, references: Sequence[tuple[tuple[int, ...], Tensor]]) -> Row:
    inputs = work.inputs_in(format)
    operand_bytes = [0]

    def note_operand_bytes(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
        operands = {view._storages[0]: view for view in views[: len(plan.inputs)]}.values()
        held = (view._spec for view in operands if real_part(view._spec.format) is real_part(format))
        operand_bytes.append(sum(sum(spec.plane_bytes) for spec in held))

    if inputs:
        results = work.results(format, inputs)
        size = sum(x.nbytes for x in inputs.values())
    else:  # the function makes its own inputs, and the largest operands that an op reads stand for them
        with listening(note_operand_bytes):
            results = work.results(format, inputs)
        size = max(operand_bytes) or sum(x.nbytes for x in results)
    distance_sum, lost = _compared(references, results)
    del results
    lost = sum((losses(work.inputs[key], x) for key, x in inputs.items()), lost)
    seconds = best_time(lambda: work.seconds(format, inputs))
    return Row(format, distance_sum.error, size, seconds, lost.overflow, lost.clipped, lost.underflow)


def _compared(
    references: Sequence[tuple[tuple[int, ...], Tensor]], results: Sequence[Tensor]
) -> tuple[Distance, Losses]:
    wanted = [shape for shape, _ in references]
    got = [x.shape for x in results]
    if wanted != got:
        raise ShapeError(f"sweep: the results have shapes {got} in this format and {wanted} in float64")
    distance_sum = Distance()
    lost = Losses()
    for (shape, reference), result in zip(references, results, strict=True):
        values = widened(result)
        if values.size != reference.size:
            raise OperandError("sweep: a result is complex in only one of this format and float64")
        distance_sum += distance(reference, values)
        if isinstance(result.dtype, BlockFormat):
            lost += losses(reference.reshape(shape), result)
        elif is_inexact(result.dtype):
            lost += losses(reference, values, result.dtype)
    return distance_sum, lost
