"""Tiled GEMM on tensor cores (the MMA instruction), for operands that decode exactly to 16 bits.

The instruction adds a 16 x 16 times 16 x 8 product to float32 accumulators, with every matrix spread over a
warp of 32 threads. Thread 4 g + t holds pairs 2 t and 2 t + 8 of K, for rows g and g + 8 and for
column g, and the accumulators of columns 2 t and 2 t + 1 in those rows.
"""

from dataclasses import dataclass
from itertools import product as every

from anyfloat import ir
from anyfloat.ir import Array, Type, Value
from anyfloat.kernels.cursors import Access, Cursor
from anyfloat.kernels.factors import Reader
from anyfloat.kernels.gpu.gemm.tiles import Tile
from anyfloat.kernels.gpu.workgroups import WORKGROUP_SIZE
from anyfloat.kernels.merging import Merger
from anyfloat.numerics.codecs.hardware import exact_codes
from anyfloat.numerics.number import parts_of

#: The K of a tile in shared memory, and the words of one of its lines. The slack puts 8 lines in different
#: banks.
_TILE_K = 32
_PITCH = 20
_RUN = 8


def _slot(column: Value) -> Value:
    """Where a shared tile holds a column, so that each thread ends with the sums of 8 adjacent columns."""
    return (column & -32) + ((column & 6) << 2) + ((column & 24) >> 2) + (column & 1)


def _in_any_thread(condition: Value, thread: Value, spare: Array) -> Value:
    """Whether a condition holds anywhere in the workgroup. It takes a word of shared memory that is free."""
    with ir.when(thread == 0):
        spare.store(0, 0)
    ir.barrier()
    with ir.when(condition):
        spare.store(0, 1)
    ir.barrier()
    return spare.load(0) != 0


@dataclass(frozen=True)
class MmaKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    merger: Merger
    batch: tuple[str, ...]
    #: The operands' 16-bit type: "half" or "bfloat".
    kind: str
    #: A tile's rows, 32 or 128. It has 128 columns, and its warps stand 2 by 4.
    rows: int
    #: Whether an operand may have bits below bfloat16's last. A tile that meets some is computed again.
    underflows: bool
    index: Type
    name = "gemm_mma"

    def body(self) -> None:
        tile = Tile(
            self.index, (self.left.access, self.right.access, *self.outputs), self.batch, (self.rows, 128)
        )
        shared_tiles = [ir.shared_array(ir.u32, lines * _PITCH) for lines in (self.rows, 128)]
        thread = tile.thread
        blocks = range(self.rows // 32)
        line = (thread >> 2) & 7
        pair = thread & 3
        row = (thread >> 7) * (self.rows // 2) + line
        column = ((thread >> 5) & 3) * 32
        accumulators = {key: ir.Variable(ir.constant(0, ir.f32.vector(4))) for key in every(blocks, range(4))}
        seen = ir.Variable(ir.constant(0, ir.u32)) if self.underflows else None
        with ir.loop(tile.start, tile.stop, _TILE_K) as first:
            self._fill(self.left, tile.left, shared_tiles[0], "row", self.rows, tile, first, seen)
            self._fill(self.right, tile.right, shared_tiles[1], "column", 128, tile, first, seen)
            ir.barrier()
            for step in (0, 8):
                above = row * _PITCH + pair + step
                beside = (column + line) * _PITCH + pair + step
                rights = [
                    ir.join([shared_tiles[1].load(beside + (8 * n * _PITCH + half)) for half in (0, 4)])
                    for n in range(4)
                ]
                for m in blocks:
                    places = ((16 * m + down) * _PITCH + half for half in (0, 4) for down in (0, 8))
                    lefts = ir.join([shared_tiles[0].load(above + place) for place in places])
                    for n, right in enumerate(rights):
                        old = accumulators[m, n].value
                        accumulators[m, n].value = ir.effect(
                            f"add_{self.kind}_matrices", old, lefts, right, result=old.type
                        )
            ir.barrier()

        staged = ir.private_array(ir.f32, 16 * len(blocks))
        for (m, n), accumulator in accumulators.items():
            for down, values in enumerate(ir.split(accumulator.value, 2)):
                staged.store((2 * m + down) * 8 + 2 * n, values)
        if seen:
            with (
                ir.when(_in_any_thread((seen.value & 0xFFFF) != 0, thread, shared_tiles[0]), rarely=True),
                ir.loop(0, 16 * len(blocks)) as place,
            ):
                staged.store(place, self._dot(tile, row + (place & -8), column + 8 * pair + (place & 7)))
        with ir.loop(0, 2 * len(blocks)) as part:
            tile.store(self.merger, row + 8 * part, column + 8 * pair, (staged.load(8 * part, 8),))

    def _dot(self, tile: Tile, row: Value, column: Value) -> Value:
        """One element of the product, computed from the operands in global memory."""
        accumulator = ir.Variable(ir.constant(0, ir.f32))
        with ir.loop(tile.start, tile.stop) as step:
            (left,) = parts_of(tile.load(self.left, tile.left, "row", row, step, 1))
            (right,) = parts_of(tile.load(self.right, tile.right, "column", column, step, 1))
            accumulator.value = ir.multiply_add(left, right, accumulator.value)
        return accumulator.value

    def _fill(
        self,
        reader: Reader,
        cursor: Cursor,
        shared_tile: Array,
        across: str,
        lines: int,
        tile: Tile,
        first: Value,
        seen: ir.Variable | None,
    ) -> None:
        """Fill a shared tile of [line][pair of steps]. A thread takes a run along K, or two across the lines.

        `seen` gathers the bits of all that the thread loads.
        """

        def codes(line: Value, step: Value, lanes: int) -> Value:
            (values,) = parts_of(tile.load(reader, cursor, across, line, first + step, lanes))
            if seen:
                seen.value |= ir.fold_lanes(values.bitcast(ir.u32), Value.__or__)
            return exact_codes(self.kind, values)

        def place(line: Value, step: Value) -> Value:
            return (_slot(line) if across == "column" else line) * _PITCH + (step >> 1)

        with ir.loop(tile.thread, lines * _TILE_K // _RUN, WORKGROUP_SIZE) as task:
            if reader.access.inner == "depth":
                line = task >> 2
                step = (task & 3) * _RUN
                shared_tile.store(
                    place(line, step), codes(line, step, _RUN).bitcast(ir.u32), manner="aligned"
                )
            else:  # 8 neighbours read one stretch of memory, and each next 8 write to the next bank
                step = ((task >> 3) & 15) * 2
                line = ((task >> 7) * 8 + (task & 7)) * 4
                low, high = (codes(line, step + n, 4).convert(ir.u32) for n in (0, 1))
                for lane, both in enumerate(ir.split(low | (high << 16), 1)):
                    shared_tile.store(place(line + lane, step), both)
