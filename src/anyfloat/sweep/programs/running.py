"""A function's sweep from beginning to end: the rows, then any report on its lines and any mix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, Error
from anyfloat.formats import Format, float64, is_inexact, real_part
from anyfloat.runtime.devices import CPU
from anyfloat.runtime.plans import Plan, listening
from anyfloat.runtime.views import View
from anyfloat.sweep.entries import read_entries
from anyfloat.sweep.ladder import chosen_formats
from anyfloat.sweep.layers import Layer
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.libraries import named_results
from anyfloat.sweep.measures import Losses, losses, widened
from anyfloat.sweep.metrics import Metric, RelativeError, metric_for, paired
from anyfloat.sweep.programs.calls import Call
from anyfloat.sweep.programs.escapes import Escapes
from anyfloat.sweep.programs.reference import checked_reference
from anyfloat.sweep.programs.sites import Sites
from anyfloat.sweep.programs.treatments import AsChosen, EveryOp, Observer, Treatment
from anyfloat.sweep.report import Report, Row
from anyfloat.sweep.request import Request
from anyfloat.sweep.trials import best_time, reason

EVERY_OP = "every op"
#: This is the treatment of a function that is given the format.
AS_CHOSEN = "the tensors that it chooses"

_MIXED = "float32,float16,bfloat16,e4m3,mxfp8,mxfp4"
_RANKED = "float16"
#: A row names this many of the results that suffer most.
_WORST = 5
_WIDE_NOTE = "Python's numbers and NumPy's scalars are not rounded. Sums accumulate in float32 or wider"
_NUMPY_NOTE = (
    "NumPy's own float16 and float32 round Python's numbers, and each step of some sums, so they may lose "
    "far more than these rows"
)
_DTYPE_NOTE = (
    "NumPy takes only its own dtypes. Give the parameter a default such as np.float64, and every op is "
    "rounded to each format instead"
)


def sweep_function(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    request: Request,
    chosen: str | None = None,
) -> Report:
    """Run a call in each format. `chosen` names the treatment of a function that places the format itself."""
    call = Call(function, arguments, keywords, request.device)
    if call.device not in (None, CPU) and call.takes_format and not call.inputs and not call.takes_device:
        raise ArgumentError(
            f"sweep: the function makes its own tensors, so it would not run on {call.device}; give it a "
            "parameter named device, and make them there"
        )
    treatment = chosen or (AS_CHOSEN if call.takes_format else EVERY_OP)
    if treatment == AS_CHOSEN and (request.limits or request.layers):
        raise ArgumentError(
            "sweep: the function places the format itself, so no line can be given another; to search or to "
            "rank its lines, take away its parameter for the format"
        )
    formats = _formats(request, has_complex=any(x.dtype.kind == "c" for _, x in call.inputs.values()))
    request.progress(0, len(formats) + 1, "float64")
    sweep = _Sweep(call, EveryOp if treatment == EVERY_OP else AsChosen, request)
    return sweep.report(f"{name}, with {treatment} in each format{request.manner}", treatment, formats)


def _formats(request: Request, *, has_complex: bool) -> list[Format]:
    usual = _MIXED if request.limits else _RANKED if request.layers else None
    if request.formats is None:
        formats = chosen_formats(usual)
        return [each for each in formats if not (has_complex and each.is_block)]
    entries = read_entries(request.formats)
    for each in entries:
        if each.single_format is None or each.compute or each.name:
            raise ArgumentError(
                f"sweep: {each.label} is for the weights of a module; a function has every op in one format"
            )
    return [each.format for each in entries if each.format]


class _Sweep:
    def __init__(self, call: Call, kind: type[EveryOp], request: Request) -> None:
        self._call = call
        self._kind = kind
        self._request = request
        self._reference = checked_reference(call, kind)
        self._metric: Metric = metric_for(request, call.library, float64)
        self._metric.compare(self._reference.results, self._reference.results)  # a bad one raises here
        self._takers: dict[str, str] = {}
        self._ledgers: dict[Format, Ledger] = {}

    def report(self, title: str, treatment: str, formats: Sequence[Format]) -> Report:
        request = self._request
        rows = []
        for done, format in enumerate(formats, start=1):
            request.progress(done, len(formats) + 1, format.name)
            try:
                rows.append(self._row(format))
            except Exception as error:
                rows.append(Row(format, failure=reason(error)))
        notes = self._notes(rows)
        layers = list[Layer]()
        mix = None
        usable = [real_part(each) for each in self._ledgers]
        if usable and (request.layers or request.limits):
            sites = Sites(self._call, self._metric, self._reference.results, request.progress, request.mode)
            if request.layers:
                for format, ledger in self._ledgers.items():
                    layers += sites.layers(real_part(format), ledger)
                notes.append("A line that makes an array also stands for all that is written into it")
            if request.limits:
                mix = sites.mix(usable, request.limits)
                rows = [
                    replace(row, bytes=sites.bytes_in(row.format)) if row.bytes and row.format else row
                    for row in rows
                ]
                row = self._measured(None, lambda observer: sites.treatment(mix.formats, observer))
                rows.append(replace(row, bytes=mix.bytes))
                notes.append("bytes: the inputs, and the largest result of each line")
        return Report(title, rows, treatment, layers, mix, self._takers, self._metric.name, notes)

    def _notes(self, rows: Sequence[Row]) -> list[str]:
        notes = [self._metric.note.format("float64"), _WIDE_NOTE]
        if self._kind is EveryOp and self._call.library == "numpy":
            notes.append(_NUMPY_NOTE)
        if self._kind is AsChosen and any("as a data type" in (row.failure or "") for row in rows):
            notes.append(_DTYPE_NOTE)
        return notes

    def _row(self, format: Format) -> Row:
        call = self._call
        held = [0]

        def note_operand_bytes(plan: Plan, views: Sequence[View], scalars: Sequence[Any]) -> None:
            operands = {view._storages[0]: view for view in views[: len(plan.inputs)]}.values()
            specs = (view._spec for view in operands if real_part(view._spec.format) is real_part(format))
            held.append(sum(sum(spec.plane_bytes) for spec in specs))

        def treatment(observer: Observer | None) -> Treatment:
            return self._kind(format, call.code, observer, self._request.mode)

        row = self._measured(format, treatment)
        if call.inputs:
            return row
        # The function makes its own inputs, and the largest operands that an op reads stand for them.
        with listening(note_operand_bytes):
            results = call.results(treatment(None))
        return replace(row, bytes=max(held) or sum(x.nbytes for x, _ in self._pairs(results)))

    def _measured(self, format: Format | None, treatment: Callable[[Observer | None], Treatment]) -> Row:
        call = self._call
        ledger = Ledger(self._reference.ledger)
        names = {name for name, _ in call.inputs.values()}
        sizes: dict[str, int] = {}

        def observe(site: str, wanted: Tensor, got: Tensor) -> None:
            ledger.add(site, wanted, got)
            if site in names:
                sizes.setdefault(site, got.nbytes)

        escapes = Escapes(call.code)
        results = call.results(treatment(observe), escapes)
        score = self._metric.score([self._metric.compare(results, self._reference.results)])
        # A result may be zero or clamped because an operand was, and not by its own rounding.
        in_ops = ledger.sum(ledger.losses.keys() - names)
        in_results = sum((_result_losses(*pair) for pair in self._pairs(results)), Losses())
        lost = ledger.sum(names) + Losses(*map(max, vars(in_ops).values(), vars(in_results).values()))
        worst = self._worst(results)
        del results
        self._takers.update(escapes.takers)
        seconds = best_time(lambda: call.seconds(treatment(None)))
        if format:
            self._ledgers[format] = ledger
        return Row(
            format,
            score.error if not math.isnan(score.error) else math.inf,
            sum(sizes.values()),
            seconds,
            lost.overflow,
            lost.clipped,
            lost.underflow,
            worst,
            escapes=tuple(escapes.takers),
            first_overflow=ledger.first_overflow,
        )

    def _worst(self, results: Any) -> tuple[tuple[str, float], ...]:
        """The results with the largest errors of their own, if there are several."""
        reference = self._reference.results
        if not isinstance(self._metric, RelativeError) or len(named_results(reference)) < 2:
            return ()
        return tuple(
            (name, each.error) for name, each in self._metric.each_result(results, reference)[:_WORST]
        )

    def _pairs(self, results: Any) -> list[tuple[Tensor, Tensor]]:
        try:
            return paired(results, self._reference.results)
        except Error:  # the user's metric has made sense of them
            return []


def _result_losses(result: Tensor, reference: Tensor) -> Losses:
    if result.dtype.is_block:
        return losses(reference, result)
    return losses(widened(reference), widened(result), result.dtype) if is_inexact(result.dtype) else Losses()
