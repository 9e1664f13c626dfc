"""`anyfloat bench`: run each case, check it, time it, and show the rows."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from anyfloat import asarray, einsum, iinfo, plan_einsum
from anyfloat.cli.bench.cases import Case, read_cases
from anyfloat.cli.bench.checking import check
from anyfloat.cli.terminal import progress_bar, stdout_to_stderr
from anyfloat.core.tensor import Tensor
from anyfloat.errors import AllocationError, ArgumentError, Error
from anyfloat.formats import Format, arithmetic_format, float64, real_part
from anyfloat.runtime.threads import get_num_threads, set_num_threads
from anyfloat.sweep.room import available_bytes
from anyfloat.sweep.tables import bytes_text, seconds_text
from anyfloat.sweep.trials import best_time, reason, timed

#: A case's row, as it is in JSON.
Fields = dict[str, Any]

_FEWEST_RUNS = 3
_MOST_RUNS = 200
_FINDINGS = (
    "kernel",
    "flops",
    "bytes",
    "workspace",
    "error",
    "within_bound",
    "elements",
    "checked",
    "outside",
)
_SPEEDS = ("seconds", "gflops", "gbps")


class BenchError(Error):
    """A case did not run, or its result is out of bounds."""


def run_bench(target: str, options: Mapping[str, Any], as_json: bool) -> None:
    """Run the cases and print their rows. A case that fails does not keep the others from running."""
    cases = read_cases(target, options)
    rows = []
    with stdout_to_stderr() if as_json else nullcontext(), progress_bar() as progress:
        for number, case in enumerate(cases):
            progress(number, len(cases), case.spec)
            rows.append(_row(case))
    if all(row["failure"] for row in rows):
        raise ArgumentError(f"bench: {_complaint(rows, 0)}")
    print(json.dumps({"rows": rows}, allow_nan=False) if as_json else _table(cases, rows), flush=True)
    if bad := [number for number, row in enumerate(rows) if not row["within_bound"]]:
        more = f" (the first of {len(bad)} cases that did not pass)" if len(bad) > 1 else ""
        raise BenchError(f"bench: {_complaint(rows, bad[0])}{more}")


def _complaint(rows: Sequence[Fields], number: int) -> str:
    row = rows[number]
    place = f"case {number + 1} ({row['spec']})" if len(rows) > 1 else row["spec"]
    return f"{place}: " + (
        row["failure"] or f"{row['outside']:,} of {row['checked']:,} elements are out of bounds"
    )


def _row(case: Case) -> Fields:
    row = {
        "spec": case.spec,
        "sizes": case.sizes,
        "dtype": [each.name for each in case.formats],
        "compute": case.compute and case.compute.name,
        "accumulate": case.accumulator.name,
        "out_dtype": case.result.name,
        "alpha": _number_text(case.alpha) if isinstance(case.alpha, complex) else case.alpha,
        "beta": _number_text(case.beta) if isinstance(case.beta, complex) else case.beta,
        "device": case.device.name,
        "search": case.search,
        "workspace_limit": case.workspace_limit,
        "threads": case.threads or get_num_threads(),
        "seed": case.seed,
    } | dict.fromkeys((*_FINDINGS, *_SPEEDS, "failure"))
    try:
        with _threads(case.threads):
            return row | _findings(case)
    except (Error, MemoryError) as error:
        return row | {"failure": reason(error)}


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = get_num_threads()
    set_num_threads(count or before)
    try:
        yield
    finally:
        set_num_threads(before)


def _findings(case: Case) -> Fields:
    _check_room(case)
    generator = np.random.default_rng(case.seed)
    shape = case.shape(case.equation.output)
    operands = [
        _random(generator, case, case.shape(term), format)
        for term, format in zip(case.equation.inputs, case.formats, strict=True)
    ]
    # The addend is not the output, so every run is one application to the same values.
    addend = _random(generator, case, shape, case.result) if case.beta else None
    # An element that a kernel leaves out must not be right by chance.
    out = _random(generator, case, shape, case.result)
    keywords: dict[str, Any] = {"dtype": case.result, "compute": case.compute, "accumulate": case.accumulate}
    keywords |= {"alpha": case.alpha, "beta": case.beta, "addend": addend, "out": out}
    plan = plan_einsum(
        case.spec, *operands, search=case.search, workspace_limit=case.workspace_limit, **keywords
    )
    needs_plan = case.search == "measure" or case.workspace_limit is not None
    work = partial(plan, *operands) if needs_plan else partial(einsum, case.spec, *operands, **keywords)
    work()  # compiles
    seconds = best_time(partial(timed, work), _FEWEST_RUNS, _MOST_RUNS)
    # Only now, since the threads of NumPy's BLAS stay busy for a while.
    verdict = check(case, plan, operands, addend, out)
    moved = sum(each.nbytes for each in (*operands, addend, out) if each is not None)
    return {
        "kernel": plan.kernel,
        "flops": plan.flops,
        "bytes": moved,
        "workspace": plan.workspace,
        "error": verdict.error if math.isfinite(verdict.error) else None,
        "within_bound": not verdict.outside,
        "elements": out.size,
        "checked": verdict.checked,
        "outside": verdict.outside,
        "seconds": seconds,
        "gflops": plan.flops / seconds / 1e9,
        "gbps": moved / seconds / 1e9,
    }


def _check_room(case: Case) -> None:
    """Check that the tensors fit before any is filled, or a system that overcommits ends the process."""
    tensors = [*zip(case.equation.inputs, case.formats, strict=True)]
    tensors += [(case.equation.output, case.result)] * (2 if case.beta else 1)
    needed = sum(math.prod(case.shape(term)) * format.storage_bits // 8 for term, format in tensors)
    available = available_bytes(case.device)
    if needed > (sys.maxsize if available is None else available):
        raise AllocationError(
            f"the operands and the result need {needed:,} bytes, more than {case.device} has free; use "
            "smaller sizes"
        )


def _random(generator: np.random.Generator, case: Case, shape: tuple[int, ...], format: Format) -> Tensor:
    """A random tensor.

    Floats are uniform from -1 to 1, and integers from -7 to 7, as far as the format reaches.
    """
    count = math.prod(shape)
    values: Any
    if format.kind in "biu":
        low, high = (0, 1) if format.kind == "b" else (iinfo(format).min, iinfo(format).max)
        values = generator.integers(max(low, -7), min(high, 7), count, np.int8, endpoint=True)
    else:
        is_wide = real_part(arithmetic_format(format)) is float64
        values = generator.random(
            2 * count if format.kind == "c" else count, np.float64 if is_wide else np.float32
        )
        if all(getattr(each, "signed", True) for each in (format, case.compute)):
            values -= 0.5
            values *= 2
        if case.compute and case.compute.kind in "iu":  # or all would become 0
            values *= 7
        if format.kind == "c":
            values = values.view(np.complex128 if is_wide else np.complex64)
    # A copy has the library's own alignment, which NumPy's memory may lack.
    return asarray(values.reshape(shape), format, device=case.device, copy=True)


def _number_text(number: complex) -> str:
    return str(number).strip("()")


def _described(case: Case) -> str:
    """The spec, and under it what sets the case apart from another with that spec."""
    formats = case.formats if len(set(case.formats)) > 1 else case.formats[:1]
    settings = {
        "compute": case.compute,
        "accumulate": case.accumulate,
        "alpha": None if case.alpha == 1 else _number_text(case.alpha),
        "beta": _number_text(case.beta) if case.beta else None,
        "device": None if case.device is Case.device else case.device,
        "search": None if case.search == Case.search else case.search,
        "workspace": None
        if case.workspace_limit is None
        else bytes_text(case.workspace_limit).replace(" ", ""),
        "threads": case.threads,
    }
    lines = (
        case.spec,
        " ".join(f"{label}={size}" for label, size in case.sizes.items()),
        f"{', '.join(map(str, formats))} -> {case.result}",
        " ".join(f"{name}={each}" for name, each in settings.items() if each is not None),
    )
    return "\n  ".join(filter(None, lines))


def _cells(row: Fields) -> list[str]:
    if row["failure"]:
        return ["", "", "FAILED"]
    error = "not finite"
    if row["error"] is not None:
        error = f"{row['error']:.1e}" if row["error"] else "0"
    bound = "ok" if row["within_bound"] else "OUT"
    if row["checked"] < row["elements"]:
        bound += "*"
    return [
        row["kernel"],
        error,
        bound,
        seconds_text(row["seconds"]),
        *(f"{row[key]:.0f}" if row[key] >= 100 else f"{row[key]:.2f}" for key in ("gflops", "gbps")),
    ]


def _table(cases: Sequence[Case], rows: Sequence[Fields]) -> str:
    from rich import box, console, table

    shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown.add_column("case", overflow="fold")
    # A row has several lines anyway, so a kernel's launches go one under another.
    shown.add_column("kernel", overflow="fold", max_width=16)
    for heading in ("error", "bound", "time", "GFLOP/s", "GB/s"):
        shown.add_column(heading, justify="right", no_wrap=True)
    for case, row in zip(cases, rows, strict=True):
        shown.add_row(_described(case), *_cells(row))
    screen = console.Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 120
    )
    with screen.capture() as captured:
        screen.print(shown)
    notes = [
        "error: relative 2-norm, against NumPy in float64",
        "bound: (K + 4) eps einsum(|A|, |B|) and the output's rounding, for each element",
    ]
    if any(not row["failure"] and row["checked"] < row["elements"] for row in rows):
        notes.append("*: a seeded slice of the output was checked")
    notes += [_complaint(rows, number) for number, row in enumerate(rows) if row["failure"]]
    return "\n".join([*(line.rstrip() for line in captured.get().splitlines()), "", *notes])
