"""What the tiled kernels share: a workgroup's tile and segment of K, and the operands' edges."""

from collections.abc import Sequence

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.cursors import Access, Cursor, divide, first_lanes, locate, piece
from anyfloat.kernels.factors import Reader
from anyfloat.kernels.gpu.workgroups import begin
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

    def load(
        self, reader: Reader, cursor: Cursor, across: str, line: Value, step: Value, lanes: int
    ) -> Number:
        """Load a run along the reader's inner axis.

        Lines past the edge repeat the last, and steps past it are zeros.
        """
        is_k_major = reader.access.inner == "depth"
        line = self._corner[across] + line
        lines = ir.parameter(across)
        if is_k_major:
            moved = cursor.moved(across, ir.minimum(line, lines - 1))
            wanted = step
            end = self.stop
        else:
            moved = cursor.moved("depth", ir.minimum(step, self.stop - 1))
            wanted = line
            end = lines
        index = ir.minimum(wanted, (end - 1) & -lanes)
        values = reader.load(moved, index, lanes, ir.minimum(end - index, lanes))
        present = ir.minimum(self.stop - step, lanes)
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
