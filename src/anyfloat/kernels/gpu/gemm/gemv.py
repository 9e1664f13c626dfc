"""GEMV: a few rows times a matrix that runs along K, as a linear layer's weights do.

The matrix is read once. The threads of a block reduction share some columns, so that each run of a row is
decoded once for all of them, and each thread has as many loads under way.
"""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Type, Value
from anyfloat.kernels.access import Access, describe_outputs
from anyfloat.kernels.contraction.factors import Reader, pieces_of, split_k_outputs
from anyfloat.kernels.contraction.matrices import Matrices
from anyfloat.kernels.cursors import Cursor, locate
from anyfloat.kernels.gpu.block_reduce import block_reduce
from anyfloat.kernels.gpu.gemm.gemv_packed import PackedRuns
from anyfloat.kernels.gpu.reduce import schedule_reduction
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, WORKGROUP_SIZE, begin, index_type
from anyfloat.kernels.loops import divide, first_lanes, piece
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.schedule import Schedule, ceiling, even_piece
from anyfloat.numerics import number
from anyfloat.numerics.number import Number, NumberType, NumberVariable, each_part, parts_of

#: The most rows that share one pass over the matrix.
MOST_ROWS = 4
#: The most steps of one thread.
_STEPS = 64


@dataclass(frozen=True)
class GemvKernel:
    left: Reader
    right: Reader
    outputs: tuple[Access, ...]
    merger: Merger
    type: NumberType
    batch: tuple[str, ...]
    rows: int
    columns: int
    reduction_threads: int
    lanes: int
    #: Whether K is a multiple of the lanes.
    is_whole: bool
    packed: PackedRuns | None
    index: Type
    name = "gemv_dots"

    def body(self) -> None:
        workgroup, thread = begin(self.index)
        rest, tile = divide(workgroup, ir.parameter("tiles"))
        batch, split = divide(rest, ir.parameter("splits"))
        accesses = (self.left.access, self.right.access, *self.outputs)
        left, right, *outputs = locate([Cursor.at_start(each) for each in accesses], self.batch, batch)
        slot = thread >> (self.reduction_threads.bit_length() - 1)
        member = thread & (self.reduction_threads - 1)
        first = (tile * (WORKGROUP_SIZE // self.reduction_threads) + slot) * self.columns
        end = ir.parameter("column")
        rows = [left.moved("row", first.like(row)) for row in range(self.rows)]
        lines = [right.moved("column", ir.minimum(first + n, end - 1)) for n in range(self.columns)]
        accumulators = [[NumberVariable(self.type.constant(0)) for _ in lines] for _ in rows]
        start, stop = piece(split, "segment", "depth")
        table = self.packed.table(self.right.access.format, thread) if self.packed else None
        with ir.loop(start + member * self.lanes, stop, self.reduction_threads * self.lanes) as index:
            if self.packed:
                self.packed.add(accumulators, self.left, rows, lines, index, table)
            else:
                self._add(
                    accumulators,
                    rows,
                    lines,
                    index,
                    None if self.is_whole else ir.minimum(stop - index, self.lanes),
                )
        by_part = zip(
            *(parts_of(accumulator.value) for own in accumulators for accumulator in own), strict=True
        )
        state = block_reduce(
            self.merger.reducer, tuple(map(ir.join, by_part)), thread, self.reduction_threads
        )
        with ir.when((member == 0) & (first < end)):
            for row, own_state in enumerate(
                zip(*(ir.split(part, self.columns) for part in state), strict=True)
            ):
                targets = [cursor.moved("row", first.like(row)).moved("depth", split) for cursor in outputs]
                self.merger.store(targets, first, own_state, ir.minimum(end - first, self.columns))

    def _add(
        self,
        accumulators: list[list[NumberVariable]],
        rows: list[Cursor],
        lines: list[Cursor],
        index: Value,
        count: Value | None,
    ) -> None:
        factors = [self._run(self.left, cursor, index, count) for cursor in rows]
        for n, line in enumerate(lines):
            values = self._run(self.right, line, index, count)
            for own, run in zip(accumulators, factors, strict=True):
                accumulator = own[n].value
                for factor, value in zip(run, values, strict=True):
                    accumulator = number.multiply_add(factor, value, accumulator)
                own[n].value = accumulator

    def _run(self, reader: Reader, cursor: Cursor, index: Value, count: Value | None) -> list[Number]:
        values = reader.load(cursor, index, self.lanes, count)
        if count is not None:
            values = each_part(lambda part: ir.select(first_lanes(count, part), part, 0), values)
        return pieces_of(values, 1)


def schedule_gemv(schedule: Schedule, product: Matrices) -> None:
    arguments = product.sizes()
    k = product.k
    type = product.accumulator.type
    left = Reader.of(arguments, "left", product, product.left, "depth", ALIGNMENTS)
    right = Reader.of(arguments, "right", product, product.right, "depth", ALIGNMENTS)
    packed = PackedRuns.of(product, right.access)
    if packed:
        lanes = packed.lanes
    elif right.access.format.storage_bits <= 16:
        lanes = 8
    else:
        lanes = 4 if type.bytes <= 8 else 2
    # A workgroup's accumulators must fit 16 KiB of shared memory, and the loop's body `max_unrolled`.
    cost = (1 + product.m if packed else 10) * lanes
    most = min((32 if packed else 64) // (product.m * type.bytes), schedule.target.max_unrolled // cost, 8)
    columns = 1 << max(most, 1).bit_length() - 1
    reduction_threads = (
        128 if k >= 512 * lanes else 32 if k >= 32 * lanes else 16 if k >= 512 and packed else 4
    )
    schedule.orders.append((packed, lanes))
    segment = even_piece(k, reduction_threads * lanes * _STEPS, reduction_threads * lanes)
    splits = ceiling(k, segment)
    tiles = ceiling(product.n, columns * WORKGROUP_SIZE // reduction_threads)
    arguments |= {"segment": segment, "splits": splits, "tiles": tiles, "count": k}
    merger, written, remainder = split_k_outputs(schedule, product, splits)
    outputs = describe_outputs(arguments, written, product.labels, "column", ALIGNMENTS)
    index = index_type(arguments, (product.left.operand, product.right.operand, *written))
    kernel = GemvKernel(
        left,
        right,
        outputs,
        merger,
        type,
        product.batch_labels,
        product.m,
        columns,
        reduction_threads,
        lanes,
        k % lanes == 0,
        packed,
        index,
    )
    schedule.launch(kernel, product.batches * splits * tiles, arguments)
    if remainder:
        schedule_reduction(schedule, remainder, k)
