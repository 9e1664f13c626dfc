"""The reduce problem.

Several threads share each output. Each merges a short stretch, and a block reduction then merges by halves,
through shared memory or within a subgroup: the order is the same either way. A long axis is split over
workgroups, whose states a further pass merges. A sum that is rounded in index order is carried from launch to
launch instead.
"""

import math
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Target, Type, Value
from anyfloat.kernels.access import Access, describe_outputs
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.gpu.block_reduce import block_reduce
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, begin, index_type
from anyfloat.kernels.loops import divide, piece
from anyfloat.kernels.merging import Dimensions, Merger, RunningState, folded, split_states
from anyfloat.kernels.problems import POSITION, Reduction
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece
from anyfloat.numerics.reducers import Finished

#: The most steps of one thread in one launch: among others, and alone in index order.
_STEPS = 64
_STEPS_IN_ORDER = 4096
#: Enough threads to fill a large GPU.
_BUSY = 1 << 16


@dataclass(frozen=True)
class ReduceKernel:
    name: str
    merger: Merger
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    kept: tuple[str, ...]
    reduced: tuple[str, ...]
    reduction_threads: int
    lanes: int
    #: Whether the axis that the lanes lie along is a multiple of them.
    is_whole: bool
    index: Type

    @property
    def _is_along(self) -> bool:
        """Whether a thread's lanes, and a block reduction's threads, lie along the reduced axis.

        Otherwise each lane is an output.
        """
        return self.inputs[0].inner == "merge"

    def body(self) -> None:
        workgroup, thread = begin(self.index)
        reductions = WORKGROUP_SIZE // self.reduction_threads
        fast = self.reduction_threads if self._is_along else reductions
        high = thread >> (fast.bit_length() - 1)
        low = thread & (fast - 1)
        slot, member = (high, low) if self._is_along else (low, high)
        split, tile = divide(workgroup, ir.parameter("tiles"))
        task = tile * reductions + slot
        width = 1 if self._is_along else self.lanes
        outer, run = divide(ir.minimum(task, ir.parameter("tasks") - 1), ir.parameter("runs"))
        index = run * width
        count = None if width == 1 or self.is_whole else ir.minimum(ir.parameter("keep") - index, width)
        cursors = locate([Cursor.at_start(each) for each in self.inputs + self.outputs], self.kept, outer)
        sources = cursors[: len(self.inputs)]
        targets = [cursor.moved("split", split) for cursor in cursors[len(self.inputs) :]]

        reducer = self.merger.reducer
        stage = ir.parameter("stage")
        accumulator = RunningState(reducer, reducer.identity(self.lanes))
        if reducer.is_sequential and not self.merger.epilogue:
            with ir.when(stage > 0):
                accumulator.state = replace(self.merger, prologue=None).element(
                    targets, index, self.lanes, count
                )
        start, stop = piece(split + stage, "segment", "steps")
        with ir.loop(start + member, stop, self.reduction_threads) as step:
            self._merge_step(accumulator, sources, step, index, count)
        own = folded(reducer, accumulator.state) if self._is_along else accumulator.state
        state = block_reduce(
            reducer, own, thread, self.reduction_threads, 1 if self._is_along else reductions
        )
        with ir.when((task < ir.parameter("tasks")) & (member == 0)):
            self.merger.store(targets, index, state, count)

    def _merge_step(
        self, accumulator: RunningState, sources: list[Cursor], step: Value, index: Value, count: Value | None
    ) -> None:
        row, place = divide(step, ir.parameter("row_steps")) if self.reduced else (step, step)
        cursors = locate(sources, self.reduced, row)
        if self._is_along:
            first = place * self.lanes
            present = None if self.is_whole else ir.minimum(ir.parameter("merge") - first, self.lanes)
            accumulator.merge(
                self.merger.element(
                    [each.moved("keep", index) for each in cursors], first, self.lanes, present
                ),
                present,
            )
        else:
            accumulator.merge(
                self.merger.element(
                    [each.moved("merge", place) for each in cursors], index, self.lanes, count
                )
            )


def schedule_reduction(schedule: Schedule, problem: Reduction, count: int) -> None:
    """Schedule one pass, and those that follow it. `count` is for the epilogue."""
    reducer = problem.reducer
    dimensions = Dimensions(problem)
    if dimensions.outputs == 0:
        return
    arguments, inputs = dimensions.describe(ALIGNMENTS)
    lanes = _lanes(schedule.target, problem, dimensions, inputs)
    width, run = (1, lanes) if dimensions.is_along else (lanes, 1)
    row_steps = ceiling(dimensions.length, run)
    runs = ceiling(dimensions.width, width)
    steps = dimensions.rows * row_steps
    tasks = dimensions.outputs // dimensions.width * runs
    reduction_threads = 1 if reducer.is_sequential else _reduction_threads(steps, tasks, dimensions.is_along)
    segment = even_piece(
        steps, reduction_threads * (_STEPS_IN_ORDER if reducer.is_sequential else _STEPS), reduction_threads
    )
    schedule.orders.append((dimensions.order, run, reduction_threads, segment))
    pieces = max(ceiling(steps, segment), 1)
    tiles = ceiling(tasks, WORKGROUP_SIZE // reduction_threads)
    splits, stages = (1, pieces) if reducer.is_sequential else (pieces, 1)
    arguments |= {"row_steps": max(row_steps, 1), "steps": steps, "segment": segment, "count": count}
    arguments |= {"runs": runs, "tasks": tasks, "tiles": tiles}

    final, *extras = dimensions.finals(splits)
    written = (
        [final, *extras]
        if pieces == 1
        else split_states(schedule, reducer, final, is_along=dimensions.is_along)
    )
    labels = ("split", *dimensions.kept_labels)
    outputs = describe_outputs(arguments, written, labels, "keep", ALIGNMENTS)
    is_whole = (dimensions.length if dimensions.is_along else dimensions.width) % lanes == 0
    merger = Merger(problem.prologue, reducer, problem.epilogue if pieces == 1 else None)
    index = index_type(arguments, (*problem.inputs, *written))
    kept = dimensions.kept_labels[:-1]
    reduced = dimensions.reduced_labels[:-1]
    kernel = ReduceKernel(
        f"reduce_{problem.name}",
        merger,
        inputs,
        outputs,
        kept,
        reduced,
        reduction_threads,
        lanes,
        is_whole,
        index,
    )
    for stage in range(stages):
        schedule.launch(kernel, tiles * splits, arguments | {"stage": stage})
    if pieces > 1:
        rest = replace(
            problem,
            prologue=None,
            reducer=Finished(reducer) if reducer.is_sequential else reducer,
            inputs=tuple(written),
            output=final,
            axes=(0,),
            extras=tuple(extras),
        )
        schedule_reduction(schedule, rest, count)


def _lanes(target: Target, problem: Reduction, dimensions: Dimensions, inputs: tuple[Access, ...]) -> int:
    """The number of lanes: runs of up to 16 bytes, where the inputs are aligned and the states are small."""
    if problem.reducer.is_sequential and not target.is_exact:
        return 1  # Its exact steps are long routines, and the time to compile grows with their number.
    size = dimensions.length if dimensions.is_along else dimensions.width
    is_wide = all(not each.is_gathered and (each.alignment or each.stride == "zero") for each in inputs)
    if not is_wide or size < 16 or sum(format.bits for format in problem.reducer.state_formats) > 64:
        return 1
    widths = [
        each.format.storage_bits for each in inputs if each.stride != "zero" and each.format is not POSITION
    ] or [32]
    cost = 16 * len(inputs) + (problem.prologue.cost if problem.prologue else 0)
    most = min(
        128 // min(widths),
        256 // max(widths),
        size // 4,
        target.max_unrolled // cost,
        32 if dimensions.is_along else 8,
    )
    return 1 << max(most, 1).bit_length() - 1


def _reduction_threads(steps: int, tasks: int, is_along: bool) -> int:
    """The number of threads that share an output.

    Along an axis, several also make reads coalesce. Across outputs, they only fill an idle GPU.
    """
    if is_along:
        if steps >= 4 * WORKGROUP_SIZE and tasks * 32 < _BUSY:
            return WORKGROUP_SIZE
        return 32 if steps >= 64 else 4 if steps >= 8 else 1
    wanted = min(math.isqrt(steps), _BUSY // tasks)
    return 1 if wanted < 8 else 8 if tasks >= 8 or wanted < 32 else WORKGROUP_SIZE // 4
