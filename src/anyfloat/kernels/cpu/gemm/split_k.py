"""Split-K: a contraction with few outputs and a long K is cut along K, so that several threads have work."""

from __future__ import annotations

from dataclasses import replace

from anyfloat.ir import Target
from anyfloat.kernels.contraction.matrices import AxisGroups, elements_of
from anyfloat.kernels.cpu.gemm.gett import Gett, arrangements
from anyfloat.kernels.cpu.reduce import schedule_reduction
from anyfloat.kernels.problems import Contraction, Operand, Reduction
from anyfloat.kernels.schedule import Method, Schedule
from anyfloat.layout import Axis, split

#: Split-K is tried for up to so many outputs, and gives each segment at least so many terms of each.
_MOST_OUTPUTS = 1 << 15
_LEAST_DEPTH = 512
_MOST_SEGMENTS = 16


def _cut(problem: Contraction, k: int) -> Contraction | None:
    """The problem with a first axis for the segments: part of the outermost summed axis that divides."""
    operands = (problem.left, problem.right, problem.output, *problem.extras)
    first = -problem.summed
    for position in sorted(
        range(first, 0), key=lambda n: -sum(abs(each.layout[n].stride) for each in operands)
    ):
        size = problem.left.layout[position].size
        count = max(n for n in range(1, min(_MOST_SEGMENTS, k // _LEAST_DEPTH) + 1) if size % n == 0)
        halves = [split(each.layout[position].simplified(), size // count) for each in operands]
        if count > 1 and all(halves):
            cut = []
            for operand, pair in zip(operands, halves, strict=True):
                assert pair
                layout = list(operand.layout)
                outer, layout[position] = pair
                cut.append(operand.arranged((outer, *layout)))
            return replace(problem, left=cut[0], right=cut[1], output=cut[2], extras=tuple(cut[3:]))
    return None


def _parts(schedule: Schedule, problem: Contraction) -> tuple[Contraction, Reduction]:
    """A contraction that writes partial sums to workspaces, and the reduction that adds them."""
    layout = problem.output.layout
    free = layout[: -problem.summed]
    summed = tuple(Axis(axis.size, 0) for axis in layout[-problem.summed :])
    order = [0, *sorted(range(1, len(free)), key=lambda n: -abs(free[n].stride))]
    spaces = [
        schedule.workspace(each, [free[n].size for n in order]) for each in problem.accumulator.state_formats
    ]
    spaces = [each.arranged(tuple(each.layout[order.index(n)] for n in range(len(free)))) for each in spaces]

    def unsummed(operand: Operand) -> Operand:
        return operand.arranged(operand.layout[: len(free)])

    first, *others = (each.arranged(each.layout + summed) for each in spaces)
    output, *extras = map(unsummed, (problem.output, *problem.extras))
    return (
        replace(problem, output=first, extras=tuple(others), is_fresh=False),
        Reduction(
            "segments",
            None,
            problem.accumulator,
            problem.epilogue,
            tuple(spaces),
            output,
            (0,),
            tuple(extras),
        ),
    )


def split_k_method(target: Target, problem: Contraction) -> Method | None:
    k = AxisGroups.of(problem).sizes[-1]
    outputs = elements_of(problem.output)
    cut = _cut(problem, k) if outputs <= _MOST_OUTPUTS and k >= 8 * _LEAST_DEPTH else None
    if cut is None:
        return None

    def candidates(schedule: Schedule) -> tuple[list[Gett], Reduction]:
        segments, rest = _parts(schedule, cut)
        return [each for _, each in arrangements(target, segments)], rest

    costs = [each.cost() for each in candidates(Schedule(target, 0))[0]]

    def add_to(schedule: Schedule) -> None:
        found, rest = candidates(schedule)
        found[costs.index(min(costs))].add_to(schedule, keeps_partial_sums=True)
        schedule_reduction(schedule, rest, k)

    return Method("gett split-k", min(costs) + outputs * cut.left.layout[0].size + 4000, add_to)
