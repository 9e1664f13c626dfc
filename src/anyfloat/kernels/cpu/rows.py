"""The row problem: a task takes all passes over one row, which stays in the cache meanwhile."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.kernels.cursors import locate, vector_loop
from anyfloat.kernels.merging import Running, folded
from anyfloat.kernels.problems import Row, RowPass
from anyfloat.kernels.rows import Element, Passes, as_one_kernel
from anyfloat.kernels.schedule import Schedule
from anyfloat.kernels.tasks import deal, each_task
from anyfloat.numerics.reducers import State

_LONGEST = 1 << 16
#: So many vectors are merged by themselves, so that the error of a sum grows slowly.
_RUN = 32


@dataclass(frozen=True)
class RowKernel:
    name: str
    passes: Passes
    lanes: int

    def body(self) -> None:
        with each_task(ir.i64) as task:
            cursors, start = locate(self.passes.cursors(), self.passes.kept, task), task.like(0)
            known = self.passes.totals(cursors, self._merge)
            if self.passes.fills_row:
                vector_loop(
                    start,
                    ir.parameter("merge"),
                    self.lanes,
                    lambda index, count: self.passes.store(known, cursors[-1], index, self.lanes, count),
                )
            else:
                self.passes.store(known, cursors[-1], start, 1, None)

    def _merge(self, each: RowPass, element: Element) -> State:
        reducer, lanes, length = each.reducer, self.lanes, ir.parameter("merge")
        total, whole = Running(reducer, reducer.identity(lanes)), length & -lanes
        with ir.loop(0, whole, _RUN * lanes) as first:
            run = Running(reducer, reducer.identity(lanes))
            with ir.loop(first, ir.minimum(first + _RUN * lanes, whole), lanes) as index:
                run.merge(element(index, lanes, None))
            total.merge(run.state)
        with ir.when(whole < length):
            total.merge(element(whole, lanes, length - whole), length - whole)
        return folded(reducer, total.state)


def schedule_row(schedule: Schedule, problem: Row) -> bool:
    """Whether the rows suit one kernel."""
    if not (found := as_one_kernel(problem, _LONGEST, (8,))):
        return False
    passes, arguments, rows, length = found
    native = schedule.target.vector_bits // max(each.reducer.state_formats[0].bits for each in problem.passes)
    lanes = max(2 * native if length >= 8 * native else native if length > 8 else 8, 8)
    cost = sum(stage.function.cost + 4 for stage in (problem.final, *(each.stage for each in problem.passes)))
    groups, _ = deal(schedule, arguments, (), rows, cost * (length + 4 * lanes))
    schedule.launch(RowKernel(f"row_{problem.name}", passes, lanes), groups, arguments)
    return True
