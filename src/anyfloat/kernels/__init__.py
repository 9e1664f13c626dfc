"""The few problems that every op reduces to, and how each kind of machine schedules them."""

import math
from importlib import import_module

from anyfloat.kernels.problems import Contraction, Index, Map, Problem, Row, Scan, Sort
from anyfloat.kernels.schedule import Schedule


def add_problem(schedule: Schedule, problem: Problem) -> None:
    """Append the launches that solve a problem. A schedule is imported when it is first needed."""
    family = f"{__name__}.{schedule.target.family}"
    if isinstance(problem, Map):
        import_module(f"{family}.elementwise").schedule_map(schedule, problem)
    elif isinstance(problem, Contraction):
        import_module(f"{__name__}.methods").schedule_contraction(schedule, problem)
    elif isinstance(problem, Row):
        if not import_module(f"{family}.rows").schedule_row(schedule, problem):
            for part in import_module(f"{__name__}.rows").in_parts(schedule, problem):
                add_problem(schedule, part)
    elif isinstance(problem, Scan):
        import_module(f"{__name__}.scan").schedule_scan(schedule, problem)
    elif isinstance(problem, Index):
        import_module(f"{__name__}.index").schedule_index(schedule, problem)
    elif isinstance(problem, Sort):
        import_module(f"{family}.sort").schedule_sort(schedule, problem)
    else:
        count = math.prod(problem.output.layout[axis].size for axis in problem.axes)
        import_module(f"{family}.reduce").schedule_merges(schedule, problem, count)
