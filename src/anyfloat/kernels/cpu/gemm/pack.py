"""Packing: an operand is decoded into panels, in the order in which the microkernel reads them.

A panel holds MR rows of the left operand, or NR columns of the right one, for a stretch of K.
Lines past an operand's edge repeat its values or are zeros, so the microkernel never meets stale memory.
"""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.kernels.cursors import Cursor, first_lanes
from anyfloat.kernels.factors import Numbers, Reader
from anyfloat.numerics.number import Number, each_part, from_parts, parts_of

#: A left panel keeps this many steps of each row together. It is also the side of a transposed square.
RUN = 8
#: Packing may write up to the next multiple of this, along K and across the lines.
OVERRUN = 32
#: A value that is too small for bfloat16 is packed times 2^LIFT, with bfloat16's last bit set to say so.
LIFT = 23
_LAST_BIT = 1 << 16


@dataclass(frozen=True)
class Panels:
    """The layout of one operand's packed panels.

    `across` is "row", for panels of [K / RUN][width][RUN], or "column", for [K][width]. A step of K holds
    `fold` elements: one, or a pair of bfloat16 in the bits of a float32. Panels that `lift` are for values of
    fewer bits than bfloat16, some of which may lie below its range.
    """

    reader: Reader
    across: str
    width: int
    fold: int
    lift: bool

    def _read(self, cursor: Cursor, index: Value, lanes: int, count: Value) -> Number:
        vector = self.reader.load(cursor, index, lanes, count)
        return each_part(_lifted, vector) if self.lift else vector

    def _load(
        self, source: Cursor, line: Value, index: Value, lanes: int, ends: tuple[Value, Value]
    ) -> Number:
        """Load a vector of a line.

        `ends` are where the operand ends across and along the lines. K counts steps.
        """
        last, stop = ends
        if self.reader.access.inner == "depth":
            cursor = source.moved(self.across, ir.minimum(line, last - 1))
            first = index * self.fold
            count = ir.minimum(stop - first, lanes * self.fold)
            vector = self._read(cursor, first, lanes * self.fold, count)
            return vector if self.fold == 1 else _paired_lanes(parts_of(vector)[0], count)
        count = ir.minimum(stop - index, lanes)
        depths = [line * self.fold + n for n in range(self.fold)]
        first_line, *others = (
            self._read(source.moved("depth", ir.minimum(depth, last - 1)), index, lanes, count)
            for depth in depths
        )
        if not others:
            return first_line
        low, high = (parts_of(each)[0].bitcast(ir.u32) for each in (first_line, *others))
        mask = ir.select(depths[1] < last, ir.constant(0xFFFF0000, ir.u32), 0)
        return ((low >> 16) | (high & mask)).bitcast(ir.f32)

    def _place(self, line: Value, step: Value, pitch: Value) -> Value:
        """The offset of a line's step. `pitch` is the number of steps that a panel has room for."""
        unsigned = line.convert(ir.u32)
        panel, slot = (each.convert(ir.i64) for each in (unsigned // self.width, unsigned % self.width))
        return (panel * pitch + step) * self.width + (slot * RUN if self.across == "row" else slot)

    def pack(
        self,
        source: Cursor,
        target: Numbers,
        origin: Value,
        lines: tuple[Value, Value],
        depths: tuple[Value, Value],
        pitch: Value,
    ) -> None:
        """Pack ranges of lines and of K as panels from `origin` on. Both begin at multiples of OVERRUN."""
        is_k_major = self.reader.access.inner == "depth"
        lanes = self.reader.lanes(ir.target())
        lanes = max(min(lanes // self.fold if is_k_major else lanes, OVERRUN), RUN)
        ends = (lines[1], depths[1]) if is_k_major else (depths[1], lines[1])
        depths = (depths[0] // self.fold, (depths[1] + (self.fold - 1)) // self.fold)
        is_transposed = is_k_major != (self.across == "row")
        count = lines[1] - lines[0]
        padded = (count + (self.width - 1)) // self.width * self.width
        (start, stop), (first, end) = (depths, lines) if is_k_major else (lines, depths)
        along, outer = (stop - start, padded) if is_k_major else (padded, end - first)
        group = RUN if is_transposed or not is_k_major else self.width
        square = Numbers.private(self.reader.type, RUN * lanes) if is_transposed else None

        def store(number: Value, place: Value, vector: Number) -> None:
            """Store a vector along K of one row, or across the columns at one step."""
            size = RUN if self.across == "row" else self.width
            for n, parts in enumerate(
                zip(*(ir.split(each, min(size, each.lanes)) for each in parts_of(vector)), strict=True)
            ):
                line, step = (
                    (number, place + n * size) if self.across == "row" else (place + n * size, number)
                )
                target.store(origin + self._place(line, step, pitch), from_parts(parts))

        with ir.loop(0, outer, group) as base, ir.loop(0, along, lanes) as place:
            index = start + ir.minimum(place, (stop - start - 1) & -lanes)
            with ir.loop(base, base + group) as number:
                vector = self._load(source, first + number, index, lanes, ends)
                if square:
                    square.store((number - base) * lanes, vector)
                else:
                    store(number, place, vector)
            if square:
                with ir.loop(0, lanes, RUN) as offset:
                    for n, vector in enumerate(
                        transpose([square.load(offset + n * lanes, RUN) for n in range(RUN)])
                    ):
                        store(place + offset + n, base, vector)


def _lifted(x: Value) -> Value:
    """Scale up and mark the subnormals, which alone have a bit as low as bfloat16's last."""
    is_small = (x.bitcast(ir.u32) & (2 * _LAST_BIT - 1)) != 0
    return ir.select(is_small, ((x * 2.0**LIFT).bitcast(ir.u32) | _LAST_BIT).bitcast(ir.f32), x)


def lowered(x: Value) -> Value:
    """The value that a half of a pair stands for, in panels that lift."""
    bits = x.bitcast(ir.u32)
    return ir.select((bits & _LAST_BIT) != 0, (bits ^ _LAST_BIT).bitcast(ir.f32) * 2.0**-LIFT, x)


def _paired_lanes(x: Value, count: Value) -> Value:
    """Join the top halves of neighbouring lanes. A lane past `count` adds nothing to a product."""
    halves = (x.bitcast(ir.u32) >> 16).convert(ir.u16)
    return ir.select(first_lanes(count, halves), halves, 0).bitcast(ir.f32)
