"""Decoding narrow codes by table, with the target's byte shuffles.

Each code looks up the bytes of its value as a float32: the top two if bfloat16 holds it, else all four.
Shuffles are cheap only within 128 bits, so the codes are first put in the order that those steps will undo.
"""

from functools import cache

import numpy as np

from anyfloat import ir
from anyfloat.formats import FloatFormat, Format, arithmetic_format, float32
from anyfloat.formats.catalogue import bfloat16
from anyfloat.ir import Value
from anyfloat.numerics.codecs.decoding import code_values


def decodes_by_table(format: Format, lanes: int) -> bool:
    target = ir.target()
    if not format.is_float or lanes < target.lanes(ir.u8) or arithmetic_format(format) is not float32:
        return False
    if format.bits <= 4:
        return target.has("lookup")
    if isinstance(format, FloatFormat) and format.bits == 8 and format.exponent_bits >= 5:
        return False  # The top byte of a binary16 is cheaper shifted than looked up.
    is_slow_otherwise = format.codec in ("table", "posit")
    is_cheap = (
        bfloat16.holds(format) and format.codec == "float" and (format.bits < 8 or _is_mirrored(format))
    )
    return target.has("lookup128") and format.bits <= 8 and (is_cheap or is_slow_otherwise)


def _is_mirrored(format: Format) -> bool:
    """Whether the top bit of 8 only negates."""
    return format.codec == "float" and format.bits == 8 and format.has_negative_zero


def decode_by_table(format: Format, stream: Value, lanes: int) -> Value:
    """The float32 values of a packed stream of bytes."""
    size = ir.target().lanes(ir.u8)
    pieces = []
    for first in range(0, lanes, size):
        elements = [first + _element(format, position, size) for position in range(size)]
        pieces += _looked_up(format, _codes(stream, format.bits, elements))
    return ir.join(pieces)


def decode_words_by_table(format: Format, words: Value) -> list[Value]:
    """A float32 vector for each of the eight 4-bit codes of a word, with a lane for each word."""
    size = 4 * words.lanes
    positions = (divmod(_element(format, position, size), words.lanes) for position in range(size))
    ordered = ir.shuffle(words.bitcast(ir.u8), (4 * word + byte for byte, word in positions)).bitcast(ir.u32)
    even, odd = (_looked_up(format, ((ordered >> shift) & 0x0F0F0F0F).bitcast(ir.u8)) for shift in (0, 4))
    return [each for pair in zip(even, odd, strict=True) for each in pair]


def _looked_up(format: Format, codes: Value) -> list[Value]:
    """The four vectors that a register of codes stands for."""
    planes = [_bytes_of(table, codes) for table in _tables(format)]
    if _is_mirrored(format):
        planes[-1] = planes[-1] | (codes & 0x80)
    highs = [each.bitcast(ir.u32) for each in _interleaved(*planes[-2:])]
    if len(planes) == 2:
        pieces = [piece for pairs in highs for piece in (pairs << 16, pairs & 0xFFFF0000)]
    else:
        halves = zip(_interleaved(*planes[:2]), highs, strict=True)
        pieces = [
            piece for low, high in halves for piece in _interleaved(low.bitcast(ir.u16), high.bitcast(ir.u16))
        ]
    return [piece.bitcast(ir.f32) for piece in pieces]


def _bytes_of(table: tuple[int, ...], codes: Value) -> Value:
    if len(table) == 256:
        return ir.select(
            codes.bitcast(ir.i8) < 0, _bytes_of(table[128:], codes), _bytes_of(table[:128], codes)
        )
    return ir.instruction("lookup", "lookup", codes.type, codes, attribute=table)


def _interleaved(first: Value, second: Value) -> list[Value]:
    """The lanes of two vectors in turn: those from the low half of each 128 bits, and those from the high."""
    run = 128 // first.type.bits
    starts = range(0, first.lanes, run)
    orders = ([start + half + n for start in starts for n in range(run // 2)] for half in (0, run // 2))
    return [
        ir.shuffle(first, (lane + source for lane in order for source in (0, first.lanes)), second)
        for order in orders
    ]


def _element(format: Format, position: int, size: int) -> int:
    """Which element ends up from a byte of the register."""
    run, byte = divmod(position, 16)
    vector, lane = (byte // 8 * 2 + byte % 2, byte % 8 // 2) if len(_tables(format)) == 2 else divmod(byte, 4)
    return vector * (size // 4) + 4 * run + lane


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

    if 8 % width == 0 and all((a - b) % 8 == 0 for a, b in zip(even, odd, strict=True)):  # one phase
        pairs = ir.shuffle(stream, (element * width // 8 for element in elements)).bitcast(ir.u16)
        both = pairs >> phases(even)
    else:
        both = ((windows(even) >> phases(even)) & 0xFF) | ((windows(odd) << (8 - phases(odd))) & 0xFF00)
    return both.bitcast(ir.u8) & 0x0F if width <= 4 else both.bitcast(ir.u8)


@cache
def _tables(format: Format) -> tuple[tuple[int, ...], ...]:
    """A table for each byte, from the lowest, repeated so that the bits above a code do not count."""
    length = next(each for each in (16, 64, 128, 256) if each >= 1 << (format.bits - _is_mirrored(format)))
    planes = np.resize(code_values(format), length).astype("<f4").view(np.uint8).reshape(-1, 4).T
    return tuple(tuple(each.tolist()) for each in (planes if planes[:2].any() else planes[2:]))
