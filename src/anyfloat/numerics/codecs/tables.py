"""Decoding narrow codes by table, with the target's byte shuffles.

Each code looks up the two bytes of its value as a bfloat16, which is the top half of a float32. Shuffles are
cheap only within 128 bits, so the codes are first put in the order that those steps will undo.
"""

import struct
from functools import cache

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Value


def decodes_by_table(format: Format, lanes: int) -> bool:
    target = ir.target()
    if not isinstance(format, FloatFormat) or lanes < target.lanes(ir.u8) or not bfloat16.holds(format):
        return False
    if format.bits <= 4:
        return target.has("lookup")
    # Eight bits need a sign that only negates. The top byte of a binary16 is cheaper shifted than looked up.
    is_symmetric = format.signed and format.has_negative_zero and format.exponent_bits < 5
    return target.has("lookup128") and (format.bits < 8 or (format.bits == 8 and is_symmetric))


def decode_by_table(format: FloatFormat, stream: Value, lanes: int) -> Value:
    """The float32 values of a packed stream of bytes."""
    size = ir.target().lanes(ir.u8)
    pieces = []
    for first in range(0, lanes, size):
        codes = _codes(stream, format.bits, [first + _element(position, size) for position in range(size)])
        pieces += _looked_up(format, codes)
    return ir.join(pieces)


def decode_words_by_table(format: Format, words: Value) -> list[Value]:
    """A float32 vector for each of the eight 4-bit codes of a word, with a lane for each word."""
    size = 4 * words.lanes
    positions = (divmod(_element(position, size), words.lanes) for position in range(size))
    ordered = ir.shuffle(words.bitcast(ir.u8), (4 * word + byte for byte, word in positions)).bitcast(ir.u32)
    even, odd = (_looked_up(format, ((ordered >> shift) & 0x0F0F0F0F).bitcast(ir.u8)) for shift in (0, 4))
    return [each for pair in zip(even, odd, strict=True) for each in pair]


def code_values(format: Format, count: int) -> list[float]:
    """The values of the first `count` codes. A code's bits above the format's do not count."""
    codes = [code % (1 << format.bits) for code in range(count)]
    if isinstance(format, FloatFormat):
        return [*map(format.value_of, codes)]
    if format.kind == "i":
        return [code - (code >> format.bits - 1 << format.bits) for code in codes]
    return [*codes]


def _looked_up(format: Format, codes: Value) -> list[Value]:
    """The four vectors that a register of codes stands for."""
    low, high = (
        ir.instruction("lookup", "lookup", codes.type, codes, attribute=table) for table in _tables(format)
    )
    high = high | (codes & 0x80) if format.bits == 8 else high
    size = codes.lanes
    pieces = []
    for half in (0, 8):
        positions = (start + half + n for start in range(0, size, 16) for n in range(8))
        pairs = ir.shuffle(low, (position + source for position in positions for source in (0, size)), high)
        pieces += [pairs.bitcast(ir.u32) << 16, pairs.bitcast(ir.u32) & 0xFFFF0000]
    return [piece.bitcast(ir.f32) for piece in pieces]


def _element(position: int, size: int) -> int:
    """Which element ends up from a byte of the register."""
    run, byte = divmod(position, 16)
    return (byte // 8 * 2 + byte % 2) * (size // 4) + 4 * run + byte % 8 // 2


def _codes(stream: Value, width: int, elements: list[int]) -> Value:
    """A byte for each element with its code at the bottom. The rest is cleared only for a short table."""
    if width == 8:
        return ir.shuffle(stream, elements)
    even, odd = ([element * width for element in elements[parity::2]] for parity in (0, 1))

    def phases(bits: list[int]) -> Value:
        return ir.vector_constant((bit % 8 for bit in bits), ir.u16)

    def windows(bits: list[int]) -> Value:
        return ir.shuffle(stream, (end // 8 for bit in bits for end in (bit, bit + width - 1))).bitcast(
            ir.u16
        )

    if 8 % width == 0:  # neighbouring bytes have one phase
        both = ir.shuffle(stream, (element * width // 8 for element in elements)).bitcast(ir.u16) >> phases(
            even
        )
    else:
        both = ((windows(even) >> phases(even)) & 0xFF) | ((windows(odd) << (8 - phases(odd))) & 0xFF00)
    return both.bitcast(ir.u8) & 0x0F if width <= 4 else both.bitcast(ir.u8)


@cache
def _tables(format: Format) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The low and the high bytes, repeated so that the bits above a code do not count."""
    if format.bits <= 4:
        length = 16
    elif format.bits <= 6:
        length = 64
    else:
        length = 128
    values = [struct.pack("<f", value) for value in code_values(format, length)]
    return tuple(value[2] for value in values), tuple(value[3] for value in values)
