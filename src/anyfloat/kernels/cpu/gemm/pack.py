"""Packing: an operand is decoded into panels, in the order in which the microkernel reads them.

A panel holds MR rows of the left operand, or NR columns of the right one, for a stretch of K. It is made of
words, each of which holds one step of K. Lines past an operand's edge repeat its values or are zeros, so the
microkernel never meets stale memory.
"""

import operator
from dataclasses import dataclass
from functools import reduce

from anyfloat import ir
from anyfloat.ir import Target, Value
from anyfloat.kernels.contraction.factors import Reader
from anyfloat.kernels.cpu.transposes import transpose
from anyfloat.kernels.cursors import Cursor
from anyfloat.kernels.loops import Bounds, first_lanes
from anyfloat.kernels.number_arrays import Numbers
from anyfloat.numerics.number import Number, from_parts, parts_of

#: The least side of a transposed square, and the usual number of steps that a left panel keeps together.
RUN = 8
#: Packing may write up to the next multiple of this, along K and across the lines.
OVERRUN = 32


@dataclass(frozen=True)
class Words:
    """What a panel's words are made of. Here each is one number; with a `fold`, so many narrow elements."""

    reader: Reader
    fold: int = 1

    def read(self, cursor: Cursor, index: Value, lanes: int, count: Value | None) -> Number:
        """Some elements along the cursor's inner axis. Folded ones are unsigned integers of their width."""
        return self.reader.load(cursor, index, lanes, count)

    def along_k(self, elements: Value, count: Value | None) -> Value:
        """Folded elements that were read along K, as they lie in words."""
        return elements if count is None else ir.select(first_lanes(count, elements), elements, 0)

    def steps_of(self, words: Number) -> list[Number]:
        """The steps that a vector of words across the columns stands for, once it has been transposed."""
        return [words]

    def at_depth(self, source: Cursor, depth: Value) -> Cursor:
        return source.moved("depth", depth)

    def prefetch(self, cursor: Cursor, index: Value, lanes: int) -> None:
        access = cursor.access
        if access.stride == "unit" and not access.folds:
            cursor.request(cursor.offset + index, lanes)

    def lanes(self, target: Target) -> int:
        """How many words it pays to make at once."""
        elements = self.reader.lanes(target)
        if self.reader.access.inner != "depth":
            return elements
        return elements // self.fold if self.reader.access.is_gathered else max(elements // self.fold, 16)


@dataclass(frozen=True)
class Panels:
    """The layout of one operand's packed panels.

    `across` is "row", for panels of [K / run][width][run], or "column", for [K][width]. Folded words are
    followed by zeros, up to a whole run.
    """

    words: Words
    across: str
    width: int
    run: int = RUN

    @property
    def _is_k_major(self) -> bool:
        return self.words.reader.access.inner == "depth"

    def _load(self, source: Cursor, line: Value, index: Value, lanes: int, ends: Bounds | None) -> Number:
        """Load a vector of a line, which counts steps if it is one of K, as `index` does along K.

        `ends` are where the operand ends across and along the lines, if the vector may reach them.
        """
        words = self.words
        fold = words.fold
        element = words.reader.type.element
        ahead = ir.parameter("lines_ahead")

        def within(line: Value) -> Value:
            return ir.minimum(line, ends[0] - 1) if ends else line

        if self._is_k_major:
            first = index * fold
            count = ir.minimum(ends[1] - first, lanes * fold) if ends else None
            words.prefetch(source.moved(self.across, line + ahead), first, lanes * fold)
            vector = words.read(source.moved(self.across, within(line)), first, lanes * fold, count)
            return vector if fold == 1 else words.along_k(parts_of(vector)[0], count).bitcast(element)
        count = ir.minimum(ends[1] - index, lanes) if ends else None
        vectors = []
        for depth in (line * fold + n for n in range(fold)):
            words.prefetch(words.at_depth(source, depth + ahead), index, lanes)
            vectors.append(words.read(words.at_depth(source, within(depth)), index, lanes, count))
        if fold == 1:
            return vectors[0]
        shifted = (parts_of(each)[0].convert(ir.u32) << (n * 32 // fold) for n, each in enumerate(vectors))
        joined = reduce(operator.or_, shifted)
        if ends:
            present = ir.clamp(ends[0] - line * fold, 0, fold) * (32 // fold)
            joined = joined & ((1 << present) - 1).convert(ir.u32)
        return joined.bitcast(element)

    def start(self, line: Value, pitch: Value) -> Value:
        """The offset of a line's first step. `pitch` is the number of steps that a panel has room for."""
        unsigned = line.convert(ir.u32)
        panel, slot = (each.convert(ir.i64) for each in (unsigned // self.width, unsigned % self.width))
        return panel * pitch * self.width + (slot * self.run if self.across == "row" else slot)

    def pack(
        self, source: Cursor, target: Numbers, origin: Value, lines: Bounds, depths: Bounds, pitch: Value
    ) -> None:
        """Pack ranges of lines and of K as panels from `origin` on. Both begin at multiples of OVERRUN."""
        is_k_major = self._is_k_major
        fold = self.words.fold
        type = self.words.reader.type
        least = max(RUN, self.run)
        lanes = max(min(self.words.lanes(ir.target()), OVERRUN), least)
        ends = (lines[1], depths[1]) if is_k_major else (depths[1], lines[1])
        depths = (depths[0] // fold, (depths[1] + (fold - 1)) // fold)
        is_transposed = is_k_major != (self.across == "row")
        count = lines[1] - lines[0]
        padded = (count + (self.width - 1)) // self.width * self.width
        (start, stop), (first, end) = (depths, lines) if is_k_major else (lines, depths)
        along, outer = (stop - start, padded) if is_k_major else (padded, end - first)
        side = max(min(lanes, ir.target().vector_bits // 8 // type.bytes), least)
        group = side if is_transposed else self.width if is_k_major else least
        square = Numbers.private(type, side * lanes) if is_transposed else None

        def store(number: Value, place: Value, vector: Number, further: int = 0) -> None:
            """Store a vector along K of one row, or across the columns at one step."""
            size = self.run if self.across == "row" else self.width
            pieces = (ir.split(each, min(size, each.lanes)) for each in parts_of(vector))
            for n, parts in enumerate(zip(*pieces, strict=True)):
                if self.across == "row":
                    at = self.start(number + further, pitch) + (place + n * size) * self.width
                else:
                    at = self.start(place + n * size, pitch) + number * self.width + further * self.width
                target.store(origin + at, from_parts(parts))

        with ir.loop(0, outer, group) as base, ir.loop(0, along, lanes) as place:
            index = start + ir.minimum(place, (stop - start - 1) & -lanes)

            def load_group(limits: Bounds | None) -> None:
                with ir.loop(base, base + group) as number:
                    vector = self._load(source, first + number, index, lanes, limits)
                    if square:
                        square.store((number - base) * lanes, vector)
                    else:
                        store(number, place, vector)

            if self.words.reader.access.is_gathered:
                load_group(ends)
            else:
                across, inner = (1, fold) if is_k_major else (fold, 1)
                with ir.when(
                    ((first + base + group) * across <= ends[0]) & ((index + lanes) * inner <= ends[1])
                ):
                    load_group(None)
                with ir.otherwise():
                    load_group(ends)
            if square:
                with ir.loop(0, lanes, side) as offset:
                    vectors = transpose([square.load(offset + n * lanes, side) for n in range(side)])
                    for n, vector in enumerate(vectors):
                        steps = self.words.steps_of(vector)
                        for m, each in enumerate(steps, n * len(steps)):
                            store((place + offset) * len(steps), base, each, m)
