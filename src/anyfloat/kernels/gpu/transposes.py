"""A map with inputs that run across its outputs.

A workgroup transposes a tile of each in shared memory, so that neighbouring threads read neighbouring
words, and write them too.
"""

import math
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cursors import Cursor, join_numbers, locate
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, begin, cost_on, index_type
from anyfloat.kernels.loops import divide
from anyfloat.kernels.maps import describe_map
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.problems import POSITION, Function, Map
from anyfloat.kernels.schedule import Schedule, ceiling
from anyfloat.layout import Axis

#: A tile's rows. Each has `WORKGROUP_SIZE // _ROWS` runs of columns.
_ROWS = 32


@dataclass(frozen=True)
class TransposeKernel:
    """A map through tiles in shared memory. The transposed inputs have "row" as their inner axis."""

    function: Function
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    outer: tuple[str, ...]
    lanes: int
    index: Type

    @property
    def name(self) -> str:
        return f"permute_{self.function.name}"

    def body(self) -> None:
        workgroup, thread = begin(self.index)
        lanes = self.lanes
        width = WORKGROUP_SIZE // _ROWS * self.lanes
        rest, column_tile = divide(workgroup, ir.parameter("column_tiles"))
        plane, row_tile = divide(rest, ir.parameter("row_tiles"))
        cursors = locate([Cursor.at_start(each) for each in self.inputs + self.outputs], self.outer, plane)
        rows = ir.parameter("row")
        columns = ir.parameter("column")
        top = row_tile * _ROWS
        first = column_tile * width
        # The odd pitch puts a column's rows, and a row's columns, in different banks.
        tiles = {
            n: Numbers.shared(type, width * (_ROWS + 1))
            for n, type in enumerate(self.function.input_types)
            if self.inputs[n].inner == "row"
        }
        with ir.loop(thread >> 5, width, WORKGROUP_SIZE // _ROWS) as column, ir.exactly():
            for n, tile in tiles.items():
                source = cursors[n].moved("column", ir.minimum(first + column, columns - 1))
                value = source.load(ir.minimum(top + (thread & 31), rows - 1), 1, None, tile.type)
                tile.store(column * (_ROWS + 1) + (thread & 31), value)
        ir.barrier()
        row = thread >> 3
        run = (thread & 7) * lanes
        with ir.when((top + row < rows) & (first + run < columns)):
            placed = [each.moved("row", top + row) for each in cursors]
            count = ir.minimum(columns - first - run, lanes)
            inputs = []
            for n, type in enumerate(self.function.input_types):
                if n in tiles:
                    values = [tiles[n].load((run + lane) * (_ROWS + 1) + row) for lane in range(lanes)]
                    inputs.append(join_numbers(values))
                else:
                    with ir.exactly():
                        inputs.append(placed[n].load(first + run, lanes, count, type))
            for cursor, codes in zip(placed[len(inputs) :], self.function.encode(inputs), strict=True):
                cursor.store(first + run, tuple(each.spread(lanes) for each in codes), count)


def schedule_transpose(schedule: Schedule, problem: Map, dimensions: list[tuple[Axis, ...]]) -> bool:
    """Schedule the map if it is a transpose, and say whether it is.

    Its dimensions are in the outputs' order.
    """
    types = problem.function.input_types
    target = schedule.target
    candidates = [
        n
        for n, each in enumerate(problem.inputs)
        if each.format is not POSITION
        and types[n].element is not ir.boolean
        and abs(dimensions[-1][n].stride) > 1
    ]
    row = next(
        (
            each
            for each in dimensions[:-1]
            if each[0].size >= 16 and any(each[n].stride == 1 for n in candidates)
        ),
        None,
    )
    lanes = 8 if min(each.format.storage_bits for each in problem.outputs) < 8 else 4
    cost = cost_on(target, problem.function) + 8 * len(types)
    if row is None or dimensions[-1][0].size < 16 or lanes * cost > target.max_unrolled:
        return False
    turned = [n for n in candidates if row[n].stride == 1]
    width = WORKGROUP_SIZE // _ROWS * lanes
    if sum(types[n].bytes for n in turned) * width * (_ROWS + 1) > target.shared_bytes:
        return False
    ordered = [*(each for each in dimensions[:-1] if each is not row), row, dimensions[-1]]
    arguments, labels, inputs, outputs = describe_map(problem, ordered, ALIGNMENTS)
    inputs = tuple(
        describe(
            arguments,
            each.name,
            problem.inputs[n].arranged(tuple(dimension[n] for dimension in ordered)),
            labels,
            "row",
            ALIGNMENTS,
        )
        if n in turned
        else each
        for n, each in enumerate(inputs)
    )
    row_tiles = ceiling(row[0].size, _ROWS)
    column_tiles = ceiling(dimensions[-1][0].size, width)
    groups = row_tiles * column_tiles * math.prod(each[0].size for each in ordered[:-2])
    arguments |= {"row_tiles": row_tiles, "column_tiles": column_tiles, "groups": groups}
    kernel = TransposeKernel(
        problem.function,
        inputs,
        outputs,
        labels[:-2],
        lanes,
        index_type(arguments, problem.inputs + problem.outputs),
    )
    schedule.launch(kernel, groups, arguments)
    return True
