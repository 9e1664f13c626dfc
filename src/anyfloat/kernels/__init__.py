"""The few problems that every op reduces to, and how each kind of machine schedules them."""

import math

from anyfloat.kernels.problems import Contraction, Index, Map, Problem, Repair, RowProblem, Scan, Sort
from anyfloat.kernels.schedule import Schedule
from anyfloat.process.interrupts import imported


def add_problem(schedule: Schedule, problem: Problem) -> None:
    """Append the launches that solve a problem. A schedule is imported when it is first needed."""
    family = f"{__name__}.{schedule.target.family}"
    if isinstance(problem, Map):
        imported(f"{family}.elementwise").schedule_map(schedule, problem)
    elif isinstance(problem, Contraction):
        imported(f"{__name__}.methods").schedule_contraction(schedule, problem)
    elif isinstance(problem, RowProblem):
        if not imported(f"{family}.rows").schedule_row(schedule, problem):
            for part in imported(f"{__name__}.rows").in_parts(schedule, problem):
                add_problem(schedule, part)
    elif isinstance(problem, Scan):
        imported(f"{__name__}.scan").schedule_scan(schedule, problem)
    elif isinstance(problem, Index):
        imported(f"{__name__}.index").schedule_index(schedule, problem)
    elif isinstance(problem, Repair):
        imported(f"{__name__}.repair").schedule_repair(schedule, problem)
    elif isinstance(problem, Sort):
        imported(f"{family}.sort").schedule_sort(schedule, problem)
    else:
        count = math.prod(problem.output.layout[axis].size for axis in problem.axes)
        imported(f"{family}.reduce").schedule_reduction(schedule, problem, count)
