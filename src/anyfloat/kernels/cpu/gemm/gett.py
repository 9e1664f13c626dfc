"""GETT: a GEMM-like contraction of any rank and strides, in one launch and with no workspace.

A task owns a tile of the output. For each tile of K it decodes both operands into matrices in scratch space,
and runs the microkernel over them. The accumulators then go to the output in its own order, through the
epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

from anyfloat import ir
from anyfloat.ir import Target, Value
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.sizes import STREAM_FROM
from anyfloat.kernels.cpu.tile_shapes import (
    CopyPlan,
    Extents,
    TileSpace,
    is_in_memory,
    memory_cycles,
    padded_pitch,
)
from anyfloat.kernels.cpu.tiles import (
    AxisGroup,
    Matrix,
    Prefetcher,
    TileCopy,
    TileOffsets,
    TileRange,
    each_run,
    stage,
)
from anyfloat.kernels.cursors import Access, Cursor, divide, locate
from anyfloat.kernels.factors import Numbers, Reader, type_after
from anyfloat.kernels.matrices import AxisGroups, closest_last, elements_of
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Contraction
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece, round_up
from anyfloat.kernels.tasks import each_task
from anyfloat.layout import collapse
from anyfloat.numerics.number import NumberType, parts_of
from anyfloat.process.locks import cached_property

#: The most bytes of the three matrices together.
_MOST_BYTES = 768 << 10
#: The largest K of a tile, which bounds the number of terms in an accumulator.
_MOST_DEPTH = 512
#: The cores that the model reckons with. The real number must not change the order of the additions.
_MODEL_CORES = 4
#: A core's cycles in one launch. An interrupt is answered between two.
_LAUNCH_CYCLES = 1 << 29
#: Less work than this is not worth another thread.
_WAKING_CYCLES = 1 << 15
#: Up to so many multiplications, a search for the tile would take as long as a hundred runs.
_NO_SEARCH = 1 << 23


@dataclass(frozen=True)
class GettKernel:
    left: Reader
    right: Reader
    #: The output, and then the epilogue's extras.
    outputs: tuple[Access, ...]
    tile_copies: tuple[TileCopy, ...]
    merger: Merger
    type: NumberType
    micro: Microkernel
    #: The axes of the batch, M, N and K.
    groups: tuple[AxisGroup, ...]
    #: Whether each operand's next tile is prefetched.
    prefetched: tuple[bool, ...]
    stream: bool
    name = "gett"

    def body(self) -> None:
        accesses = (self.left.access, self.right.access, *self.outputs)
        space = ir.shared_array(self.type.element, _MOST_BYTES * 8 // self.type.element.bits + 256)
        windows = [*map(TileOffsets, accesses)]
        starts = [*map(Cursor.at_start, accesses)]
        left, right, accumulators = (
            Matrix(Numbers(space, type), ir.parameter(f"{name}_origin"), ir.parameter(f"{name}_pitch"))
            for name, type in (
                ("left", self.left.type),
                ("right", self.right.type),
                ("accumulators", self.type),
            )
        )
        staged = ir.Variable(ir.constant(-1, ir.i64))
        k_tiles = ir.parameter("depth_tiles")
        prefetchers = {n: Prefetcher(starts[n]) for n in (0, 1) if self.prefetched[n]}
        with each_task(ir.i64) as number:
            task = number + ir.parameter("first_task")
            cursors, rows, columns = self._tile(starts, task)
            band = task // ir.parameter("column_tiles")
            is_new = (staged.value != band) | (k_tiles > 1)
            staged.value = band
            with ir.when(is_new):
                for table in (windows[0].lines, *(each.steps for each in windows[2:])):
                    table.fill(rows)
            for window in windows[1:]:
                window.lines.fill(columns)
            with ir.loop(0, k_tiles) as k_tile:
                depth = TileRange(self.groups[3], k_tile)
                is_last = k_tile == k_tiles - 1
                if prefetchers:
                    next_cursors, *next_sides = self._tile(starts, ir.select(is_last, task + 1, task))
                    next_depth = TileRange(self.groups[3], ir.select(is_last, 0, k_tile + 1))
                for n, (side, matrix) in enumerate(((rows, left), (columns, right))):
                    with nullcontext() if n else ir.when(is_new):
                        if n in prefetchers:
                            prefetchers[n].aim(
                                (cursors[n], (depth, side)), (next_cursors[n], (next_depth, next_sides[n]))
                            )
                        self._stage(n, windows[n], cursors[n], (depth, side), matrix, prefetchers.get(n))
                self._multiply(
                    (left, right, accumulators),
                    (rows.count, columns.count, depth.count),
                    k_tile > 0,
                    [*prefetchers.values()],
                )
            self._store(windows[2:], cursors[2:], (rows, columns), accumulators)
        if self.stream:
            ir.effect("finish_streams")

    def _tile(self, starts: list[Cursor], task: Value) -> tuple[list[Cursor], TileRange, TileRange]:
        band, column_tile = divide(task, ir.parameter("column_tiles"))
        batch, row_tile = divide(band, ir.parameter("row_tiles"))
        return (
            locate(starts, self.groups[0].labels, batch),
            TileRange(self.groups[1], row_tile),
            TileRange(self.groups[2], column_tile),
        )

    def _stage(
        self,
        side: int,
        window: TileOffsets,
        cursor: Cursor,
        tile: tuple[TileRange, TileRange],
        target: Matrix,
        prefetcher: Prefetcher | None,
    ) -> None:
        reader = (self.left, self.right)[side]
        width = (self.micro.mr, self.micro.nr)[side]
        window.steps.fill(tile[0])
        is_plain = reader.access.format.storage_bits == 8 * reader.type.bytes and reader.prologue.cost <= 4
        load = prefetcher.noting(reader.load) if prefetcher else reader.load
        stage(self.tile_copies[side], window, cursor, load, tile, target, is_plain=is_plain)
        # Stale memory may hold subnormals, which some CPUs are slow with.
        with ir.when(tile[1].count % width != 0), ir.loop(0, tile[0].count) as step:
            count = width - tile[1].count % width
            target.numbers.store(
                target.place(step, tile[1].count),
                reader.type.constant(0, 1 << (width - 1).bit_length()),
                count,
            )

    def _multiply(
        self,
        matrices: tuple[Matrix, ...],
        sizes: tuple[Value, ...],
        adds: Value,
        prefetchers: list[Prefetcher],
    ) -> None:
        left, right, accumulators = matrices
        micro = self.micro
        zero = sizes[0].like(0)
        array = accumulators.numbers.array
        microtiles = ((sizes[0] - 1) // micro.mr + 1) * ((sizes[1] - 1) // micro.nr + 1)
        shares = [each.count // microtiles + 1 for each in prefetchers]
        with ir.loop(0, sizes[1], micro.nr) as column, ir.loop(0, sizes[0], micro.mr) as row:
            for each, share in zip(prefetchers, shares, strict=True):
                each.fetch(share)
            sides = [
                (each.place(zero, line) * each.numbers.parts, each.pitch * each.numbers.parts)
                for each, line in ((left, row), (right, column))
            ]
            microtile = micro.multiply_matrices(array, sides[0], sides[1], sizes[2])
            micro.store_whole(
                microtile,
                array,
                accumulators.place(row, column) * micro.parts,
                accumulators.pitch * micro.parts,
                adds,
            )

    def _store(
        self,
        windows: list[TileOffsets],
        cursors: list[Cursor],
        tile: tuple[TileRange, TileRange],
        accumulators: Matrix,
    ) -> None:
        tile_copy = self.tile_copies[2]

        def begin(row: Value, column: Value) -> Callable[[Value, Value | None], None]:
            placed = [window.at(cursor, row, column) for window, cursor in zip(windows, cursors, strict=True)]
            fixed = self.merger.fixed(placed, tile_copy.lanes)
            return lambda index, count: self.merger.store(
                placed,
                index,
                parts_of(accumulators.numbers.load(accumulators.place(row, column) + index, tile_copy.lanes)),
                count,
                stream=self.stream,
                fixed=fixed,
            )

        each_run(tile_copy, *tile, begin, once=False)


class Gett:
    """One arrangement of a contraction, and the tile that suits it."""

    def __init__(self, target: Target, problem: Contraction, groups: AxisGroups) -> None:
        self._target = target
        self._problem = problem
        self._sizes = groups.sizes
        self._types = [
            *(
                type_after(each, problem.accumulator)
                for each in (problem.left_prologue, problem.right_prologue)
            ),
            problem.accumulator.type,
        ]
        _, rows, columns, _ = self._sizes
        micro = Microkernel.shaped(target, self._types[0], self._types[1]).suited_to(target, columns)
        vectors = even_piece(ceiling(columns * micro.right_parts, micro.lanes), micro.vectors)
        few = next(
            each for each in (1, 2, 4, 8, micro.mr) if each >= min(even_piece(rows, micro.mr), micro.mr)
        )
        self._micro = replace(micro, lines=min(few, micro.mr) * micro.left_parts, vectors=vectors)
        operands = (problem.left, problem.right, problem.output, *problem.extras)
        self._space = TileSpace(
            target, operands, dict(zip(("batch", "row", "column", "depth"), groups, strict=True))
        )
        self._budget = min(target.level2_bytes * 3 // 4, _MOST_BYTES)

    def _counts(self, extents: Extents) -> list[int]:
        return [self._space.count(name, extents) for name in ("row", "column", "depth")]

    def _matrices(self, extents: Extents) -> list[tuple[int, int]]:
        """The steps and the pitch of each scratch matrix: left, right and accumulators."""
        rows, columns, depth = self._counts(extents)
        micro = self._micro
        rows = round_up(rows, micro.mr)
        columns = round_up(columns, micro.nr)
        return [
            (steps, padded_pitch(lines, 16, type))
            for (steps, lines), type in zip(
                ((depth, rows), (depth, columns), (rows, columns)), self._types, strict=True
            )
        ]

    def _room(self, extents: Extents) -> float:
        needed = sum(
            steps * pitch * type.bytes
            for (steps, pitch), type in zip(self._matrices(extents), self._types, strict=True)
        )
        return math.inf if self._space.count("depth", extents) > _MOST_DEPTH else needed / self._budget

    def _moves(self) -> Iterator[tuple[list[int], str, str]]:
        yield from (
            ([0], "depth", "row"),
            ([1], "depth", "column"),
            ([*range(2, len(self._space.operands))], "row", "column"),
        )

    def _copy_plans(self, extents: Extents) -> list[CopyPlan]:
        return [
            self._space.copy_plan(*move, extents, type, may_transpose=move[1] == "depth")
            for move, type in zip(self._moves(), self._types, strict=True)
        ]

    def _cycles(self, extents: Extents) -> float:
        space = self._space
        micro = self._micro
        batches, all_rows, all_columns, all_depth = self._sizes
        rows, columns, depth = self._counts(extents)
        bands, strips, k_tiles = (space.tiles(name, extents) for name in ("row", "column", "depth"))
        microtiles = _microtiles(all_rows, rows, bands, micro.mr) * _microtiles(
            all_columns, columns, strips, micro.nr
        )
        multiplying = microtiles * (
            all_depth * micro.step_cycles + k_tiles * (30 + 2.5 * micro.lines * micro.vectors)
        )
        moved = (
            all_rows * all_depth * (strips if k_tiles > 1 else ceiling(strips, 4)),
            all_columns * all_depth * bands,
            all_rows * all_columns,
        )
        copy_plans = self._copy_plans(extents)
        moving = sum(
            count
            * (
                copy_plan.cycles
                + sum(memory_cycles(space.operands[n], space.stretch(n, extents)) for n in numbers)
            )
            for count, copy_plan, (numbers, _, _) in zip(moved, copy_plans, self._moves(), strict=True)
        )
        # A store that does not bypass the caches reads its line first.
        moving += (
            moved[2] * memory_cycles(space.operands[2], 1 << 20) * (not self._streams(copy_plans[2], extents))
        )
        return batches * (
            multiplying + moving + bands * strips * (300 + 2 * (rows + columns) + k_tiles * (100 + 3 * depth))
        )

    def _streams(self, copy_plan: CopyPlan, extents: Extents) -> bool:
        output = self._problem.output
        is_large = elements_of(output) * output.format.storage_bits >= 8 * STREAM_FROM
        return (
            self._problem.is_fresh
            and is_large
            and self._target.has("stream")
            and self._space.can_stream(2, copy_plan, extents)
        )

    @cached_property
    def _extents(self) -> list[int]:
        if math.prod(self._sizes) <= _NO_SEARCH:
            return self._space.largest(self._room)
        return self._space.search(self._cycles, self._room)

    def _tasks(self, extents: Extents) -> int:
        return self._sizes[0] * self._space.tiles("row", extents) * self._space.tiles("column", extents)

    def _partition(self, cores: int) -> tuple[float, list[int]]:
        """The tile with which so many cores are done soonest, and the cycles that they then spend or wait."""
        found = []
        for extents in self._space.smaller(self._extents, ("row", "column"), 32):
            cycles = self._cycles(extents)
            tasks = self._tasks(extents)
            busy = min(cores, ceiling(int(cycles), _WAKING_CYCLES))
            found.append((cycles * (round_up(tasks, busy) + (busy - 1) / 4) / tasks, extents))
            if tasks >= 8 * busy:
                break
        return min(found)

    def cost(self) -> float:
        return self._partition(_MODEL_CORES)[0]

    def add_to(self, schedule: Schedule, *, keeps_partial_sums: bool = False) -> None:
        """Add the launches.

        With `keeps_partial_sums`, the accumulators' parts go to the output and the extras as they are.
        """
        problem = self._problem
        space = self._space
        extents = self._partition(self._target.cores)[1]
        schedule.orders.append([(space.dimensions[n][:2], extents[n]) for n in space.ranges["depth"]])
        arguments = space.arguments(extents) | {"count": self._sizes[3]}
        copy_plans = self._copy_plans(extents)
        used = 0
        for name, (steps, pitch), type in zip(
            ("left", "right", "accumulators"), self._matrices(extents), self._types, strict=True
        ):
            arguments |= {f"{name}_origin": used // type.bytes, f"{name}_pitch": pitch}
            used += steps * pitch * type.bytes
        tile_copies, ((left,), (right,), outputs) = zip(
            *(
                space.tile_copy(arguments, f"move{n}", numbers, copy_plan, steps, lines, extents)
                for n, (copy_plan, (numbers, steps, lines)) in enumerate(
                    zip(copy_plans, self._moves(), strict=True)
                )
            ),
            strict=True,
        )
        kernel = GettKernel(
            Reader(left, problem.left_prologue, self._types[0]),
            Reader(right, problem.right_prologue, self._types[1]),
            outputs,
            tile_copies,
            Merger(None, problem.accumulator, None if keeps_partial_sums else problem.epilogue),
            self._types[2],
            self._micro,
            tuple(map(space.group, space.ranges)),
            tuple(copy_plans[n].lanes > 1 and is_in_memory(space.operands[n]) for n in (0, 1)),
            self._streams(copy_plans[2], extents),
        )
        tasks = self._tasks(extents)
        cycles = int(self._cycles(extents)) // tasks + 1
        # The tasks of a group share their left matrix.
        each = max(_WAKING_CYCLES // cycles, min(tasks // (16 * self._target.cores), 16), 1)
        for first in range(0, tasks, most := max(_LAUNCH_CYCLES // cycles, 2) * self._target.cores):
            count = min(most, tasks - first)
            schedule.launch(
                kernel,
                ceiling(count, each),
                arguments | {"first_task": first, "tasks": count, "group_tasks": each},
            )


def _microtiles(size: int, extent: int, tiles: int, microtile: int) -> float:
    """The number of microtiles along one side.

    Tiles at an edge are smaller, by about what they lack in all.
    """
    return ceiling(extent, microtile) * (tiles + size / extent) / 2


def arrangements(target: Target, problem: Contraction) -> Iterator[tuple[str, Gett]]:
    """Yield the ways to arrange a GETT.

    Either operand may lie along the vectors, with its free axes in the output's order or in its own.
    """
    swapped = replace(
        problem,
        left=problem.right,
        right=problem.left,
        left_prologue=problem.right_prologue,
        right_prologue=problem.left_prologue,
    )
    for side, each in (("second", problem), ("first", swapped)):
        groups = AxisGroups.of(each)
        if elements_of(each.left) > elements_of(each.output):
            groups = groups._replace(rows=collapse(closest_last(groups.rows, 0)))
        yield f"gett across the {side}", Gett(target, each, groups)
        own = collapse(closest_last(groups.columns, 1))
        if own != groups.columns and elements_of(each.right) > 4 * elements_of(each.output):
            yield f"gett along the {side}", Gett(target, each, groups._replace(columns=own))
