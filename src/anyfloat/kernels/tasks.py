"""Work in independent tasks, for kernels whose threads need not meet and so serve both kinds of machine."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from anyfloat import ir
from anyfloat.ir import Target, Type, Value
from anyfloat.kernels.cpu.sizes import GROUP_WORK, balanced
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, begin, index_type
from anyfloat.kernels.loops import piece
from anyfloat.kernels.problems import Operand
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling


def alignments(target: Target) -> tuple[int, ...]:
    return (8,) if target.family == "cpu" else ALIGNMENTS


def deal_tasks(arguments: Arguments, tasks: int, share: int) -> int:
    """Give each workgroup a share of some tasks, and at least one. Return the number of workgroups."""
    share = max(share, 1)
    arguments |= {"tasks": tasks, "group_tasks": share}
    return ceiling(tasks, share)


def distribute_tasks(
    schedule: Schedule, arguments: Arguments, operands: Iterable[Operand], tasks: int, work: int
) -> tuple[int, Type]:
    """Deal out tasks of about `work` instructions each. Return the workgroups and the type of an index."""
    if schedule.target.family == "cpu":
        return deal_tasks(arguments, tasks, balanced(tasks, GROUP_WORK // max(work, 1))), ir.i64
    groups = deal_tasks(arguments, tasks, WORKGROUP_SIZE)
    return groups, index_type(arguments, operands)


@contextmanager
def each_task(index: Type) -> Iterator[Value]:
    """Begin a kernel. A CPU's workgroup takes several tasks in turn, and each thread of a GPU one."""
    if ir.target().family == "cpu":
        with ir.loop(*piece(ir.group_index(), "group_tasks", "tasks")) as task:
            yield task
    else:
        workgroup, thread = begin(index)
        task = workgroup * WORKGROUP_SIZE + thread
        with ir.when(task < ir.parameter("tasks")):
            yield task
