"""The blocked GEMM's two kernels: one packs the left operand, and one packs the right and multiplies."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu import amx
from anyfloat.kernels.cpu.gemm.microkernel import Destination, Microkernel, Panel, Section
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import Bounds, divide, piece, vector_loop
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.tasks import each_task
from anyfloat.numerics.number import NumberType, parts_of

#: The most bytes of a block of the right operand.
BLOCK_BYTES = 768 << 10


def _packed(name: str, type: NumberType) -> Numbers:
    return Numbers(ir.buffer(name, type.element), type)


def _whole(label: str, bounds: Bounds) -> Bounds:
    """Convert bounds within a section to bounds within the whole product."""
    first = ir.parameter(f"first_{label}")
    return first + bounds[0], first + bounds[1]


@dataclass(frozen=True)
class PackKernel:
    """Packs a section of the left operand as [batch][chunk of K][panel]."""

    reader: Reader
    micro: Microkernel
    batch: tuple[str, ...]
    name = "gemm_pack"

    def body(self) -> None:
        start = Cursor.at_start(self.reader.access)
        target = _packed("packed", self.reader.type)
        with each_task(ir.i64) as task:
            slab, block = divide(task, ir.parameter("blocks"))
            batch, chunk = divide(slab, ir.parameter("chunks"))
            (source,) = locate([start], self.batch, batch + ir.parameter("first_batch"))
            rows = piece(block, "block_rows", "row")
            origin = (slab * ir.parameter("slab_rows") + rows[0]) * ir.parameter("pitch")
            depths = _whole("depth", piece(chunk, "chunk", "depth"))
            self.micro.pack(Section(self.reader, "row", source, _whole("row", rows), depths, target, origin))


@dataclass(frozen=True)
class Store:
    """Takes some rows of a task's block from the workspace through the epilogue."""

    #: The output, and then the epilogue's extras.
    outputs: tuple[Access, ...]
    type: NumberType
    merger: Merger
    lanes: int

    def rows(self, starts: list[Cursor], origin: Value, rows: Bounds, columns: Bounds) -> None:
        """The first row's accumulators begin at `origin`."""
        accumulators = _packed("accumulators", self.type)
        with ir.loop(*rows) as row:
            targets = [each.moved("row", row + ir.parameter("first_row")) for each in starts]
            fixed = self.merger.fixed(targets, self.lanes)
            line = origin + (row - rows[0]) * ir.parameter("accumulators_row_stride")

            def step(index: Value, count: Value | None) -> None:
                sums = parts_of(accumulators.load(line + index, self.lanes))
                self.merger.store(targets, index + ir.parameter("first_column"), sums, count, fixed=fixed)

            vector_loop(*columns, self.lanes, step, once=any(each.is_gathered for each in self.outputs))


@dataclass(frozen=True)
class MacroKernel:
    """Packs blocks of the right operand and runs the microkernel.

    `accumulators` is the output, or None for the workspace of [batch][M][N], which needs a `store`. If K is
    one chunk, a task's panels of rows take turns in the same rows of that workspace.
    """

    reader: Reader
    micro: Microkernel
    accumulators: Access | None
    store: Store | None
    batch: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"gemm_blocked{self.micro.suffix}"

    def body(self) -> None:
        tiles = amx.configured(self.micro.tile_shapes()) if self.micro.uses_tiles else nullcontext()
        with tiles, each_task(ir.i64) as task:
            rest, row_block = divide(task, ir.parameter("row_blocks"))
            batch, column_block = divide(rest, ir.parameter("column_blocks"))
            self._block(
                batch, piece(row_block, "block_rows", "row"), piece(column_block, "block_columns", "column")
            )

    def _block(self, batch: Value, rows: Bounds, columns: Bounds) -> None:
        micro = self.micro
        block = Numbers.shared(self.reader.type, BLOCK_BYTES // self.reader.type.bytes)
        left = ir.buffer("packed", micro.element)
        accumulators = ir.buffer("accumulators", micro.element)
        pitch = ir.parameter("pitch")
        stride = ir.parameter("accumulators_row_stride")
        accesses = (self.reader.access, *(self.store.outputs if self.store else [self.accumulators]))
        cursors = [Cursor.at_start(each) for each in accesses if each]
        source, *outputs = locate(cursors, self.batch, batch + ir.parameter("first_batch"))
        origin = batch * ir.parameter("row") * stride if self.store else outputs[0].offset
        with ir.loop(0, ir.parameter("chunks")) as chunk:
            depths = _whole("depth", piece(chunk, "chunk", "depth"))
            micro.pack(
                Section(
                    self.reader, "column", source, _whole("column", columns), depths, block, pitch.like(0)
                )
            )
            slab = (batch * ir.parameter("chunks") + chunk) * ir.parameter("slab_rows")
            adds = depths[0] != 0
            is_last = depths[1] == ir.parameter("count")
            with ir.loop(*rows, micro.mr) as row:
                line = origin + (ir.select(is_last & ~adds, rows[0], row) if self.store else row) * stride
                with ir.loop(*columns, micro.nr) as column:
                    at = (line + column) * micro.parts
                    size = (rows[1] - row, columns[1] - column)
                    destination = Destination(accumulators, at, stride * micro.parts, *size, adds)
                    micro.prefetch(destination)
                    first = Panel(left, (slab + row) * pitch * micro.left_parts)
                    second = Panel(block.array, (column - columns[0]) * pitch * micro.right_parts)
                    micro.add_tile(first, second, micro.steps(depths), destination)
                if self.store:
                    with ir.when(is_last):
                        self.store.rows(outputs, line, (row, ir.minimum(row + micro.mr, rows[1])), columns)
