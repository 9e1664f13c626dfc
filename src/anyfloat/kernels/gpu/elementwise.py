"""The map problem: each thread takes one run of elements, so that neighbours touch neighbouring words."""

import math
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Target, Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.gpu.codes import codes_in_whole_words
from anyfloat.kernels.gpu.transposes import schedule_transpose
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, EMULATED, WORKGROUP_SIZE, cost_on, index_type
from anyfloat.kernels.loops import divide
from anyfloat.kernels.maps import describe_map, map_dimensions
from anyfloat.kernels.problems import Function, Map
from anyfloat.kernels.schedule import Schedule, ceiling
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.machine import code_type

#: The most that a function may cost, times the elements of a run, if it is to be called in a loop.
_MOST_LOOPED = 4000


@dataclass(frozen=True)
class MapKernel:
    function: Function
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    labels: tuple[str, ...]
    lanes: int
    is_unrolled: bool
    #: Whether a row's last run is whole.
    is_whole: bool
    #: Whether a row's last run is short, and its store must leave what follows it alone.
    is_ragged: bool
    index: Type

    @property
    def name(self) -> str:
        return f"map_{self.function.name}"

    def body(self) -> None:
        with each_task(self.index) as task:
            row, run = divide(task, ir.parameter("runs")) if len(self.labels) > 1 else (task, task)
            cursors = locate(
                [Cursor.at_start(each) for each in self.inputs + self.outputs], self.labels[:-1], row
            )
            sources = cursors[: len(self.inputs)]
            index = run * self.lanes
            present = ir.minimum(ir.parameter("column") - index, self.lanes)
            results = (
                self._codes(sources, index, self.lanes, None if self.is_whole else present)
                if self.is_unrolled
                else self._looped(sources, index, present)
            )
            for cursor, codes in zip(cursors[len(self.inputs) :], results, strict=True):
                cursor.store(index, codes, present if self.is_ragged else None)

    def _codes(self, sources: list[Cursor], index: Value, lanes: int, count: Value | None) -> list[Codes]:
        with ir.exactly():  # a cast of a block tensor multiplies
            typed = zip(sources, self.function.input_types, strict=True)
            inputs = [cursor.load(index, lanes, count if lanes > 1 else None, type) for cursor, type in typed]
        return [tuple(code.spread(lanes) for code in codes) for codes in self.function.encode(inputs)]

    def _looped(self, sources: list[Cursor], index: Value, present: Value) -> list[Codes]:
        staged = [
            [
                ir.private_array(code_type(each.format), self.lanes)
                for _ in range(2 if each.format.kind == "c" else 1)
            ]
            for each in self.outputs
        ]
        with ir.loop(0, self.lanes) as lane:
            results = self._codes(sources, index + ir.minimum(lane, present - 1), 1, None)
            for arrays, codes in zip(staged, results, strict=True):
                for array, code in zip(arrays, codes, strict=True):
                    array.store(lane, code)
        return [tuple(array.load(0, self.lanes) for array in arrays) for arrays in staged]


def schedule_map(schedule: Schedule, problem: Map) -> None:
    dimensions = map_dimensions(problem)
    if not dimensions or schedule_transpose(schedule, problem, dimensions):
        return
    arguments, labels, inputs, outputs = describe_map(problem, dimensions, ALIGNMENTS)
    columns = dimensions[-1][0].size
    lanes, is_unrolled = _run(schedule.target, problem.function, inputs, outputs, columns)
    runs = ceiling(columns, lanes)
    tasks = runs * math.prod(each[0].size for each in dimensions[:-1])
    arguments |= {"runs": runs, "tasks": tasks}
    # Allocations are whole lines of 512 bits, so a run that divides one may pass a new tensor's end.
    has_room = (
        problem.is_fresh
        and len(labels) == 1
        and all(512 % (lanes * each.format.storage_bits) == 0 for each in outputs)
    )
    is_ragged = columns % lanes != 0 and not has_room
    index = index_type(arguments, problem.inputs + problem.outputs)
    kernel = MapKernel(
        problem.function, inputs, outputs, labels, lanes, is_unrolled, columns % lanes == 0, is_ragged, index
    )
    schedule.launch(kernel, ceiling(tasks, WORKGROUP_SIZE), arguments)


def _run(
    target: Target, function: Function, inputs: tuple[Access, ...], outputs: tuple[Access, ...], columns: int
) -> tuple[int, bool]:
    """The elements in a run, and whether the loop over them is unrolled.

    A run fills whole words of each output if it can.
    """
    widths = [each.format.storage_bits for each in outputs if each.alignment and each.stride == "unit"]
    whole = max((codes_in_whole_words(width) for width in widths), default=1)
    is_regular = len(widths) == len(outputs) and not any(each.is_gathered for each in inputs)
    cost = cost_on(target, function) + 8 * len(inputs + outputs)
    if not target.is_exact:  # a block's scale is applied exactly
        cost += EMULATED * sum(each.format.is_block for each in inputs)
    if is_regular and columns >= 4:
        # Up to 16 bytes of the narrowest operand, and 32 of the widest, so that neighbours still share lines.
        sizes = [each.format.storage_bits for each in inputs + outputs if each.stride != "zero"] or [32]
        most = min(128 // min(sizes), 256 // max(sizes), columns)
        for lanes in (32, 16, 8, 4, 2):
            if lanes <= max(most, whole) and max(lanes, whole) * cost <= target.max_unrolled:
                return max(lanes, whole), True
    # A long function may have loops of its own, which a loop over a run would take past a shader's limit.
    return (whole, whole == 1) if whole * cost <= _MOST_LOOPED else (1, True)
