"""The repair problem: the NaNs of a product are computed again, without the terms that a mask hides.

A GEMM multiplies what is hidden by 0, which is right unless that is infinite or NaN, and then the sum is
NaN. So a product of finite numbers costs only one more look at its result.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.gpu.codes import codes_in_whole_words
from anyfloat.kernels.loops import divide, first_lanes, piece, vector_loop
from anyfloat.kernels.problems import Repair, scalar_parameter
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece
from anyfloat.kernels.tasks import alignments, distribute_tasks, each_task
from anyfloat.layout import Axis, collapse
from anyfloat.numerics import floats, number, ordering
from anyfloat.numerics.codecs.encoding import encode
from anyfloat.numerics.machine import arithmetic_type
from anyfloat.numerics.number import Number, NumberType, NumberVariable, each_part, parts_of

#: The most elements of one task on a CPU.
_STRIP = 4096
#: So many terms are added by themselves, so that the error of a long sum grows slowly.
_RUN = 64


@dataclass(frozen=True)
class RepairKernel:
    output: Access
    #: The two factors, and then the masks.
    terms: tuple[Access, ...]
    addend: Access | None
    witness: Access | None
    #: The labels of the output's axes but the last, and of the summed axes but the last.
    outer: tuple[str, ...]
    summed: tuple[str, ...]
    accumulator: NumberType
    lanes: int
    index: Type
    name = "repair"

    def body(self) -> None:
        with each_task(self.index) as task, self._if_needed(task):
            row, strip = divide(task, ir.parameter("strips"))
            start, stop = piece(strip, "strip", "column")
            vector_loop(start, stop, self.lanes, partial(self._check, row), once=True)

    def _if_needed(self, task: Value) -> AbstractContextManager[None]:
        if not self.witness:
            return nullcontext()
        type = arithmetic_type(self.witness.format)
        value = Cursor.at_start(self.witness).load(task.like(0), 1, None, type)
        return ir.when(~reduce(and_, map(floats.is_finite, parts_of(value))))

    def _at_row(self, access: Access, row: Value) -> Cursor:
        return locate([Cursor.at_start(access)], self.outer, row)[0]

    def _check(self, row: Value, column: Value, count: Value | None) -> None:
        output = self._at_row(self.output, row)
        old = output.load(column, self.lanes, count, self.accumulator)
        is_wrong = ordering.is_nan(old)
        if count is not None:
            is_wrong &= first_lanes(count, parts_of(old)[0])
        with ir.when(ir.any_lane(is_wrong), rarely=True):
            running_sum = self._sum([self._at_row(each, row) for each in self.terms], column, count, is_wrong)
            alpha = parts_of(scalar_parameter(0, self.accumulator))[0].spread(self.lanes)
            new = each_part(lambda part: part * alpha, running_sum)
            if self.addend:
                addend = self._at_row(self.addend, row).load(column, self.lanes, count, self.accumulator)
                new = number.add(new, addend)
            output.store(column, encode(self.output.format, number.choose(is_wrong, new, old)), count)

    def _sum(self, cursors: list[Cursor], column: Value, count: Value | None, is_wanted: Value) -> Number:
        """Sum the unmasked terms.

        It stops early when all the wanted lanes are NaN again, as they are if a model has diverged.
        """
        zero = self.accumulator.constant(0, self.lanes)
        depth = ir.parameter("depth")
        running_sum = NumberVariable(zero)
        with ir.loop(0, ir.parameter("runs")) as number_of_run:
            line, part = divide(number_of_run, ir.parameter("runs_in_line"))
            located = locate(cursors, self.summed, line)
            run = NumberVariable(zero)
            with ir.loop(part * _RUN, ir.minimum(part * _RUN + _RUN, depth)) as step:
                left, right, *masks = (
                    each.moved("depth", step).load(column, self.lanes, count, self.accumulator)
                    for each in located
                )
                is_seen = reduce(and_, (~ordering.equal(each, zero) for each in masks))
                run.value = number.choose(is_seen, number.multiply_add(left, right, run.value), run.value)
            running_sum.value = number.add(running_sum.value, run.value)
            ir.exit_if(~ir.any_lane(is_wanted & ~ordering.is_nan(running_sum.value)))
        return running_sum.value


def schedule_repair(schedule: Schedule, problem: Repair) -> None:
    if any(axis.size == 0 for axis in problem.output.layout):
        return
    terms = (problem.left, problem.right, *problem.masks)
    named = {"output": problem.output} | {f"term{n}": each for n, each in enumerate(terms)}
    named |= {name: each for name in ("addend", "witness") if (each := getattr(problem, name))}
    dimensions = list(zip(*(each.layout for each in named.values()), strict=True))
    cut = len(dimensions) - problem.summed
    nothing = [(Axis(1, 0),) * len(named)]
    kept = collapse(sorted(dimensions[:cut], key=lambda each: -abs(each[0].stride))) or nothing
    summed = collapse(dimensions[cut:]) or nothing
    outer = tuple(f"outer{n}" for n in range(len(kept) - 1))
    lines = tuple(f"summed{n}" for n in range(len(summed) - 1))
    labels = (*outer, "column", *lines, "depth")
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, kept + summed, strict=True)}
    accesses = {
        name: describe(arguments, name, each.arranged(layout), labels, "column", alignments(schedule.target))
        for (name, each), layout in zip(named.items(), zip(*kept, *summed, strict=True), strict=True)
    }

    is_cpu = schedule.target.family == "cpu"
    columns = kept[-1][0].size
    lanes = 8 if is_cpu else max(codes_in_whole_words(problem.output.format.storage_bits), 4)
    strip = even_piece(columns, _STRIP, 128) if is_cpu else lanes
    runs_in_line = ceiling(summed[-1][0].size, _RUN)
    arguments |= {
        "strip": strip,
        "strips": ceiling(columns, strip),
        "runs_in_line": runs_in_line,
        "runs": math.prod(each[0].size for each in summed[:-1]) * runs_in_line,
    }
    tasks = math.prod(each[0].size for each in kept[:-1]) * ceiling(columns, strip)
    groups, index = distribute_tasks(
        schedule, arguments, named.values(), tasks, 4 * min(strip, columns) + 100
    )
    kernel = RepairKernel(
        accesses["output"],
        tuple(accesses[f"term{n}"] for n in range(len(terms))),
        accesses.get("addend"),
        accesses.get("witness"),
        outer,
        lines,
        arithmetic_type(problem.accumulator),
        lanes,
        index,
    )
    schedule.launch(kernel, groups, arguments)
