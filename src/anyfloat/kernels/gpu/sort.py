"""The sort problem: a merge sort in which each thread finds the place of one item.

Short runs are ranked. Then each pass doubles the runs: an item's place is its own in its run, plus the number
of items in the neighbouring run that come before it, which a binary search finds.
"""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.loops import divide
from anyfloat.kernels.problems import Sort
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling
from anyfloat.kernels.sorting import Items, SortRow, rank, side_arguments, sides
from anyfloat.kernels.tasks import distribute_tasks, each_task

_RANKED = 64


@dataclass(frozen=True)
class MergeKernel:
    items: Items
    is_first: bool
    index: Type
    name = "sort_merge"

    def body(self) -> None:
        with each_task(self.index) as task:
            length = ir.parameter("length")
            run = ir.parameter("run")
            number, index = divide(task, length)
            source = SortRow("side0", self.items, number, is_first=self.is_first)
            start = index & -run
            key = source.key(index)
            if self.is_first:
                place = rank(source, index, key, start, ir.minimum(start + run, length))
            else:
                place = index - (start & run) + _before(source, key, start ^ run, run, length)
            source.move(index, key, SortRow("side1", self.items, number), place)


def _before(row: SortRow, key: Value, start: Value, run: Value, length: Value) -> Value:
    """How many items of a run come before a key. At a tie, those of the earlier run of the two do."""
    is_earlier = (start & run) == 0
    size = ir.clamp(length - start, 0, run)
    count = ir.Variable(start.like(0))
    step = ir.Variable(run)
    with ir.forever():
        ir.exit_if(step.value == 0)
        probe = count.value + step.value
        with ir.when(probe <= size):
            rival = row.key(start + probe - 1)
            count.value = ir.select((rival < key) | (is_earlier & (rival == key)), probe, count.value)
        step.value >>= 1
    return count.value


def schedule_sort(schedule: Schedule, problem: Sort) -> None:
    rows, length = (axis.size for axis in problem.keys.layout)
    passes = 1 + max(ceiling(length, _RANKED) - 1, 0).bit_length()
    every = sides(schedule, problem, passes)
    arguments = Arguments(length=length)
    groups, index = distribute_tasks(schedule, arguments, [problem.keys], rows * length, 1)
    for number in range(passes):
        own = arguments | side_arguments("side0", every[number]) | side_arguments("side1", every[number + 1])
        schedule.launch(
            MergeKernel(Items.of(problem), number == 0, index),
            groups,
            own | {"run": _RANKED << max(number - 1, 0)},
        )
