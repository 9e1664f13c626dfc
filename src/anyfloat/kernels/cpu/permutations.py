"""A map whose inputs lie in another order than its outputs.

A task decodes a tile of each such input into scratch space, reading it in its own order and transposing
squares of vectors. It then walks the tile in the outputs' order. So both sides meet memory in long stretches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.matrices import Dimension
from anyfloat.kernels.cpu.sizes import LONG_BODY, STREAM_FROM
from anyfloat.kernels.cpu.tile_shapes import CopyPlan, Extents, TileSpace, memory_cycles, padded_pitch
from anyfloat.kernels.cpu.tiles import (
    AxisGroup,
    Load,
    Matrix,
    Prefetcher,
    TileCopy,
    TileOffsets,
    TileRange,
    each_run,
    stage,
)
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import divide
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.problems import POSITION, Function, Map
from anyfloat.kernels.schedule import Schedule
from anyfloat.kernels.tasks import distribute_tasks, each_task

#: The bytes of scratch space for one input's tile.
_TILE_BYTES = 192 << 10
#: An input of up to so many bytes is likely to be in a cache: it needs no fetching ahead, and no search.
_CACHED_BYTES = 4 << 20
#: The most inputs that are staged, and the most operands.
_MOST_STAGED = 4
_MOST_OPERANDS = 12
#: An input that shares a stretch of so many bytes with the outputs is read where it lies.
_LONG_STRETCH = 1024


@dataclass(frozen=True)
class PermutationKernel:
    function: Function
    #: The inputs and then the outputs, and for each input that is staged, how its tile is copied.
    accesses: tuple[Access, ...]
    staged: tuple[TileCopy | None, ...]
    tile_copy: TileCopy
    groups: tuple[AxisGroup, AxisGroup]
    stream: bool
    prefetches: bool

    @property
    def name(self) -> str:
        return f"permute_{self.function.name}"

    def body(self) -> None:
        windows = [*map(TileOffsets, self.accesses)]
        cursors = [*map(Cursor.at_start, self.accesses)]
        types = self.function.input_types
        lanes = self.tile_copy.lanes
        matrices = {
            n: Matrix(
                Numbers.shared(types[n], _TILE_BYTES // types[n].bytes + 64),
                ir.constant(0, ir.i64),
                ir.parameter("pitch"),
            )
            for n, tile_copy in enumerate(self.staged)
            if tile_copy
        }

        prefetchers = {
            n: Prefetcher(cursors[n])
            for n, each in enumerate(self.staged)
            if self.prefetches and each and each.lanes > 1
        }

        def begin(step: Value, line: Value) -> Callable[[Value, Value | None], None]:
            placed = [window.at(cursor, step, line) for window, cursor in zip(windows, cursors, strict=True)]

            def vector(index: Value, count: Value | None) -> None:
                for each in prefetchers.values():
                    each.fetch_one()
                inputs = [
                    matrices[n].numbers.load(matrices[n].place(step, line) + index, lanes)
                    if n in matrices
                    else placed[n].load(index, lanes, count, type)
                    for n, type in enumerate(types)
                ]
                for cursor, codes in zip(placed[len(types) :], self.function.encode(inputs), strict=True):
                    cursor.store(
                        index, tuple(each.spread(lanes) for each in codes), count, stream=self.stream
                    )

            return vector

        with each_task(ir.i64) as task:
            tile, following = (
                [*map(TileRange, self.groups, reversed(divide(each, ir.parameter("step_tiles"))))]
                for each in (task, task + 1)
            )
            for window in windows:
                window.steps.fill(tile[0])
                window.lines.fill(tile[1])
            for n, tile_copy in enumerate(self.staged):
                if tile_copy:
                    load: Load = partial(Cursor.load, type=types[n])
                    if n in prefetchers:
                        load = prefetchers[n].noting(load)
                        prefetchers[n].aim((cursors[n], tile), (cursors[n], following))
                    is_plain = self.accesses[n].format.storage_bits == 8 * types[n].bytes
                    stage(tile_copy, windows[n], cursors[n], load, tile, matrices[n], is_plain=is_plain)
            each_run(
                self.tile_copy,
                tile[0],
                tile[1],
                begin,
                once=self.function.cost > LONG_BODY and not self.stream,
            )
        if self.stream:
            ir.effect("finish_streams")


def _is_out_of_order(dimensions: Sequence[Dimension], number: int, bits: int) -> bool:
    """Whether the outputs' order would take an input in short stretches, which its own order would not."""
    axes = [each[number] for each in dimensions if each[number].stride]
    strides = [abs(axis.stride) for axis in axes]
    if not dimensions[-1][number].stride or strides == sorted(strides, reverse=True):
        return False
    return strides[-1] > min(strides) or axes[-1].size * bits < 8 * _LONG_STRETCH


def schedule_permutation(schedule: Schedule, problem: Map, dimensions: list[Dimension]) -> bool:
    """Schedule the map if it is a permutation, and say whether it is.

    Its dimensions are in the outputs' order.
    """
    operands = problem.inputs + problem.outputs
    types = problem.function.input_types
    size = math.prod(each[0].size for each in dimensions)
    staged = [
        n
        for n, each in enumerate(problem.inputs)
        if each.format is not POSITION
        and types[n].element is not ir.boolean
        and _is_out_of_order(dimensions, n, each.format.storage_bits)
    ][:_MOST_STAGED]
    if not staged or size < 4096 or len(operands) > _MOST_OPERANDS:
        return False
    others = [n for n in reversed(range(len(operands))) if n not in staged]
    widest = max((types[n] for n in staged), key=lambda type: type.bytes)
    # The lines are the outputs' closest dimensions. The steps are the rest, in the input's order.
    cut = len(dimensions) - 1
    while (
        cut > 1
        and math.prod(each[0].size for each in dimensions[cut:]) * operands[-1].format.storage_bits
        < 8 * _LONG_STRETCH
    ):
        cut -= 1
    closest = min(range(len(dimensions)), key=lambda n: abs(dimensions[n][staged[0]].stride) or math.inf)
    cut = max(cut, closest + 1) if closest < len(dimensions) - 1 else cut
    steps = sorted(dimensions[:cut], key=lambda each: -abs(each[staged[0]].stride) or -math.inf)
    space = TileSpace(schedule.target, operands, {"batch": [], "step": steps, "line": dimensions[cut:]})

    def copy_plans(extents: Extents) -> list[CopyPlan]:
        own = [space.copy_plan([n], "step", "line", extents, types[n], may_transpose=True) for n in staged]
        return [*own, space.copy_plan(others, "step", "line", extents, widest, may_transpose=False)]

    def cycles(extents: Extents) -> float:
        counts = [space.count(name, extents) for name in ("step", "line")]
        moved = sum(memory_cycles(each, space.stretch(n, extents)) for n, each in enumerate(space.operands))
        tables = 200 + len(operands) * 2 * sum(counts)
        return size * (
            moved + sum(copy_plan.cycles for copy_plan in copy_plans(extents))
        ) + tables * space.tiles("step", extents) * space.tiles("line", extents)

    def pitch(extents: Extents) -> int:
        return padded_pitch(space.count("line", extents), 16, widest)

    def room(extents: Extents) -> float:
        return space.count("step", extents) * pitch(extents) * widest.bytes / _TILE_BYTES

    is_cached = size * widest.bytes <= _CACHED_BYTES
    extents = space.largest(room) if is_cached else space.search(cycles, room)
    arguments = space.arguments(extents) | {"pitch": pitch(extents)}
    *inward, outward = copy_plans(extents)
    tile_copy, found = space.tile_copy(arguments, "out", others, outward, "step", "line", extents)
    accesses = dict(zip(others, found, strict=True))
    tile_copies = {}
    for n, copy_plan in zip(staged, inward, strict=True):
        tile_copies[n], (accesses[n],) = space.tile_copy(
            arguments, f"in{n}", [n], copy_plan, "step", "line", extents
        )
    stream = (
        problem.is_fresh
        and schedule.target.has("stream")
        and size * sum(each.format.storage_bits for each in problem.outputs) >= 8 * STREAM_FROM
        and all(space.can_stream(n, outward, extents) for n in range(len(types), len(operands)))
    )
    kernel = PermutationKernel(
        problem.function,
        tuple(accesses[n] for n in range(len(operands))),
        tuple(tile_copies.get(n) for n in range(len(types))),
        tile_copy,
        (space.group("step"), space.group("line")),
        stream,
        not is_cached,
    )
    tasks = space.tiles("step", extents) * space.tiles("line", extents)
    groups, _ = distribute_tasks(
        schedule, arguments, (), tasks, size // tasks * (problem.function.cost + 4 * len(operands))
    )
    schedule.launch(kernel, groups, arguments)
    return True
