"""Quantizing short blocks that follow each other, in one pass with a block in each SIMD lane.

So finding a block's extreme needs no horizontal step, and what follows from it is found once for all lanes.
"""

import operator
from dataclasses import dataclass
from functools import reduce

from anyfloat import ir
from anyfloat.ir import Array, Value
from anyfloat.kernels.access import Access, describe
from anyfloat.kernels.cpu.sizes import GROUP_WORK, balanced
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import piece
from anyfloat.kernels.merging import Merger, RunningState
from anyfloat.kernels.problems import Function, Map, Quantization
from anyfloat.kernels.schedule import Arguments, Schedule, ceiling, round_up
from anyfloat.layout import Axis, collapse
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.number import NumberType, as_type, parts_of

_LENGTHS = (16, 32, 64, 128)


@dataclass(frozen=True)
class ShortBlocksKernel:
    source: Access
    scales: Access
    codes: Access
    merger: Merger
    elements: Function
    #: Whether the elements' function takes the stored scale, and not the extreme itself.
    takes_scale: bool
    length: int
    name = "quantize_blocks"

    def body(self) -> None:
        source, scales, codes = (Cursor.at_start(each) for each in (self.source, self.scales, self.codes))
        lanes = max(ir.target().lanes(ir.f32), 8)
        merger = self.merger
        assert merger.prologue and merger.epilogue
        values = ir.shared_array(ir.f32, self.length * lanes)
        start, stop = piece(ir.group_index(), "group_blocks", "blocks")
        with ir.loop(start, stop, lanes) as first:
            count = ir.minimum(stop - first, lanes)
            extreme = RunningState(merger.reducer, merger.reducer.identity(lanes))
            with ir.loop(0, self.length, lanes) as place:
                rows = (ir.minimum(first + n, stop - 1) * self.length + place for n in range(lanes))
                columns = transpose([source.load(each, lanes, None, NumberType(ir.f32)) for each in rows])
                for n, each in enumerate(columns):
                    values.store((place + n) * lanes, parts_of(each)[0])
                states = [parts_of(merger.prologue.evaluate([each])[0]) for each in columns]
                while len(states) > 1:
                    states = [*map(merger.reducer.merge, states[::2], states[1::2])]
                extreme.merge(states[0])
            (known,) = merger.reducer.results(extreme.state)
            (scale,) = merger.epilogue.encode([known, count.spread(lanes)])[0]
            scales.store(first, (scale,), count)
            known = decode(self.scales.format, scale) if self.takes_scale else known
            rows_of_codes = self._codes(values, parts_of(as_type(known, self.elements.input_types[1]))[0])
            with ir.loop(0, count) as row:
                own = rows_of_codes.load(row * round_up(self.length // 4, lanes), self.length // 4)
                codes.store((first + row) * self.length, (own.bitcast(ir.u8),), None)

    def _codes(self, values: Array, known: Value) -> Array:
        """Each block's codes, four to a word."""
        lanes = known.lanes
        count = self.length // 4
        pitch = round_up(count, lanes)
        words, rows = (ir.shared_array(ir.u32, pitch * lanes) for _ in range(2))
        with ir.loop(0, count) as word:
            inputs = (
                as_type(values.load((4 * word + n) * lanes, lanes), self.elements.input_types[0])
                for n in range(4)
            )
            codes = (self.elements.encode([each, known])[0][0].convert(ir.u32) for each in inputs)
            words.store(word * lanes, reduce(operator.or_, (each << 8 * n for n, each in enumerate(codes))))
        with ir.loop(0, count, lanes) as first:
            square = [words.load((first + n % count) * lanes, lanes) for n in range(lanes)]
            for n, each in enumerate(transpose(square)):
                rows.store(n * pitch + first, parts_of(each)[0])
        return rows


def schedule_short_blocks(schedule: Schedule, problem: Quantization) -> bool:
    """Schedule both passes as one kernel if the blocks suit that, and say whether they do."""
    first = problem.scales
    second = problem.codes
    takes_scale = isinstance(second, Map)
    if isinstance(second, Map):
        elements = second.function
        output = second.outputs[0]
    else:
        elements = second.final.function
        output = second.output
    operands = (*first.inputs, first.output, output)
    is_narrow = first.prologue is not None and first.prologue.input_types[0].element is ir.f32
    if (
        len(operands) != 3
        or len(elements.input_types) != 2
        or not is_narrow
        or first.inputs[0].format.is_block
    ):
        return False
    dimensions = collapse(zip(*(each.layout for each in operands), strict=True))
    length = dimensions[-1][0].size if dimensions else 0
    strides = [tuple(axis.stride for axis in each) for each in dimensions]
    if length not in _LENGTHS or strides != [(length, 1, length), (1, 0, 1)] or output.format.bits > 8:
        return False
    blocks = dimensions[0][0].size
    group_blocks = round_up(balanced(blocks, GROUP_WORK // 16 // length), 16)
    arguments: Arguments = {"blocks": blocks, "group_blocks": group_blocks}
    source, scales, codes = (
        describe(arguments, f"operand{n}", each.arranged((Axis(blocks * size, 1),)), ("inner",), "inner")
        for n, (each, size) in enumerate(zip(operands, (length, 1, length), strict=True))
    )
    merger = Merger(first.prologue, first.reducer, first.epilogue)
    kernel = ShortBlocksKernel(source, scales, codes, merger, elements, takes_scale, length)
    schedule.launch(kernel, ceiling(blocks, group_blocks), arguments)
    return True
