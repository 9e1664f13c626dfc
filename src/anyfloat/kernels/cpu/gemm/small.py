"""Small GEMM in one launch, with nothing packed: for small matrices, and for sums rounded in index order."""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.access import Access, describe_outputs
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.contraction.matrices import Matrices
from anyfloat.kernels.cpu.sizes import GRAIN, GROUP_WORK
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.loops import divide, piece, vector_loop
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.kernels.problems import Function
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece
from anyfloat.kernels.tasks import deal_tasks, each_task
from anyfloat.numerics.number import NumberVariable, each_part, parts_of
from anyfloat.numerics.reducers import Sum


@dataclass(frozen=True)
class SmallGemmKernel:
    """Each task is a few rows of a strip of columns. A tile's accumulators stay in registers throughout."""

    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    accumulator: Sum
    epilogue: Function
    batch: tuple[str, ...]
    rows: int
    lanes: int
    name = "gemm_small"

    def body(self) -> None:
        cursors = [Cursor.at_start(each) for each in (self.left.access, self.right.access, *self.outputs)]
        staged = Numbers.private(self.accumulator.type, self.rows * self.lanes)
        with each_task(ir.i64) as task:
            rest, row_tile = divide(task, ir.parameter("row_tiles"))
            batch, strip = divide(rest, ir.parameter("strips"))
            left, right, *outputs = locate(cursors, self.batch, batch)
            first = row_tile * self.rows
            last = ir.parameter("row") - 1
            lines = [left.moved("row", ir.minimum(first + row, last)) for row in range(self.rows)]

            def tile(column: Value, count: Value | None) -> None:
                self._multiply(lines, right, column, count, staged)
                with ir.loop(first, ir.minimum(first + self.rows, last + 1)) as row:
                    accumulators = staged.load((row - first) * self.lanes, self.lanes)
                    Merger(None, self.accumulator, self.epilogue).store(
                        [each.moved("row", row) for each in outputs], column, parts_of(accumulators), count
                    )

            vector_loop(*piece(strip, "strip", "column"), self.lanes, tile, once=True)

    def _multiply(
        self, lines: list[Cursor], right: Cursor, column: Value, count: Value | None, staged: Numbers
    ) -> None:
        accumulators = [NumberVariable(self.accumulator.type.constant(0, self.lanes)) for _ in lines]
        with ir.loop(0, ir.parameter("depth")) as step:
            vector = self.right.load(right.moved("depth", step), column, self.lanes, count)
            for line, accumulator in zip(lines, accumulators, strict=True):
                factor = each_part(lambda part: part.spread(self.lanes), self.left.load(line, step, 1, None))
                accumulator.value = self.accumulator.add_product(accumulator.value, factor, vector)
        for row, accumulator in enumerate(accumulators):
            staged.store(row * self.lanes, accumulator.value)


def schedule_small(schedule: Schedule, product: Matrices) -> None:
    arguments = product.sizes()
    left = Reader.of(arguments, "left", product, product.left, "depth")
    right = Reader.of(arguments, "right", product, product.right, "column")
    outputs = describe_outputs(arguments, (product.output, *product.extras), product.labels, "column")
    lanes = max(2 * schedule.target.vector_bits // (8 * product.accumulator.type.bytes), 8)
    lanes = 8 if product.n <= 8 or right.access.is_gathered else lanes
    rows = 1 if product.m == 1 else 2 if product.accumulator.type.bytes > 8 else 4

    cost = rows * (max(product.k, 1) * (16 if product.accumulator.is_sequential else 1) + 8)
    strip = even_piece(product.n, GROUP_WORK // cost, GRAIN)
    row_tiles = ceiling(product.m, rows)
    strips = ceiling(product.n, strip)
    tasks = product.batches * strips * row_tiles
    # A deep task streams its right operand, and so takes longer than its instructions say.
    work = GROUP_WORK // 4 if product.k >= 64 else GROUP_WORK
    groups = deal_tasks(arguments, tasks, work // (cost * max(min(strip, product.n), lanes)))
    arguments |= {"row_tiles": row_tiles, "strip": strip, "strips": strips, "count": product.k}
    kernel = SmallGemmKernel(
        left, right, outputs, product.accumulator, product.epilogue, product.batch_labels, rows, lanes
    )
    schedule.launch(kernel, groups, arguments)
