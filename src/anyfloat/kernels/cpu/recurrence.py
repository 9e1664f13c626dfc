"""A loop over a few numbers as one kernel, which keeps them in registers from step to step.

A launch for each op would cost far more than its arithmetic. Every op is unrolled over its elements, and
still encodes and decodes them, so the bits are those of the launches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from anyfloat import ir
from anyfloat.formats import Format, real_part
from anyfloat.ir import Value
from anyfloat.kernels.cpu.codes import ByteArray
from anyfloat.kernels.problems import POSITION, Function, scalars_from
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.encoding import Codes
from anyfloat.numerics.machine import code_type
from anyfloat.numerics.number import Number, NumberType, as_type, from_parts


class Buffer(NamedTuple):
    #: A real format of the narrowest width that it is seen in. A cell is one element of that.
    cell: Format
    #: Whether it outlasts a step. Buffer n then has the parameters `buffer{n}` and `buffer{n}_offset`.
    is_kept: bool


class Element(NamedTuple):
    """An element of a buffer, or a position, which has none."""

    format: Format
    buffer: int
    #: In cells.
    offset: int
    #: Indices that move it, each with its stride in cells and the name of the parameter for its axis's size.
    indices: tuple[tuple["Element", int, str], ...] = ()


class Statement(NamedTuple):
    function: Function
    first_scalar: int
    inputs: tuple[Element, ...]
    outputs: tuple[Element, ...]


@dataclass(frozen=True)
class Recurrence:
    """It runs its statements `steps` times. A buffer that changes is reached always by indices, or never."""

    buffers: tuple[Buffer, ...]
    statements: tuple[Statement, ...]
    name = "recurrence"

    def body(self) -> None:
        registers = _Registers(self.buffers)
        read, written = _kept_cells(self)
        variables = {cell: ir.Variable(registers.load(*cell)) for cell in (*read, *written)}
        with ir.loop(0, ir.parameter("steps")):
            registers.codes = {cell: variables[cell].value for cell in read}
            for function, first_scalar, inputs, outputs in self.statements:
                numbers = [*map(registers.read, inputs, function.input_types)]
                with scalars_from(first_scalar):
                    results = function.encode(numbers)
                for element, codes in zip(outputs, results, strict=True):
                    registers.write(element, codes)
            for cell in written:
                variables[cell].value = registers.codes[cell]
        for cell in written:
            registers.store(*cell, variables[cell].value)


def _cells(buffers: Sequence[Buffer], element: Element) -> range:
    return range(
        element.offset,
        element.offset + element.format.storage_bits // buffers[element.buffer].cell.storage_bits,
    )


def _kept_cells(kernel: Recurrence) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Give the cells that a step takes from before it, and those that it leaves."""
    read: dict[tuple[int, int], None] = {}
    written: dict[tuple[int, int], None] = {}

    def kept(elements: Sequence[Element]) -> list[tuple[int, int]]:
        fixed = [x for x in elements if x.format is not POSITION and not x.indices]
        return [
            (x.buffer, n)
            for x in fixed
            if kernel.buffers[x.buffer].is_kept
            for n in _cells(kernel.buffers, x)
        ]

    for _, _, inputs, outputs in kernel.statements:
        indices = [index for x in (*inputs, *outputs) for index, _, _ in x.indices]
        read.update({cell: None for cell in kept([*inputs, *indices]) if cell not in written})
        written.update(dict.fromkeys(kept(outputs)))
    return list(read), list(written)


class _Registers:
    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self._buffers = buffers
        #: Under each buffer's number and each cell's.
        self.codes: dict[tuple[int, int], Value] = {}

    def load(self, buffer: int, cell: int | Value) -> Value:
        array = ByteArray(f"buffer{buffer}", self._buffers[buffer].cell)
        return array.one(ir.parameter(f"buffer{buffer}_offset") + cell)

    def store(self, buffer: int, cell: int | Value, code: Value) -> None:
        array = ByteArray(f"buffer{buffer}", self._buffers[buffer].cell)
        array.put(ir.parameter(f"buffer{buffer}_offset") + cell, code)

    def _distance(self, element: Element) -> Value:
        distance = ir.constant(0, ir.i64)
        for own, stride, size in element.indices:
            index = self.read(own, NumberType(ir.i64))
            assert isinstance(index, Value)
            distance = distance + ir.select(index < 0, index + ir.parameter(size), index) * stride
        return distance

    def read(self, element: Element, type: NumberType) -> Number:
        if element.format is POSITION:
            return ir.constant(element.offset, type.element)
        cell = self._buffers[element.buffer].cell
        cells = _cells(self._buffers, element)
        if element.indices:
            codes = [self.load(element.buffer, self._distance(element) + n) for n in cells]
        else:
            blank = ir.constant(0, code_type(cell))
            codes = [self.codes.get((element.buffer, n), blank) for n in cells]
        part = real_part(element.format)
        count = part.storage_bits // cell.storage_bits
        parts = [_joined(codes[first : first + count], cell, part) for first in range(0, len(codes), count)]
        return as_type(from_parts([decode(part, each) for each in parts]), type)

    def write(self, element: Element, codes: Codes) -> None:
        cell = self._buffers[element.buffer].cell
        pieces = [piece for code in codes for piece in _split(code, real_part(element.format), cell)]
        for number, piece in zip(_cells(self._buffers, element), pieces, strict=True):
            if element.indices:
                self.store(element.buffer, self._distance(element) + number, piece)
            else:
                self.codes[element.buffer, number] = piece


def _joined(codes: Sequence[Value], cell: Format, format: Format) -> Value:
    """Give the code that lies in some cells."""
    type = code_type(format)
    if len(codes) == 1:
        return codes[0].bitcast(type)
    words = (code.bitcast(code.type.unsigned).convert(type.unsigned) for code in codes)
    return reduce(or_, (word << n * cell.storage_bits for n, word in enumerate(words))).bitcast(type)


def _split(code: Value, format: Format, cell: Format) -> list[Value]:
    type = code_type(cell)
    width = cell.storage_bits
    if format.storage_bits == width:
        return [code.bitcast(type)]
    word = code.bitcast(code.type.unsigned)
    shifts = range(0, format.storage_bits, width)
    return [((word >> shift) & ((1 << width) - 1)).convert(type.unsigned).bitcast(type) for shift in shifts]
