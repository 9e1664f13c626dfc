"""The reduce problem.

Vectors run either along the reduced axis or across the outputs, whichever lies closer in memory. Elements
are merged in short runs, runs into a task's state, and the states of a long axis's tasks in a further
pass, so that the error of a sum grows with the logarithm of its length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cpu.cursors import (
    Access,
    Cursor,
    describe,
    divide,
    first_lanes,
    locate,
    piece,
    vector_loop,
)
from anyfloat.kernels.cpu.elementwise import GRAIN, GROUP_WORK
from anyfloat.kernels.problems import POSITION, Function, Operand, Reduction
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece
from anyfloat.layout import Axis, collapse, dense_strides
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import as_type, parts_of
from anyfloat.numerics.reducers import Reducer, State

#: The most outputs of one task. Their states wait in scratch space, to be finished in vectors.
_STRIP = 2048
#: Merges in one run, and runs in one task.
_RUN_ALONG, _RUN_ACROSS, _RUNS = 32, 8, 64


class _Running:
    """A reducer's state in variables."""

    def __init__(self, reducer: Reducer, initial: State) -> None:
        self._reducer = reducer
        self._variables = [ir.Variable(part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._variables)

    def merge(self, other: State, count: Value | None = None) -> None:
        old = self.state
        for variable, kept, new in zip(self._variables, old, self._reducer.merge(old, other), strict=True):
            variable.value = new if count is None else ir.select(first_lanes(count, new), new, kept)


@dataclass(frozen=True)
class ReduceKernel:
    """Without a prologue the inputs are states, and without an epilogue the outputs are."""

    name: str
    prologue: Function | None
    reducer: Reducer
    epilogue: Function | None
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    kept: tuple[str, ...]
    reduced: tuple[str, ...]
    lanes: int

    def body(self) -> None:
        cursors = [Cursor.at_start(access) for access in self.inputs + self.outputs]
        states = [
            ir.shared_array(arithmetic_type(each).element, _STRIP + 64) for each in self.reducer.state_formats
        ]
        with ir.loop(*piece(ir.group_index(), "group_tasks", "tasks")) as task:
            rest, strip = divide(task, ir.parameter("strips"))
            outer, split = divide(rest, ir.parameter("splits"))
            row_split, segment = divide(split, ir.parameter("segments"))
            located = locate(cursors, self.kept, outer)
            sources, targets = located[: len(self.inputs)], located[len(self.inputs) :]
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

    def _element(self, cursors: Sequence[Cursor], index: Value, count: Value | None) -> State:
        prologue = self.prologue
        types = prologue.input_types if prologue else map(arithmetic_type, self.reducer.state_formats)
        numbers = [
            cursor.load(index, self.lanes, count, type) for cursor, type in zip(cursors, types, strict=True)
        ]
        return tuple(
            part for each in (prologue.evaluate(numbers) if prologue else numbers) for part in parts_of(each)
        )

    def _along(self, sources: list[Cursor], states: list[ir.Array], *ranges: tuple[Value, Value]) -> None:
        outputs, rows, (start, stop) = ranges
        reducer, lanes = self.reducer, self.lanes
        with ir.loop(*outputs) as output:
            total = _Running(reducer, reducer.identity(lanes))
            placed = [cursor.moved("keep", output) for cursor in sources]
            with ir.loop(*rows) as row:
                cursors = locate(placed, self.reduced, row)
                whole = start + ((stop - start) & -lanes)
                with ir.loop(start, whole, _RUN_ALONG * lanes) as first:
                    run = _Running(reducer, reducer.identity(lanes))
                    with ir.loop(first, ir.minimum(first + _RUN_ALONG * lanes, whole), lanes) as index:
                        run.merge(self._element(cursors, index, None))
                    total.merge(run.state)
                with ir.when(whole < stop):
                    total.merge(self._element(cursors, whole, stop - whole), stop - whole)
            state = total.state
            while state[0].lanes > 1:
                low, high = zip(*(ir.split(part, part.lanes // 2) for part in state), strict=True)
                state = reducer.merge(low, high)
            for array, part in zip(states, state, strict=True):
                array.store(output - outputs[0], part)

    def _across(self, sources: list[Cursor], states: list[ir.Array], *ranges: tuple[Value, Value]) -> None:
        (first_output, last_output), rows, (start, stop) = ranges
        reducer, lanes = self.reducer, self.lanes
        with ir.loop(0, last_output - first_output, lanes) as place:
            for array, part in zip(states, reducer.identity(lanes), strict=True):
                array.store(place, part)
        length = 4 * _RUN_ACROSS if reducer.is_sequential else _RUN_ACROSS
        with ir.loop(*rows) as row, ir.loop(start, stop, length) as first:
            cursors = locate(sources, self.reduced, row)

            def columns(index: Value, count: Value | None) -> None:
                stored = tuple(array.load(index - first_output, lanes) for array in states)
                run = _Running(reducer, stored if reducer.is_sequential else reducer.identity(lanes))
                with ir.loop(first, ir.minimum(first + length, stop)) as step:
                    run.merge(
                        self._element([cursor.moved("merge", step) for cursor in cursors], index, count)
                    )
                merged = run.state if reducer.is_sequential else reducer.merge(stored, run.state)
                for array, part in zip(states, merged, strict=True):
                    array.store(index - first_output, part)

            vector_loop(first_output, last_output, lanes, columns)

    def _finish(self, targets: list[Cursor], states: list[ir.Array], start: Value, stop: Value) -> None:
        def step(index: Value, count: Value | None) -> None:
            state = tuple(array.load(index - start, 8) for array in states)
            if self.epilogue:
                numbers = (*self.reducer.results(state), ir.parameter("count").spread(8))
                results = self.epilogue.encode(list(map(as_type, numbers, self.epilogue.input_types)))
            else:
                results = [(part.bitcast(part.type.unsigned),) for part in state]
            for cursor, codes in zip(targets, results, strict=True):
                cursor.store(index, codes, count)

        vector_loop(start, stop, 8, step, once=True)


def schedule_reduction(schedule: Schedule, problem: Reduction) -> None:
    count = math.prod(problem.output.layout[axis].size for axis in problem.axes)
    schedule_merges(schedule, problem, count)


def schedule_merges(schedule: Schedule, problem: Reduction, count: int) -> None:
    """One pass, and those that follow it. `count` is for the epilogue."""
    prologue, reducer, operands = problem.prologue, problem.reducer, (*problem.inputs, problem.output)
    kept, reduced = _dimensions(operands, problem.axes, in_order=reducer.is_sequential)
    outputs, length = math.prod(each[0].size for each in kept), reduced[-1][0].size
    if outputs == 0:
        return
    width, rows = kept[-1][0].size, math.prod(each[0].size for each in reduced[:-1])
    is_along = not reducer.is_sequential and _prefers_along(kept[-1], reduced[-1], operands)
    lanes = _lanes(schedule, problem, length if is_along else width, (reduced if is_along else kept)[-1][:-1])

    work = GROUP_WORK // (3 * len(problem.inputs) + (prologue.cost if prologue else 0))
    run = _RUN_ALONG * lanes if is_along else _RUN_ACROSS
    segment = (
        max(length, 1) if reducer.is_sequential else even_piece(length, run * _RUNS, GRAIN if is_along else 1)
    )
    split_rows = max(rows, 1) if reducer.is_sequential else even_piece(rows, _RUNS // ceiling(segment, run))
    segments = max(ceiling(length, segment), 1)
    splits, merged = max(ceiling(rows, split_rows), 1) * segments, split_rows * max(min(segment, length), 1)
    if is_along:
        strip = even_piece(width, min(work // merged, _STRIP), 8 if merged < work // 8 else 1)
    else:
        strip = even_piece(width, min(max(work // merged, 512), _STRIP), GRAIN)
    tasks = outputs // width * splits * ceiling(width, strip)
    group_tasks = max(work // (merged * min(strip, width)), 1)

    kept_labels = (*(f"kept{n}" for n in range(len(kept) - 1)), "keep")
    labels = (*kept_labels, *(f"reduced{n}" for n in range(len(reduced) - 1)), "merge")
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, kept + reduced, strict=True)}
    arguments |= {
        "rows": rows,
        "split_rows": split_rows,
        "segment": segment,
        "segments": segments,
        "count": count,
    }
    arguments |= {"splits": splits, "strip": strip, "strips": ceiling(width, strip)}
    arguments |= {"tasks": tasks, "group_tasks": group_tasks}
    layouts = list(zip(*kept, *reduced, strict=True))
    inputs = tuple(
        describe(
            arguments, f"input{n}", operand.arranged(layouts[n]), labels, "merge" if is_along else "keep"
        )
        for n, operand in enumerate(problem.inputs)
    )
    final = problem.output.arranged((Axis(splits, 0), *layouts[-1][: len(kept)]))
    shape = [axis.size for axis in final.layout]
    written = [final] if splits == 1 else [schedule.workspace(each, shape) for each in reducer.state_formats]
    if splits > 1 and is_along:  # the next pass then runs along the splits too
        strides = dense_strides([*shape[1:], splits])
        written = [each.arranged(tuple(map(Axis, shape, (1, *strides[:-1])))) for each in written]
    # A strip that may begin inside a byte must not be stored as whole bytes.
    targets = tuple(
        describe(
            arguments, f"output{n}", _unaligned(each) if strip % 8 else each, ("split", *kept_labels), "keep"
        )
        for n, each in enumerate(written)
    )
    epilogue = problem.epilogue if splits == 1 else None
    kernel = ReduceKernel(
        f"reduce_{problem.name}",
        prologue,
        reducer,
        epilogue,
        inputs,
        targets,
        kept_labels[:-1],
        labels[len(kept) : -1],
        lanes,
    )
    schedule.launch(kernel, ceiling(tasks, group_tasks), arguments)
    if splits > 1:
        schedule_merges(
            schedule, replace(problem, prologue=None, inputs=tuple(written), output=final, axes=(0,)), count
        )


def _unaligned(operand: Operand) -> Operand:
    return replace(operand, aligned=operand.format.storage_bits % 8 == 0)


def _dimensions(
    operands: Sequence[Operand], axes: Sequence[int], *, in_order: bool
) -> tuple[list[tuple[Axis, ...]], list[tuple[Axis, ...]]]:
    """The kept and the reduced dimensions, each collapsed, with the fastest last."""
    dimensions = list(zip(*(operand.layout for operand in operands), strict=True))
    kept = [each for position, each in enumerate(dimensions) if position not in axes]
    reduced = [dimensions[position] for position in sorted(axes)]
    for group in (kept,) if in_order else (kept, reduced):
        group.sort(key=lambda dimension: -_distance(dimension, operands))
    single = [(Axis(1, 1),) * len(operands)]
    return collapse(kept) or single, collapse(reduced) or single


def _distance(dimension: Sequence[Axis], operands: Sequence[Operand]) -> float:
    """How far apart the inputs' elements lie along a dimension. Broadcast ones count as far apart."""
    pairs = zip(dimension[:-1], operands, strict=False)
    return max(abs(axis.stride) for axis, operand in pairs if operand.format is not POSITION) or math.inf


def _prefers_along(kept: Sequence[Axis], reduced: Sequence[Axis], operands: Sequence[Operand]) -> bool:
    width, length = kept[0].size, reduced[0].size
    if min(width, length) < 4:  # too short for a vector, however close its elements are
        return length >= width
    return _distance(reduced, operands) <= _distance(kept, operands)


def _lanes(schedule: Schedule, problem: Reduction, size: int, axes: Sequence[Axis]) -> int:
    """Four registers of state hide the latency of a merge."""
    if size == 1:
        return 1
    is_gathered = any(
        axis.stride not in (0, 1)
        for axis, each in zip(axes, problem.inputs, strict=True)
        if each.format is not POSITION
    )
    bits = sum(format.bits for format in problem.reducer.state_formats)
    lanes = max(4 * schedule.target.vector_bits >> (bits - 1).bit_length(), 8)
    return 8 if is_gathered or size < 4 * lanes else lanes
