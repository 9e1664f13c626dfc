"""The few problems that every op reduces to, and how each kind of machine schedules them."""

from anyfloat.kernels.cpu import contract, elementwise, reduce
from anyfloat.kernels.problems import Contraction, Map, Problem
from anyfloat.kernels.schedule import Schedule


def add_problem(schedule: Schedule, problem: Problem) -> None:
    """Append the launches that solve a problem."""
    if isinstance(problem, Map):
        elementwise.schedule_map(schedule, problem)
    elif isinstance(problem, Contraction):
        contract.schedule_contraction(schedule, problem)
    else:
        reduce.schedule_reduction(schedule, problem)
