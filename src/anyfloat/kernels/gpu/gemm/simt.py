"""Tiled GEMM on a GPU's ordinary (SIMT) cores.

A workgroup decodes tiles of both operands into shared memory, and each of its threads keeps a square of
accumulators in registers.
"""

from __future__ import annotations

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader, pieces_of
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.gpu.gemm.tiles import Tile
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.numerics import number
from anyfloat.numerics.number import NumberType, NumberVariable, parts_of

#: A workgroup's threads stand in a square of this side, and load runs of this many elements.
THREADS = 16
RUN = 4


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
        return THREADS * self.square

    @property
    def _pitch(self) -> int:
        """The pitch of a shared tile of [K][line]. The slack puts a line's steps in different banks."""
        return self._side + RUN

    def body(self) -> None:
        tile = Tile(
            self.index, (self.left.access, self.right.access, *self.outputs), self.batch, (self._side,) * 2
        )
        shared_tiles = [
            Numbers.shared(each.type, self.tile_k * self._pitch) for each in (self.left, self.right)
        ]
        thread = tile.thread

        # A thread's lines are runs that lie a whole row of threads apart, so that neighbours read neighbours.
        run = min(self.square, RUN)
        places = ((thread >> 4) * run, (thread & (THREADS - 1)) * run)
        offsets = range(0, self._side, THREADS * run)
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
            row = places[0] + (line & -run) * THREADS + (line & (run - 1))
            column = places[1] + part * (THREADS * run)
            tile.store(self.merger, row, column, parts_of(staged.load(line * self.square + part * run, run)))

    def _fill(
        self, reader: Reader, cursor: Cursor, shared_tile: Numbers, across: str, tile: Tile, first: Value
    ) -> None:
        is_k_major = reader.access.inner == "depth"
        runs = (self.tile_k if is_k_major else self._side) // RUN
        with ir.loop(tile.thread, self.tile_k * self._side // RUN, WORKGROUP_SIZE) as task:
            outer = task >> (runs.bit_length() - 1)
            inner = (task & (runs - 1)) * RUN
            line, step = (outer, inner) if is_k_major else (inner, outer)
            values = tile.load(reader, cursor, across, line, first + step, RUN)
            for lane, value in enumerate(pieces_of(values, 1) if is_k_major else [values]):
                shared_tile.store((step + lane) * self._pitch + line, value)
