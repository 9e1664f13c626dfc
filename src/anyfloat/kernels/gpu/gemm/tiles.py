"""What the tiled kernels share: a workgroup's tile and segment of K, and the operands' edges."""

from collections.abc import Sequence

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.gpu.gemm.scales import Unscaled
from anyfloat.kernels.gpu.workgroups import begin
from anyfloat.kernels.loops import divide, first_lanes, piece
from anyfloat.kernels.merging import Merger
from anyfloat.numerics.number import Number, each_part
from anyfloat.numerics.reducers import State


class Tile:
    """A workgroup's tile of the output.

    Making one begins a kernel. Rows and columns are counted from its corner.
    """

    def __init__(
        self, index: Type, accesses: Sequence[Access], batch: Sequence[str], shape: tuple[int, int]
    ) -> None:
        workgroup, self.thread = begin(index)
        rest, column_tile = divide(workgroup, ir.parameter("column_tiles"))
        rest, row_tile = divide(rest, ir.parameter("row_tiles"))
        number, self._split = divide(rest, ir.parameter("splits"))
        self.left, self.right, *self._outputs = locate(
            [Cursor.at_start(each) for each in accesses], batch, number
        )
        self.start, self.stop = piece(self._split, "segment", "depth")
        self._corner = {"row": row_tile * shape[0], "column": column_tile * shape[1]}

    def run(
        self, access: Access, cursor: Cursor, across: str, line: Value, step: Value, lanes: int
    ) -> tuple[Cursor, Value, Value]:
        """Find a run along an operand's inner axis: its line, its index, and how many of its lanes exist.

        One that is past an edge lies on the last instead. Past the end of K, none of it exists.
        """
        line = self._corner[across] + line
        lines = ir.parameter(across)
        if access.inner == "depth":
            index = ir.minimum(step, (self.stop - 1) & -lanes)
            return (
                cursor.moved(across, ir.minimum(line, lines - 1)),
                index,
                ir.minimum(self.stop - step, lanes),
            )
        index = ir.minimum(line, (lines - 1) & -lanes)
        count = ir.select(step < self.stop, ir.minimum(lines - index, lanes), 0)
        return cursor.moved("depth", ir.minimum(step, self.stop - 1)), index, count

    def load(
        self, reader: Reader | Unscaled, cursor: Cursor, across: str, line: Value, step: Value, lanes: int
    ) -> Number:
        """Load a run along the reader's inner axis, with zeros past the end of K."""
        is_k_major = reader.access.inner == "depth"
        moved, index, present = self.run(reader.access, cursor, across, line, step, lanes)
        end = self.stop if is_k_major else ir.parameter(across)
        values = reader.load(moved, index, lanes, ir.minimum(end - index, lanes))
        return each_part(
            lambda part: ir.select(first_lanes(present, part) if is_k_major else present > 0, part, 0), values
        )

    def store(self, merger: Merger, row: Value, column: Value, accumulators: State) -> None:
        """Store a run of sums along a row, as far as it lies within the output."""
        row = self._corner["row"] + row
        column = self._corner["column"] + column
        columns = ir.parameter("column")
        with ir.when((row < ir.parameter("row")) & (column < columns)):
            targets = [cursor.moved("row", row).moved("depth", self._split) for cursor in self._outputs]
            merger.store(targets, column, accumulators, ir.minimum(columns - column, accumulators[0].lanes))
