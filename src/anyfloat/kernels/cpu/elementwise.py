"""The map problem: tiles of rows and columns, with vectors along the outputs' fastest axis."""

import math
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.formats import real_part
from anyfloat.ir import Target, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.cpu.permutations import schedule_permutation
from anyfloat.kernels.cpu.sizes import GRAIN, GROUP_WORK, LONG_BODY, STREAM_FROM, balanced
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide, piece, vector_loop
from anyfloat.kernels.maps import describe_map, map_dimensions
from anyfloat.kernels.problems import Function, Map
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece
from anyfloat.layout import Axis

_TRANSPOSED_TILE = 128


@dataclass(frozen=True)
class MapKernel:
    function: Function
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]
    labels: tuple[str, ...]
    lanes: int
    stream: bool

    @property
    def name(self) -> str:
        return f"map_{self.function.name}"

    def body(self) -> None:
        cursors = [Cursor.at_start(access) for access in self.inputs + self.outputs]
        if len(self.labels) == 1:
            self._row(cursors, *piece(ir.group_index(), "tile_columns", "column"))
        else:
            with ir.loop(*piece(ir.group_index(), "group_tiles", "tiles")) as tile:
                rest, column_tile = divide(tile, ir.parameter("column_tiles"))
                outer, row_tile = divide(rest, ir.parameter("row_tiles"))
                plane = locate(cursors, self.labels[:-2], outer)
                with ir.loop(*piece(row_tile, "tile_rows", "row")) as row:
                    moved = [cursor.moved("row", row) for cursor in plane]
                    self._row(moved, *piece(column_tile, "tile_columns", "column"))
        if self.stream:
            ir.effect("finish_streams")

    def _row(self, cursors: list[Cursor], start: Value, stop: Value) -> None:
        sources = cursors[: len(self.inputs)]
        targets = cursors[len(self.inputs) :]
        typed = list(zip(sources, self.function.input_types, strict=True))
        fixed = {
            number: cursor.load(start, self.lanes, None, type)
            for number, (cursor, type) in enumerate(typed)
            if cursor.access.is_constant
        }

        def step(index: Value, count: Value | None) -> None:
            inputs = [
                fixed[number] if number in fixed else cursor.load(index, self.lanes, count, type)
                for number, (cursor, type) in enumerate(typed)
            ]
            for cursor, codes in zip(targets, self.function.encode(inputs), strict=True):
                cursor.store(
                    index, tuple(code.spread(self.lanes) for code in codes), count, stream=self.stream
                )

        is_long = self.function.cost > LONG_BODY or any(cursor.access.is_gathered for cursor in cursors)
        vector_loop(start, stop, self.lanes, step, once=is_long)


def vector_lanes(target: Target, accesses: tuple[Access, ...], cost: int, columns: int) -> int:
    """Enough lanes to fill a register with the narrowest codes, as far as the registers go round."""
    native = target.lanes(ir.f32)
    if columns <= 8 or any(access.is_gathered for access in accesses):
        return 8
    formats = [each.format.code_format for each in accesses]
    widths = [real_part(format).storage_bits for format in formats]
    if max(widths) == 64 or any(format.kind == "c" for format in formats) or cost > LONG_BODY or columns < 32:
        return max(native, 8)
    has_room = cost <= 10 or target.vector_registers >= 32
    return 4 * native if min(widths) <= 8 and has_room and columns >= 4 * native else 2 * native


def schedule_map(schedule: Schedule, problem: Map) -> None:
    dimensions = map_dimensions(problem)
    if not dimensions or schedule_permutation(schedule, problem, dimensions):
        return
    is_transposed = _bring_in_fastest_input_axis(dimensions, len(problem.inputs))
    if (
        not is_transposed
        and len(dimensions) > 1
        and 2 * dimensions[-1][0].size <= min(dimensions[-2][0].size, 6)
    ):
        # two or three columns fill no vector
        dimensions[-2:] = dimensions[:-3:-1]
        is_transposed = True
    arguments, labels, inputs, outputs = describe_map(problem, dimensions)
    accesses = inputs + outputs
    size = math.prod(each[0].size for each in dimensions)

    cost = problem.function.cost
    rows = dimensions[-2][0].size if len(dimensions) > 1 else 1
    columns = dimensions[-1][0].size
    elements = max(balanced(size, GROUP_WORK // (cost + 3 * len(accesses))), min(size // 64, 1 << 18), GRAIN)
    tile_columns = even_piece(columns, _TRANSPOSED_TILE if is_transposed else elements, GRAIN)
    tile_rows = even_piece(rows, elements // min(tile_columns, columns))
    row_tiles = ceiling(rows, tile_rows)
    column_tiles = ceiling(columns, tile_columns)
    tiles = size // (rows * columns) * row_tiles * column_tiles
    group_tiles = max(elements // (tile_rows * tile_columns), 1) if len(dimensions) > 1 else 1
    arguments |= {
        "tile_rows": tile_rows,
        "tile_columns": tile_columns,
        "row_tiles": row_tiles,
        "column_tiles": column_tiles,
        "tiles": tiles,
        "group_tiles": group_tiles,
    }
    stream = (
        problem.is_fresh
        and schedule.target.has("stream")
        and size * sum(output.format.storage_bits for output in problem.outputs) >= 8 * STREAM_FROM
        and (len(dimensions) == 1 or all(columns * each.format.storage_bits % 512 == 0 for each in outputs))
        and not is_transposed
    )
    lanes = vector_lanes(schedule.target, accesses, cost, columns if len(dimensions) > 1 else GRAIN)
    kernel = MapKernel(problem.function, inputs, outputs, labels, lanes, stream)
    schedule.launch(kernel, ceiling(tiles, group_tiles), arguments)


def _bring_in_fastest_input_axis(dimensions: list[tuple[Axis, ...]], inputs: int) -> bool:
    """If an input runs across the columns, make its fastest axis the rows, so that tiles reuse its lines."""
    for operand in range(inputs):
        strides = [abs(dimension[operand].stride) or math.inf for dimension in dimensions]
        if min(strides) < strides[-1] < math.inf:
            dimensions.insert(len(dimensions) - 2, dimensions.pop(strides.index(min(strides))))
            return True
    return False
