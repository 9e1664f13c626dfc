"""Finding the schedule for a problem. Each is imported when it is first needed, to keep the start quick."""

import math
from collections.abc import Callable

from anyfloat.formats import Format
from anyfloat.kernels.problems import (
    Attention,
    AttentionGradient,
    Contraction,
    Convolution,
    Index,
    Map,
    Problem,
    Quantization,
    Reduction,
    Repair,
    RowProblem,
    Scan,
    Search,
    Sliding,
    Sort,
)
from anyfloat.kernels.schedule import Schedule
from anyfloat.process.interrupts import loaded


def _map(is_cpu: bool) -> Callable[[Schedule, Map], None]:
    if is_cpu:
        from anyfloat.kernels.cpu.elementwise import schedule_map
    else:
        from anyfloat.kernels.gpu.elementwise import schedule_map
    return schedule_map


def _reduction(is_cpu: bool) -> Callable[[Schedule, Reduction], None]:
    if is_cpu:
        from anyfloat.kernels.cpu.reduce import schedule_reduction
    else:
        from anyfloat.kernels.gpu.reduce import schedule_reduction

    def add(schedule: Schedule, problem: Reduction) -> None:
        count = math.prod(problem.output.layout[axis].size for axis in problem.axes)
        schedule_reduction(schedule, problem, count)

    return add


def _rows(is_cpu: bool) -> Callable[[Schedule, RowProblem], None]:
    from anyfloat.kernels.rows import in_parts

    if is_cpu:
        from anyfloat.kernels.cpu.rows import schedule_row
    else:
        from anyfloat.kernels.gpu.rows import schedule_row

    def add(schedule: Schedule, problem: RowProblem) -> None:
        if not schedule_row(schedule, problem):
            for part in in_parts(schedule, problem):
                add_problem(schedule, part)

    return add


def _quantization(is_cpu: bool) -> Callable[[Schedule, Quantization], None]:
    from anyfloat.kernels.cpu.short_blocks import schedule_short_blocks

    def add(schedule: Schedule, problem: Quantization) -> None:
        if not (is_cpu and schedule_short_blocks(schedule, problem)):
            add_problem(schedule, problem.scales)
            add_problem(schedule, problem.codes)

    return add


def _sort(is_cpu: bool) -> Callable[[Schedule, Sort], None]:
    if is_cpu:
        from anyfloat.kernels.cpu.sort import schedule_sort
    else:
        from anyfloat.kernels.gpu.sort import schedule_sort
    return schedule_sort


def _contraction(is_cpu: bool) -> Callable[[Schedule, Contraction], None]:
    from anyfloat.kernels.contraction.methods import schedule_contraction

    return schedule_contraction


def _convolution(is_cpu: bool) -> Callable[[Schedule, Convolution], None]:
    from anyfloat.kernels.cpu.convolution.select import schedule_convolution

    return schedule_convolution


def _convolution_limit() -> Callable[[int, tuple[Sliding, Sliding], int], bool]:
    from anyfloat.kernels.cpu.convolution.select import fits

    return fits


def takes_convolution(channels: int, windows: tuple[Sliding, Sliding], wide: Format) -> bool:
    """Whether a CPU has a schedule for a convolution with so many channels in a group."""
    return bool(loaded(_convolution_limit)(channels, windows, wide.bits // 8))


def _scan(is_cpu: bool) -> Callable[[Schedule, Scan], None]:
    from anyfloat.kernels.scan import schedule_scan

    return schedule_scan


def _index(is_cpu: bool) -> Callable[[Schedule, Index], None]:
    from anyfloat.kernels.index import schedule_index

    return schedule_index


def _repair(is_cpu: bool) -> Callable[[Schedule, Repair], None]:
    from anyfloat.kernels.repair import schedule_repair

    return schedule_repair


def _search(is_cpu: bool) -> Callable[[Schedule, Search], None]:
    from anyfloat.kernels.search import schedule_search

    return schedule_search


def _attention(is_cpu: bool) -> Callable[[Schedule, Attention], None]:
    if is_cpu:
        from anyfloat.kernels.cpu.attention.select import schedule_attention
    else:
        from anyfloat.kernels.gpu.attention.select import schedule_attention
    return schedule_attention


def _attention_gradient(is_cpu: bool) -> Callable[[Schedule, AttentionGradient], None]:
    from anyfloat.kernels.cpu.attention.select import schedule_attention_gradient

    return schedule_attention_gradient


_LOADERS: dict[type[Problem], Callable[[bool], Callable[..., None]]] = {
    Attention: _attention,
    AttentionGradient: _attention_gradient,
    Contraction: _contraction,
    Convolution: _convolution,
    Index: _index,
    Map: _map,
    Quantization: _quantization,
    Reduction: _reduction,
    Repair: _repair,
    RowProblem: _rows,
    Scan: _scan,
    Search: _search,
    Sort: _sort,
}


def add_problem(schedule: Schedule, problem: Problem) -> None:
    """Append the launches that solve a problem."""
    loaded(_LOADERS[type(problem)], schedule.target.family == "cpu")(schedule, problem)
