"""What the schedules of a reduction share: its dimensions, its running state, and its two ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import first_lanes
from anyfloat.kernels.problems import POSITION, Function, Operand, Prologue, Reduction
from anyfloat.kernels.schedule import Arguments, Schedule
from anyfloat.layout import Axis, collapse, dense_strides
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, as_type, parts_of
from anyfloat.numerics.reducers import Extreme, PositionOf, Reducer, State


class RunningState:
    """A reducer's state in variables."""

    def __init__(self, reducer: Reducer, initial: State) -> None:
        self._reducer = reducer
        self._variables = [ir.Variable(part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._variables)

    @state.setter
    def state(self, new: State) -> None:
        for variable, part in zip(self._variables, new, strict=True):
            variable.value = part

    def merge(self, other: State, count: Value | None = None) -> None:
        old = self.state
        pairs = zip(old, self._reducer.merge(old, other), strict=True)
        self.state = tuple(
            new if count is None else ir.select(first_lanes(count, new), new, kept) for kept, new in pairs
        )


def folded(reducer: Reducer, state: State) -> State:
    """A state's lanes merged into one by halves: a horizontal reduction."""
    while state[0].lanes > 1:
        low, high = zip(*(ir.split(part, part.lanes // 2) for part in state), strict=True)
        state = reducer.merge(low, high)
    return state


@dataclass(frozen=True)
class Merger:
    """One pass of a reduction.

    Without a prologue its inputs are states, and without an epilogue its outputs are.
    """

    prologue: Prologue | None
    reducer: Reducer
    epilogue: Function | None

    def element(self, cursors: Sequence[Cursor], index: Value, lanes: int, count: Value | None) -> State:
        prologue = self.prologue
        types = prologue.input_types if prologue else map(arithmetic_type, self.reducer.state_formats)
        compares = isinstance(self.reducer, Extreme | PositionOf)
        with ir.exactly(compares or self.reducer.is_sequential or bool(prologue and prologue.is_exact)):
            numbers = [
                cursor.load(index, lanes, count, type) for cursor, type in zip(cursors, types, strict=True)
            ]
        return tuple(
            part for each in (prologue.evaluate(numbers) if prologue else numbers) for part in parts_of(each)
        )

    def store(
        self,
        cursors: Sequence[Cursor],
        index: Value,
        state: State,
        count: Value | None,
        *,
        stream: bool = False,
        fixed: dict[int, Number] | None = None,
    ) -> None:
        """Store a state, through the epilogue if there is one.

        The cursors are those of the output and the epilogue's extras, or else of the state's parts.
        `fixed` has the extras that `Merger.fixed` has already loaded.
        """
        if not self.epilogue:
            for cursor, part in zip(cursors, state, strict=True):
                cursor.store(index, (part.bitcast(part.type.unsigned),), count)
            return
        lanes = state[0].lanes
        types = self.epilogue.input_types
        numbers = [*map(as_type, (*self.reducer.results(state), ir.parameter("count").spread(lanes)), types)]
        for number, (each, type) in enumerate(zip(cursors[1:], types[len(numbers) :], strict=True)):
            numbers.append(
                fixed[number] if fixed and number in fixed else each.load(index, lanes, count, type)
            )
        cursors[0].store(index, self.epilogue.encode(numbers)[0], count, stream=stream)

    def fixed(self, cursors: Sequence[Cursor], lanes: int) -> dict[int, Number]:
        """Load the extras that stay the same along a row, so that what follows from them leaves the loop."""
        types = self.epilogue.input_types[1 - len(cursors) :] if self.epilogue else ()
        return {
            number: each.load(ir.constant(0, each.offset.type), lanes, None, type)
            for number, (each, type) in enumerate(zip(cursors[1:], types, strict=False))
            if each.access.is_constant
        }


class Dimensions:
    """The kept and the reduced dimensions, each collapsed, with the fastest last: "keep" and "merge".

    `width` and `length` are the sizes of those two, and `rows` the size of the other reduced ones.
    """

    def __init__(self, problem: Reduction) -> None:
        operands = (*problem.inputs, problem.output, *problem.extras)
        in_order = problem.reducer.is_sequential
        inputs = problem.inputs
        dimensions = list(zip(*(operand.layout for operand in operands), strict=True))
        kept = [each for position, each in enumerate(dimensions) if position not in problem.axes]
        kept.sort(key=lambda dimension: -_distance(dimension, inputs))
        axes = sorted(problem.axes)
        if not in_order:
            axes.sort(key=lambda position: -_distance(dimensions[position], inputs))
        reduced = [dimensions[position] for position in axes]
        single = [(Axis(1, 1),) * len(operands)]
        kept = collapse(kept) or single
        reduced = collapse(reduced) or single

        self.width = kept[-1][0].size
        self.length = reduced[-1][0].size
        self.outputs = math.prod(each[0].size for each in kept)
        self.rows = math.prod(each[0].size for each in reduced[:-1])
        #: Whether vectors run along the reduced axis, and not across the outputs.
        self.is_along = not in_order and _prefers_along(kept[-1], reduced[-1], inputs)
        #: How the terms of each output are walked through.
        self.order = (
            [position for position in axes if dimensions[position][0].size > 1],
            [each[0].size for each in reduced],
            self.is_along,
        )
        self.kept_labels = (*(f"kept{n}" for n in range(len(kept) - 1)), "keep")
        self.reduced_labels = (*(f"reduced{n}" for n in range(len(reduced) - 1)), "merge")
        arranged = list(map(Operand.arranged, operands, zip(*kept, *reduced, strict=True)))
        self._inputs = arranged[: len(inputs)]
        self._finals = arranged[len(inputs) :]
        #: Each input's axis that vectors run along.
        self.inner_axes = (reduced if self.is_along else kept)[-1][: len(inputs)]

    def finals(self, splits: int) -> list[Operand]:
        """The output and the epilogue's extras, with an axis for the splits and then the kept ones."""
        return [
            each.arranged((Axis(splits, 0), *each.layout[: len(self.kept_labels)])) for each in self._finals
        ]

    def describe(self, alignments: Sequence[int] = (8,)) -> tuple[Arguments, tuple[Access, ...]]:
        """The arguments that give the sizes, and the inputs' accesses."""
        labels = self.kept_labels + self.reduced_labels
        inner = "merge" if self.is_along else "keep"
        arguments: Arguments = {
            label: axis.size for label, axis in zip(labels, self._inputs[0].layout, strict=True)
        }
        numbered = enumerate(self._inputs)
        return arguments, tuple(
            describe(arguments, f"input{n}", each, labels, inner, alignments) for n, each in numbered
        )


def _distance(dimension: Sequence[Axis], operands: Sequence[Operand]) -> float:
    """How far apart the inputs' elements lie along a dimension. Broadcast ones count as far apart."""
    pairs = zip(dimension, operands, strict=False)
    return max(abs(axis.stride) for axis, operand in pairs if operand.format is not POSITION) or math.inf


def _prefers_along(kept: Sequence[Axis], reduced: Sequence[Axis], operands: Sequence[Operand]) -> bool:
    width = kept[0].size
    length = reduced[0].size
    if min(width, length) < 4:  # too short for a vector, however close its elements are
        return length >= width
    return _distance(reduced, operands) <= _distance(kept, operands)


def split_states(schedule: Schedule, reducer: Reducer, final: Operand, *, is_along: bool) -> list[Operand]:
    """Workspaces for the states of each split, along `final`'s first axis.

    The next pass runs the same way.
    """
    shape = [axis.size for axis in final.layout]
    written = [schedule.workspace(format, shape) for format in reducer.state_formats]
    strides = (1, *dense_strides([*shape[1:], shape[0]])[:-1])
    return [each.arranged(tuple(map(Axis, shape, strides))) for each in written] if is_along else written
