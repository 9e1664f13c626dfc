"""Loading and storing runs of one real format's codes, packed or not. No byte outside a run is touched."""

from anyfloat import ir
from anyfloat.formats import Format
from anyfloat.ir import Array, Value
from anyfloat.kernels.codes import CodeArray, lane_indices
from anyfloat.numerics.codecs import packing
from anyfloat.numerics.codecs.byte_tables import decode_by_table, decodes_by_table
from anyfloat.numerics.codecs.decoding import decode
from anyfloat.numerics.codecs.float_decoding import decode_high, decodes_as_half
from anyfloat.numerics.machine import code_type


class ByteArray(CodeArray):
    def __init__(self, name: str, format: Format) -> None:
        super().__init__(format)
        self.array: Array = ir.buffer(name, code_type(format))

    def one(self, index: Value) -> Value:
        if self.width >= 8:
            return self.array.load(index)
        bit = index * self.width
        window = self.array.load(bit >> 3).convert(ir.u32)
        if 8 % self.width:
            window = window | (self.array.load((bit + self.width - 1) >> 3).convert(ir.u32) << 8)
        return ((window >> (bit & 7).convert(ir.u32)) & ((1 << self.width) - 1)).convert(ir.u8)

    def load(self, base: Value, index: Value, lanes: int, count: Value | None, *, alignment: int) -> Value:
        if self.width >= 8:
            return self._decoded(self.array.load(base + index, lanes, count), lanes)
        if lanes % 8:
            return self.gather([base + index + lane for lane in lane_indices(lanes, count)])
        length = lanes * self.width // 8
        if alignment:
            present = None if count is None else (count * self.width + 7) >> 3
            stream = self.bytes(self._byte(base) + self._byte(index), length, present)
        else:
            stream = self._shifted_stream((base + index) * self.width, length, count)
        return self._decoded(stream, lanes)

    def _decoded(self, stream: Value, lanes: int) -> Value:
        if decodes_by_table(self.format, lanes):
            return decode_by_table(self.format, stream, lanes)
        if self.width >= 8:
            return decode(self.format, stream)
        high = packing.unpack_high(stream, self.width, lanes)
        if decodes_as_half(self.format):
            return decode_high(self.format, high, clean=False)
        return decode(self.format, high >> (16 - self.width))

    def bytes(self, first: Value, length: int, present: Value | None) -> Value:
        """Load some bytes.

        LLVM would load an odd length byte by byte, so that takes two loads that overlap.
        """
        size = 1 << length.bit_length() - 1
        if present is not None or size == length:
            return self.array.load(first, length, present)
        head = self.array.load(first, size)
        tail = self.array.load(first + (length - size), size)
        return ir.shuffle(head, (*range(size), *range(3 * size - length, 2 * size)), tail)

    def _byte(self, index: Value) -> Value:
        return index * (self.width // 8) if self.width >= 8 else (index * self.width) >> 3

    def _shifted_stream(self, bit: Value, length: int, count: Value | None) -> Value:
        byte = bit >> 3
        phase = bit & 7
        if count is None:  # a run that starts on a byte does not own the byte after its end
            first = self.array.load(byte, length)
            following = self.array.load(byte + ir.minimum(phase, 1), length)
        else:
            present = (phase + count * self.width + 7) >> 3
            first = self.array.load(byte, length, ir.minimum(present, length))
            following = self.array.load(byte + 1, length, present - 1)
        return packing.shift_stream(first, following, phase)

    def prefetch(self, base: Value, index: Value, ahead: int, *, level: int = 1) -> None:
        self.array.viewed_as(ir.u8).prefetch(self._byte(base) + self._byte(index) + ahead, level=level)

    def store(
        self, base: Value, index: Value, codes: Value, count: Value | None, *, alignment: int, stream: bool
    ) -> None:
        if self.width >= 8:
            self.array.store(
                base + index, codes, count, manner="stream" if stream and count is None else None
            )
        elif codes.lanes % 8:
            self.scatter(base + index, index.like(1), codes, count)
        elif not alignment:
            self._merge_run(base + index, codes, count)
        elif count is None:
            self.array.store(self._byte(base) + self._byte(index), packing.pack(codes, self.width))
        else:
            with ir.when(count < codes.lanes, rarely=True):
                self._merge_run(base + index, codes, count)
            with ir.otherwise():
                self.store(base, index, codes, None, alignment=alignment, stream=False)

    def put(self, index: Value, code: Value) -> None:
        if self.width >= 8:
            self.array.store(index, code)
        else:
            self._merge_bits(index * self.width, code.convert(ir.u64), index.like(self.width))

    def _merge_run(self, index: Value, codes: Value, count: Value | None) -> None:
        staged = ir.private_array(ir.u64, codes.lanes // 8)
        staged.store(0, packing.pack_groups(codes, self.width, 8))
        present = index.like(codes.lanes) if count is None else count
        with ir.loop(0, present, 8) as lane:
            length = ir.minimum(present - lane, 8) * self.width
            self._merge_bits((index + lane) * self.width, staged.load(lane >> 3), length)

    def _merge_bits(self, bit: Value, bits: Value, length: Value) -> None:
        """Store up to 56 bits anywhere. Part of a byte is stored atomically: other threads own the rest."""
        phase = (bit & 7).convert(ir.u64)
        mask = ((1 << length.convert(ir.u64)) - 1) << phase
        shifted = (bits << phase) & mask
        with ir.loop(0, ((bit & 7) + length + 7) >> 3) as step:
            byte = (bit >> 3) + step
            amount = (step * 8).convert(ir.u64)
            owned = (mask >> amount).convert(ir.u8)
            value = (shifted >> amount).convert(ir.u8)
            with ir.when(owned == 0xFF):
                self.array.store(byte, value)
            with ir.otherwise():
                self.array.atomic("xor", byte, (self.array.atomic("load", byte) ^ value) & owned)
