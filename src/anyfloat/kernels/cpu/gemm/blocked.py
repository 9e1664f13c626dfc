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
from dataclasses import dataclass
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Target, Value
from anyfloat.kernels.cpu.gemm.microkernel import Microkernel
from anyfloat.kernels.cpu.gemm.pack import OVERRUN, RUN, Panels
from anyfloat.kernels.cpu.gemm.subnormals import (
    GradualMicrokernel,
    least_exponent,
    may_flush,
    may_meet_subnormals,
)
from anyfloat.kernels.cpu.sizes import GROUP_WORK
from anyfloat.kernels.cursors import Access, Cursor, describe, divide, locate, piece, vector_loop
from anyfloat.kernels.factors import Numbers, Reader
from anyfloat.kernels.matrices import COLUMN, DEPTH, ROW, Factor, Matrices
from anyfloat.kernels.merging import Merger
from anyfloat.kernels.problems import Operand
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, even_piece, round_up
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.number import NumberType, parts_of

#: The most bytes of the packed left section, of the accumulators' workspace, and of a right block.
_LEFT_BYTES = 4 << 20
_ACCUMULATOR_BYTES = 8 << 20
_BLOCK_BYTES = 768 << 10
#: Folded axes are dearer to pack, so their sections are wider and the left operand is packed less often.
_FOLDED_ACCUMULATOR_BYTES = 32 << 20
#: The most rows of a section, and the most columns of a task.
_SECTION_ROWS = 2048
_BLOCK_COLUMNS = 1024
#: The bytes of one line of a panel, which sets KC. It fixes the order of the additions, so it does not follow
#: the caches' sizes.
_CHUNK_BYTES = 2048


def _packed(name: str, type: NumberType) -> Numbers:
    return Numbers(ir.buffer(name, type.element), type)


def _whole(label: str, bounds: tuple[Value, Value]) -> tuple[Value, Value]:
    """Convert bounds within a section to bounds within the whole product."""
    first = ir.parameter(f"first_{label}")
    return first + bounds[0], first + bounds[1]


def _steps(depths: tuple[Value, Value], fold: int) -> Value:
    return (depths[1] - depths[0] + (fold - 1)) // fold


@dataclass(frozen=True)
class PackKernel:
    """Packs a section of the left operand as [batch][chunk of K][panel]."""

    panels: Panels
    batch: tuple[str, ...]
    #: Whether each panel's least exponent is stored too, under the panel's first row.
    finds_exponents: bool
    name = "gemm_pack"

    def body(self) -> None:
        start = Cursor.at_start(self.panels.reader.access)
        target = _packed("packed", self.panels.reader.type)
        with ir.loop(*piece(ir.group_index(), "group_tasks", "tasks")) as task:
            slab, block = divide(task, ir.parameter("blocks"))
            batch, chunk = divide(slab, ir.parameter("chunks"))
            (source,) = locate([start], self.batch, batch + ir.parameter("first_batch"))
            rows = piece(block, "block_rows", "row")
            pitch = ir.parameter("pitch")
            origin = (slab * ir.parameter("slab_rows") + rows[0]) * pitch
            depths = _whole("depth", piece(chunk, "chunk", "depth"))
            self.panels.pack(source, target, origin, _whole("row", rows), depths, pitch)
            if self.finds_exponents:
                size = ((_steps(depths, self.panels.fold) + (RUN - 1)) & -RUN) * self.panels.width
                with ir.loop(*rows, self.panels.width) as row:
                    line = slab * ir.parameter("slab_rows") + row
                    ir.buffer("exponents", ir.i32).store(
                        line, least_exponent(target.array, line * pitch, size)
                    )


@dataclass(frozen=True)
class Store:
    """Takes a task's block from the workspace through the epilogue."""

    #: The output, and then the epilogue's extras.
    outputs: tuple[Access, ...]
    type: NumberType
    merger: Merger
    lanes: int

    def block(self, labels: tuple[str, ...], batch: Value, *bounds: tuple[Value, Value]) -> None:
        rows, columns = bounds
        starts = locate([*map(Cursor.at_start, self.outputs)], labels, batch + ir.parameter("first_batch"))
        accumulators = _packed("accumulators", self.type)
        with ir.loop(*rows) as row:
            targets = [each.moved("row", row + ir.parameter("first_row")) for each in starts]
            fixed = self.merger.fixed(targets, self.lanes)
            origin = (batch * ir.parameter("row") + row) * ir.parameter("accumulators_row_stride")

            def step(index: Value, count: Value | None) -> None:
                sums = parts_of(accumulators.load(origin + index, self.lanes))
                self.merger.store(targets, index + ir.parameter("first_column"), sums, count, fixed=fixed)

            vector_loop(*columns, self.lanes, step, once=any(each.is_gathered for each in self.outputs))


@dataclass(frozen=True)
class MacroKernel:
    """Packs blocks of the right operand and runs the microkernel.

    `accumulators` is the output, or None for the workspace of [batch][M][N], which needs a `store`.
    """

    panels: Panels
    micro: Microkernel
    #: The microkernel for the tiles in which `micro` might flush a subnormal, if there can be any.
    gradual: Microkernel | None
    accumulators: Access | None
    store: Store | None
    batch: tuple[str, ...]
    name = "gemm_blocked"

    def body(self) -> None:
        micro = self.micro
        type = self.panels.reader.type
        block = Numbers.shared(type, _BLOCK_BYTES // type.bytes)
        left = ir.buffer("packed", micro.element)
        accumulators = ir.buffer("accumulators", micro.element)
        exponents = ir.shared_array(ir.i32, _BLOCK_COLUMNS) if self.gradual else None
        cursors = [Cursor.at_start(each) for each in (self.panels.reader.access, self.accumulators) if each]
        pitch = ir.parameter("pitch")
        stride = ir.parameter("accumulators_row_stride")
        with ir.loop(*piece(ir.group_index(), "group_tasks", "tasks")) as task:
            rest, row_block = divide(task, ir.parameter("row_blocks"))
            batch, column_block = divide(rest, ir.parameter("column_blocks"))
            source, *output = locate(cursors, self.batch, batch + ir.parameter("first_batch"))
            origin = output[0].offset if output else batch * ir.parameter("row") * stride
            rows = piece(row_block, "block_rows", "row")
            columns = piece(column_block, "block_columns", "column")
            with ir.loop(0, ir.parameter("chunks")) as chunk:
                depths = piece(chunk, "chunk", "depth")
                self.panels.pack(
                    source, block, pitch.like(0), _whole("column", columns), _whole("depth", depths), pitch
                )
                slab = (batch * ir.parameter("chunks") + chunk) * ir.parameter("slab_rows")
                adds = (chunk | ir.parameter("first_depth")) != 0
                steps = _steps(depths, micro.fold)
                if exponents:
                    with ir.loop(0, columns[1] - columns[0], micro.nr) as line:
                        exponents.store(line, least_exponent(block.array, line * pitch, steps * micro.nr))
                with ir.loop(*rows, micro.mr) as row, ir.loop(*columns, micro.nr) as column:
                    at = (origin + row * stride + column) * micro.parts
                    micro.prefetch(accumulators, at, stride * micro.parts)
                    left_at = (slab + row) * pitch * micro.left_parts
                    right_at = (column - columns[0]) * pitch * micro.right_parts

                    def add_tile(kernel: Microkernel) -> None:
                        tile = kernel.multiply(left, left_at, block.array, right_at, steps)
                        size = (rows[1] - row, columns[1] - column)
                        kernel.store(tile, accumulators, at, stride * micro.parts, size, adds)

                    if self.gradual and exponents:
                        of_left = ir.buffer("exponents", ir.i32).load(slab + row)
                        with ir.when(may_flush(of_left, exponents.load(column - columns[0])), rarely=True):
                            add_tile(self.gradual)
                        with ir.otherwise():
                            add_tile(micro)
                    else:
                        add_tile(micro)
            if self.store:
                with ir.when(ir.parameter("is_last_layer") != 0):
                    self.store.block(self.batch, batch, rows, columns)


def _tasks(count: int, work: int) -> tuple[int, Arguments]:
    """The number of groups, and their arguments, for some tasks of about equal work."""
    group_tasks = max(GROUP_WORK // max(work, 1), 1)
    return ceiling(count, group_tasks), {"tasks": count, "group_tasks": group_tasks}


def fold_for(target: Target, product: Matrices) -> int:
    """The elements in one step of K: 2 where the target multiplies pairs of bfloat16, and those can hold
    every operand.

    An operand that underflows needs a spare bit, with which its panels mark what they lift.
    """
    if not (target.has("bf16_dot") and product.decodes_exactly_to(bfloat16)):
        return 1
    small = [each for each in (product.left, product.right) if each.underflows(bfloat16)]
    return 2 if all(each.extent.precision < bfloat16.precision for each in small) else 1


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
        left, right = (
            Reader.of({}, "", product, each, "depth").type for each in (product.left, product.right)
        )
        micro = Microkernel.shaped(schedule.target, left, right, fold_for(schedule.target, product))
        self.micro = micro.suited_to(schedule.target, product.n)
        self.gradual = None
        if micro.fold == 2 and may_meet_subnormals(product):
            self.gradual = GradualMicrokernel.like(self.micro, product)
        self.output = plain_output(product)
        self.is_in_place = self.output is not None
        self.row_grain = math.lcm(self.micro.mr, OVERRUN)
        self.column_grain = math.lcm(self.micro.nr, OVERRUN)

        self.pitch = even_piece(ceiling(product.k, self.micro.fold), _CHUNK_BYTES // type.bytes, OVERRUN)
        self.chunk = self.pitch * self.micro.fold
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
        self.exponents = self.gradual and schedule.scratch(4 * self.batches * self.chunks * self.slab_rows)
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
            "pitch": self.pitch,
            "chunks": ceiling(len(section.depth), self.chunk),
        }
        if self.accumulators:
            arguments |= {
                "accumulators": self.accumulators,
                "accumulators_row_stride": self.accumulators_stride,
            }
        if self.exponents:
            arguments["exponents"] = self.exponents
        return arguments

    def _panels(self, factor: Factor, reader: Reader, across: str, width: int) -> Panels:
        fold = self.micro.fold
        return Panels(reader, across, width, fold, lift=fold == 2 and factor.underflows(bfloat16))

    def pack(self, section: _Section) -> None:
        arguments = self._arguments(section)
        product = self.product
        batches, rows, _, depth = map(len, section)
        inner = "row" if product.left.runs_along(ROW, DEPTH) else "depth"
        reader = Reader.of(arguments, "left", product, product.left, inner)
        panels = self._panels(product.left, reader, "row", self.micro.mr)
        block_rows = self.row_grain * (2 if inner == "row" else 1)
        blocks = ceiling(rows, block_rows)
        groups, tasks = _tasks(
            batches * ceiling(depth, self.chunk) * blocks, 6 * min(block_rows, rows) * self.chunk
        )
        arguments |= tasks | {"block_rows": block_rows, "blocks": blocks}
        kernel = PackKernel(panels, product.batch_labels, finds_exponents=self.gradual is not None)
        self.schedule.launch(kernel, groups, arguments)

    def multiply(self, section: _Section) -> None:
        arguments = self._arguments(section)
        product = self.product
        batches, rows, columns, depth = map(len, section)
        inner = "depth" if product.right.runs_along(DEPTH, COLUMN) else "column"
        reader = Reader.of(arguments, "right", product, product.right, inner)
        panels = self._panels(product.right, reader, "column", self.micro.nr)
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
        row_blocks = ceiling(rows, block_rows)
        column_blocks = ceiling(columns, block_columns)
        groups, tasks = _tasks(batches * row_blocks * column_blocks, block_rows * block_columns * depth // 2)
        arguments |= tasks | {"block_rows": block_rows, "block_columns": block_columns}
        arguments |= {"row_blocks": row_blocks, "column_blocks": column_blocks}
        arguments["is_last_layer"] = int(section.depth.stop == product.k)
        store = None if self.is_in_place else self._store(arguments)
        kernel = MacroKernel(panels, self.micro, self.gradual, accumulators, store, product.batch_labels)
        self.schedule.launch(kernel, groups, arguments)

    def _block(self, batches: int, rows: int, columns: int, type: NumberType) -> tuple[int, int]:
        """A task's block sizes, MC and NC.

        They change no result, so they may follow the caches and the cores.
        """
        target = self.schedule.target
        grain = self.column_grain
        room = min(target.level2_bytes // 2, _BLOCK_BYTES) // (self.pitch * type.bytes)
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
        output, *extras = (
            describe(arguments, f"output{n}", each, product.labels, "column")
            for n, each in enumerate((product.output, *product.extras))
        )
        type = product.accumulator.type
        lanes = 8 if output.is_gathered or type.bytes > 4 else 32 if output.format.bits <= 8 else 16
        merger = Merger(None, product.accumulator, product.epilogue)
        return Store((output, *extras), type, merger, lanes)


def _cut(size: int, most: int) -> list[range]:
    return [range(first, min(first + most, size)) for first in range(0, size, most)]


def schedule_blocked(schedule: Schedule, product: Matrices) -> None:
    sections = _Sections(schedule, product)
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
