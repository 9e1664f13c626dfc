"""Loading and storing one real format's codes in a buffer of words.

A thread that owns whole words stores them. Any other store merges its bits in atomically.
"""

import math

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Value
from anyfloat.ir.memory import Manner
from anyfloat.kernels.codes import CodeArray, lane_indices
from anyfloat.numerics.codecs.decoding import decode


def _manner(is_aligned: bool) -> Manner:
    return "aligned" if is_aligned else None


def codes_in_whole_words(width: int) -> int:
    """The fewest codes of so many bits that fill whole words."""
    return 32 // math.gcd(32, width)


class WordArray(CodeArray):
    def __init__(self, name: str, format: Format) -> None:
        super().__init__(format)
        self.array = ir.buffer(name, ir.u64 if self.width == 64 else ir.u32)

    def _place(self, index: Value) -> tuple[Value, Value]:
        """The word and the bit at which an element of under 32 bits begins. Nothing here can overflow."""
        if 32 % self.width == 0:
            count = 32 // self.width
            return index >> (count.bit_length() - 1), ((index & (count - 1)) * self.width).convert(ir.u32)
        bit = (index & 31) * self.width
        return (index >> 5) * self.width + (bit >> 5), (bit & 31).convert(ir.u32)

    def address(self, index: Value) -> Value:
        """Where an element lies that begins a word."""
        return self.array.address(self._place(index)[0])

    def words(self, index: Value, lanes: int, alignment: int) -> list[Value]:
        """Load a run of narrow codes that fills whole words, as it is packed."""
        return self._elements(self._place(index)[0], lanes * self.width // 32, None, alignment)

    def one(self, index: Value) -> Value:
        if self.width >= 32:
            return self.array.load(index)
        return self._window(index, 1) & ((1 << self.width) - 1)

    def _window(self, index: Value, count: int) -> Value:
        """Give a word that begins with so many codes, which must fit it. Nothing after them is read."""
        word, bit = self._place(index)
        window = self.array.load(word) >> bit
        if count == 1 and 32 % self.width == 0:
            return window
        last = word + ((bit + (count * self.width - 1)) >> 5).convert(word.type)
        return window | ((self.array.load(last) << 1) << (31 - bit))

    def load(self, base: Value, index: Value, lanes: int, count: Value | None, *, alignment: int) -> Value:
        bits = lanes * self.width
        is_irregular = not alignment or (bits % 32 and 32 % bits)
        if is_irregular and count is None and self.width < bits <= 32:
            window = self._window(base + index, lanes)
            mask = (1 << self.width) - 1
            return decode(self.format, ir.join([(window >> n) & mask for n in range(0, bits, self.width)]))
        if is_irregular:
            return self.gather([base + index + lane for lane in lane_indices(lanes, count)])
        if self.width >= 32:
            last = None if count is None else count - 1
            return decode(self.format, ir.join(self._elements(base + index, lanes, last, alignment)))
        word, bit = self._place(base + index)
        if bits < 32:
            words = [self.array.load(word) >> bit]
        else:
            words = self._elements(
                word, bits // 32, None if count is None else (count * self.width - 1) >> 5, alignment
            )
        codes = []
        for number, shift in (divmod(lane * self.width, 32) for lane in range(lanes)):
            spills = shift + self.width > 32
            window = (
                (words[number] >> shift) | (words[number + 1] << (32 - shift))
                if spills
                else words[number] >> shift
            )
            codes.append(window & ((1 << self.width) - 1))
        return decode(self.format, ir.join(codes))

    def _elements(self, first: Value, length: int, last: Value | None, alignment: int) -> list[Value]:
        """Load array elements, up to 16 bytes at a time where it can.

        No load begins past the element numbered `last`, and so past the buffer.
        """
        step = math.gcd(128 // self.array.element.bits, length) if alignment == 128 else 1
        starts = (
            n if last is None or n == 0 else ir.minimum(last & -step, n) for n in range(0, length, step)
        )
        loads = [self.array.load(first + start, step, manner=_manner(step > 1)) for start in starts]
        return [element for each in loads for element in ir.split(each, 1)]

    def store(
        self, base: Value, index: Value, codes: Value, count: Value | None, *, alignment: int, stream: bool
    ) -> None:
        if self.width >= 32 and count is None:
            self.array.store(base + index, codes, manner=_manner(alignment == 128))
        elif self.width >= 32 and (alignment < 128 or codes.lanes == 1):
            self.array.store(base + index, codes, count)
        elif not alignment or codes.lanes * self.width % 32:
            self.scatter(base + index, index.like(1), codes, count)
        elif count is None:
            self.array.store(
                self._place(base + index)[0], self._packed(codes), manner=_manner(alignment == 128)
            )
        else:
            with ir.when(count < codes.lanes, rarely=True):
                self.scatter(base + index, index.like(1), codes, count)
            with ir.otherwise():
                self.store(base, index, codes, None, alignment=alignment, stream=stream)

    def _packed(self, codes: Value) -> Value:
        words = [ir.constant(0, ir.u32)] * (codes.lanes * self.width // 32)
        for lane, code in enumerate(ir.split(codes.convert(ir.u32), 1)):
            number, shift = divmod(lane * self.width, 32)
            words[number] |= code << shift
            if shift + self.width > 32:
                words[number + 1] |= code >> (32 - shift)
        return ir.join(words)

    def put(self, index: Value, code: Value) -> None:
        if self.width >= 32:
            self.array.store(index, code)
            return
        word, bit = self._place(index)
        value = code.convert(ir.u32)
        mask = (1 << self.width) - 1
        self._merge(word, mask << bit, value << bit)
        if 32 % self.width:
            with ir.when(bit > 32 - self.width):
                self._merge(word + 1, mask >> (32 - bit), value >> (32 - bit))

    def _merge(self, word: Value, mask: Value, bits: Value) -> None:
        self.array.atomic("and", word, ~mask)
        self.array.atomic("or", word, bits)
