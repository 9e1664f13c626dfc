"""The row problem: several threads take all passes over one row, with a block reduction after each."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.cursors import locate
from anyfloat.kernels.gpu.block_reduce import block_reduce
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, begin, index_type
from anyfloat.kernels.merging import RunningState, folded
from anyfloat.kernels.problems import RowPass, RowProblem
from anyfloat.kernels.rows import Element, Passes, as_one_kernel
from anyfloat.kernels.schedule import Schedule, ceiling
from anyfloat.numerics.reducers import State

#: The most steps of one thread in one pass.
_STEPS = 64


@dataclass(frozen=True)
class RowKernel:
    name: str
    passes: Passes
    reduction_threads: int
    lanes: int
    index: Type

    def body(self) -> None:
        workgroup, thread = begin(self.index)
        lanes = self.lanes
        row = workgroup * (WORKGROUP_SIZE // self.reduction_threads) + (
            thread >> (self.reduction_threads.bit_length() - 1)
        )
        member = thread & (self.reduction_threads - 1)
        length = ir.parameter("merge")
        rows = ir.parameter("rows")
        cursors = locate(self.passes.cursors(), self.passes.kept, ir.minimum(row, rows - 1))

        def count(index: Value) -> Value | None:
            return None if lanes == 1 else ir.minimum(length - index, lanes)

        def merge(each: RowPass, element: Element) -> State:
            accumulator = RunningState(each.reducer, each.reducer.identity(lanes))
            with ir.loop(member * lanes, length, self.reduction_threads * lanes) as index:
                accumulator.merge(element(index, lanes, count(index)), count(index))
            return block_reduce(
                each.reducer, folded(each.reducer, accumulator.state), thread, self.reduction_threads
            )

        known = self.passes.run_passes(cursors, merge)
        with ir.when(row < rows):
            if self.passes.fills_row:
                with ir.loop(member * lanes, length, self.reduction_threads * lanes) as index:
                    self.passes.store(known, cursors[-1], index, lanes, count(index))
            else:
                with ir.when(member == 0):
                    self.passes.store(known, cursors[-1], row.like(0), 1, None)


def schedule_row(schedule: Schedule, problem: RowProblem) -> bool:
    """Schedule the rows as one kernel if they suit that, and say whether they do."""
    state_bits = sum(format.bits for each in problem.passes for format in each.reducer.state_formats)
    if state_bits // 8 * WORKGROUP_SIZE > schedule.target.shared_bytes:
        return False
    if not (found := as_one_kernel(problem, _STEPS * WORKGROUP_SIZE, ALIGNMENTS)):
        return False
    passes, arguments, rows, length = found
    cost = (
        max(stage.function.cost for stage in (problem.final, *(each.stage for each in problem.passes))) + 16
    )
    lanes = 4 if length >= 64 and 4 * cost <= schedule.target.max_unrolled else 1
    reduction_threads = WORKGROUP_SIZE if length > 32 * _STEPS // 2 else 32 if length >= 64 else 4
    arguments |= {"rows": rows}
    kernel = RowKernel(
        f"row_{problem.name}",
        passes,
        reduction_threads,
        lanes,
        index_type(arguments, (*problem.inputs, problem.output)),
    )
    schedule.launch(kernel, ceiling(rows, WORKGROUP_SIZE // reduction_threads), arguments)
    return True
