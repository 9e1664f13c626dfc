"""Packing: an operand is decoded into panels, in the order in which the microkernel reads them.

A panel holds a few rows of the left operand, or a few columns of the right one, for a stretch of depth.
Lines past an operand's edge repeat its values or are zeros, so the microkernel never meets stale memory.
"""

from dataclasses import dataclass

from anyfloat import ir
from anyfloat.ir import Value
from anyfloat.kernels.cpu.cursors import Cursor
from anyfloat.kernels.cpu.factors import Numbers, Reader
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.numerics.number import Number, from_parts, parts_of

#: A left panel keeps this many steps of each row together. It is also the side of a transposed square.
RUN = 8
#: Packing may write up to the next multiple of this, in depth and in lines.
OVERRUN = 32


@dataclass(frozen=True)
class Panels:
    """`across` is "row", for panels of [depth / RUN][width][RUN], or "column", for [depth][width]."""

    reader: Reader
    across: str
    width: int

    def _place(self, line: Value, step: Value, pitch: Value) -> Value:
        """`pitch` is the depth that a panel has room for."""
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
        """Pack some lines and depth as panels from `origin` on. Both begin at multiples of OVERRUN."""
        inner, lanes = self.reader.access.inner, min(self.reader.lanes(ir.target()), OVERRUN)
        is_deep = inner == "depth"
        is_transposed = is_deep != (self.across == "row")
        count = lines[1] - lines[0]
        padded = (count + (self.width - 1)) // self.width * self.width
        (start, stop), (first, end) = (depths, lines) if is_deep else (lines, depths)
        along, outer = (stop - start, padded) if is_deep else (padded, end - first)
        group = RUN if is_transposed or not is_deep else self.width
        square = Numbers.private(self.reader.type, RUN * lanes) if is_transposed else None

        def store(number: Value, place: Value, vector: Number) -> None:
            """A vector along the depth of one row, or across the columns at one step."""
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
            present = ir.minimum(stop - index, lanes)
            with ir.loop(base, base + group) as number:
                cursor = source.moved(
                    self.across if is_deep else "depth", ir.minimum(first + number, end - 1)
                )
                vector = self.reader.load(cursor, index, lanes, present)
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
