"""The tiled matrix product. A group decodes slabs of both operands into shared memory, and each of its
threads keeps a square of totals in registers. If tiles are few, the depth is split too, and a reduction adds
the parts.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Type, Value
from anyfloat.kernels.cursors import Access, Cursor, describe
from anyfloat.kernels.factors import Numbers, Reader, pieces_of, segment_totals
from anyfloat.kernels.gpu.gemm.mma import TensorCoreKernel
from anyfloat.kernels.gpu.gemm.tiles import Tile
from anyfloat.kernels.gpu.reduce import schedule_merges
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, GROUP, index_type
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Matrices
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.schedule import KernelSpec, Schedule, ceiling, even_piece
from anyfloat.numerics import number
from anyfloat.numerics.codecs.hardware import HALVES
from anyfloat.numerics.number import NumberType, NumberVariable, parts_of

#: A group's threads stand in a square of this side, and load runs of this many elements.
_THREADS = 16
_RUN = 4
#: The most depth of one group, which bounds a thread's loops and the length of its running totals.
_SEGMENT = 8192
#: Enough groups to fill a large GPU.
_BUSY = 256


@dataclass(frozen=True)
class TiledKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    merger: Merger
    type: NumberType
    batch: tuple[str, ...]
    #: The side of a thread's square of totals, and the depth of a slab.
    square: int
    slab: int
    index: Type
    name = "matmul_tiled"

    @property
    def _side(self) -> int:
        return _THREADS * self.square

    @property
    def _pitch(self) -> int:
        """A slab is [depth][line]. The slack puts a line's steps in different banks."""
        return self._side + _RUN

    def body(self) -> None:
        tile = Tile(
            self.index, (self.left.access, self.right.access, *self.outputs), self.batch, (self._side,) * 2
        )
        slabs = [Numbers.shared(each.type, self.slab * self._pitch) for each in (self.left, self.right)]
        thread = tile.thread

        # A thread's lines are runs that lie a whole row of threads apart, so that neighbours read neighbours.
        run = min(self.square, _RUN)
        places = ((thread >> 4) * run, (thread & (_THREADS - 1)) * run)
        offsets = range(0, self._side, _THREADS * run)
        totals = [[NumberVariable(self.type.constant(0, run)) for _ in offsets] for _ in range(self.square)]
        with ir.loop(tile.start, tile.stop, self.slab) as first:
            self._fill(self.left, tile.left, slabs[0], "row", tile, first)
            self._fill(self.right, tile.right, slabs[1], "column", tile, first)
            ir.barrier()
            with ir.loop(0, self.slab * self._pitch, self._pitch) as step:
                rows, columns = (
                    [slab.load(step + place + offset, run) for offset in offsets]
                    for slab, place in zip(slabs, places, strict=True)
                )
                for factor, own in zip(
                    (each for part in rows for each in pieces_of(part, 1)), totals, strict=True
                ):
                    for vector, total in zip(columns, own, strict=True):
                        total.value = number.multiply_add(factor, vector, total.value)
            ir.barrier()

        staged = Numbers.private(self.type, self.square**2)
        for position, total in enumerate(total for own in totals for total in own):
            staged.store(position * run, total.value)
        with ir.loop(0, self.square) as line, ir.loop(0, len(offsets)) as part:
            row = places[0] + (line & -run) * _THREADS + (line & (run - 1))
            column = places[1] + part * (_THREADS * run)
            tile.store(self.merger, row, column, parts_of(staged.load(line * self.square + part * run, run)))

    def _fill(
        self, reader: Reader, cursor: Cursor, slab: Numbers, across: str, tile: Tile, first: Value
    ) -> None:
        is_deep = reader.access.inner == "depth"
        runs = (self.slab if is_deep else self._side) // _RUN
        with ir.loop(tile.thread, self.slab * self._side // _RUN, GROUP) as task:
            outer = task >> (runs.bit_length() - 1)
            inner = (task & (runs - 1)) * _RUN
            line, step = (outer, inner) if is_deep else (inner, outer)
            values = tile.load(reader, cursor, across, line, first + step, _RUN)
            for lane, value in enumerate(pieces_of(values, 1) if is_deep else [values]):
                slab.store((step + lane) * self._pitch + line, value)


def schedule_tiled(schedule: Schedule, product: Matrices) -> None:
    arguments = product.sizes()
    type = product.total.type
    inners = (
        "row" if product.left.runs_along(ROW, DEPTH) else "depth",
        "depth" if product.right.runs_along(DEPTH, COLUMN) else "column",
    )
    left = Reader.of(arguments, "left", product, product.left, inners[0], ALIGNMENTS)
    right = Reader.of(arguments, "right", product, product.right, inners[1], ALIGNMENTS)
    thin = min(product.rows, product.columns)
    size = product.batches * product.rows * product.columns
    is_large = thin >= 128 and size >= 1 << 18 and type.bytes == 4
    square = 8 if is_large else 4 if thin > 32 and type.bytes <= 8 else 2
    side = _THREADS * square
    slab = next(each for each in (16, 8, 4) if 2 * each * (side + _RUN) * type.bytes <= 16 << 10)

    kinds = (kind for half, kind in reversed(HALVES.items()) if product.decodes_exactly_to(half))
    kind = next((each for each in kinds if schedule.target.has(f"{each}_matrices")), None)
    rows, columns = (128 if product.rows > 64 else 32, 128) if kind else (side, side)
    row_tiles = ceiling(product.rows, rows)
    column_tiles = ceiling(product.columns, columns)
    tiles = product.batches * row_tiles * column_tiles
    segment = even_piece(product.depth, min(max(product.depth * tiles // _BUSY, 1024), _SEGMENT), 32)
    splits = ceiling(product.depth, segment)
    arguments |= {"row_tiles": row_tiles, "column_tiles": column_tiles, "segment": segment, "splits": splits}
    arguments["count"] = product.depth
    merger, written, remainder = segment_totals(schedule, product, splits)
    outputs = tuple(
        describe(arguments, f"output{n}", each, product.labels, "column", ALIGNMENTS)
        for n, each in enumerate(written)
    )
    index = index_type(arguments, (product.left.operand, product.right.operand, *written))
    underflows = kind == "bfloat" and any(each.underflows(bfloat16) for each in (product.left, product.right))
    kernel: KernelSpec = (
        TensorCoreKernel(left, right, outputs, merger, product.batch_labels, kind, rows, underflows, index)
        if kind
        else TiledKernel(left, right, outputs, merger, type, product.batch_labels, square, slab, index)
    )
    schedule.launch(kernel, tiles * splits, arguments)
    if remainder:
        schedule_merges(schedule, remainder, product.depth)
