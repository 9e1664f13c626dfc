"""The reduce problem.

Vectors run either along the reduced axis or across the outputs, whichever lies closer in memory. Elements
are merged in short runs, runs into a task's state, and the states of a long axis's tasks in a further
pass, so that the error of a sum grows with the logarithm of its length.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, describe_outputs
from anyfloat.kernels.cpu.sizes import GRAIN, GROUP_WORK, balanced
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide, piece, vector_loop
from anyfloat.kernels.merging import Dimensions, Merger, RunningState, folded, split_states
from anyfloat.kernels.problems import POSITION, Operand, Reduction
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece
from anyfloat.kernels.tasks import deal_tasks, each_task
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.reducers import PositionInOrder, PositionOf, Reducer

#: The most outputs of one task. Their states wait in scratch space, to be finished in vectors.
_STRIP = 2048
#: So many elements stay in the cores' own caches.
_CACHED = 1 << 18
#: Merges in one run, and runs in one task.
_RUN_ALONG = 32
_RUN_ACROSS = 8
_RUNS = 64


@dataclass(frozen=True)
class ReduceKernel:
    name: str
    merger: Merger
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    kept: tuple[str, ...]
    reduced: tuple[str, ...]
    lanes: int

    def body(self) -> None:
        cursors = [Cursor.at_start(access) for access in self.inputs + self.outputs]
        states = [
            ir.shared_array(arithmetic_type(each).element, _STRIP + 64)
            for each in self.merger.reducer.state_formats
        ]
        with each_task(ir.i64) as task:
            rest, strip = divide(task, ir.parameter("strips"))
            outer, split = divide(rest, ir.parameter("splits"))
            row_split, segment = divide(split, ir.parameter("segments"))
            located = locate(cursors, self.kept, outer)
            sources = located[: len(self.inputs)]
            targets = located[len(self.inputs) :]
            outputs = piece(strip, "strip", "keep")
            fill = self._along if self.inputs[0].inner == "merge" else self._across
            fill(
                sources,
                states,
                outputs,
                piece(row_split, "split_rows", "rows"),
                piece(segment, "segment", "merge"),
            )
            self._finish([cursor.moved("split", split) for cursor in targets], states, *outputs)

    @property
    def _run_reducer(self) -> Reducer:
        """The reducer within a run.

        A run of the first pass meets its elements in the order of their positions.
        """
        reducer = self.merger.reducer
        if isinstance(reducer, PositionOf) and self.merger.prologue:
            return PositionInOrder(reducer.extreme, reducer.position)
        return reducer

    def _along(self, sources: list[Cursor], states: list[ir.Array], *ranges: tuple[Value, Value]) -> None:
        outputs, rows, (start, stop) = ranges
        reducer = self.merger.reducer
        lanes = self.lanes
        with ir.loop(*outputs) as output:
            accumulator = RunningState(reducer, reducer.identity(lanes))
            placed = [cursor.moved("keep", output) for cursor in sources]
            with ir.loop(*rows) as row:
                cursors = locate(placed, self.reduced, row)
                whole = start + ((stop - start) & -lanes)
                with ir.loop(start, whole, _RUN_ALONG * lanes) as first:
                    run = RunningState(self._run_reducer, reducer.identity(lanes))
                    with ir.loop(first, ir.minimum(first + _RUN_ALONG * lanes, whole), lanes) as index:
                        run.merge(self.merger.element(cursors, index, lanes, None))
                    accumulator.merge(run.state)
                with ir.when(whole < stop):
                    accumulator.merge(self.merger.element(cursors, whole, lanes, stop - whole), stop - whole)
            for array, part in zip(states, folded(reducer, accumulator.state), strict=True):
                array.store(output - outputs[0], part)

    def _across(self, sources: list[Cursor], states: list[ir.Array], *ranges: tuple[Value, Value]) -> None:
        (first_output, last_output), rows, (start, stop) = ranges
        reducer = self.merger.reducer
        lanes = self.lanes
        with ir.loop(0, last_output - first_output, lanes) as place:
            for array, part in zip(states, reducer.identity(lanes), strict=True):
                array.store(place, part)
        length = 4 * _RUN_ACROSS if reducer.is_sequential else _RUN_ACROSS
        with ir.loop(*rows) as row, ir.loop(start, stop, length) as first:
            cursors = locate(sources, self.reduced, row)

            def columns(index: Value, count: Value | None) -> None:
                stored = tuple(array.load(index - first_output, lanes) for array in states)
                run = RunningState(
                    self._run_reducer, stored if reducer.is_sequential else reducer.identity(lanes)
                )
                with ir.loop(first, ir.minimum(first + length, stop)) as step:
                    run.merge(
                        self.merger.element(
                            [cursor.moved("merge", step) for cursor in cursors], index, lanes, count
                        )
                    )
                merged = run.state if reducer.is_sequential else reducer.merge(stored, run.state)
                for array, part in zip(states, merged, strict=True):
                    array.store(index - first_output, part)

            vector_loop(first_output, last_output, lanes, columns)

    def _finish(self, targets: list[Cursor], states: list[ir.Array], start: Value, stop: Value) -> None:
        def step(index: Value, count: Value | None) -> None:
            state = tuple(array.load(index - start, 8) for array in states)
            self.merger.store(targets, index, state, count)

        vector_loop(start, stop, 8, step, once=True)


def schedule_reduction(schedule: Schedule, problem: Reduction, count: int) -> None:
    """Schedule one pass, and those that follow it. `count` is for the epilogue."""
    prologue = problem.prologue
    reducer = problem.reducer
    dimensions = Dimensions(problem)
    outputs = dimensions.outputs
    width = dimensions.width
    rows = dimensions.rows
    length = dimensions.length
    if outputs == 0:
        return
    arguments, inputs = dimensions.describe()
    is_along = dimensions.is_along
    kept_labels = dimensions.kept_labels
    lanes = _lanes(schedule, problem, length if is_along else width, inputs)

    work = GROUP_WORK // (3 * len(problem.inputs) + (prologue.cost if prologue else 0))
    run = _RUN_ALONG * lanes if is_along else _RUN_ACROSS
    segment = (
        max(length, 1) if reducer.is_sequential else even_piece(length, run * _RUNS, GRAIN if is_along else 1)
    )
    split_rows = max(rows, 1) if reducer.is_sequential else even_piece(rows, _RUNS // ceiling(segment, run))
    segments = max(ceiling(length, segment), 1)
    splits = max(ceiling(rows, split_rows), 1) * segments
    schedule.orders.append((dimensions.order, lanes if is_along else 1, segment, split_rows))
    merged = split_rows * max(min(segment, length), 1)
    if is_along:
        strip = even_piece(
            width,
            min(balanced(width, work // merged), _STRIP),
            8 if merged < work // 8 or problem.extras else 1,
        )
    else:
        least = 512 if outputs * rows * length > _CACHED else GRAIN  # memory needs long stretches
        strip = even_piece(width, min(max(balanced(width, work // merged), least), _STRIP), GRAIN)
    tasks = outputs // width * splits * ceiling(width, strip)
    groups = deal_tasks(arguments, tasks, balanced(tasks, work // (merged * min(strip, width))))

    arguments |= {
        "rows": rows,
        "split_rows": split_rows,
        "segment": segment,
        "segments": segments,
        "count": count,
    }
    arguments |= {"splits": splits, "strip": strip, "strips": ceiling(width, strip)}
    final, *extras = dimensions.finals(splits)
    written = [final, *extras] if splits == 1 else split_states(schedule, reducer, final, is_along=is_along)
    # A strip that may begin inside a byte must not be stored as whole bytes.
    stored = [_unaligned(each) for each in written] if strip % 8 else written
    targets = describe_outputs(arguments, stored, ("split", *kept_labels), "keep")
    merger = Merger(prologue, reducer, problem.epilogue if splits == 1 else None)
    kernel = ReduceKernel(
        f"reduce_{problem.name}",
        merger,
        inputs,
        targets,
        kept_labels[:-1],
        dimensions.reduced_labels[:-1],
        lanes,
    )
    schedule.launch(kernel, groups, arguments)
    if splits > 1:
        schedule_reduction(
            schedule,
            replace(
                problem, prologue=None, inputs=tuple(written), output=final, axes=(0,), extras=tuple(extras)
            ),
            count,
        )


def _unaligned(operand: Operand) -> Operand:
    return replace(operand, placement=operand.placement._replace(alignment=0))


def _lanes(schedule: Schedule, problem: Reduction, size: int, inputs: Sequence[Access]) -> int:
    """The number of SIMD lanes. Four registers of state hide the latency of a merge."""
    if size == 1:
        return 1
    is_gathered = any(
        each.stride == "any" and not each.skips and each.format is not POSITION for each in inputs
    )
    bits = sum(format.bits for format in problem.reducer.state_formats)
    lanes = max(4 * schedule.target.vector_bits >> (bits - 1).bit_length(), 8)
    return 8 if is_gathered or size < 4 * lanes else lanes
