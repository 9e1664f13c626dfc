"""The index problem (gather and scatter): a map, one of whose sides is found through tensors of indices.

An index that is out of range reads the first element and writes nothing.
"""

import math
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.codes import lane_indices
from anyfloat.kernels.cursors import Cursor, join_numbers, locate
from anyfloat.kernels.gpu.codes import codes_in_whole_words
from anyfloat.kernels.loops import divide, piece, vector_loop
from anyfloat.kernels.problems import Function, Index
from anyfloat.kernels.schedule import Arguments, Field, Schedule, ceiling, even_piece
from anyfloat.kernels.tasks import alignments, deal_tasks, distribute_tasks, each_task
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, parts_of

#: The most elements of one task on a CPU.
_STRIP = 4096


@dataclass(frozen=True)
class IndexKernel:
    function: Function
    source: Access
    target: Access
    indices: tuple[Access, ...]
    outer: tuple[str, ...]
    writes: bool
    is_in_runs: bool
    lanes: int
    index: Type
    reports: bool

    @property
    def name(self) -> str:
        return "scatter" if self.writes else "gather"

    def body(self) -> None:
        with each_task(self.index) as task:
            row, strip = divide(task, ir.parameter("strips"))
            cursors = [Cursor.at_start(each) for each in (self.source, self.target, *self.indices)]
            source, target, *indices = locate(cursors, self.outer, row)
            copy = self._runs if self.is_in_runs else self._elements
            copy(source, target, indices, *piece(strip, "strip", "column"))

    def _found(
        self, cursor: Cursor, indices: list[Cursor], index: Value, lanes: int, count: Value | None
    ) -> list[tuple[Cursor, Value]]:
        """For each lane, the cursor at its indices, and whether they are in range."""
        found = [(cursor, ir.constant(True, ir.boolean))] * lanes
        for number, each in enumerate(indices):
            label = f"axis{number}"
            (given,) = parts_of(each.load(index, lanes, count, arithmetic_type(each.access.format)))
            wide = ir.i64 if given.type.bits == 64 else self.index
            size = ir.parameter(label).convert(wide)
            position = given.convert(wide)
            position, is_inside = self._in_range(position, size, given.type.kind == "int", count)
            places = ir.split(position.convert(self.index), 1)
            found = [
                (moved.moved(label, place), was & now)
                for (moved, was), place, now in zip(found, places, ir.split(is_inside, 1), strict=True)
            ]
        return found

    def _in_range(
        self, index: Value, size: Value, is_signed: bool, count: Value | None
    ) -> tuple[Value, Value]:
        """Give the indices counted from 0, with 0 for those out of range, and which are in range."""

        def is_below(value: Value) -> Value:
            return value.convert(value.type.unsigned) < size.convert(size.type.unsigned)

        def mended() -> tuple[Value, Value]:
            counted = ir.select(index < 0, index + size, index) if is_signed else index
            is_inside = is_below(counted)
            if self.reports:
                for lane, is_good in enumerate(ir.split(is_inside, 1)):
                    with ir.when(~is_good if count is None else ~is_good & (count > lane), rarely=True):
                        ir.buffer("fault", ir.i32).atomic("exchange", 0, 1)  # several threads may find one
            return ir.select(is_inside, counted, 0), is_inside

        if index.lanes > 1 or ir.target().family != "cpu":
            return mended()
        position = ir.Variable(index)
        is_inside = ir.Variable(ir.constant(True, ir.boolean))
        with ir.when(~is_below(index), rarely=True):
            position.value, is_inside.value = mended()
        return position.value, is_inside.value

    def _load(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Number:
        with ir.exactly():  # a block tensor's value is a product
            return cursor.load(index, lanes, count, self.function.input_types[0])

    def _copy(self, source: Cursor, target: Cursor, index: Value, lanes: int, count: Value | None) -> None:
        olds = [target.load(index, lanes, count, type) for type in self.function.input_types[1:]]
        target.store(index, self.function.encode([self._load(source, index, lanes, count), *olds])[0], count)

    def _runs(self, source: Cursor, target: Cursor, indices: list[Cursor], start: Value, stop: Value) -> None:
        """Copy a row in vectors, where the indices stay the same along it."""
        ((found, is_inside),) = self._found(target if self.writes else source, indices, start, 1, None)
        source, target = (source, found) if self.writes else (found, target)

        def step(index: Value, count: Value | None) -> None:
            self._copy(source, target, index, self.lanes, count)

        end = ir.select(is_inside, stop, start) if self.writes else stop
        vector_loop(start, end, self.lanes, step, once=ir.target().family != "cpu")

    def _elements(
        self, source: Cursor, target: Cursor, indices: list[Cursor], start: Value, stop: Value
    ) -> None:
        def step(index: Value, count: Value | None) -> None:
            found = self._found(target if self.writes else source, indices, index, self.lanes, count)
            if self.writes:
                ((cursor, is_inside),) = found
                with ir.when(is_inside):
                    self._copy(source, cursor, index, 1, None)
                return
            lanes = zip(found, lane_indices(self.lanes, count), strict=True)
            elements = [self._load(cursor, index + lane, 1, None) for (cursor, _), lane in lanes]
            target.store(index, self.function.encode([join_numbers(elements)])[0], count)

        vector_loop(start, stop, self.lanes, step, once=True)


@dataclass(frozen=True)
class ClearKernel:
    index: Type
    name = "clear_fault"

    def body(self) -> None:
        with each_task(self.index) as task:
            ir.buffer("fault", ir.i32).store(task, ir.constant(0, ir.i32))


def _lanes(
    problem: Index, source: Access, target: Access, columns: int, *, is_cpu: bool, is_in_runs: bool
) -> int:
    """How many elements are copied at once."""
    width = target.format.storage_bits
    if not is_in_runs:
        if problem.writes:
            return 1
        if width < 8:
            return 8
        return 1 if is_cpu and not source.format.is_block else 4
    if not is_cpu:
        return max(codes_in_whole_words(width), 4)
    if columns < 32 or source.is_gathered or target.is_gathered:
        return 8
    return 32 if width <= 16 else 16


def schedule_index(schedule: Schedule, problem: Index) -> None:
    operands = (problem.source, problem.target, *problem.indices)
    is_cpu = schedule.target.family == "cpu"
    arguments: Arguments = {"fault": Field(problem.fault.field)} if problem.fault else {}
    if problem.fault:
        own_arguments = dict(arguments)
        groups, index = distribute_tasks(schedule, own_arguments, (), 1, 1)
        schedule.launch(ClearKernel(index), groups, own_arguments)
    if any(axis.size == 0 for axis in problem.target.layout):
        return
    # The axes keep their order, so that the result's last one is walked fastest.
    dimensions = collapse(zip(*(each.layout for each in operands), strict=True)) or [
        (Axis(1, 0),) * len(operands)
    ]
    labels = (*(f"outer{n}" for n in range(len(dimensions) - 1)), "column")
    indexed = [f"axis{n}" for n in range(len(problem.axes))]
    sizes = (*(each[0].size for each in dimensions), *(axis.size for axis in problem.axes))
    arguments |= dict(zip((*labels, *indexed), sizes, strict=True))
    arranged = []
    accesses = []
    for number, (operand, layout) in enumerate(zip(operands, zip(*dimensions, strict=True), strict=True)):
        is_indexed = number == (1 if problem.writes else 0)
        arranged.append(operand.arranged((*layout, *problem.axes) if is_indexed else layout))
        own = (*labels, *indexed) if is_indexed else labels
        accesses.append(
            describe(arguments, f"operand{number}", arranged[-1], own, "column", alignments(schedule.target))
        )
    source, target, *indices = accesses

    columns = dimensions[-1][0].size
    is_in_runs = all(each.stride == "zero" for each in indices) and target.stride != "zero"
    lanes = _lanes(problem, source, target, columns, is_cpu=is_cpu, is_in_runs=is_in_runs)
    if problem.writes and not is_in_runs:
        target = replace(target, stride="any")  # An element's neighbours are other threads'.
    strip = even_piece(columns, _STRIP, 128) if is_cpu else lanes
    arguments |= {"strip": strip, "strips": ceiling(columns, strip)}
    tasks = math.prod(each[0].size for each in dimensions[:-1]) * ceiling(columns, strip)
    groups, index = distribute_tasks(schedule, arguments, arranged, tasks, 8 * min(strip, columns) + 100)
    kernel = IndexKernel(
        problem.function,
        source,
        target,
        tuple(indices),
        labels[:-1],
        problem.writes,
        is_in_runs,
        lanes,
        index,
        problem.fault is not None,
    )
    if problem.is_in_order:
        groups = deal_tasks(arguments, tasks, tasks)
    schedule.launch(kernel, groups, arguments)
