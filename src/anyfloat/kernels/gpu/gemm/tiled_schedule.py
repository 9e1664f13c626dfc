"""The schedule of a tiled GEMM, on matrix units if they take its operands, and else on ordinary cores.

If tiles are few or K is long, K is split too (split-K), and a reduction adds the partial sums.
"""

from __future__ import annotations

from anyfloat.kernels.access import describe_outputs
from anyfloat.kernels.contraction.factors import Reader, split_k_outputs
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, ROW, Matrices
from anyfloat.kernels.gpu.gemm import mma, simt
from anyfloat.kernels.gpu.reduce import schedule_reduction
from anyfloat.kernels.gpu.workgroups import ALIGNMENTS, index_type
from anyfloat.kernels.schedule import KernelSpec, Schedule, ceiling, even_piece

#: The largest K of one workgroup, which bounds a thread's loops and the number of terms in its accumulators.
_SEGMENT = 8192
#: Enough workgroups to fill a large GPU.
_BUSY = 256


def schedule_tiled(schedule: Schedule, product: Matrices) -> None:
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
    side = simt.THREADS * square
    tile_k = next(each for each in (16, 8, 4) if 2 * each * (side + simt.RUN) * type.bytes <= 16 << 10)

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
    outputs = describe_outputs(arguments, written, product.labels, "column", ALIGNMENTS)
    index = index_type(arguments, (product.left.operand, product.right.operand, *written))
    kernel: KernelSpec = (
        mma.MmaKernel(left, right, outputs, merger, product.batch_labels, choice, rows, index)
        if choice
        else simt.SimtKernel(left, right, outputs, merger, type, product.batch_labels, square, tile_k, index)
    )
    schedule.orders.append(choice)
    schedule.launch(kernel, tiles * splits, arguments)
    if remainder:
        schedule_reduction(schedule, remainder, product.k)
