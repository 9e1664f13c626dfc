"""The search problem: a task tries every candidate on one block, and stores the results of the best.

A CPU holds a candidate in each lane. Each adds its terms in the elements' order, with no fused multiply-add,
so that every machine chooses the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.errors import DeviceError
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.problems import Search, Trial
from anyfloat.kernels.schedule import Arguments, Schedule
from anyfloat.kernels.tasks import alignments, distribute_tasks, each_task
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.machine import code_type
from anyfloat.numerics.number import NumberType, parts_of

#: Some WebGPU drivers end a shader's loops after 65,535 rounds in all.
_MOST_SHADER_STEPS = 60_000


@dataclass(frozen=True)
class SearchKernel:
    trial: Trial
    source: Access
    known: tuple[Access, ...]
    outputs: tuple[Access, ...]
    kept: tuple[str, ...]
    within: tuple[str, ...]
    lanes: int
    index: Type

    @property
    def name(self) -> str:
        return f"search_{self.trial.name}"

    def body(self) -> None:
        with each_task(self.index) as task, ir.exactly():
            accesses = (self.source, *self.known, *self.outputs)
            source, *others = locate([Cursor.at_start(each) for each in accesses], self.kept, task)
            first = task.like(0)
            known = [self._load(cursor, first) for cursor in others[: len(self.known)]]
            zero = ir.constant(0, ir.i32.vector(self.lanes))
            codes = [ir.Variable(zero.convert(ir.u64)) for _ in self.outputs]
            least = ir.Variable(ir.constant(math.inf, self.trial.type.vector(self.lanes)))
            winner = ir.Variable(zero)
            with ir.loop(ir.constant(0, ir.i32), self.trial.candidates, self.lanes) as start:
                number = start + ir.lane_numbers(self.lanes, ir.i32)
                cost, own = self.trial.run(number, known, lambda terms: self._sums(source, terms))
                is_better = (cost < least.value) | (start == 0)
                cost = ir.select(ir.is_nan(cost), math.inf, cost)
                news = (cost, number, *(each.convert(ir.u64) for each in own))
                for variable, new in zip((least, winner, *codes), news, strict=True):
                    variable.value = ir.select(is_better, new, variable.value)
            for cursor, code in zip(others[len(self.known) :], _best(least, winner, codes), strict=True):
                cursor.store(first, (code.convert(code_type(cursor.access.format)),), None)

    def _load(self, cursor: Cursor, index: Value) -> Value:
        return parts_of(cursor.load(index, 1, None, NumberType(self.trial.type)))[0]

    def _sums(self, source: Cursor, terms: Callable[[Value], Sequence[Value]]) -> list[Value]:
        zero = ir.constant(0, self.trial.type.vector(self.lanes))
        sums = [ir.Variable(zero) for _ in terms(zero)]
        with ir.loop(0, ir.parameter("rows")) as row:
            (line,) = locate([source], self.within, row)
            with ir.loop(0, ir.parameter("column")) as index:
                for accumulator, term in zip(sums, terms(self._load(line, index)), strict=True):
                    accumulator.value = accumulator.value + term
        return [each.value for each in sums]


def _best(least: ir.Variable, winner: ir.Variable, codes: Sequence[ir.Variable]) -> Sequence[Value]:
    """The codes in the lane of the least cost, and among those of the lowest number."""
    state = [each.value for each in (least, winner, *codes)]
    while state[0].lanes > 1:
        low, high = zip(*(ir.split(each, each.lanes // 2) for each in state), strict=True)
        is_high = (high[0] < low[0]) | ((high[0] == low[0]) & (high[1] < low[1]))
        state = [ir.select(is_high, second, first) for first, second in zip(low, high, strict=True)]
    return state[2:]


def schedule_search(schedule: Schedule, problem: Search) -> None:
    operands = (problem.source, *problem.known, *problem.outputs)
    dimensions = list(zip(*(each.layout for each in operands), strict=True))
    nothing = [(Axis(1, 0),) * len(operands)]
    kept = collapse(each for axis, each in enumerate(dimensions) if axis not in problem.axes) or nothing
    within = collapse(dimensions[axis] for axis in problem.axes) or nothing
    kept_labels = tuple(f"kept{n}" for n in range(len(kept)))
    outer_labels = tuple(f"within{n}" for n in range(len(within) - 1))
    labels = (*kept_labels, *outer_labels, "column")
    arguments: Arguments = {label: each[0].size for label, each in zip(labels, (*kept, *within), strict=True)}
    arguments["rows"] = math.prod(each[0].size for each in within[:-1])
    source, *others = (
        describe(
            arguments, f"operand{n}", each.arranged(layout), labels, "column", alignments(schedule.target)
        )
        for n, (each, layout) in enumerate(zip(operands, zip(*kept, *within, strict=True), strict=True))
    )
    trial = problem.trial
    length = math.prod(each[0].size for each in within)
    steps = length * trial.candidates * trial.passes
    if not schedule.target.is_exact and steps > _MOST_SHADER_STEPS:
        raise DeviceError(
            f"quantize: on {schedule.target.name}, the rule 'search' takes blocks of up to "
            f"{_MOST_SHADER_STEPS * length // steps} values, and these have {length}. Quantize on the CPU, "
            "and move the result"
        )
    lanes = min(schedule.target.lanes(trial.type), trial.candidates) if schedule.target.family == "cpu" else 1
    tasks = math.prod(each[0].size for each in kept)
    groups, index = distribute_tasks(schedule, arguments, operands, tasks, 16 * steps)
    known = tuple(others[: len(problem.known)])
    # An output's neighbours are other threads'.
    outputs = tuple(replace(each, stride="any") for each in others[len(known) :])
    kernel = SearchKernel(trial, source, known, outputs, kept_labels, outer_labels, lanes, index)
    schedule.launch(kernel, groups, arguments)
