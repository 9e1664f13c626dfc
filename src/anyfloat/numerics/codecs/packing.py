"""Codes under 8 bits as a little-endian stream of bits: element i has bits [i * width, (i + 1) * width)."""

from anyfloat import ir
from anyfloat.ir import Value


def unpack_high(stream: Value, width: int, lanes: int) -> Value:
    """Each code of a byte vector at the top of a 16-bit lane, with other codes' bits below it."""
    order = []
    factors = []
    for lane in range(lanes):
        first = lane * width // 8
        last = (lane * width + width - 1) // 8
        order += [first, last]
        factors.append(1 << (16 - width - (lane * width + 8 - 8 * last)))
    # A multiplication is the only shift by lane that all vector units have for 16 bits.
    return ir.shuffle(stream, order).bitcast(ir.u16) * ir.vector_constant(factors, ir.u16)


def shift_stream(stream: Value, following: Value, phase: Value) -> Value:
    """The stream from `phase` bits on. `following` is the same stream from its second byte."""
    amount = phase.convert(ir.u8)
    return (stream >> amount) | ((following << 1) << (7 - amount))


def pack_groups(codes: Value, width: int, group: int) -> Value:
    """Each `group` (2, 4 or 8) of byte lanes as one integer of as many bytes, the codes at its bottom."""
    packed = codes
    held = 1
    while held < group:
        half = 8 * held
        pairs = packed.bitcast(ir.machine_type("uint", 2 * half, 1))
        mask = (1 << (held * width)) - 1
        packed = (pairs & mask) | ((pairs >> (half - held * width)) & (mask << (held * width)))
        held *= 2
    return packed


def pack(codes: Value, width: int) -> Value:
    """A multiple of 8 byte lanes as a stream of bytes."""
    group = next(size for size in (2, 4, 8) if size * width % 8 == 0)
    packed = pack_groups(codes, width, group)
    used = group * width // 8
    if used == 1:
        return packed.convert(ir.u8)
    kept = (start + byte for start in range(0, codes.lanes, group) for byte in range(used))
    return ir.shuffle(packed.bitcast(ir.u8), kept)
