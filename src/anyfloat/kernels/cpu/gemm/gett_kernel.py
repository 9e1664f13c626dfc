"""The kernel of a GETT.

A task owns a tile of the output. For each tile of K it decodes both operands into matrices in scratch space,
and runs the microkernel over them. The accumulators then go to the output in its own order, through the
epilogue.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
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
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics.number import NumberType, parts_of

#: The most bytes of the three matrices together.
MOST_BYTES = 768 << 10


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
        space = ir.shared_array(self.type.element, MOST_BYTES * 8 // self.type.element.bits + 256)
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
