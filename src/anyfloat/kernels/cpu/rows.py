"""The row problem: a task takes all passes over one row, which stays in the cache meanwhile."""

from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cursors import locate
from anyfloat.kernels.loops import vector_loop
from anyfloat.kernels.merging import RunningState, folded
from anyfloat.kernels.problems import RowPass, RowProblem
from anyfloat.kernels.rows import Element, Passes, as_one_kernel
from anyfloat.kernels.schedule import Schedule
from anyfloat.kernels.tasks import distribute_tasks, each_task
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.reducers import State

_LONGEST = 1 << 16
#: The lengths of a row whose last pass keeps its elements in scratch space for the final function.
_KEPT = range(32, (1 << 14) + 1)
#: So many vectors are merged by themselves, so that the error of a sum grows slowly.
_RUN = 32


@dataclass(frozen=True)
class RowKernel:
    name: str
    passes: Passes
    lanes: int
    keeps: bool

    def body(self) -> None:
        last = self.passes.passes[-1]
        lanes = self.lanes
        type = arithmetic_type(last.reducer.state_formats[0]).element
        kept = ir.shared_array(type, _KEPT.stop + lanes) if self.keeps else None

        def merge(each: RowPass, element: Element) -> State:
            def keeping(index: Value, lanes: int, count: Value | None) -> State:
                state = element(index, lanes, count)
                if kept and each is last:
                    kept.store(index, state[0])
                return state

            return self._merge(each, keeping)

        with each_task(ir.i64) as task:
            cursors = locate(self.passes.cursors(), self.passes.kept, task)
            start = task.like(0)
            known = self.passes.run_passes(cursors, merge)

            def store(index: Value, count: Value | None) -> None:
                sources = [*known, kept.load(index, lanes)] if kept else known
                self.passes.store(sources, cursors[-1], index, lanes, count)

            if self.passes.fills_row:
                vector_loop(start, ir.parameter("merge"), lanes, store)
            else:
                self.passes.store(known, cursors[-1], start, 1, None)

    def _merge(self, each: RowPass, element: Element) -> State:
        reducer = each.reducer
        lanes = self.lanes
        length = ir.parameter("merge")
        accumulator = RunningState(reducer, reducer.identity(lanes))
        whole = length & -lanes
        with ir.loop(0, whole, _RUN * lanes) as first:
            run = RunningState(reducer, reducer.identity(lanes))
            with ir.loop(first, ir.minimum(first + _RUN * lanes, whole), lanes) as index:
                run.merge(element(index, lanes, None))
            accumulator.merge(run.state)
        with ir.when(whole < length):
            accumulator.merge(element(whole, lanes, length - whole), length - whole)
        return folded(reducer, accumulator.state)


def schedule_row(schedule: Schedule, problem: RowProblem) -> bool:
    """Schedule the rows as one kernel if they suit that, and say whether they do."""
    if not (found := as_one_kernel(problem, _LONGEST, (8,))):
        return False
    passes, arguments, rows, length = found
    native = schedule.target.vector_bits // max(each.reducer.state_formats[0].bits for each in problem.passes)
    lanes = max(2 * native if length >= 8 * native else native if length > 8 else 8, 8)
    cost = sum(stage.function.cost + 4 for stage in (problem.final, *(each.stage for each in problem.passes)))
    groups, _ = distribute_tasks(schedule, arguments, (), rows, cost * (length + 4 * lanes))
    reusing = problem.reusing if passes.fills_row and length in _KEPT else None
    passes = replace(passes, final=reusing or passes.final)
    schedule.launch(RowKernel(f"row_{problem.name}", passes, lanes, reusing is not None), groups, arguments)
    return True
