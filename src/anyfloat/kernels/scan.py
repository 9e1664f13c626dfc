"""The scan problem: the running totals along one axis.

A task walks one chunk of the axis. If there are several, their totals are found first and scanned in turn,
and each task merges what came before its chunk into every result. So the error of a sum grows slowly with its
length.
"""

import math
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.cursors import Access, Cursor, describe, divide, locate, piece, vector_loop
from anyfloat.kernels.merging import Merger, Running
from anyfloat.kernels.problems import Operand, Scan
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling
from anyfloat.kernels.tasks import alignments, deal, each_task
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.reducers import State

#: The steps of a task on each kind of machine: multiples of every vector's length.
_CHUNK = {"cpu": 4096, "gpu": 64}
#: So many steps of a task are totalled by themselves, as a chunk is.
_STRETCH = 32
#: The steps of one launch, where they must be taken in order. A shader's loop may be cut short at 65,535.
_IN_ORDER = 1 << 14


@dataclass(frozen=True)
class ScanKernel:
    """`chunks` holds a state for each chunk but the last. A kernel without `outputs` writes them.

    Where the steps must be taken in order, it holds the one state that a launch leaves to the next.
    """

    name: str
    merger: Merger
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    chunks: tuple[Access, ...]
    kept: tuple[str, ...]
    lanes: int
    index: Type

    def body(self) -> None:
        reducer, is_along = self.merger.reducer, self.inputs[0].inner == "merge"
        width, of_states = 1 if is_along else self.lanes, Merger(None, reducer, None)
        with each_task(self.index) as task:
            rest, run = divide(task, ir.parameter("runs"))
            outer, chunk = divide(rest, ir.parameter("chunks"))
            sources, targets, states = (
                locate([Cursor.at_start(each) for each in group], self.kept, outer)
                for group in (self.inputs, self.outputs, self.chunks)
            )
            place = run * width
            count = None if is_along else ir.minimum(ir.parameter("keep") - place, width)
            before = Running(reducer, reducer.identity(width))
            if targets and states:
                with ir.when(ir.parameter("resumes") > 0 if reducer.is_sequential else chunk > 0):
                    earlier = [each.moved("merge", ir.maximum(chunk - 1, 0)) for each in states]
                    before.state = of_states.element(earlier, place, width, count)
            start, stop = piece(chunk, "chunk", "merge")
            if reducer.is_sequential:
                self._walk(sources, targets, before, None, (start, stop), (place, count))
            else:
                stretch = _STRETCH * (self.lanes if is_along else 1)
                with ir.loop(start, stop, stretch) as first:
                    total, bounds = (
                        Running(reducer, reducer.identity(width)),
                        (first, ir.minimum(first + stretch, stop)),
                    )
                    self._walk(sources, targets, total, before.state, bounds, (place, count))
                    before.merge(total.state)
            if reducer.is_sequential or not targets:
                of_states.store([each.moved("merge", chunk) for each in states], place, before.state, count)

    def _walk(
        self,
        sources: list[Cursor],
        targets: list[Cursor],
        total: Running,
        before: State | None,
        bounds: tuple[Value, Value],
        run: tuple[Value, Value | None],
    ) -> None:
        """Some steps along the axis, for a run of the kept elements: its first, and their count."""
        reducer, lanes, (place, count) = self.merger.reducer, self.lanes, run
        is_along = self.inputs[0].inner == "merge"

        def advance(label: str, position: Value, index: Value, present: Value | None) -> None:
            own = self.merger.element(
                [each.moved(label, position) for each in sources], index, lanes, present
            )
            own = self._within(own) if is_along else own
            state = reducer.merge(_spread(total.state, lanes), own)
            # The next step does not wait for this one's results.
            total.merge(tuple(ir.shuffle(part, [lanes - 1]) for part in own) if is_along else own)
            if targets:
                state = reducer.merge(_spread(before, lanes), state) if before else state
                self.merger.store([each.moved(label, position) for each in targets], index, state, present)

        if is_along:
            once = ir.target().family != "cpu"
            vector_loop(*bounds, lanes, lambda index, n: advance("keep", place, index, n), once=once)
        else:
            with ir.loop(*bounds) as step:
                advance("merge", step, place, count)

    def _within(self, state: State) -> State:
        """Each lane merged with all before it, in steps that double."""
        reducer, lanes = self.merger.reducer, self.lanes
        for distance in (1 << power for power in range(lanes.bit_length() - 1)):
            order = [lane - distance if lane >= distance else lanes for lane in range(lanes)]
            pairs = zip(state, reducer.identity(lanes), strict=True)
            state = reducer.merge(tuple(ir.shuffle(part, order, nothing) for part, nothing in pairs), state)
        return state


def _spread(state: State, lanes: int) -> State:
    return tuple(part.spread(lanes) for part in state)


def schedule_scan(schedule: Schedule, problem: Scan) -> None:
    layout, chunk = problem.outputs[0].layout, _CHUNK[schedule.target.family]
    if any(axis.size == 0 for axis in layout):
        return
    if problem.reducer.is_sequential:
        _in_order(schedule, problem)
        return
    chunks = ceiling(layout[problem.axis].size, chunk)
    states: tuple[Operand, ...] = ()
    if chunks > 1:
        shape = [chunks - 1 if number == problem.axis else axis.size for number, axis in enumerate(layout)]
        totals, states = (
            tuple(schedule.workspace(each, shape) for each in problem.reducer.state_formats) for _ in range(2)
        )
        _launch(schedule, replace(problem, outputs=()), totals, chunks - 1)
        schedule_scan(schedule, replace(problem, prologue=None, epilogue=None, inputs=totals, outputs=states))
    _launch(schedule, problem, states, chunks)


def _in_order(schedule: Schedule, problem: Scan) -> None:
    layout = problem.outputs[0].layout
    shape = [1 if number == problem.axis else axis.size for number, axis in enumerate(layout)]
    states, length = (
        tuple(schedule.workspace(each, shape) for each in problem.reducer.state_formats),
        layout[problem.axis].size,
    )
    for first in range(0, length, _IN_ORDER):
        inputs, outputs = (
            tuple(each.sliced(problem.axis, first, min(_IN_ORDER, length - first)) for each in group)
            for group in (problem.inputs, problem.outputs)
        )
        _launch(schedule, replace(problem, inputs=inputs, outputs=outputs), states, 1, resumes=first > 0)


def _launch(
    schedule: Schedule, problem: Scan, states: tuple[Operand, ...], chunks: int, *, resumes: bool = False
) -> None:
    target, operands = schedule.target, (*problem.inputs, *problem.outputs, *states)
    dimensions = list(zip(*(each.layout for each in operands), strict=True))
    along = dimensions.pop(problem.axis)
    kept = collapse(sorted(dimensions, key=lambda each: -abs(each[0].stride))) or [
        (Axis(1, 0),) * len(operands)
    ]
    width, length = kept[-1][0].size, along[0].size
    is_along = width < 4 or (
        length >= 8 and 0 < abs(along[0].stride) <= (abs(kept[-1][0].stride) or math.inf)
    )
    is_along &= not problem.reducer.is_sequential
    labels = (*(f"kept{n}" for n in range(len(kept) - 1)), "keep", "merge")
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, (*kept, along), strict=True)}
    count, written = len(problem.inputs), len(problem.inputs) + len(problem.outputs)
    accesses = tuple(
        describe(
            arguments,
            f"operand{n}",
            each.arranged(layout),
            labels,
            "merge" if is_along and n < written else "keep",
            alignments(target),
        )
        for n, (each, layout) in enumerate(zip(operands, zip(*kept, along, strict=True), strict=True))
    )
    if target.family != "cpu":
        lanes = 8 if operands[-1].format.storage_bits < 8 else 4
    elif any(each.is_gathered for each in accesses[:written]) or (length if is_along else width) < 32:
        lanes = 8
    else:
        bits = sum(format.bits for format in problem.reducer.state_formats)
        lanes = max((1 if is_along else 4) * target.vector_bits >> (bits - 1).bit_length(), 8)
    runs, chunk = (
        ceiling(width, 1 if is_along else lanes),
        length if problem.reducer.is_sequential else _CHUNK[target.family],
    )
    arguments |= {"runs": runs, "chunks": chunks, "chunk": chunk, "count": length, "resumes": resumes}
    tasks = math.prod(each[0].size for each in kept[:-1]) * chunks * runs
    groups, index = deal(
        schedule, arguments, operands, tasks, 12 * min(chunk, length) * (1 if is_along else lanes)
    )
    merger, parts = (
        Merger(problem.prologue, problem.reducer, problem.epilogue),
        (accesses[:count], accesses[count:written], accesses[written:]),
    )
    schedule.launch(
        ScanKernel(f"scan_{problem.name}", merger, *parts, labels[:-2], lanes, index), groups, arguments
    )
