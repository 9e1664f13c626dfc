"""The scan problem: prefix sums, and other running reductions, along one axis.

A task walks one chunk of the axis. If there are several, their aggregates are found first and scanned in
groups, the groups' aggregates in turn, and so on. So the error of a sum grows slowly with its length.

Every result is nested: the aggregate so far within a vector is merged into that of the earlier vectors of its
stretch, that into the earlier stretches of its chunk, and so on outwards. The last result of each part is
then the very aggregate that the next part starts from, so a sum never falls at a term that is not negative.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import NamedTuple

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide, piece, vector_loop
from anyfloat.kernels.merging import Merger, RunningState
from anyfloat.kernels.problems import Operand, Scan
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling
from anyfloat.kernels.tasks import alignments, distribute_tasks, each_task
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.reducers import State

#: The steps of a task on each kind of machine: multiples of every vector's length.
_CHUNK = {"cpu": 4096, "gpu": 64}
#: So many steps of a task are reduced by themselves, as a chunk is.
_STRETCH = 32
#: So many aggregates of one level of chunks make one of the next.
_FAN_IN = 64
#: The steps of one launch, where they must be taken in order. A shader's loop may be cut short at 65,535.
_IN_ORDER = 1 << 14

#: One workspace for each part of a reducer's state.
_States = tuple[Operand, ...]


@dataclass(frozen=True)
class ScanKernel:
    """Scans chunks of the axis.

    `aggregates`, if there are any, get each chunk's aggregate. A sequential reducer also resumes from them.
    `prefixes` hold so many `levels` one after another: the running aggregates of the chunks within their
    groups, those of the groups, and so on.
    """

    name: str
    merger: Merger
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    aggregates: tuple[Access, ...]
    prefixes: tuple[Access, ...]
    levels: int
    kept: tuple[str, ...]
    lanes: int
    #: Whether a chunk is walked one step after another, and not in stretches.
    is_flat: bool
    index: Type

    def body(self) -> None:
        reducer = self.merger.reducer
        is_along = self.inputs[0].inner == "merge"
        width = 1 if is_along else self.lanes
        of_states = Merger(None, reducer, None)
        with each_task(self.index) as task:
            rest, run = divide(task, ir.parameter("runs"))
            outer, chunk = divide(rest, ir.parameter("chunks"))
            sources, targets, aggregates, prefixes = (
                locate([Cursor.at_start(each) for each in group], self.kept, outer)
                for group in (self.inputs, self.outputs, self.aggregates, self.prefixes)
            )
            place = run * width
            count = None if is_along else ir.minimum(ir.parameter("keep") - place, width)

            def stored(states: list[Cursor], position: Value, is_there: Value) -> State:
                state = RunningState(reducer, reducer.identity(width))
                with ir.when(is_there):
                    cursors = [each.moved("merge", position) for each in states]
                    state.state = of_states.element(cursors, place, width, count)
                return state.state

            accumulator = RunningState(reducer, reducer.identity(width))
            if reducer.is_sequential:
                accumulator.state = stored(aggregates, chunk, ir.parameter("resumes") > 0)
            earlier = []
            for level in range(self.levels):
                position = chunk >> level * (_FAN_IN.bit_length() - 1)
                previous = ir.parameter(f"level{level}") + position - 1
                earlier.append(stored(prefixes, previous, (position & (_FAN_IN - 1)) != 0))
            start, stop = piece(chunk, "chunk", "merge")
            if self.is_flat:
                self._walk(sources, targets, accumulator, earlier, (start, stop), (place, count))
            else:
                stretch = _STRETCH * (self.lanes if is_along else 1)
                with ir.loop(start, stop, stretch) as first:
                    own = RunningState(reducer, reducer.identity(width))
                    bounds = (first, ir.minimum(first + stretch, stop))
                    self._walk(sources, targets, own, [accumulator.state, *earlier], bounds, (place, count))
                    accumulator.merge(own.state)
            if aggregates:
                of_states.store(
                    [each.moved("merge", chunk) for each in aggregates], place, accumulator.state, count
                )

    def _walk(
        self,
        sources: list[Cursor],
        targets: list[Cursor],
        accumulator: RunningState,
        earlier: list[State],
        bounds: tuple[Value, Value],
        run: tuple[Value, Value | None],
    ) -> None:
        """Take some steps along the axis, for a run of the kept elements: its first, and their count.

        `earlier` are the aggregates of what came before these steps, the nearest first.
        """
        reducer = self.merger.reducer
        lanes = self.lanes
        place, count = run
        is_along = self.inputs[0].inner == "merge"

        def advance(label: str, position: Value, index: Value, present: Value | None) -> None:
            own = self.merger.element(
                [each.moved(label, position) for each in sources], index, lanes, present
            )
            own = self._within(own) if is_along else own
            state = reducer.merge(_spread(accumulator.state, lanes), own)
            if is_along:  # The next step does not wait for this one's results.
                accumulator.merge(tuple(ir.shuffle(part, [lanes - 1]) for part in own))
            else:
                accumulator.state = state
            if targets:
                for before in earlier:
                    state = reducer.merge(_spread(before, lanes), state)
                self.merger.store([each.moved(label, position) for each in targets], index, state, present)

        if is_along:
            once = ir.target().family != "cpu"
            vector_loop(*bounds, lanes, lambda index, n: advance("keep", place, index, n), once=once)
        else:
            with ir.loop(*bounds) as step:
                advance("merge", step, place, count)

    def _within(self, state: State) -> State:
        """Each lane merged with all before it, in Sklansky's network, which nests its results."""
        reducer = self.merger.reducer
        lanes = self.lanes
        for half in (1 << power for power in range(lanes.bit_length() - 1)):
            order = [(lane & -half) - 1 if lane & half else lanes + lane for lane in range(lanes)]
            pairs = zip(state, reducer.identity(lanes), strict=True)
            state = reducer.merge(tuple(ir.shuffle(part, order, nothing) for part, nothing in pairs), state)
        return state


def _spread(state: State, lanes: int) -> State:
    return tuple(part.spread(lanes) for part in state)


def schedule_scan(schedule: Schedule, problem: Scan) -> None:
    layout = problem.outputs[0].layout
    if any(axis.size == 0 for axis in layout):
        return
    if problem.reducer.is_sequential:
        _in_order(schedule, problem)
        return
    chunk = _CHUNK[schedule.target.family]
    chunks = ceiling(layout[problem.axis].size, chunk)
    counts = []
    count = chunks - 1  # Nothing follows the last chunk.
    while count:
        counts.append(count)
        count //= _FAN_IN
    *starts, size = accumulate(counts, initial=0)
    prefixes = _states(schedule, problem, size) if counts else ()
    final = _Pass(schedule, problem, chunk, prefixes=prefixes)
    if counts:
        aggregates = _states(schedule, problem, chunks - 1)
        # The same vectors make each aggregate equal to the last result of its chunk.
        _Pass(schedule, replace(problem, outputs=()), chunk, aggregates, vectors=final.vectors).launch(
            chunks - 1
        )
        for start, count in zip(starts, counts, strict=True):
            inputs = _sliced(aggregates, problem.axis, 0, count)
            outputs = _sliced(prefixes, problem.axis, start, count)
            level = replace(problem, prologue=None, epilogue=None, inputs=inputs, outputs=outputs)
            aggregates = _states(schedule, problem, ceiling(count, _FAN_IN))
            _Pass(schedule, level, _FAN_IN, aggregates, is_flat=True).launch(ceiling(count, _FAN_IN))
    final.launch(chunks, levels=starts)


def _states(schedule: Schedule, problem: Scan, count: int) -> _States:
    """Workspaces for so many states along the axis."""
    shape = [count if n == problem.axis else axis.size for n, axis in enumerate(problem.outputs[0].layout)]
    return tuple(schedule.workspace(each, shape) for each in problem.reducer.state_formats)


def _sliced(operands: tuple[Operand, ...], axis: int, first: int, size: int) -> tuple[Operand, ...]:
    return tuple(each.sliced(axis, first, size) for each in operands)


def _in_order(schedule: Schedule, problem: Scan) -> None:
    states = _states(schedule, problem, 1)
    length = problem.outputs[0].layout[problem.axis].size
    for first in range(0, length, _IN_ORDER):
        size = min(_IN_ORDER, length - first)
        inputs = _sliced(problem.inputs, problem.axis, first, size)
        outputs = _sliced(problem.outputs, problem.axis, first, size)
        part = replace(problem, inputs=inputs, outputs=outputs)
        _Pass(schedule, part, _IN_ORDER, states, is_flat=True).launch(1, resumes=first > 0)


class _Vectors(NamedTuple):
    #: Whether the vectors run along the axis, and not across the kept ones.
    is_along: bool
    lanes: int


class _Pass:
    """One launch over chunks of so many steps. It chooses its `vectors`, unless it is given them."""

    def __init__(
        self,
        schedule: Schedule,
        problem: Scan,
        chunk: int,
        aggregates: _States = (),
        *,
        prefixes: _States = (),
        vectors: _Vectors | None = None,
        is_flat: bool = False,
    ) -> None:
        self._schedule = schedule
        self._problem = problem
        self._chunk = chunk
        self._is_flat = is_flat
        groups = (problem.inputs, problem.outputs, aggregates, prefixes)
        self._operands = tuple(each for group in groups for each in group)
        dimensions = list(zip(*(each.layout for each in self._operands), strict=True))
        along = dimensions.pop(problem.axis)
        kept = collapse(sorted(dimensions, key=lambda each: -abs(each[0].stride)))
        kept = kept or [(Axis(1, 0),) * len(self._operands)]
        is_along = vectors.is_along if vectors else not is_flat and _prefers_along(along[0], kept[-1][0])
        labels = (*(f"kept{n}" for n in range(len(kept) - 1)), "keep", "merge")
        self._sizes = {label: each[0].size for label, each in zip(labels, (*kept, along), strict=True)}
        self._arguments: Arguments = dict(self._sizes)
        elements = len(problem.inputs) + len(problem.outputs)
        layouts = zip(*kept, along, strict=True)
        accesses = (
            describe(
                self._arguments,
                f"operand{n}",
                each.arranged(layout),
                labels,
                "merge" if is_along and n < elements else "keep",
                alignments(schedule.target),
            )
            for n, (each, layout) in enumerate(zip(self._operands, layouts, strict=True))
        )
        self._inputs, self._outputs, self._aggregates, self._prefixes = (
            tuple(islice(accesses, len(each))) for each in groups
        )
        self.vectors = vectors or _Vectors(is_along, self._lanes(is_along))

    def _lanes(self, is_along: bool) -> int:
        target = self._schedule.target
        reducer = self._problem.reducer
        if reducer.is_sequential and not target.is_exact:
            return 1  # Its exact steps are long routines, and the time to compile grows with their number.
        if target.family != "cpu":
            return 8 if self._operands[-1].format.storage_bits < 8 else 4
        is_gathered = any(each.is_gathered for each in self._inputs + self._outputs)
        if is_gathered or self._sizes["merge" if is_along else "keep"] < 32:
            return 8
        bits = sum(format.bits for format in reducer.state_formats)
        return max((1 if is_along else 4) * target.vector_bits >> (bits - 1).bit_length(), 8)

    def launch(self, chunks: int, *, levels: Sequence[int] = (), resumes: bool = False) -> None:
        """Add the launch. `levels` are where each level begins among the prefixes."""
        problem = self._problem
        *kept, _, _ = self._sizes
        length = self._sizes["merge"]
        width = 1 if self.vectors.is_along else self.vectors.lanes
        runs = ceiling(self._sizes["keep"], width)
        arguments = self._arguments | {"runs": runs, "chunks": chunks, "chunk": self._chunk}
        arguments |= {"count": length, "resumes": resumes}
        arguments |= {f"level{number}": start for number, start in enumerate(levels)}
        tasks = math.prod(self._sizes[label] for label in kept) * chunks * runs
        work = 12 * min(self._chunk, length) * width
        groups, index = distribute_tasks(self._schedule, arguments, self._operands, tasks, work)
        kernel = ScanKernel(
            f"scan_{problem.name}",
            Merger(problem.prologue, problem.reducer, problem.epilogue),
            self._inputs,
            self._outputs,
            self._aggregates,
            self._prefixes,
            len(levels),
            tuple(kept),
            self.vectors.lanes,
            self._is_flat,
            index,
        )
        self._schedule.launch(kernel, groups, arguments)


def _prefers_along(along: Axis, across: Axis) -> bool:
    return across.size < 4 or (along.size >= 8 and 0 < abs(along.stride) <= (abs(across.stride) or math.inf))
