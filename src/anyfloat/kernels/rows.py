"""The row problem: what its schedules share.

Short rows that run along memory are one kernel, which reads each from memory once. Any others are a reduction
for each pass, and then a map.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.problems import Map, Operand, Problem, Reduction, RowPass, RowProblem, Stage
from anyfloat.kernels.schedule import Arguments, Schedule
from anyfloat.layout import Axis, broadcast, collapse, shape_of
from anyfloat.numerics.number import Number, as_type, each_part, parts_of
from anyfloat.numerics.reducers import Extreme, State


def in_parts(schedule: Schedule, problem: RowProblem) -> list[Problem]:
    shape = shape_of(problem.inputs[0].layout)
    kept = [1 if axis in problem.axes else size for axis, size in enumerate(shape)]
    known = list(problem.inputs)
    parts = list[Problem]()
    for each in problem.passes:
        reduced = schedule.workspace(each.reducer.state_formats[0], kept)
        known.append(reduced.arranged(broadcast(problem.name, reduced.layout, shape)))
        sources = tuple(known[number] for number in each.stage.sources)
        parts.append(
            Reduction(
                problem.name,
                each.stage.function,
                each.reducer,
                each.epilogue,
                sources,
                known[-1],
                problem.axes,
            )
        )
    sizes = shape_of(problem.output.layout)
    final = tuple(
        known[number].arranged(
            tuple(axis._replace(size=size) for axis, size in zip(known[number].layout, sizes, strict=True))
        )
        for number in problem.final.sources
    )
    return [*parts, Map(problem.final.function, final, (problem.output,), problem.is_fresh)]


@dataclass(frozen=True)
class Passes:
    """A row problem as a kernel sees it. The row's label is "merge"."""

    passes: tuple[RowPass, ...]
    final: Stage
    inputs: tuple[Access, ...]
    output: Access
    kept: tuple[str, ...]
    #: Whether the output has an element for each of the row's, and not one in all.
    fills_row: bool

    def cursors(self) -> list[Cursor]:
        return [Cursor.at_start(each) for each in (*self.inputs, self.output)]

    def run_passes(
        self, cursors: Sequence[Cursor], merge: Callable[[RowPass, Element], State]
    ) -> list[Cursor | Number]:
        """Run the passes, and give the inputs followed by each pass's result.

        `merge` takes a pass over the row, and gives a state of one lane.
        """
        known: list[Cursor | Number] = list(cursors[:-1])
        for each in self.passes:

            def element(index: Value, lanes: int, count: Value | None, each: RowPass = each) -> State:
                with ir.exactly(isinstance(each.reducer, Extreme)):
                    numbers = _loaded(each.stage, known, index, lanes, count)
                return tuple(
                    part.spread(lanes)
                    for number in each.stage.function.evaluate(numbers)
                    for part in parts_of(number)
                )

            known.append(each.reducer.results(merge(each, element))[0])
        return known

    def store(
        self, known: Sequence[Cursor | Number], target: Cursor, index: Value, lanes: int, count: Value | None
    ) -> None:
        (codes,) = self.final.function.encode(_loaded(self.final, known, index, lanes, count))
        target.store(index, tuple(each.spread(lanes) for each in codes), count)


#: A function that gives the state of some elements, from the first one's index, the lanes and their count.
Element = Callable[[Value, int, Value | None], State]


def _loaded(
    stage: Stage, known: Sequence[Cursor | Number], index: Value, lanes: int, count: Value | None
) -> list[Number]:
    return [
        each.load(index, lanes, count, type)
        if isinstance(each, Cursor)
        else each_part(lambda part: part.spread(lanes), as_type(each, type))
        for each, type in zip(
            (known[number] for number in stage.sources), stage.function.input_types, strict=True
        )
    ]


def as_one_kernel(
    problem: RowProblem, longest: int, alignments: Sequence[int]
) -> tuple[Passes, Arguments, int, int] | None:
    """The passes, their arguments, the number of rows and their length; or None if the rows do not suit."""
    shape = shape_of(problem.inputs[0].layout)
    output = problem.output.arranged(broadcast(problem.name, problem.output.layout, shape))
    operands: tuple[Operand, ...] = (*problem.inputs, output)
    dimensions = list(zip(*(each.layout for each in operands), strict=True))
    kept = collapse(each for axis, each in enumerate(dimensions) if axis not in problem.axes)
    along = collapse(dimensions[axis] for axis in problem.axes)
    if (
        0 in shape
        or len(along) != 1
        or not 4 <= along[0][0].size <= longest
        or any(axis.stride not in (0, 1) for axis in along[0])
    ):
        return None
    kept = kept or [(Axis(1, 0),) * len(operands)]
    labels = (*(f"kept{n}" for n in range(len(kept))), "merge")
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, (*kept, *along), strict=True)}
    *inputs, target = (
        describe(arguments, f"operand{n}", each.arranged(layout), labels, "merge", alignments)
        for n, (each, layout) in enumerate(zip(operands, zip(*kept, *along, strict=True), strict=True))
    )
    fills_row = target.stride != "zero"
    target = target if fills_row else replace(target, stride="any")  # its neighbours are other threads'
    passes = Passes(problem.passes, problem.final, tuple(inputs), target, labels[:-1], fills_row)
    return passes, arguments, math.prod(each[0].size for each in kept), along[0][0].size
