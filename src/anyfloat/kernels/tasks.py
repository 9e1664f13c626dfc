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


def distribute_tasks(
    schedule: Schedule, arguments: Arguments, operands: Iterable[Operand], tasks: int, work: int
) -> tuple[int, Type]:
    """The number of groups for so many tasks of about so many instructions each, and the type of an index."""
    is_cpu = schedule.target.family == "cpu"
    each = balanced(tasks, GROUP_WORK // max(work, 1)) if is_cpu else WORKGROUP_SIZE
    arguments |= {"tasks": tasks, "group_tasks": each}
    return ceiling(tasks, each), ir.i64 if is_cpu else index_type(arguments, operands)


@contextmanager
def each_task(index: Type) -> Iterator[Value]:
    """Begin a kernel. A CPU's group takes several tasks in turn, and each thread of a GPU one."""
    if ir.target().family == "cpu":
        with ir.loop(*piece(ir.group_index(), "group_tasks", "tasks")) as task:
            yield task
    else:
        workgroup, thread = begin(index)
        task = workgroup * WORKGROUP_SIZE + thread
        with ir.when(task < ir.parameter("tasks")):
            yield task
