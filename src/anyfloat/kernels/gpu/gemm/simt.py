"""Tiled GEMM on a GPU's ordinary (SIMT) cores.

A workgroup decodes tiles of both operands into shared memory, and each of its threads keeps a square of
accumulators in registers. If tiles are few, K is split too (split-K), and a reduction adds the partial sums.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.cursors import Access, Cursor, describe
from anyfloat.kernels.factors import Numbers, Reader, pieces_of, split_k_outputs
from anyfloat.kernels.gpu.gemm import mma
from anyfloat.kernels.gpu.gemm.tiles import Tile
from anyfloat.kernels.gpu.reduce import schedule_reduction
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, index_type
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Matrices
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.schedule import KernelSpec, Schedule, ceiling, even_piece
from anyfloat.numerics import number
from anyfloat.numerics.number import NumberType, NumberVariable, parts_of

#: A workgroup's threads stand in a square of this side, and load runs of this many elements.
_THREADS = 16
_RUN = 4
#: The largest K of one workgroup, which bounds a thread's loops and the number of terms in its accumulators.
_SEGMENT = 8192
#: Enough workgroups to fill a large GPU.
_BUSY = 256


@dataclass(frozen=True)
class SimtKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    merger: Merger
    type: NumberType
    batch: tuple[str, ...]
    #: The side of a thread's square of accumulators, and the K of a tile in shared memory.
    square: int
    tile_k: int
    index: Type
    name = "gemm_simt"

    @property
    def _side(self) -> int:
        return _THREADS * self.square

    @property
    def _pitch(self) -> int:
        """The pitch of a shared tile of [K][line]. The slack puts a line's steps in different banks."""
        return self._side + _RUN

    def body(self) -> None:
        tile = Tile(
            self.index, (self.left.access, self.right.access, *self.outputs), self.batch, (self._side,) * 2
        )
        shared_tiles = [
            Numbers.shared(each.type, self.tile_k * self._pitch) for each in (self.left, self.right)
        ]
        thread = tile.thread

        # A thread's lines are runs that lie a whole row of threads apart, so that neighbours read neighbours.
        run = min(self.square, _RUN)
        places = ((thread >> 4) * run, (thread & (_THREADS - 1)) * run)
        offsets = range(0, self._side, _THREADS * run)
        accumulators = [
            [NumberVariable(self.type.constant(0, run)) for _ in offsets] for _ in range(self.square)
        ]
        with ir.loop(tile.start, tile.stop, self.tile_k) as first:
            self._fill(self.left, tile.left, shared_tiles[0], "row", tile, first)
            self._fill(self.right, tile.right, shared_tiles[1], "column", tile, first)
            ir.barrier()
            with ir.loop(0, self.tile_k * self._pitch, self._pitch) as step:
                rows, columns = (
                    [shared_tile.load(step + place + offset, run) for offset in offsets]
                    for shared_tile, place in zip(shared_tiles, places, strict=True)
                )
                for factor, own in zip(
                    (each for part in rows for each in pieces_of(part, 1)), accumulators, strict=True
                ):
                    for vector, accumulator in zip(columns, own, strict=True):
                        accumulator.value = number.multiply_add(factor, vector, accumulator.value)
            ir.barrier()

        staged = Numbers.private(self.type, self.square**2)
        for position, accumulator in enumerate(accumulator for own in accumulators for accumulator in own):
            staged.store(position * run, accumulator.value)
        with ir.loop(0, self.square) as line, ir.loop(0, len(offsets)) as part:
            row = places[0] + (line & -run) * _THREADS + (line & (run - 1))
            column = places[1] + part * (_THREADS * run)
            tile.store(self.merger, row, column, parts_of(staged.load(line * self.square + part * run, run)))

    def _fill(
        self, reader: Reader, cursor: Cursor, shared_tile: Numbers, across: str, tile: Tile, first: Value
    ) -> None:
        is_k_major = reader.access.inner == "depth"
        runs = (self.tile_k if is_k_major else self._side) // _RUN
        with ir.loop(tile.thread, self.tile_k * self._side // _RUN, WORKGROUP_SIZE) as task:
            outer = task >> (runs.bit_length() - 1)
            inner = (task & (runs - 1)) * _RUN
            line, step = (outer, inner) if is_k_major else (inner, outer)
            values = tile.load(reader, cursor, across, line, first + step, _RUN)
            for lane, value in enumerate(pieces_of(values, 1) if is_k_major else [values]):
                shared_tile.store((step + lane) * self._pitch + line, value)


def schedule_simt(schedule: Schedule, product: Matrices) -> None:
    arguments = product.sizes()
    type = product.accumulator.type
    inners = (
        "row" if product.left.runs_along(ROW, DEPTH) else "depth",
        "depth" if product.right.runs_along(DEPTH, COLUMN) else "column",
    )
    left = Reader.of(arguments, "left", product, product.left, inners[0], ALIGNMENTS)
    right = Reader.of(arguments, "right", product, product.right, inners[1], ALIGNMENTS)
    thin = min(product.m, product.n)
    size = product.batches * product.m * product.n
    is_large = thin >= 128 and size >= 1 << 18 and type.bytes == 4
    square = 8 if is_large else 4 if thin > 32 and type.bytes <= 8 else 2
    side = _THREADS * square
    tile_k = next(each for each in (16, 8, 4) if 2 * each * (side + _RUN) * type.bytes <= 16 << 10)

    choice = mma.choose(schedule.target, product)
    rows, columns = (128 if product.m > 64 else 32, mma.COLUMNS) if choice else (side, side)
    row_tiles = ceiling(product.m, rows)
    column_tiles = ceiling(product.n, columns)
    tiles = product.batches * row_tiles * column_tiles
    segment = even_piece(product.k, min(max(product.k * tiles // _BUSY, 1024), _SEGMENT), 64)
    splits = ceiling(product.k, segment)
    arguments |= {"row_tiles": row_tiles, "column_tiles": column_tiles, "segment": segment, "splits": splits}
    arguments["count"] = product.k
    merger, written, remainder = split_k_outputs(schedule, product, splits)
    outputs = tuple(
        describe(arguments, f"output{n}", each, product.labels, "column", ALIGNMENTS)
        for n, each in enumerate(written)
    )
    index = index_type(arguments, (product.left.operand, product.right.operand, *written))
    kernel: KernelSpec = (
        mma.MmaKernel(left, right, outputs, merger, product.batch_labels, choice, rows, index)
        if choice
        else SimtKernel(left, right, outputs, merger, type, product.batch_labels, square, tile_k, index)
    )
    schedule.orders.append(choice)
    schedule.launch(kernel, tiles * splits, arguments)
    if remainder:
        schedule_reduction(schedule, remainder, product.k)
