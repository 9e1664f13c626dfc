"""Blocked GEMM, as in BLIS, for operands too large to use where they lie.

A section of the left operand is packed once, for all threads. Each task then packs a block of the right
operand into its core's second-level cache, and runs the left panels past it. Partial sums gather in the
output if that has their format, and else in a workspace. A task then stores its own block through the
epilogue, while that is in its cache. Sections are bounded, so no operand is ever held widened. M, N and K may
each be several axes, folded into one.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from anyfloat.ir import Target
from anyfloat.kernels.access import describe, describe_outputs
from anyfloat.kernels.contraction.factors import Reader, type_after
from anyfloat.kernels.contraction.matrices import COLUMN, DEPTH, ROW, Matrices
from anyfloat.kernels.cpu.gemm.bfloat16 import pair_microkernel
from anyfloat.kernels.cpu.gemm.integer_choice import integer_microkernel
from anyfloat.kernels.cpu.gemm.macrokernel import BLOCK_BYTES, MacroKernel, PackKernel, Store
from anyfloat.kernels.cpu.gemm.microkernel import FEW_ROWS, Microkernel
from anyfloat.kernels.cpu.gemm.pack import OVERRUN
from anyfloat.kernels.cpu.sizes import GROUP_WORK
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Operand
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece, round_up
from anyfloat.kernels.tasks import deal_tasks
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.number import NumberType

#: The most bytes of the packed left section, and of the accumulators' workspace.
_LEFT_BYTES = 4 << 20
_ACCUMULATOR_BYTES = 8 << 20
#: Folded axes are dearer to pack, so their sections are wider and the left operand is packed less often.
_FOLDED_ACCUMULATOR_BYTES = 32 << 20
#: The most rows of a section, and the most columns of a task.
_SECTION_ROWS = 2048
_BLOCK_COLUMNS = 1024
#: How many lines ahead packing prefetches.
_LINES_AHEAD = 16


def microkernel_for(target: Target, product: Matrices) -> Microkernel:
    """The quickest microkernel whose words hold both operands exactly."""
    left, right = (type_after(each.prologue, product.accumulator) for each in (product.left, product.right))
    plain = Microkernel.shaped(target, left, right)
    plain = plain.fitted_to(product.m) if product.m <= FEW_ROWS else plain.suited_to(target, product.n)
    return integer_microkernel(target, product, plain) or pair_microkernel(target, product, plain) or plain


class _Section(NamedTuple):
    batch: range
    row: range
    column: range
    depth: range


def plain_output(product: Matrices) -> Operand | None:
    """The output as a batch of matrices, if the partial sums can gather there."""
    output = product.output
    count = len(product.batch_labels)
    rows, columns = (
        collapse((axis,) for own, axis in zip(product.labels, output.layout, strict=True) if own == label)
        or [(Axis(1, 0),)]
        for label in ("row", "column")
    )
    is_plain = len(rows) == len(columns) == 1 and columns[0][0].stride == 1
    if not is_plain or output.format is not product.accumulator.format or not product.epilogue.is_one_cast:
        return None
    return output.arranged((*output.layout[:count], *rows[0], *columns[0]))


class _Sections:
    """The sizes and workspaces that all sections of one product share."""

    def __init__(self, schedule: Schedule, product: Matrices) -> None:
        self.schedule = schedule
        self.product = product
        type = product.accumulator.type
        left = type_after(product.left.prologue, product.accumulator)
        self.micro = microkernel_for(schedule.target, product).for_readers(self._left({}), self._right({}))
        self.output = plain_output(product)
        self.is_in_place = self.output is not None
        self.row_grain = math.lcm(self.micro.mr, OVERRUN)
        self.column_grain = math.lcm(self.micro.nr, OVERRUN)

        steps = ceiling(product.k, self.micro.fold)
        self.steps = even_piece(steps, self.micro.chunk_bytes // type.bytes, self.micro.grain)
        self.steps = min(self.steps, round_up(steps, OVERRUN))
        self.pitch = self.steps + self.micro.side_steps(self.steps)
        self.chunk = self.steps * self.micro.fold
        self.rows = even_piece(
            product.m, _SECTION_ROWS, self.micro.mr if product.m <= _SECTION_ROWS else self.row_grain
        )
        self.slab_rows = self.rows + round_up(OVERRUN, self.micro.mr)
        slab_bytes = self.slab_rows * self.pitch * left.bytes
        self.chunks = even_piece(ceiling(product.k, self.chunk), _LEFT_BYTES // slab_bytes)
        room = _FOLDED_ACCUMULATOR_BYTES if product.folds else _ACCUMULATOR_BYTES
        most = product.n if self.is_in_place else room // (self.rows * type.bytes)
        self.columns = even_piece(product.n, most, self.column_grain)
        # An odd number of cache lines keeps a tile's rows out of each other's cache sets.
        self.accumulators_stride = self.columns + 64 // type.bytes
        accumulators_bytes = 0 if self.is_in_place else self.rows * self.accumulators_stride * type.bytes
        self.batches = even_piece(
            product.batches,
            min(_LEFT_BYTES // (slab_bytes * self.chunks), _ACCUMULATOR_BYTES // max(accumulators_bytes, 1)),
        )

        self.packed = schedule.scratch(self.batches * self.chunks * slab_bytes)
        self.accumulators = (
            None
            if self.is_in_place
            else schedule.scratch(self.batches * accumulators_bytes + 64 * type.bytes)
        )

    def _arguments(self, section: _Section) -> Arguments:
        arguments = self.product.sizes()
        for label, own in section._asdict().items():
            arguments |= {label: len(own), f"first_{label}": own.start}
        arguments |= {"packed": self.packed, "count": self.product.k, "slab_rows": self.slab_rows}
        arguments |= {
            "chunk": self.chunk,
            "steps": self.steps,
            "pitch": self.pitch,
            "lines_ahead": _LINES_AHEAD,
            "chunks": ceiling(len(section.depth), self.chunk),
        }
        if self.accumulators:
            arguments |= {
                "accumulators": self.accumulators,
                "accumulators_row_stride": self.accumulators_stride,
            }
        return arguments

    def _left(self, arguments: Arguments) -> Reader:
        left = self.product.left
        return Reader.of(
            arguments, "left", self.product, left, "row" if left.runs_along(ROW, DEPTH) else "depth"
        )

    def _right(self, arguments: Arguments) -> Reader:
        right = self.product.right
        inner = "depth" if right.runs_along(DEPTH, COLUMN) else "column"
        return Reader.of(arguments, "right", self.product, right, inner)

    def pack(self, section: _Section) -> None:
        arguments = self._arguments(section)
        product = self.product
        batches, rows, _, depth = map(len, section)
        reader = self._left(arguments)
        block_rows = self.row_grain * (2 if reader.access.inner == "row" else 1)
        blocks = ceiling(rows, block_rows)
        work = 6 * min(block_rows, rows) * min(self.chunk, depth)
        groups = deal_tasks(arguments, batches * ceiling(depth, self.chunk) * blocks, GROUP_WORK // work)
        arguments |= {"block_rows": block_rows, "blocks": blocks}
        kernel = PackKernel(reader, self.micro, product.batch_labels)
        self.schedule.launch(kernel, groups, arguments)

    def multiply(self, section: _Section) -> None:
        arguments = self._arguments(section)
        product = self.product
        batches, rows, columns, depth = map(len, section)
        reader = self._right(arguments)
        accumulators = None
        if self.output:
            count = len(product.batch_labels)
            part = self.output.sliced(count, section.row.start, rows).sliced(
                count + 1, section.column.start, columns
            )
            accumulators = describe(
                arguments, "accumulators", part, (*product.batch_labels, "row", "column"), "column"
            )
        block_rows, block_columns = self._block(batches, rows, columns, reader.type)
        if product.m <= FEW_ROWS and reader.access.inner == "depth":
            block_rows = rows
            block_columns = self.column_grain
            arguments["lines_ahead"] = self.column_grain
        row_blocks = ceiling(rows, block_rows)
        column_blocks = ceiling(columns, block_columns)
        work = max(block_rows, 16) * block_columns * depth // 2
        groups = deal_tasks(arguments, batches * row_blocks * column_blocks, GROUP_WORK // work)
        arguments |= {"block_rows": block_rows, "block_columns": block_columns}
        arguments |= {"row_blocks": row_blocks, "column_blocks": column_blocks}
        store = None if self.is_in_place else self._store(arguments)
        kernel = MacroKernel(reader, self.micro, accumulators, store, product.batch_labels)
        self.schedule.launch(kernel, groups, arguments)

    def _block(self, batches: int, rows: int, columns: int, type: NumberType) -> tuple[int, int]:
        """A task's block sizes, MC and NC.

        They change no result, so they may follow the caches and the cores.
        """
        target = self.schedule.target
        grain = self.column_grain
        room = min(target.level2_bytes // 2, BLOCK_BYTES) // (self.pitch * type.bytes)
        wanted = 8 * target.cores if target.cores > 1 else 1
        # Tasks that share columns each pack them, so rows are cut only once the columns are narrow.
        share = max(columns * batches // wanted, rows // 16)
        most = max(min(room, _BLOCK_COLUMNS) // grain * grain, grain)
        usual = even_piece(columns, min(share, most), grain)

        def waiting(width: int) -> tuple[float, int]:
            """The modelled time with this width.

            Nine tasks take two cores as long as ten. A gain of under 3% is not worth another width.
            """
            turns = ceiling(batches * ceiling(columns, width), target.cores)
            return turns * width * (1 if width == usual else 1.03), -width

        width = min({usual, max(usual - grain, grain), min(usual + grain, most)}, key=waiting)
        tasks = batches * ceiling(columns, width)
        return even_piece(rows, max(rows * tasks * 2 // wanted, 128), self.micro.mr), width

    def _store(self, arguments: Arguments) -> Store:
        product = self.product
        output, *extras = describe_outputs(
            arguments, (product.output, *product.extras), product.labels, "column"
        )
        type = product.accumulator.type
        lanes = 8 if output.is_gathered or type.bytes > 4 else 32 if output.format.bits <= 8 else 16
        merger = Merger(None, product.accumulator, product.epilogue)
        return Store((output, *extras), type, merger, lanes)


def _cut(size: int, most: int) -> list[range]:
    return [range(first, min(first + most, size)) for first in range(0, size, most)]


def schedule_blocked(schedule: Schedule, product: Matrices) -> None:
    sections = _Sections(schedule, product)
    schedule.orders.append((sections.micro.suffix, sections.micro.uses_tiles, sections.chunk))
    layers = _cut(product.k, sections.chunks * sections.chunk)
    for batch, band, block in itertools.product(
        _cut(product.batches, sections.batches),
        _cut(product.m, sections.rows),
        _cut(product.n, sections.columns),
    ):
        for layer in layers:
            section = _Section(batch, band, block, layer)
            if block.start == 0 or len(layers) > 1:
                sections.pack(section)
            sections.multiply(section)
